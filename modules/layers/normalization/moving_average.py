"""An exponential moving average that gradients pass through."""

import tensorflow as tf

from ... import initializers
from ..._core import context, meshes, replicas, state
from ..._core.hints import Argument, CustomGetter, ShapeLike, TensorLike
from ..._core.roles import STATE
from ..._core.store import StoredVariable
from ...base import AbstractModule
from .. import checks, keras_masks
from . import statistics

_KEYS = tf.compat.v1.GraphKeys


class MovingAverage(AbstractModule):
    """Returns the exponential moving average of its inputs so far, starting at the first.

    The gradient is that of the identity, as if the average were the latest input. Under
    `tf.distribute` it follows the mean of the replicas' inputs.

    Args:
        decay: The share of the average that each call keeps, from 0 to 1.
        local: Whether the variables are local rather than global ones, which a `Saver` skips.

    >>> average = snt.MovingAverage(decay=0.75)
    >>> [float(average(x)) for x in (4.0, 8.0, 1.0)]
    [4.0, 5.0, 4.0]
    """

    _mixes_examples = True

    def __init__(
        self,
        decay: float = 0.99,
        local: bool = False,
        name: str = "moving_average",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if not 0 <= decay <= 1:
            raise ValueError(f"{self.scope_name}: decay must be from 0 to 1, but got {decay!r}.")
        self._decay = float(decay)
        self._collection = _KEYS.LOCAL_VARIABLES if local else _KEYS.GLOBAL_VARIABLES

    def _build(self, inputs: TensorLike) -> tf.Tensor:
        """Takes `inputs`, whose shape must be known and stay the same, into the average."""
        inputs = checks.as_tensor(inputs)
        keras_masks.refuse(self, inputs, "its average would take in the padding")
        dtype = statistics.statistics_dtype(inputs, self.scope_name)
        if not inputs.shape.is_fully_defined():
            raise ValueError(
                f"{self.scope_name} keeps an average of each element, so the input's shape must be "
                f"known, but is {inputs.shape}. Reduce over the batch first."
            )
        first_replica = tf.VariableAggregation.ONLY_FIRST_REPLICA
        started = self._state("initialized", [], tf.bool, aggregation=first_replica)
        stored = self._state("moving_average", inputs.shape, dtype)
        self._initialized, self._moving_average = started.value, stored.value

        constant = tf.stop_gradient(inputs)
        # A rerun must not wait for other replicas, which would find its stand-ins in the modules.
        (latest,) = context.current().rules.policy.choose(
            stored, lambda: replicas.mean_where_they_meet([statistics.cast(constant, dtype)])
        )
        before = state.value_of(stored)
        moved = before - statistics.decay_step(before, latest, self._decay)
        average = meshes.where(state.value_of(started), moved, latest)
        with tf.control_dependencies([average]):  # The reads come before the assignments.
            return state.update(
                [stored, started],
                lambda: [average, True],
                tf.stop_gradient(tf.cast(average, inputs.dtype.base_dtype)) + (inputs - constant),
            )

    def _state(
        self, name: str, shape: ShapeLike, dtype: tf.DType, **options: Argument
    ) -> StoredVariable:
        options = {**statistics.PER_REPLICA, "collections": [self._collection], **options}
        self.add_variable(name, shape, dtype, initializer=initializers.zeros, role=STATE, **options)
        return state.find(name)

    def reset(self) -> tf.Operation | None:
        """Forgets all inputs so far. In graph mode it returns the op that does so."""
        self._ensure_is_connected()
        average = self._moving_average
        return tf.group(
            average.assign(tf.zeros(average.shape, average.dtype.base_dtype)),
            self._initialized.assign(False),
        )
