"""What a `.pth` file holds: tensors, and what its metadata says of classes and settings."""

import ast
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor

from rgbdet.checkpoints.stored import damaged
from rgbdet.errors import InputError

# For files that were stripped of their metadata, as releases often are.
SUN_RGBD_MEAN_SIZES = {
    "bed": (2.114256, 1.620300, 0.927272),
    "table": (0.791118, 1.279516, 0.718182),
    "sofa": (0.923508, 1.867419, 0.845495),
    "chair": (0.591958, 0.552978, 0.827272),
    "toilet": (0.699104, 0.454178, 0.756250),
    "desk": (0.695190, 1.346299, 0.736364),
    "dresser": (0.528526, 1.002642, 1.172878),
    "night_stand": (0.500618, 0.632163, 0.683424),
    "bookshelf": (0.404671, 1.071108, 1.688889),
    "bathtub": (0.765840, 1.398258, 0.472728),
}

# In characters. It bounds the time and memory that parsing a damaged file can take.
_MAX_CONFIG_LENGTH = 1_000_000


class Checkpoint:
    """A `.pth` file's tensors under their original names, and its metadata. Nothing in it is run."""

    def __init__(self, path: Path, tensors: dict[str, Tensor], meta: dict[str, Any]) -> None:
        self.path, self.tensors, self.meta = path, tensors, meta
        config = meta.get("config") or meta.get("cfg")
        if isinstance(config, str) and len(config) > _MAX_CONFIG_LENGTH:
            raise damaged(path, "has a configuration of over a megabyte")
        self._config = _parsed(config) if isinstance(config, str) else config

    def stated(self, *names: str) -> list[Any]:
        """The training configuration's values at a path of names, such as bbox_coder, mean_sizes.

        Each name may lie at any depth below the one before, and the shallowest come first.
        """
        found = [self._config]
        for name in names:
            found = list(_values_of(name, found))
        return found

    def configured(self, *names: str, otherwise: Any, kind: Any = None) -> Any:
        """The first value that `stated` finds, or `otherwise`, whose type is the default `kind`."""
        found = self.stated(*names)
        try:
            return msgspec.convert(found[0], kind or type(otherwise), strict=False) if found else otherwise
        except msgspec.ValidationError as error:
            raise damaged(self.path, f"has a {names[-1]} of an unknown form ({error})") from None

    def classes(self, count: int) -> tuple[str, ...]:
        """The `count` class names from the metadata or the configuration, or else SUN RGB-D's ten."""
        described = self.meta.get("dataset_meta")
        names = (
            self.meta.get("CLASSES")
            or (isinstance(described, dict) and (described.get("classes") or described.get("CLASSES")))
            or next(iter(self.stated("class_names")), None)
            or list(SUN_RGBD_MEAN_SIZES)
        )
        classes = msgspec.convert([names] if isinstance(names, str) else names, list[str | int])
        if len(classes) != count:
            raise InputError(
                f"{self.path} predicts {count} classes and does not name as many. Set its meta['CLASSES']."
            )
        return tuple(map(str, classes))


def _values_of(name: str, roots: list[Any]) -> Iterator[Any]:
    # A pickle's lists may hold each other, or one list a million times.
    waiting, seen = deque(roots), set()
    while waiting:
        part = waiting.popleft()
        if isinstance(part, dict | list | tuple) and id(part) not in seen:
            seen.add(id(part))
            if isinstance(part, dict) and part.get(name) is not None:
                yield part[name]
            waiting.extend(part.values() if isinstance(part, dict) else part)


def _parsed(text: str) -> dict[str, Any]:
    """A configuration's assignments. The text is never run, and whatever is not a literal becomes None."""
    try:
        assignments = (each for each in ast.parse(text).body if isinstance(each, ast.Assign))
        return {getattr(each.targets[0], "id", ""): _literal(each.value) for each in assignments}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Call):
        return {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.List | ast.Tuple):
        return [_literal(item) for item in node.elts]
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
