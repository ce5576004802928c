"""Warnings that point at the user's code."""

import inspect
import warnings

_LIBRARIES = (__name__.partition(".")[0], "tensorflow", "keras")


def warn(message: str) -> None:
    """Warns at the line of the user's code that made the call."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
