"""Making ops wait for others by way of their data, so that `remat` saves memory under XLA.

XLA ignores control dependencies. Left alone, it merges the second pass with the first, and orders
the ops for speed.
"""

from collections.abc import Iterable, Sequence

import tensorflow as tf

from .._core.private_tf import keras_state, tf_graphs, tf_tapes


def arrival(tensors: Iterable[object]) -> tf.Tensor | None:
    """True, in a way that a compiler only finds out once all of `tensors` have been computed."""
    dense = [x for x in tensors if isinstance(x, tf.Tensor) and x.dtype != tf.variant]
    if tf.executing_eagerly() or not dense:
        return None
    samples = [tf.cast(tf.math.real(tf.reshape(x, [-1])[:1]), tf.float32) for x in dense]
    bits = tf.bitcast(tf.concat(samples, 0), tf.int32)
    return tf.reduce_all(tf.not_equal(tf.bitwise.bitwise_or(bits, 1), 0))


def copy_after(ready: tf.Tensor | None, tensor: tf.Tensor) -> tf.Tensor:
    """A copy of `tensor` that waits for an `arrival`."""
    if ready is None or tensor.dtype == tf.variant:
        copied = tf.identity(tensor)
    else:
        copied = tf.where(ready, tensor, tf.zeros([], tensor.dtype))
    return keras_state.with_mask(copied, keras_state.mask_of(tensor))


def hold_vectors(made: Sequence[tf.Tensor], inputs: Sequence[tf.Tensor]) -> None:
    """Has the biases and scales among the tensors that a block `made` wait for its `inputs`.

    XLA on a CPU may otherwise broadcast those of all blocks to the activations' size at the start.
    """
    with tf_tapes.stopped():
        ready = arrival(inputs)
        for read in (x for x in made if x.op.type == "ReadVariableOp" and x.shape.rank == 1):
            users = read.consumers()
            tf_graphs.replace_input(users, read, copy_after(ready, read))


def hold_gradients(
    gradients: Sequence[tuple[int, tf.Tensor | None]], inputs: set[int], weights: set[int]
) -> list[tf.Tensor | None]:
    """The gradients, with those of a block's `inputs` waiting for those of its `weights`.

    XLA may otherwise put off the weights' gradients to the end, and keep the activations for them.
    Each gradient comes with the id of its source, and the sets hold such ids.
    """
    ready = arrival(each for source, each in gradients if source in weights)
    return [
        copy_after(ready, each) if source in inputs and isinstance(each, tf.Tensor) else each
        for source, each in gradients
    ]
