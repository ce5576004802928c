"""Runs programs written for Sonnet 1 and TensorFlow 1. Nothing is patched until `install()`."""

import functools

from . import children, importing, neighbours, old_numpy, probability, removed, sonnet1, tensorflow1

__all__ = ["install"]


@functools.cache
def install() -> None:
    """Makes later imports of `sonnet` and `tensorflow` give Sonnet 1.36 and TensorFlow 1.15.

    It turns TensorFlow 2's behaviour off for the rest of the process, and in the child processes
    that run the same Python. Call it before the old code is imported. A second call does nothing.
    """
    removed.restore()
    old_numpy.restore()
    importing.redirect(tensorflow1.activate(), sonnet1.modules())
    probability.restore_on_import()
    neighbours.restore_on_import()
    children.pass_on()
