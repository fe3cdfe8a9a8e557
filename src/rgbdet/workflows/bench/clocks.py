"""Measuring time and memory on a device."""

import sys
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from statistics import median
from time import perf_counter
from typing import Any

import torch

Mark = Callable[[str], None]
"""Says that a stage has just ended."""

_HEAD_START = 200_000_000  # GPU cycles: about 0.1 s, in which the host queues a whole call
_MIN_RUNS, _MAX_RUNS = 2, 20


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    """The wall-clock seconds of one call, including the work that it queued on the device."""
    start = perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return perf_counter() - start


def median_seconds(work: Callable[[], object], device: torch.device, budget: float) -> tuple[float, int]:
    """The median of 20 runs, or of as few as two if the `budget` of seconds runs out; and their number."""
    times: list[float] = []
    while len(times) < _MIN_RUNS or (len(times) < _MAX_RUNS and sum(times) < budget):
        times.append(seconds_of(work, device))
    return median(times), len(times)


def stage_shares(work: Callable[[Mark], object], device: torch.device) -> dict[str, float]:
    """Each stage's share of the device's time, when they run one after another."""
    marks: list[tuple[str, Any]] = []

    def mark(stage: str) -> None:
        if device.type == "cuda":
            event = torch.cuda.current_stream(device).record_event(torch.cuda.Event(enable_timing=True))
            marks.append((stage, event))
        else:
            seconds_of(lambda: None, device)
            marks.append((stage, perf_counter()))

    if device.type == "cuda":
        # The host gets ahead, so that its launches are not what is timed.
        torch.cuda._sleep(_HEAD_START)
    mark("")
    seconds_of(lambda: work(mark), device)
    times: Any = Counter()
    for (_, start), (stage, end) in pairwise(marks):
        times[stage] += start.elapsed_time(end) if device.type == "cuda" else end - start
    return {stage: time / times.total() for stage, time in times.items()}


def forget_peak(device: torch.device) -> None:
    """Resets what `peak_mib` reports for a GPU."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)


def peak_mib(device: torch.device) -> float | None:
    """The most that tensors have taken on a GPU. Elsewhere, the most that the whole process has ever had."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
