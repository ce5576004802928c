"""Rotary positions (Su et al., 2021): turning queries and keys by angles that grow along them."""

import numbers
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ..._core import meshes
from ..shapes import with_new_axes

Rotary = bool | float | Sequence[float] | np.ndarray

_USUAL_BASE = 10_000.0


def geometric(base: float, key_size: int) -> np.ndarray:
    """The usual frequencies, which fall from 1 towards `1 / base`."""
    return base ** -(np.arange(0, key_size, 2) / key_size)


def frequencies(rotary: Rotary, key_size: int, owner: str) -> np.ndarray | None:
    """The angle for each position of each pair of features, or None for no rotation."""
    if rotary is False or rotary is None:
        return None
    if key_size % 2:
        raise ValueError(f"{owner}: rotary positions need an even key_size, but got {key_size}.")
    if isinstance(rotary, numbers.Real) and float(rotary) > 0:
        return geometric(_USUAL_BASE if rotary is True else float(rotary), key_size)
    if np.shape(rotary) != (key_size // 2,) or not np.isfinite(rotary).all():
        raise ValueError(
            f"{owner}: rotary must be True, a positive base or {key_size // 2} frequencies, all "
            f"finite, but got {rotary!r}."
        )
    return np.array(rotary, np.float64)


def rotated(x: tf.Tensor, positions: tf.Tensor, frequencies: np.ndarray) -> tf.Tensor:
    """Turns `[batch, heads, length, size]`, pairing feature `i` with feature `i + size / 2`.

    Args:
        x: Queries or keys, in float32 or wider.
        positions: `[batch or 1, length]`.
        frequencies: `[size / 2]`.
    """
    speeds = meshes.constant(tf.constant(frequencies, x.dtype))
    angles = with_new_axes(tf.cast(positions, x.dtype), 1, 3) * speeds
    cos, sin = tf.cos(angles), tf.sin(angles)
    first, second = tf.split(x, 2, -1)
    return tf.concat([first * cos - second * sin, second * cos + first * sin], -1)
