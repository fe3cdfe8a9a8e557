"""What a run shows while it goes: a progress bar, a line for each validation, and TensorBoard's curves."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from time import monotonic

from rich.progress import Progress
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from rgbdet.errors import writing
from rgbdet.progress import console, progress_bar

logger = logging.getLogger(__name__)

_STEPS_A_POINT = 10
_SECONDS_A_LINE = 60


class Monitor:
    def __init__(self, writer: SummaryWriter | None, bar: Progress, first_step: int, steps: int) -> None:
        self._writer, self._bar, self._steps = writer, bar, steps
        self._task = bar.add_task("Training", total=steps, completed=first_step)
        self._recent: list[dict[str, Tensor]] = []
        self._last_line = (monotonic(), first_step)

    def stepped(self, done: int, terms: dict[str, Tensor], rate: float) -> None:
        if self._writer is None:
            return
        self._bar.advance(self._task)
        self._recent.append(terms)
        if len(self._recent) < _STEPS_A_POINT and done < self._steps:
            return
        means = {name: float(sum(each[name] for each in self._recent)) / len(self._recent) for name in terms}
        self._recent.clear()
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
        if self._writer is None:
            return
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
    writer = SummaryWriter(folder, purge_step=first_step + 1) if is_shown else None
    try:
        with progress_bar(show=is_shown) as bar:
            yield Monitor(writer, bar, first_step, steps)
    finally:
        if writer:
            with writing(folder):
                writer.close()
