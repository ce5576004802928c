"""Finding the shapes of a module's variables without making them."""

import contextlib
from typing import Any

import tensorflow as tf

from .._core import context, variables
from .._core.hints import Argument, Weight
from .._core.private_tf import tf_functions, tf_graphs
from .._core.rules import Policy
from .._core.virtual import Description, Virtual
from ..base import AbstractModule
from . import dry_run, undo, virtual_variables
from .virtual_variables import Start


@tf_functions.hidden_from_autograph
def variable_specs(
    module: AbstractModule, /, *inputs: Argument, **kwargs: Argument
) -> dict[str, tf.TensorSpec]:
    """The shape and type of each variable that `module` would have after a call, by path.

    It allocates nothing, runs no initializer, and leaves the module as it was.

    Args:
        module: The module, called yet or not.
        *inputs: The arguments of the call. A `tf.TensorSpec` can stand for any tensor, and need
            not know the batch size.
        **kwargs: Its keyword arguments, such as `is_training`.

    >>> huge = snt.Linear(400_000, use_bias=False)
    >>> snt.variable_specs(huge, tf.TensorSpec([None, 400_000]))
    {'w': TensorSpec(shape=(400000, 400000), dtype=tf.float32, name=None)}
    >>> huge.is_connected
    False
    """
    dry_run.check_is_module("variable_specs", module)
    specs = {}

    def call(*args: Argument, **options: Argument) -> None:
        with undo.undoing() as kept:
            kept.keep([module, context.current().scope])
            policy = _ShapesOnly(context.current().rules.policy, kept)
            with (
                context.changed(policy=policy, observers=()),
                tf.variable_creator_scope(virtual_variables.creator(policy.make)),
            ):
                module(*args, **options)
            for path, variable in variables.by_path(module).items():
                specs[path] = tf.TensorSpec(variable.shape, variable.dtype.base_dtype)

    with tf_graphs.inside(module.graph):
        graph = tf_graphs.outermost_graph()
        with dry_run.restoring_collections(graph) if graph else contextlib.nullcontext():
            dry_run.trace(call, (inputs, kwargs), not dry_run.has_reference_variables(module))
    return specs


class _ShapesOnly(Policy):
    """New variables are virtual, with values that are never computed."""

    def __init__(self, outer: Policy, kept: undo.Undo) -> None:
        super().__init__(outer)
        self.virtual_run = object()
        self._kept, self._home = kept, tf_graphs.here()

    def make(self, description: Description, start: Start) -> Virtual:
        with self._home.revisited():
            value = tf.zeros(description.shape, description.dtype)
        return _Unmoving(description, value, self._home, "variable_specs")

    def create(self, name: str, request: dict[str, Any]) -> Weight:
        return virtual_variables.get_variable(name, request, self.make)

    def entering(self, module: object) -> None:
        super().entering(module)
        self._kept.keep(module)


class _Unmoving(Virtual):
    def assign(self, value: Argument, *args: Argument, **kwargs: Argument) -> tf.Tensor:
        return self.tensor
