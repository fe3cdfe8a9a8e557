"""Prints results on standard output and messages on standard error, with control characters escaped."""

import logging
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO

from rgbdet.errors import writing


class MessageHandler(logging.Handler):
    """Prints the library's log messages. A failure to print them does not stop the work."""

    def emit(self, record: logging.LogRecord) -> None:
        """Prints one message, in yellow if it is a warning."""
        style = "yellow" if record.levelno == logging.WARNING else None
        with suppress(OSError):
            _print(sys.stderr, printable(self.format(record)), style)


def print_result(text: str) -> bool:
    """Prints on standard output. Returns False when it finds the pipe closed, and discards later text."""
    try:
        with writing("standard output"):
            _print(sys.stdout, text)
    except BrokenPipeError:
        return False
    return True


def _print(stream: TextIO, text: str, style: str | None = None) -> None:
    if sys.stderr.isatty() and stream.isatty():
        from rgbdet.progress import console

        # It keeps any progress bar below the text.
        console.print(text, style=style)
        return
    try:
        print(text, file=stream, flush=True)
    except OSError:
        # Python would try the text again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


def printable(text: str) -> str:
    """Escapes control characters, so that a file's or a class's name cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Formats rows as lines, with the first column aligned left and the rest right. Nothing is wrapped."""
    from rich.cells import cell_len

    cells = [
        [f"{cell:.1f}" if isinstance(cell, float) else printable(str(cell)) for cell in row] for row in rows
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for name, *figures in cells:
        padded = "".join(figure.rjust(width + 2) for figure, width in zip(figures, widths[1:], strict=True))
        lines.append(f"  {name}{' ' * (widths[0] - cell_len(name))}{padded}".rstrip())
    return lines
