"""Progress bars, always on standard error and only on a terminal."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Item = TypeVar("Item")

# Markup is off because messages hold users' file and class names.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bar(*, show: bool = True) -> Progress:
    """A bar to use in a `with` block. It draws nothing unless `show` is set and there is a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (show and console.is_terminal),
    )


def track(items: Iterable[Item], description: str, total: int, *, show: bool = True) -> Iterator[Item]:
    """Yields `items`, while a bar labelled `description` counts up to `total`."""
    with progress_bar(show=show) as bar:
        yield from bar.track(items, total=total, description=description)
