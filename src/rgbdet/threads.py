"""Reading and writing beside the caller. Threads are enough, as decoders and NumPy release Python's lock."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 16


def usable_cores() -> int:
    """Those that this process may run on, which under a scheduler are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None, ahead: int = 0
) -> Generator[Result, None, None]:
    """`map` on `threads` other threads, by default one a core, in order and in bounded memory.

    It keeps `ahead` items under way, and at least two a thread. `items` is drawn on the caller's thread.
    After an error, an interruption or `close`, work that has begun is finished and the rest is dropped.
    """
    threads = threads or min(_MOST_THREADS, usable_cores())
    pool = ThreadPoolExecutor(threads, thread_name_prefix="rgbdet")
    started: deque[Future[Result]] = deque()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            while started and (started[0].done() or len(started) > max(ahead, 2 * threads)):
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
