"""Reading and writing beside the caller. Threads are enough, as decoders and NumPy release Python's lock."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 16


def usable_cores() -> int:
    """Those that this process may run on, which a scheduler limits; but no more than threads can use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def map_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None, ahead: int = 0
) -> Generator[Result, None, None]:
    """`map` on `threads` other threads, by default one a core, in order and in bounded memory.

    Up to `ahead` items are under way, or one a thread if that is more. `items` is drawn on the caller's
    thread, and if it fails the results before that come first. When the caller stops, work that has begun is
    finished and the rest is dropped.
    """
    threads = threads or usable_cores()
    pool, remaining = ThreadPoolExecutor(threads, thread_name_prefix="rgbdet"), iter(items)
    started: deque[Future[Result]] = deque()
    try:
        while True:
            try:
                item = next(remaining)
            except BaseException as end:
                while started:
                    yield started.popleft().result()
                if isinstance(end, StopIteration):
                    return
                raise
            started.append(pool.submit(work, item))
            # One out for one in. Handing over all that are done would leave the threads idle.
            if started[0].done() or len(started) > max(ahead, threads):
                yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
