"""Statistics of a batch that is spread over the replicas of a `tf.distribute` strategy."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from ... import errors
from ..._core import replicas
from ..._core.private_tf import tf_functions
from . import statistics


def are_several() -> bool:
    """Whether the running code is one of two or more replicas."""
    replica = tf.distribute.get_replica_context()
    return replica is not None and replica.num_replicas_in_sync > 1


def total(value: tf.Tensor, owner: str) -> tf.Tensor:
    """The sum of `value` over the replicas. Each gets the gradients of all their losses."""

    @tf.custom_gradient
    @tf_functions.hidden_from_autograph
    def summed(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return tf.identity(replicas.combine("SUM", [x])[0]), lambda dy: total(dy, owner)

    if not are_several():
        raise errors.NotSupportedError(
            f"{owner} has cross_replica=True, so its gradient needs all replicas. Take it inside "
            "strategy.run."
        )
    try:
        return summed(tf.convert_to_tensor(value))
    except RuntimeError as error:
        if not replicas.could_not_meet(error):
            raise
        raise errors.NotSupportedError(
            f"{owner} has cross_replica=True, but replicas cannot meet inside a loop, a branch or "
            "an inner tf.function. Call it directly in the function given to strategy.run."
        ) from None


def moments(
    inputs: tf.Tensor, axis: Sequence[int], owner: str, is_real: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and variance over `axis` and the replicas, whose batches may differ in size."""
    count = statistics.count(inputs, axis, inputs.dtype, is_real)
    share = tf.math.divide_no_nan(count, total(count, owner))
    own = statistics.moments(inputs, axis, is_real)
    own_mean, own_variance = (tf.where(count > 0, x, tf.zeros_like(x)) for x in own)  # Not NaN.
    mean = total(share * own_mean, owner)
    return mean, total(share * (own_variance + tf.square(own_mean - mean)), owner)
