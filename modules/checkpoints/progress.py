"""A line on the terminal that shows how far a long load or save has come."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from ..report.variable_tables import format_bytes

DELAY, INTERVAL = 1.0, 0.2  # In seconds: until the line first shows, and between its updates.
_WIDTH = 20


@contextlib.contextmanager
def shown(action: str, total: int, done: Callable[[], float]) -> Iterator[None]:
    """Shows the fraction `done()` of a job of `total` bytes, and erases it afterwards.

    A thread draws it, since one call of TensorFlow's may be the whole job.
    """
    stream, finished = sys.stderr, threading.Event()
    if stream is None or not stream.isatty():
        yield
        return

    def draw() -> None:
        line = ""
        while not finished.wait(INTERVAL if line else DELAY):
            fraction = min(done(), 1.0)
            bar = "#" * int(fraction * _WIDTH)
            line = f"{action} [{bar:{_WIDTH}}] {fraction:4.0%} of {format_bytes(total)}"
            print(f"\r{line}", end="", file=stream, flush=True)
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=stream, flush=True)

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
