"""The `rgbdet` command. Its files import the library inside their functions, to keep --help quick."""

import atexit
import gc
import io
import logging
import sys

import typer

from rgbdet.cli.detect import detect
from rgbdet.cli.evaluate import evaluate
from rgbdet.cli.explain import explain
from rgbdet.cli.models import models
from rgbdet.cli.prepare import prepare
from rgbdet.cli.terminal import printable
from rgbdet.cli.train import train
from rgbdet.errors import InputError

app = typer.Typer(
    help="Find objects in RGB-D frames as oriented 3D boxes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (detect, evaluate, prepare, train, explain, models):
    app.command()(command)


class _ConsoleHandler(logging.Handler):
    """Prints the library's messages above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from rgbdet.progress import console

        console.print(
            printable(self.format(record)), style="yellow" if record.levelno >= logging.WARNING else None
        )


def main() -> None:
    # Searching PyTorch's modules for garbage, during import and at exit, is much of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    logger = logging.getLogger("rgbdet")
    logger.handlers = [_ConsoleHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show is no reason to fail.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rgbdet")
    except (InputError, OSError) as error:
        print("\n".join(map(printable, f"Error: {error}".split("\n"))), file=sys.stderr)
        sys.exit(2)
