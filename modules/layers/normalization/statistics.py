"""Taking statistics of a batch, and keeping them in variables."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..._core import meshes
from ..._core.hints import Scalar, Weight
from ..._core.private_tf import tf_graphs, tf_ops
from ...base import AbstractModule
from .. import keras_masks

_ops = tf.raw_ops  # Eagerly, the operators' Python wrappers take longer than a small layer's ops.

# Each replica assigns to its own copy. Unlike an assignment to a mirrored variable, that works
# inside loops, branches and nested functions.
PER_REPLICA: dict[str, Any] = {
    "trainable": False,
    "synchronization": tf.VariableSynchronization.ON_READ,
    "aggregation": tf.VariableAggregation.MEAN,
}


def statistics_dtype(inputs: tf.Tensor, owner: str) -> tf.DType:
    """The type to take statistics in: float32 or wider, since squares overflow a half."""
    dtype = inputs.dtype.base_dtype
    if not dtype.is_floating:
        raise TypeError(
            f"{owner}: the input must have a floating-point type, but has {dtype.name}. "
            "Cast it, as in tf.cast(inputs, tf.float32)."
        )
    return tf.float64 if dtype == tf.float64 else tf.float32


def cast(value: Weight | None, dtype: tf.DType) -> Any:
    """`tf.cast`, at no cost where there is nothing to do. None stays None."""
    return value if value is None or value.dtype.base_dtype == dtype else tf.cast(value, dtype)


def keeps_old_rounding() -> bool:
    """Whether to round as Sonnet 1 does, at the cost of digits beside a large mean.

    Only a session's own graph does. XLA may compile a function long after it was traced.
    """
    if tf.executing_eagerly():
        return False
    return not (tf_graphs.graphs_of_function()[0].building_function or tf_graphs.in_xla_context())


def centered(inputs: tf.Tensor, axis: Sequence[int]) -> tuple[tf.Tensor, tf.Tensor]:
    """`inputs` less a constant near their mean over `axis`, and that constant."""
    constant = _ops.StopGradient(input=inputs)
    center = _ops.Mean(input=constant, axis=tf.constant(axis, tf.int32), keep_dims=True)
    return _ops.Sub(x=inputs, y=center), center


def count(
    inputs: tf.Tensor, axis: Sequence[int], dtype: tf.DType, is_real: tf.Tensor | None = None
) -> tf.Tensor:
    """How many elements each statistic over `axis` is taken from."""
    if is_real is None:
        return tf.cast(tf.reduce_prod(tf.gather(tf.shape(inputs), axis)), dtype)
    return tf.cast(tf.math.count_nonzero(is_real, axis, keepdims=True), dtype)


def real_elements(
    module: AbstractModule, inputs: tf.Tensor, axis: Sequence[int]
) -> tf.Tensor | None:
    """Which elements are not padding, if a Keras mask bears on the statistics over `axis`."""
    mask = keras_masks.heeded_by(module, inputs)
    if mask is None or all(each % inputs.shape.rank >= mask.shape.rank for each in axis):
        return None
    is_real = tf.broadcast_to(keras_masks.over(inputs, mask), tf.shape(inputs))
    return meshes.ensure_shape(is_real, inputs.shape)


def moments(
    inputs: tf.Tensor, axis: Sequence[int], is_real: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and variance over `axis`, with the rank of `inputs`. Only real elements count."""
    if is_real is not None:
        return _moments_of_real(inputs, axis, is_real)
    rank = inputs.shape.rank
    if rank - 1 in axis or -1 in axis or keeps_old_rounding():
        return _moments(inputs, axis)
    # TensorFlow sums along outer axes one element after another, so a large mean drifts.
    rest, center = centered(inputs, axis)
    mean, variance = _moments(rest, axis)
    return _ops.AddV2(x=center, y=mean), variance


def _moments(inputs: tf.Tensor, axis: Sequence[int]) -> tuple[tf.Tensor, tf.Tensor]:
    # `tf.nn.moments` stops the gradient of the mean, which makes second derivatives wrong.
    axes = tf.constant(axis, tf.int32)
    mean = _ops.Mean(input=inputs, axis=axes, keep_dims=True)
    squares = _ops.SquaredDifference(x=inputs, y=mean)
    return mean, _ops.Mean(input=squares, axis=axes, keep_dims=True)


def _moments_of_real(
    inputs: tf.Tensor, axis: Sequence[int], is_real: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    size = tf.maximum(count(inputs, axis, inputs.dtype, is_real), 1)

    def real(values: tf.Tensor) -> tf.Tensor:
        return tf.where(is_real, values, tf.zeros_like(values))

    def mean_of(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values, axis, keepdims=True) / size

    center = tf.stop_gradient(mean_of(real(inputs)))  # The second sum corrects this one's drift.
    mean = center + mean_of(real(inputs - center))
    return mean, mean_of(tf.square(real(inputs - mean)))


def standardize(
    inputs: tf.Tensor,
    mean: tf.Tensor,
    variance: tf.Tensor,
    beta: Weight | None,
    gamma: Weight | None,
    eps: Scalar,
) -> tf.Tensor:
    """`(inputs - mean) / sqrt(variance + eps) * gamma + beta`. Gamma and beta may be None."""
    factor = _ops.Rsqrt(x=_ops.AddV2(x=variance, y=eps))
    if gamma is not None:
        factor = _ops.Mul(x=factor, y=gamma)
    if not keeps_old_rounding():
        outputs = _ops.Mul(x=_ops.Sub(x=inputs, y=mean), y=factor)
        return outputs if beta is None else _ops.AddV2(x=outputs, y=beta)
    shift = _ops.Mul(x=mean, y=factor)
    if beta is not None:
        shift = _ops.Sub(x=shift, y=beta)
    return _ops.Sub(x=_ops.Mul(x=inputs, y=factor), y=shift)


def decay_step(average: tf.Tensor, latest: tf.Tensor, decay: Scalar) -> tf.Tensor:
    """What to subtract from an exponential moving average to take in `latest`."""
    rate = tf.cast(1 - decay, average.dtype) if tf_ops.is_tensor(decay) else float(1 - decay)
    return _ops.Mul(x=_ops.Sub(x=average, y=latest), y=rate)
