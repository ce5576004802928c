"""The variables that a getter keeps beside a weight: their types, and what they start from."""

import dataclasses
from collections.abc import Callable, Sequence

import tensorflow as tf

from .._core import context, lookup, state
from .._core.half_precision import wide_type
from .._core.hints import Argument, ShapeLike, Weight
from .._core.private_tf import tf_variables
from .._core.request import Request, stored_variable
from .._core.store import StoredVariable
from . import rereading
from .lazy import LazyWeight

# A getter's state is the same on all replicas, whatever the weight is, and may first appear in a
# later call.
STATE_OPTIONS = {
    "trainable": False,
    "reuse": tf.compat.v1.AUTO_REUSE,
    "collections": None,
    "synchronization": tf.VariableSynchronization.AUTO,
    "aggregation": tf.VariableAggregation.NONE,
}


def type_to_train(name: str, weight_type: tf.DType) -> tf.DType:
    """The type of a getter's trainable variable. One that exists already keeps its type."""
    stored = stored_variable(name)
    return weight_type if stored and stored.dtype == weight_type else wide_type(weight_type)


@dataclasses.dataclass(frozen=True, eq=False)
class Restart:
    """A switch that asks the getters to compute these variables from their weights again."""

    stale: frozenset[StoredVariable]


def start_from(
    request: Request,
    weight: Weight,
    compute: Callable[[tf.Tensor], tf.Tensor],
    name: str,
    shape: Sequence[int],
    dtype: tf.DType,
) -> dict[str, Argument]:
    """The shape and initializer with which the companion `name` starts as `compute(weight)`.

    It starts again if a checkpoint restores the weight and has no value for the companion.
    """
    _follow(name, lambda: tf.cast(compute(tf.convert_to_tensor(weight)), dtype))

    def initialize(shape: ShapeLike, dtype: tf.DType) -> tf.Tensor:
        if stored_variable(request.name) is None:
            return tf.cast(compute(tf_variables.first_value(weight)), dtype)
        # `weight` may be of another graph or layer, or not have its value yet.
        with rereading.first_values():
            first = request.read(None, reuse=tf.compat.v1.AUTO_REUSE)
            return tf.cast(compute(tf.convert_to_tensor(first)), dtype)

    source = None
    if stored_variable(name) is None:
        start = lookup.for_new_variable(request.start)
        if tf.is_symbolic_tensor(start) and start.graph.building_function:
            source = start  # The variable has no value until `tf.function` has lifted this out.
        elif stored_variable(request.name) is None and isinstance(weight, tf.Tensor | LazyWeight):
            source = tf.convert_to_tensor(weight)
    if source is None:
        return {"shape": shape, "initializer": initialize}
    return {"shape": None, "initializer": tf.cast(compute(source), dtype)}


def _follow(name: str, start: Callable[[], tf.Tensor]) -> None:
    """Notes that the variable `name` starts from a weight. In a `Restart`, sets it to `start()`."""
    call = context.current()
    if call.answering is None or call.scope is None:
        return
    if name not in call.answering.followers:
        call.answering.followers |= {name}
    for switch in call.rules.switches:
        if isinstance(switch, Restart):
            stored = call.scope.record.variables.get(name)
            if stored in switch.stale:
                state.update([stored], lambda: [start()], ())
