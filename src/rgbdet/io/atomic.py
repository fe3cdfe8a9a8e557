"""Atomic writes: a file is either replaced whole or left untouched."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from uuid import uuid4

from rgbdet.errors import writing


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a hidden path with the same suffix to write to. It replaces `path` if the block succeeds."""
    with _partial(path) as partial:
        yield partial
        with writing(path):
            _sync(partial)
            partial.replace(path)


def write_files(files: Mapping[Path, bytes], guard: AbstractContextManager[object] | None = None) -> None:
    """Writes several files, and replaces none until all are on the disk.

    A full disk therefore cannot leave new files mixed with old ones.

    Args:
        files: the content for each path. They are moved into place in this order.
        guard: a context, such as a lock, that is held while they are moved.
    """
    with ExitStack() as stack:
        partials = {path: stack.enter_context(_partial(path)) for path in files}
        for path, partial in partials.items():
            with writing(path):
                partial.write_bytes(files[path])
                _sync(partial)
        with guard or nullcontext():
            for path, partial in partials.items():
                with writing(path):
                    partial.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    """Writes one file atomically, and makes its folder if need be."""
    write_files({path: content})


def write_text(path: Path, text: str) -> None:
    """Writes one UTF-8 file atomically, and makes its folder if need be."""
    write_bytes(path, encode_text(text))


def encode_text(text: str) -> bytes:
    """Encodes as UTF-8, and escapes what cannot be encoded."""
    # A file's name need not be Unicode.
    return text.encode(errors="backslashreplace")


@contextmanager
def _partial(path: Path) -> Iterator[Path]:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid4().hex}{path.suffix}")
    try:
        yield partial
    finally:
        with suppress(OSError):
            partial.unlink()


def _sync(path: Path) -> None:
    with path.open("rb+") as written:
        os.fsync(written.fileno())
