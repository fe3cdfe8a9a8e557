"""What a run shows while it goes: a progress bar, a line for each validation, and TensorBoard's curves."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from time import monotonic

import torch
from rich.progress import Progress
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from rgbdet.cluster import read_later
from rgbdet.errors import writing
from rgbdet.progress import console, progress_bar

logger = logging.getLogger(__name__)

_STEPS_A_POINT = 10  # averaged into one point of a curve, since single steps are noisy
_SECONDS_A_LINE = 60  # between lines of a log file, which keeps a day's log short


class Monitor:
    """Reports a run's progress. Without a `writer`, as on all processes but the first, it does nothing."""

    def __init__(self, writer: SummaryWriter | None, bar: Progress, first_step: int, steps: int) -> None:
        self._writer, self._bar, self._steps = writer, bar, steps
        self._task = bar.add_task("Training", total=steps, completed=first_step)
        self._recent: list[Tensor] = []
        self._last_line = (monotonic(), first_step)
        self._pending: Callable[[], None] | None = None

    def stepped(self, done: int, terms: dict[str, Tensor], rate: float) -> None:
        """Records the scalar loss terms and learning rate of the step after which `done` steps are done."""
        if self._writer is None:
            return
        self._bar.advance(self._task)
        self._flush()
        self._recent.append(torch.stack(list(terms.values())))
        if len(self._recent) == _STEPS_A_POINT or done == self._steps:
            # They are reported at the next step, since reading them now would wait for the GPU.
            read = read_later(torch.stack(self._recent).mean(0))
            self._pending = partial(self._report, done, list(terms), read, rate)
            self._recent.clear()
        if done == self._steps:
            self._flush()

    def _flush(self) -> None:
        """Reports the last mean losses, if they are still pending."""
        report, self._pending = self._pending, None
        if report:
            report()

    def _report(self, done: int, names: list[str], read: Callable[[], list[float]], rate: float) -> None:
        assert self._writer is not None
        means = dict(zip(names, read(), strict=True))
        with writing(self._writer.log_dir):
            for name, value in (means | {"total": sum(means.values())}).items():
                self._writer.add_scalar(f"loss/{name}", value, done)
            self._writer.add_scalar("learning_rate", rate, done)
        self._bar.update(self._task, description=f"Training, loss {sum(means.values()):.2f}")
        # A log file cannot show a bar.
        if not console.is_terminal and (seconds := monotonic() - self._last_line[0]) > _SECONDS_A_LINE:
            left = timedelta(seconds=round(seconds / (done - self._last_line[1]) * (self._steps - done)))
            logger.info("Step %d of %d, loss %.2f, %s left", done, self._steps, sum(means.values()), left)
            self._last_line = (monotonic(), done)

    def validated(self, done: int, figures: dict[str, float]) -> None:
        """Reports the mean APs, in percent, after `done` steps."""
        if self._writer is None:
            return
        self._flush()
        with writing(self._writer.log_dir):
            for name, value in figures.items():
                self._writer.add_scalar(f"validation/{name}", value, done)
            self._writer.flush()
        scores = ", ".join(f"{name} {value:.1f}" for name, value in figures.items())
        logger.info(
            "Step %d of %d: %s", done, self._steps, scores or "the validation frames have no box to score"
        )


@contextmanager
def monitor(folder: Path, first_step: int, steps: int, *, is_shown: bool) -> Iterator[Monitor]:
    """A `Monitor` that writes TensorBoard's files in `folder`, and drops any points after `first_step`."""
    writer = SummaryWriter(folder, purge_step=first_step + 1) if is_shown else None
    try:
        with progress_bar(show=is_shown) as bar:
            yield Monitor(writer, bar, first_step, steps)
    finally:
        if writer:
            with writing(folder):
                writer.close()
