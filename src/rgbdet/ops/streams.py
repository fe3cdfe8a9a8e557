"""Running two functions at once on two CUDA streams, since sampling points leaves most of a GPU idle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

First = TypeVar("First")
Second = TypeVar("Second")

_spare: ContextVar[torch.cuda.Stream | None] = ContextVar("spare stream", default=None)


@contextmanager
def spare_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    """Lets `side_by_side` use this stream within the block. Nothing else may use it meanwhile."""
    token = _spare.set(stream)
    try:
        yield
    finally:
        _spare.reset(token)


def side_by_side(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Calls both and gives their results. `second` must need no gradient, and runs on any `spare_stream`."""
    spare = _spare.get()
    if spare is None:
        return first(), second()
    # Each use starts by waiting for the main stream, so the spare one's freed memory is safe to use again.
    main = torch.cuda.current_stream()
    spare.wait_stream(main)
    try:
        found = first()
        with torch.cuda.stream(spare):
            return found, second()
    finally:
        main.wait_stream(spare)
