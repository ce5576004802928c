"""Barriers that fix the order of ops under XLA, so that `remat` saves memory there too.

XLA ignores control dependencies, so these barriers are data dependencies. Without them it merges
the recomputation with the forward pass, and keeps the activations that `remat` meant to drop.
"""

from collections.abc import Iterable, Sequence

import tensorflow as tf

from .._core.private_tf import keras_state, tf_graphs, tf_tapes


def barrier_on(tensors: Iterable[object]) -> tf.Tensor | None:
    """An always-true tensor that depends on `tensors`: a barrier that XLA cannot remove.

    It is None in eager code, or if there is no dense tensor to depend on.
    """
    dense = [x for x in tensors if isinstance(x, tf.Tensor) and x.dtype != tf.variant]
    if tf.executing_eagerly() or not dense:
        return None
    samples = [tf.cast(tf.math.real(tf.reshape(x, [-1])[:1]), tf.float32) for x in dense]
    sample = tf.concat(samples, 0)
    return ~tf.reduce_any((sample < 0) & (sample > 1))  # Ops that LiteRT and ONNX have too.


def copy_after(barrier: tf.Tensor | None, tensor: tf.Tensor) -> tf.Tensor:
    """A copy of `tensor` that depends on `barrier`, and so is computed after it."""
    if barrier is None or tensor.dtype == tf.variant:
        copied = tf.identity(tensor)
    else:
        copied = tf.where(barrier, tensor, tf.zeros([], tensor.dtype))
    return keras_state.with_mask(copied, keras_state.mask_of(tensor))


def delay_vector_reads(made: Sequence[tf.Tensor], inputs: Sequence[tf.Tensor]) -> None:
    """Makes a block's reads of vector variables, such as biases, depend on the block's `inputs`.

    On a CPU, XLA may otherwise broadcast the vectors of every block to the size of the activations
    before the first block runs. `made` holds the tensors that the block created.
    """
    with tf_tapes.stopped():
        barrier = barrier_on(inputs)
        for read in (x for x in made if x.op.type == "ReadVariableOp" and x.shape.rank == 1):
            users = read.consumers()
            tf_graphs.replace_input(users, read, copy_after(barrier, read))


def delay_input_gradients(
    gradients: Sequence[tuple[int, tf.Tensor | None]], inputs: set[int], weights: set[int]
) -> list[tf.Tensor | None]:
    """Returns the gradients, with those of a block's `inputs` depending on its weights' gradients.

    XLA may otherwise compute all weight gradients last, and keep the activations until then.
    `gradients` pairs the `id` of each source with its gradient; `inputs` and `weights` hold ids.
    """
    barrier = barrier_on(each for source, each in gradients if source in weights)
    return [
        copy_after(barrier, each) if source in inputs and isinstance(each, tf.Tensor) else each
        for source, each in gradients
    ]
