"""Two pieces of work at once on one GPU. Sampling points is serial, and leaves most of the card idle."""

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
    """Lends `side_by_side` a stream, which nothing else may use meanwhile."""
    token = _spare.set(stream)
    try:
        yield
    finally:
        _spare.reset(token)


def side_by_side(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Both results. `second` must need no gradient; it runs on the spare stream if one is lent."""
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
