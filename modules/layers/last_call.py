"""What a module reports of its last call, such as `input_shape`, kept apart for each thread.

A transpose reads the input shape of its original, and a training step reads a loss right after the
call. Neither may get the value of a call that another thread has made in between.
"""

import threading
from typing import Any

from ..base import AbstractModule


def keep(module: AbstractModule, attribute: str, value: object) -> None:
    """Sets an attribute of `module`, and notes that this thread has set it to `value`."""
    notes = module._initialized_scope().record.notes  # Copies and pickles leave these out.
    by_thread = notes.get(keep) or notes.setdefault(keep, threading.local())
    setattr(by_thread, attribute, value)
    setattr(module, attribute, value)


def read(module: AbstractModule, attribute: str) -> Any:
    """What this thread last kept in an attribute. If it has kept nothing, the attribute itself."""
    by_thread = module._initialized_scope().record.notes.get(keep)
    return getattr(by_thread, attribute, getattr(module, attribute))
