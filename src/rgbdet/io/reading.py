"""Turning whatever goes wrong in reading a file into a message that names it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rgbdet.errors import InputError


@contextmanager
def blaming(path: str | Path) -> Iterator[None]:
    """Puts the file's name before any `InputError`, and turns the system's errors into one."""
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
def decoding(kind: str) -> Iterator[None]:
    """Surrounds another library's parser, which may raise anything at all on a damaged file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError | MemoryError) or (isinstance(error, OSError) and error.filename):
            raise
        detail = " ".join(str(error).split())[:300]
        raise InputError(
            f"It is cut short, damaged or not {kind} ({detail}). Correct it, or export it again."
        ) from error


def check_version(stated: object, newest: int, source: str | Path) -> None:
    if isinstance(stated, int | float) and stated > newest:
        raise InputError(f"{source}: It is of version {stated}, newer than this program: upgrade rgbdet.")


def missing_extra(need: str, extra: str) -> InputError:
    return InputError(f'{need} needs an extra. In rgbdet\'s folder: pip install ".[{extra}]"')
