"""What transformers remember, and what they report about their attention."""

from typing import NamedTuple, TypeAlias

import tensorflow as tf

from ..._core import meshes
from ..._core.hints import Size


class AttentionState(NamedTuple):
    """The workings of one attention layer.

    Attributes:
        queries: `[batch, heads, steps, key size]`, scaled.
        keys: `[batch, heads, memory + steps, key size]`.
        values: `[batch, heads, memory + steps, value size]`.
        logits: `[batch, heads, steps, memory + steps]`, before relative positions and the mask.
        weights: The same shape, after the softmax and dropout.
        embeddings: The layer's inputs, which are what a memory keeps.
        read_words: The layer's outputs.
    """

    queries: tf.Tensor
    keys: tf.Tensor
    values: tf.Tensor
    logits: tf.Tensor
    weights: tf.Tensor
    embeddings: tf.Tensor
    read_words: tf.Tensor


class CompressedMemoryState(NamedTuple):
    """One layer's state in a `CompressiveTransformer`. `index` counts the calls."""

    episodic_memory: tf.Tensor | tf.TensorShape
    compressed_memory: tf.Tensor | tf.TensorShape
    index: tf.Tensor | tf.TensorShape


LayerState: TypeAlias = tf.Tensor | CompressedMemoryState


def memories(layer_state: LayerState | None) -> list[tf.Tensor]:
    """The memories in one layer's state, oldest first. Each is `[batch, slots, width]`."""
    if layer_state is None:
        return []
    if hasattr(layer_state, "compressed_memory"):
        return [layer_state.compressed_memory, layer_state.episodic_memory]
    return [layer_state]


def size(tensor: tf.Tensor, axis: int) -> Size:
    """The size of an axis: a Python integer if it is known, or else a tensor."""
    known = tf.compat.dimension_value(tensor.shape[axis])
    return tf.shape(tensor)[axis] if known is None else known


def push(memory: tf.Tensor, entries: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Appends `entries` to `memory`. Returns a memory of the old size, and the two joined."""
    joined = tf.concat([memory, entries], 1)
    kept = joined[:, size(entries, 1) :]
    if kept.shape[1:] != memory.shape[1:]:  # Loops need a state whose shape stays known.
        kept = meshes.ensure_shape(kept, memory.shape)
    return kept, joined
