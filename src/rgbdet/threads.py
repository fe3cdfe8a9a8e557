"""Reading and writing in background threads, which works since decoders and NumPy release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Bounds the threads, and so the items in memory, on machines with many cores.
_MAX_THREADS = 16


def usable_cores() -> int:
    """The number of cores that this process may run on, up to `_MAX_THREADS`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def map_ahead(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int | None = None,
    ahead: int = 0,
    *,
    is_eager: bool = False,
) -> Generator[Result, None, None]:
    """A `map` that runs ahead of its consumer in a thread pool, in order and in bounded memory.

    If `items` raises, the earlier results are yielded first. When the consumer stops, work that has begun is
    finished and the rest is cancelled.

    Args:
        work: called on each item, in another thread.
        items: iterated on the caller's thread.
        threads: by default one for each core.
        ahead: how many items may be in progress, if that is more than `threads`.
        is_eager: yield every finished result but the newest before taking another item. That shortens the
            delay where the consumer is the slower side.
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
            # One result for each item submitted. Yielding all that are done would idle the threads.
            if started[0].done() or len(started) > max(ahead, threads):
                yield started.popleft().result()
            while is_eager and len(started) > 1 and started[0].done():
                yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
