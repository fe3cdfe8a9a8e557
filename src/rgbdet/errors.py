"""The errors that are shown to users as a message, with no traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, option or array that cannot be used. The message names it, the cause and the cure."""


@contextmanager
def writing(place: object) -> Iterator[None]:
    """Re-raises an `OSError` with the name of `place` and a cure. A full disk's error has neither."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cure = "Make room there, or choose another place" if is_full else "Choose another place"
        named = type(error)(f"Cannot write {place}: {error.strerror or error}. {cure}.")
        named.errno = error.errno
        raise named from error
