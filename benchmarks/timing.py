"""What every benchmark uses: a median timer, and two baselines."""

from collections.abc import Callable
from statistics import median
from time import perf_counter
from unittest.mock import patch

import torch

from rgbdet.ops.dispatch import Op


def median_seconds(work: Callable[[], object], repeats: int = 20, clock=perf_counter) -> float:
    """The median time of `work`, after one call to warm it."""
    times = []
    for _ in range(repeats + 1):
        start = clock()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(clock() - start)
    return median(times[1:])


def plain_ops():
    """A context in which every op is its plain PyTorch definition."""
    return patch.object(Op, "__call__", lambda op, *args, **options: op.definition(*args, **options))


def yardstick_seconds() -> float:
    """A float32 matrix product of 11 GFLOP, on torch's present number of threads."""
    matrix = torch.randn(1765, 1765)
    return median_seconds(lambda: matrix @ matrix, 10)
