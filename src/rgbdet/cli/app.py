"""The `rgbdet` command. Its files import the library inside their functions, to keep --help quick."""

import atexit
import ctypes
import gc
import io
import logging
import platform
import sys
import threading
import warnings
from typing import Annotated

import typer

from rgbdet.cli.bench import bench
from rgbdet.cli.detect import detect
from rgbdet.cli.evaluate import evaluate
from rgbdet.cli.explain import explain
from rgbdet.cli.export import export
from rgbdet.cli.interrupts import quiet_interrupts
from rgbdet.cli.models import models
from rgbdet.cli.prepare import prepare
from rgbdet.cli.terminal import MessageHandler, print_result
from rgbdet.cli.train import train
from rgbdet.errors import InputError

# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, in bytes. Larger blocks still go back as soon as they are freed.
_MALLOC_THRESHOLDS = {-1: 2**30, -3: 2**28}

app = typer.Typer(
    help="Find objects in RGB-D frames as oriented 3D boxes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (detect, evaluate, prepare, train, explain, export, models, bench):
    app.command()(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print_result(f"rgbdet {version('rgbdet')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def _report_thread_error(failure: threading.ExceptHookArgs) -> None:
    # TensorBoard's thread raises a full disk here, and then again to its caller.
    if not issubclass(failure.exc_type, OSError):
        threading.__excepthook__(failure)


def _keep_freed_memory() -> None:
    """Stops glibc from returning each frame's tensors to the system, only to fault their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in _MALLOC_THRESHOLDS.items():
            ctypes.CDLL(None).mallopt(parameter, size)


def main() -> None:
    """Runs the command. An `InputError` or `OSError` becomes one message and exit status 2."""
    # Searching PyTorch's modules for garbage, during import and at exit, is much of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _keep_freed_memory()
    threading.excepthook = _report_thread_error
    # Pillow warns of a damaged or huge image, for which the readers have messages of their own.
    warnings.filterwarnings("ignore", module="PIL")
    logger = logging.getLogger("rgbdet")
    logger.handlers = [MessageHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show is no reason to fail.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with quiet_interrupts():
            app(prog_name="rgbdet")
    except (InputError, OSError) as error:
        for line in f"Error: {error}".split("\n"):
            logger.error("%s", line)
        sys.exit(2)
