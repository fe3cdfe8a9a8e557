"""The gradient accumulation schedule, and the loader of this process's micro-batches."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from math import ceil
from typing import Any

import cv2
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, get_worker_info

from rgbdet.cluster import DistributedContext
from rgbdet.data.training_frames import SampleKey, TrainingFrames
from rgbdet.geometry.batch import Batch
from rgbdet.threads import usable_cores
from rgbdet.training.recipe import Recipe

# 16 frames a GPU are the papers', and so give their batch norm statistics. A CPU takes half, to save memory.
_GPU_MICRO_BATCH, _CPU_MICRO_BATCH = 16, 8
# Each worker holds batches in memory, and a machine with several GPUs has a set of workers for each.
_MAX_WORKERS = 8


@dataclass(frozen=True)
class AccumulationSchedule:
    """How each step's batch is split over processes and micro-batches, for gradient accumulation."""

    steps: int
    micro_batches: int
    """How many each process accumulates in a step."""
    micro_batch_size: int
    context: DistributedContext

    @classmethod
    def make(cls, recipe: Recipe, frame_count: int, context: DistributedContext) -> "AccumulationSchedule":
        """Rounds the recipe's batch, or the `frame_count` if that is smaller, up to equal micro-batches."""
        share = ceil(min(recipe.batch_size, frame_count) / context.world_size)
        default_size = _CPU_MICRO_BATCH if context.device.type == "cpu" else _GPU_MICRO_BATCH
        micro_batches = ceil(share / (recipe.resources.device_batch or default_size))
        micro_batch_size = ceil(share / micro_batches)
        steps = ceil(recipe.epochs * frame_count / (micro_batch_size * micro_batches * context.world_size))
        return cls(max(steps, recipe.min_steps), micro_batches, micro_batch_size, context)

    @property
    def batch_size(self) -> int:
        """Frames in a step, over all processes."""
        return self.micro_batch_size * self.micro_batches * self.context.world_size

    def first_positions(self, step: int) -> range:
        """Where each of this process's micro-batches of a step starts in the stream of frames."""
        start = step * self.batch_size + self.context.rank * self.micro_batch_size
        return range(start, (step + 1) * self.batch_size, self.context.world_size * self.micro_batch_size)


@contextmanager
def load_micro_batches(
    frames: TrainingFrames, schedule: AccumulationSchedule, first_step: int, workers: int | None
) -> Iterator[Iterator[tuple[Batch, list[SampleKey]]]]:
    """This process's micro-batches from `first_step` on, on its device, each with the frames that it holds.

    No worker outlives the `with` block. If one raises or is killed, the block raises `ChildProcessError`.
    """
    is_gpu = schedule.context.device.type == "cuda"
    if workers is None:
        workers = min(_MAX_WORKERS, usable_cores() - 1) if is_gpu else 0
    starts = (start for step in range(first_step, schedule.steps) for start in schedule.first_positions(step))
    loader: DataLoader[Any] = DataLoader(
        frames,  # type: ignore[arg-type]
        batch_size=None,
        sampler=(range(start, start + schedule.micro_batch_size) for start in starts),
        num_workers=workers,
        collate_fn=_to_shared_memory,
        pin_memory=is_gpu,
        worker_init_fn=_set_up_worker,
    )
    iterator: Any = iter(loader)

    def next_batch() -> tuple[Batch, list[SampleKey]]:
        try:
            loaded = next(iterator)
        except Exception as error:
            raise _loader_error(error) from error
        if isinstance(loaded, Exception):
            raise loaded
        return loaded[0].to(schedule.context.device), loaded[1]

    try:
        yield (next_batch() for _ in count())
    except RuntimeError as error:
        # PyTorch reports a killed worker from a signal handler, and so from anywhere in the block.
        if "DataLoader worker" in str(error):
            raise _loader_error(error) from error
        raise
    finally:
        if workers:
            with suppress(RuntimeError):
                iterator._shutdown_workers()
            # That stops a busy worker by SIGTERM, which ours ignore. Python would wait for it at exit.
            for worker in iterator._workers:
                worker.kill()
                worker.join()


def _loader_error(error: Exception) -> ChildProcessError:
    # A worker's error holds its whole traceback, whose last line is the cause.
    cause = (str(error).strip() or type(error).__name__).splitlines()[-1].rstrip(".")
    return ChildProcessError(
        f"Loading the training frames failed: {cause}. Repeat the command to resume from the last save. "
        "If memory or /dev/shm is short, lower resources.workers."
    )


def _to_shared_memory(loaded: Any) -> Any:
    """Left to the worker's queue, a full /dev/shm would drop the batch, and the run would wait for ever."""
    return tree_map_only(Tensor, Tensor.share_memory_, loaded) if get_worker_info() else loaded


def _set_up_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Ctrl-C and a scheduler signal every process, and the main one needs batches to finish its step.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
