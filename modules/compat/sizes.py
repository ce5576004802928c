"""TensorFlow 1 took a whole float, as `/` gives it, for a size in a static shape."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf


def _as_size(value: Any) -> Any:
    """The integer that a float or an array of one element holds. Other values stay as they are."""
    if isinstance(value, tf.__internal__.EagerTensor):
        value = value.numpy()
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, float | np.floating):
        return value
    if not float(value).is_integer():
        raise ValueError(f"A size must be a whole number, but got {value}. Divide with //.")
    return int(value)


def restore() -> None:
    """Changes `Dimension`, through which every size of a `TensorShape` passes.

    A shape that an op takes as a tensor, as `tf.reshape` does, had to hold integers then too.
    """
    plain = tf.compat.v1.Dimension.__init__

    @functools.wraps(plain)
    def construct(self: tf.compat.v1.Dimension, value: Any) -> None:
        plain(self, value if value is None or isinstance(value, int) else _as_size(value))

    tf.compat.v1.Dimension.__init__ = construct
