"""Stopping a command at Ctrl-C or a scheduler's SIGTERM, with no traceback and no half-written file."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType


@contextmanager
def quiet_interrupts() -> Iterator[None]:
    """Turns SIGINT and SIGTERM into `KeyboardInterrupt`, then exits with 128 plus the signal's number."""
    statuses: list[int] = []

    def stop(number: int, frame: FrameType | None) -> None:
        statuses.append(128 + number)
        is_importing = any("importlib._bootstrap" in each.f_code.co_filename for each, _ in walk_stack(frame))
        if is_importing and threading.active_count() == 1:
            # An exception can abort an extension that is starting up, and no work is under way.
            os._exit(statuses[0])
        raise KeyboardInterrupt

    # A shell has its background jobs ignore Ctrl-C.
    heeded = [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        # Whatever error a library has made of the interruption.
        if statuses:
            sys.exit(statuses[0])
