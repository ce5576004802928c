"""Combining the values of the replicas of a `tf.distribute` strategy."""

from typing import Any

import tensorflow as tf


def combine(reduction: str, tensors: list[tf.Tensor]) -> list[Any]:
    """The `"SUM"` or `"MEAN"` of each tensor over all replicas, without gradients."""
    replica = tf.distribute.get_replica_context()
    if replica is None or replica.num_replicas_in_sync == 1:
        return tensors
    tensors = [tf.stop_gradient(tensor) for tensor in tensors]
    if not all("CPU" in device.upper() for device in replica.strategy.extended.worker_devices):
        return list(replica.all_reduce(reduction, tensors))

    # On CPUs, `all_reduce` fails once a second MirroredStrategy in the process uses other shapes.
    def reduce(strategy: tf.distribute.Strategy, *parts: Any) -> list[tf.Tensor]:
        return [strategy.reduce(reduction, part, axis=None) for part in parts]

    return list(replica.merge_call(reduce, tuple(tensors)))
