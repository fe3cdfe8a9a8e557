"""Opening a `.pth` file without the libraries that wrote it, and without running anything from it."""

import pickletools
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rgbdet.checkpoints.mmdetection.checkpoint import Checkpoint
from rgbdet.checkpoints.stored import damaged
from rgbdet.errors import InputError

# A file may list one tensor several times: Deformable DETR's heads are there once for each layer.
_MAX_REPEATS = 8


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
    """Stands in for any other class that a file names. It may be a dict subclass, so its items are kept."""

    def __new__(cls, *arguments: Any) -> Any:
        # PyTorch's safe loader sets items only on plain dicts, and puts any other state in `__dict__`.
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
    """Loads a `.pth` file with `weights_only`, and with inert stand-ins for the classes that it names."""
    try:
        # mmengine stores its loggers' objects beside the weights.
        foreign: list[Any] = [
            (_Inert if name.startswith("numpy") else _Items, name) for name in _named_in(path)
        ]
        with torch.serialization.safe_globals(foreign), warnings.catch_warnings():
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
    # A tensor's strides can make a few bytes look like terabytes.
    is_plain = all(
        each.layout == torch.strided and each.is_cpu and not each.is_nested for each in state.values()
    )
    if not is_plain or sum(each.nbytes for each in state.values()) > _MAX_REPEATS * path.stat().st_size:
        raise damaged(path, "does not hold its tensors' values whole")
    meta = content.get("meta")
    tensors = {key.removeprefix("module."): tensor for key, tensor in state.items()}
    return Checkpoint(path, tensors, meta if isinstance(meta, dict) else {})
