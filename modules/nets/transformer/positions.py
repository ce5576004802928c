"""Which steps may attend to which, and how far apart they are."""

from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from ..._core.hints import DTypeLike, Size
from ...layers.shapes import with_new_axes
from .state import LayerState, memories, size

# The encodings of the keys and of the queries. Relative positions have a pair for each memory, and
# the last pair may be followed by a third tensor: the encodings of the distances -1, -2 and so on.
Encodings: TypeAlias = tuple[tf.Tensor, ...] | Sequence[tuple[tf.Tensor, ...]]


def future_mask(chunk_size: int, dtype: DTypeLike) -> tf.Tensor:
    """What to add to attention logits to hide later steps, of shape `[1, 1, steps, steps]`.

    It is -1e6 above the diagonal, or the lowest float16, and zero elsewhere.

    >>> snt.nets.future_mask(2, tf.float32)[0, 0].numpy().tolist()
    [[0.0, -1000000.0], [0.0, 0.0]]
    """
    return _causal_mask(chunk_size, 0, False, tf.as_dtype(dtype))


def create_mask(
    inputs: tf.Tensor, state: Sequence[LayerState | None] | None, equal_window: bool
) -> tf.Tensor:
    """The causal mask for `inputs` after the memories of `state`, which has an entry per layer.

    With `equal_window`, every step looks back as far as the first one can. That needs a memory.
    """
    slots = sum(size(memory, 1) for memory in memories(state[0] if state else None))
    return _causal_mask(size(inputs, 1), slots, equal_window, inputs.dtype.base_dtype)


def _causal_mask(steps: Size, slots: Size, equal_window: bool, dtype: tf.DType) -> tf.Tensor:
    if not dtype.is_floating:
        raise TypeError(f"A mask is added to logits, so must be of floats, but got {dtype.name}.")
    age = tf.range(slots, slots + steps)[:, None] - tf.range(slots + steps)
    hidden = age < 0
    if equal_window:
        hidden |= tf.logical_and(age > slots, slots > 0)
    return with_new_axes(_additive(hidden, dtype), 0, 1)


def padding_mask(is_real: tf.Tensor, slots: Size, dtype: tf.DType) -> tf.Tensor:
    """Hides the steps for which `[batch, steps]` booleans are False, from all but themselves.

    The `slots` of the memories stay visible. The shape is `[batch, 1, steps, slots + steps]`.
    """
    steps = tf.range(size(is_real, 1))  # Neither LiteRT nor ONNX can run a boolean `tf.eye`.
    visible = tf.expand_dims(is_real, 1) | tf.equal(steps[:, None], steps)
    return tf.expand_dims(tf.pad(_additive(~visible, dtype), [[0, 0], [0, 0], [slots, 0]]), 1)


def _additive(hidden: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    lowest = tf.constant(max(-1e6, float(dtype.min)), dtype)
    return tf.where(hidden, lowest, tf.zeros([], dtype))


def get_position_encodings(
    sequence_length: Size,
    hidden_size: int,
    clamp_value: float,
    max_timescale: float = 10000.0,
    min_timescale: float = 2.0,
    dtype: DTypeLike = tf.float32,
) -> tf.Tensor:
    """Sines and cosines of each step's distance from the last, `[1, sequence_length, hidden_size]`.

    Args:
        clamp_value: If above 0, all greater distances count as this one.
        max_timescale: The base of the geometric series of wavelengths.
        min_timescale: The spacing of its exponents. Only 2 fills `hidden_size`.
    """
    distances = tf.range(sequence_length - 1, -1, -1)
    return encode(distances, hidden_size, clamp_value, dtype, max_timescale, min_timescale)


def encode(
    distances: tf.Tensor,
    hidden_size: int,
    clamp_value: float,
    dtype: DTypeLike,
    max_timescale: float = 10000.0,
    min_timescale: float = 2.0,
) -> tf.Tensor:
    """`get_position_encodings` for a vector of distances, which are negative for later steps."""
    wide = tf.float64 if dtype == tf.float64 else tf.float32
    exponents = tf.range(0, hidden_size, min_timescale, dtype=wide) / hidden_size
    if 2 * size(exponents, 0) != hidden_size:
        raise ValueError(
            "Position encodings are pairs of a sine and a cosine, so need an even width and "
            f"min_timescale=2, but got width {hidden_size} and min_timescale={min_timescale}."
        )
    distances = tf.cast(distances, wide)
    if clamp_value > 0:
        distances = tf.clip_by_value(distances, -clamp_value, clamp_value)
    angles = with_new_axes(distances, 0, 2) * (1 / tf.constant(max_timescale, wide) ** exponents)
    return tf.cast(tf.concat([tf.sin(angles), tf.cos(angles)], -1), dtype)


def rel_shift(position_logits: tf.Tensor) -> tf.Tensor:
    """Turns logits by query and distance into logits by query and key.

    Each row moves left by one place more than the row below it. What moves in from the right
    belongs to the next query, and means nothing. A causal mask hides it. With columns for the
    negative distances, it lies beyond the last key.
    """
    batch, heads, queries, keys = (size(position_logits, axis) for axis in range(4))
    padded = tf.pad(position_logits, [[0, 0], [0, 0], [0, 0], [1, 0]])
    flat = tf.reshape(padded, [batch, heads, queries * (keys + 1)])
    return tf.reshape(flat[:, :, queries:], [batch, heads, queries, keys])
