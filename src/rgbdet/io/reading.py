"""Turns any failure in reading a file into an `InputError` that names the file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires
from pathlib import Path
from typing import Any

import numpy as np

from rgbdet.errors import InputError

_MAX_JSON_BYTES = 256 << 20
"""Far above any label file. A larger file is the wrong one, and would fill the memory."""


@contextmanager
def error_context(path: str | Path) -> Iterator[None]:
    """Prefixes `path` to any `InputError` from the block, and converts an `OSError` into one."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from error
    except FileNotFoundError as error:
        raise InputError(f"{path}: There is no such file. Check the path.") from error
    except OSError as error:
        raise InputError(f"{path}: It cannot be read ({error.strerror or error}). Check the path.") from error


@contextmanager
def decoding(kind: str, cure: str = "Correct it, or export it again") -> Iterator[None]:
    """Converts any exception from a parser into an `InputError` that calls the file damaged.

    Args:
        kind: what the file should be, such as "a PLY file".
        cure: the message's last sentence, without its full stop.
    """
    try:
        yield
    except MemoryError as error:
        raise InputError(f"It is damaged, or too large for the memory that is free. {cure}.") from error
    except Exception as error:
        if isinstance(error, InputError) or (isinstance(error, OSError) and error.filename):
            raise
        detail = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise InputError(f"It is cut short or damaged, or is not {kind} ({detail}). {cure}.") from error


def read_bytes(path: Path, most: int) -> bytes:
    """Reads a whole file, or raises `InputError` if it has over `most` bytes."""
    if path.stat().st_size > most:
        raise InputError(f"It is over {most >> 20} MB, the limit for such a file. Check the path.")
    return path.read_bytes()


def read_json(path: str | Path) -> Any:
    """Parses a JSON file. Any failure is an `InputError` that names it."""
    cure = "Look there for a missing or extra comma, quote or bracket, and save it as UTF-8"
    with error_context(path), decoding("valid JSON", cure):
        return json.loads(read_bytes(Path(path), _MAX_JSON_BYTES))


def map_npy(path: Path) -> np.ndarray:
    """Memory-maps a .npy file, so that its shape can be checked before its values are read."""
    with decoding("a .npy array of numbers"):
        return np.lib.format.open_memmap(path, mode="r")


def check_version(stated: object, newest: int, source: str | Path) -> None:
    """Raises `InputError` if the file `source` states a format version above `newest`."""
    if isinstance(stated, int | float) and stated > newest:
        raise InputError(f"{source}: It is of version {stated}, newer than this program: upgrade rgbdet.")


def missing_extra(need: str, extra: str) -> InputError:
    """Returns the error that says that `need`, such as "Reading bags", requires this pip extra."""
    # rgbdet is not on PyPI, so someone who has no clone needs the packages' own names.
    stated = (each.partition(";") for each in requires("rgbdet") or ())
    packages = " ".join(
        f'"{package}"' for package, _, marker in stated if marker.strip("'\"").endswith(extra)
    )
    return InputError(
        f'{need} needs an extra. Run pip install {packages}, or in a clone pip install ".[{extra}]".'
    )
