"""Opening a `.pth` file without the libraries that wrote it, and without running anything from it."""

import ast
import pickletools
import warnings
import zipfile
from collections import OrderedDict
from keyword import iskeyword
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
            node: ast.AST = ast.parse(_as_text(self.meta.get("config") or self.meta.get("cfg")))
            for name in names:
                node = next(_values_of(name, node))
            return ast.literal_eval(ast.Expression(node))  # type: ignore[arg-type]
        except (SyntaxError, ValueError, TypeError, StopIteration, RecursionError, MemoryError):
            return None


def _as_text(config: Any, is_whole: bool = True) -> str:
    """A configuration that was stored as nested dictionaries, written as its text would be."""
    if isinstance(config, dict):
        named = (f"{key}={_as_text(value, False)}" for key, value in config.items() if _is_keyword_name(key))
        return f"dict({', '.join(named)})"
    if isinstance(config, list | tuple):
        return f"[{', '.join(_as_text(value, False) for value in config)}]"
    return str(config) if is_whole else repr(config if isinstance(config, str | int | float) else None)


def _is_keyword_name(key: Any) -> bool:
    return isinstance(key, str) and key.isidentifier() and not iskeyword(key)


def _values_of(name: str, tree: ast.AST) -> Any:
    for node in ast.walk(tree):
        is_assigned = isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == name
        if is_assigned or (isinstance(node, ast.keyword) and node.arg == name):
            yield node.value  # type: ignore[attr-defined]


class _Inert:
    """Stands in for NumPy's classes and functions."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _NoAttributes(dict):
    def update(self, *_: Any, **__: Any) -> None:
        pass


class _Items:
    """Stands in for any other that a file names. It may be a kind of dict, so its items alone are kept."""

    def __new__(cls, *arguments: Any) -> Any:
        # PyTorch's safe loader sets items only on the plain kinds, and puts any state in their `__dict__`.
        items = OrderedDict(next((each for each in arguments if isinstance(each, dict)), {}))
        items.__dict__ = _NoAttributes()
        return items


def _named_in(path: Path) -> list[str]:
    """The classes and functions that a file names. PyTorch uses its own for tensors, whatever we offer."""
    if zipfile.is_zipfile(path):
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with path.open("rb") as file:
        # In the old format, three short pickles stand before the content's.
        steps = (step for _ in range(4) for step in pickletools.genops(file))
        names = {str(name).replace(" ", ".") for opcode, name, _ in steps if opcode.name == "GLOBAL"}
    return [name.replace("__builtin__.", "builtins.").replace("copy_reg.", "copyreg.") for name in names]


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        # mmengine stores its loggers' objects beside the weights.
        foreign: list[Any] = [
            (_Inert if name.startswith("numpy") else _Items, name) for name in _named_in(path)
        ]
        with (
            torch.serialization.safe_globals(foreign),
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
