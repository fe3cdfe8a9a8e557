"""The base class of all settings, and the ranges that their numbers may have."""

import re
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from rgbdet.errors import InputError

# The upper ends are far above any use. They stop a damaged file from asking for absurd amounts of memory.
Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
NonNegative = Annotated[float, Meta(ge=0, le=1e9)]
Length = Annotated[float, Meta(ge=1e-4, le=10_000)]
Natural = Annotated[int, Meta(ge=0, le=2**31)]
Count = Annotated[int, Meta(ge=1, le=65_536)]
Width = Annotated[int, Meta(ge=1, le=16_384)]
Few = Annotated[int, Meta(ge=1, le=256)]
Index = Annotated[int, Meta(ge=0, le=256)]


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    """A group of a recipe's keys. `parse` checks each one's type and range, and then `__post_init__` runs."""


Kind = TypeVar("Kind", bound=Settings)


def parse(stated: Any, kind: type[Kind]) -> Kind:
    """Checks plain dicts, lists and numbers, and makes settings of them.

    Raises:
        InputError: naming the dotted key that is unknown or out of range.
    """
    try:
        return msgspec.convert(stated, kind, strict=False)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$")
        key = path.strip(".`")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
            name = f"{key}.{unknown[1]}".lstrip(".")
            raise InputError(f"there is no key {name}{_suggestion(stated, key, unknown[1])}") from None
        raise InputError(f"{key}: {cause}" if key else cause) from None


def _suggestion(stated: Any, group: str, unknown: str) -> str:
    """Names a key that is spelt almost as `unknown` is, if the same dotted `group` has one."""
    for part in filter(None, group.split(".")):
        stated = stated.get(part) if isinstance(stated, dict) else None
    others = [str(key) for key in stated if key != unknown] if isinstance(stated, dict) else []
    return "".join(f" (did you mean {key}?)" for key in get_close_matches(unknown, others, 1, cutoff=0.8))


def require(condition: object, message: str) -> None:
    """For a rule between several keys, in `__post_init__`."""
    if not condition:
        raise InputError(message)
