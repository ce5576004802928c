"""Running a module on the values of Keras's `stateless_call`, in place of its variables."""

import contextlib
from collections.abc import Iterator, Sequence

import keras
import tensorflow as tf

from .. import errors
from .._core import context, variables
from .._core.hints import Weight
from .._core.private_tf import keras_state, tf_graphs
from .._core.rules import Policy
from .._core.store import StoredVariable
from .._core.virtual import Description, Virtual
from .._getters import reach
from ..base import AbstractModule
from ..transforms import held_weights


@contextlib.contextmanager
def in_scope(
    scope: keras.StatelessScope, module: AbstractModule, weights: Sequence[keras.Variable]
) -> Iterator[None]:
    """A block in which `module` reads and writes the values that `scope` has for `weights`."""
    inner = [each for layer in variables.keras_layers(module) for each in layer.variables]
    with keras_state.outside_stateless_scope():
        weight_of = {id(each.value): each for each in weights}
        pairs = [(each, weight_of.get(id(each.value), each)) for each in inner]
        _check_all_are_reached(module, {id(each.value) for each in inner})

    def value_of(variable: tf.Variable) -> tf.Tensor:
        given = scope.get_current_value(weight_of.get(id(variable)))
        return tf.convert_to_tensor(variable if given is None else given)

    def pass_value(source: keras.Variable, target: keras.Variable) -> None:
        if (value := scope.get_current_value(source)) is not None:
            scope.add_update((target, value))

    virtuals: dict[StoredVariable, Virtual] = {}
    for stored in variables.stored_variables(module._initialized_scope().record):
        if not stored.is_adopted:
            description = Description.of(stored.value, stored.value.shape)
            start = value_of(stored.value)
            virtuals[stored] = Virtual(description, start, tf_graphs.here(), "stateless_call")
    # A Keras layer within the module may know a weight by another `keras.Variable`.
    for own, weight in pairs:
        pass_value(weight, own)
    with context.changed(policy=_Stateless(virtuals)):
        yield
    for own, weight in pairs:
        pass_value(own, weight)
    for stored, virtual in virtuals.items():
        if virtual.is_written and id(stored.value) in weight_of:
            scope.add_update((weight_of[id(stored.value)], virtual.tensor))


def _check_all_are_reached(module: AbstractModule, of_keras_layers: set[int]) -> None:
    stored = variables.stored_variables(module._initialized_scope().record)
    problem = f"stateless_call cannot put values in the place of {module.scope_name}'s"
    if split := [each.name for each in stored if not isinstance(each.value, tf.Variable)]:
        raise errors.NotSupportedError(
            f"{problem} partitioned variables {reach.listed(split)}. Leave out the partitioner."
        )
    held = held_weights.out_of_reach(module)
    if missed := [path for path, variable in held.items() if id(variable) not in of_keras_layers]:
        raise errors.NotSupportedError(
            f"{problem} {reach.listed(missed)}, which were made with tf.Variable or are kept from "
            "the constructor. Get them with add_variable in each call."
        )


class _Stateless(Policy):
    def __init__(self, virtuals: dict[StoredVariable, Virtual]) -> None:
        super().__init__(context.current().rules.policy)
        self._virtuals = list(virtuals.values())
        self._targets = {id(k.value): StoredVariable(k.name, x) for k, x in virtuals.items()}

    def target(self, stored: StoredVariable) -> StoredVariable:
        return self._targets.get(id(stored.value)) or super().target(stored)

    def read(self, stored: StoredVariable) -> Weight:
        target = self._targets.get(id(stored.value))
        return target.value if target else super().read(stored)

    def virtuals(self) -> list[Virtual]:
        return [*super().virtuals(), *self._virtuals]
