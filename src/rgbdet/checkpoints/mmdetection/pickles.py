"""Opening a `.pth` file without the libraries that wrote it, and without running anything from it."""

import ast
import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rgbdet.errors import InputError


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    meta: dict[str, Any]

    def configured(self, *names: str) -> Any:
        """The training configuration's value at a path of keywords, such as bbox_coder, mean_sizes.

        The text is parsed and never run. None if the value is absent or is not a literal.
        """
        try:
            node: ast.AST = ast.parse(str(self.meta.get("config") or self.meta.get("cfg")))
            for name in names:
                node = next(_values_of(name, node))
            return ast.literal_eval(ast.Expression(node))  # type: ignore[arg-type]
        except (SyntaxError, ValueError, TypeError, StopIteration, RecursionError, MemoryError):
            return None


def _values_of(name: str, tree: ast.AST) -> Any:
    for node in ast.walk(tree):
        is_assigned = isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == name
        if is_assigned or (isinstance(node, ast.keyword) and node.arg == name):
            yield node.value  # type: ignore[attr-defined]


class _Inert:
    """Stands in for every class and function that a file names beyond tensors and plain containers."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        # mmengine stores its loggers' objects beside the weights.
        foreign = (
            torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        )
        with (
            torch.serialization.safe_globals([(_Inert, name) for name in foreign]),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # A damaged pickle can raise almost anything.
        raise InputError(
            f"{path} is not a checkpoint that can be loaded safely: it is cut short, is another kind of "
            "file, or would run code. Download it again."
        ) from None
    state = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(state, dict) or not all(
        isinstance(k, str) and isinstance(v, Tensor) for k, v in state.items()
    ):
        raise InputError(
            f"{path} holds no state_dict of tensors. Pass a checkpoint as mmdetection3d saved it."
        )
    meta = content.get("meta")
    tensors = {key.removeprefix("module."): tensor for key, tensor in state.items()}
    return Checkpoint(tensors, meta if isinstance(meta, dict) else {})
