"""Taking statistics of a batch, and keeping them in variables."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..._core.hints import Scalar, Weight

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


def moments(inputs: tf.Tensor, axis: Sequence[int]) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and variance over `axis`, with the rank of `inputs`."""
    # `tf.nn.moments` stops the gradient of the mean, which makes second derivatives wrong.
    axes = tf.constant(axis, tf.int32)
    mean = _ops.Mean(input=inputs, axis=axes, keep_dims=True)
    squares = _ops.SquaredDifference(x=inputs, y=mean)
    return mean, _ops.Mean(input=squares, axis=axes, keep_dims=True)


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
    shift = _ops.Mul(x=mean, y=factor)
    if beta is not None:
        shift = _ops.Sub(x=shift, y=beta)
    return _ops.Sub(x=_ops.Mul(x=inputs, y=factor), y=shift)


def decay_step(average: tf.Tensor, latest: tf.Tensor, decay: Scalar) -> tf.Tensor:
    """What to subtract from an exponential moving average to take in `latest`."""
    rate = tf.cast(1 - decay, average.dtype) if tf.is_tensor(decay) else float(1 - decay)
    return _ops.Mul(x=_ops.Sub(x=average, y=latest), y=rate)
