"""Writing a file so that it is either whole or untouched."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from uuid import uuid4


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A hidden path with the same suffix to write to, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid4().hex}{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the file in the system's errors, which name none if the disk is full."""
    try:
        yield
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror or error}. Make room there, or choose another place."
        raise type(error)(message) from error


def write_files(files: Mapping[Path, bytes]) -> None:
    """None is replaced until all are written, so a full disk cannot leave new files among old ones."""
    with ExitStack() as stack:
        # They take their places in the order given.
        for path, content in reversed(list(files.items())):
            with writing(path):
                stack.enter_context(atomic_path(path)).write_bytes(content)


def write_bytes(path: Path, content: bytes) -> None:
    write_files({path: content})


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encode_text(text))


def encode_text(text: str) -> bytes:
    # A file's name need not be Unicode.
    return text.encode(errors="backslashreplace")
