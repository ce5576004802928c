"""The replicas of a `tf.distribute` strategy."""

from collections.abc import Callable, Sequence

import tensorflow as tf


def number() -> int | tf.Tensor:
    """The number of the running replica; 0 outside `strategy.run`."""
    replica = tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None
    if replica is None:
        return 0
    known = tf.get_static_value(replica.replica_id_in_sync_group)
    return replica.replica_id_in_sync_group if known is None else int(known)


def combine(reduction: str, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """The `"SUM"` or `"MEAN"` of each tensor over all replicas, without gradients."""
    replica = tf.distribute.get_replica_context()
    if replica is None or replica.num_replicas_in_sync == 1:
        return tensors
    tensors = [tf.stop_gradient(tensor) for tensor in tensors]
    if not all("CPU" in device.upper() for device in replica.strategy.extended.worker_devices):
        return list(replica.all_reduce(reduction, tensors))

    # On CPUs, `all_reduce` fails once a second MirroredStrategy in the process uses other shapes.
    def reduce(strategy: tf.distribute.Strategy, *parts: tf.Tensor) -> list[tf.Tensor]:
        return [strategy.reduce(reduction, part, axis=None) for part in parts]

    return list(replica.merge_call(reduce, tuple(tensors)))


def mean_where_they_meet(values: list[tf.Tensor]) -> list[tf.Tensor]:
    """Averages `values` over the replicas, so that their copies of a statistic stay equal.

    Replicas cannot meet inside a loop, branch or nested function. There each keeps its own values,
    and a variable that is synchronized on read still has the right mean when it is read or saved.
    """
    try:
        return combine("MEAN", values)
    except RuntimeError as error:
        if not could_not_meet(error):
            raise
        return values


def could_not_meet(error: RuntimeError) -> bool:
    """Whether `error` says that the replicas are in a loop, branch or nested function."""
    return "merge_call" in str(error)


def share(variable: tf.Variable) -> bool:
    """Whether several replicas are running here, and have one copy of `variable` between them.

    They do under `CentralStorageStrategy`, and if it was made outside the strategy's scope.
    """
    replica = tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None
    if replica is None or len(replica.strategy.extended.worker_devices) == 1:
        return False
    return not isinstance(variable, tf.distribute.DistributedValues)


def once(
    act: Callable[[Sequence[tf.Tensor]], list[tf.Operation]], tensor: tf.Tensor
) -> list[tf.Operation]:
    """Waits for all replicas, then calls `act` once, with the `tensor` of each."""

    def merged(strategy: tf.distribute.Strategy, gathered: tf.Tensor) -> list[tf.Operation]:
        values = strategy.experimental_local_results(gathered)
        with tf.control_dependencies(values):  # In a graph, no replica may still be reading.
            return act(values)

    own = tf.identity(tensor)  # A tensor that the replicas have in common would arrive only once.
    return list(tf.distribute.get_replica_context().merge_call(merged, (own,)))
