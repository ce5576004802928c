"""Giving a new module variables of its own, and taking away those that it no longer shares."""

import contextlib
import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from .._core import meshes, variables
from .._core.hints import Weight
from .._core.private_tf import tf_graphs, tf_scopes, tf_variables
from .._core.store import ModuleRecord, StoredVariable, unshared_in
from .._storing.sharing import SharingCopy
from ..base import AbstractModule


@contextlib.contextmanager
def placed_like(model: AbstractModule) -> Iterator[None]:
    """A block whose new variables are in the model's graph, and distributed as its weights are."""
    stored = variables.stored_variables(model._initialized_scope().record)
    strategy = next(filter(None, (tf_variables.strategy_of(x.parts[0]) for x in stored)), None)
    with tf_graphs.inside(model.graph), contextlib.ExitStack() as entered:
        entered.enter_context(meshes.entered(meshes.under(x.parts[0] for x in stored)))
        if strategy is not None and not tf.distribute.has_strategy():
            entered.enter_context(strategy.scope())
        yield


def create(name: str, options: Mapping[str, Any]) -> Weight:
    """A variable from the arguments of `get_variable`, even if the graph has one of that name."""
    graph = tf_graphs.outermost_graph()
    if graph is None:
        return tf_scopes.get_from_new_store(
            name, reuse=False, **{**options, "caching_device": None}
        )
    # A `Saver` would take the parts of a partitioned variable for those of the base's.
    op_name = graph.unique_name(f"{name}_copy") if options.get("partitioner") else name
    made = tf_scopes.get_from_new_store(op_name, reuse=False, **options)
    for part in tf_variables.parts_of(made):
        # `get_saver` of Sestet 0.1 wrote quantised weights under the names of their ops.
        unshared_in(graph)[id(part)] = part.op.name if part.dtype.is_integer else name
    return made


def forget(records: Iterable[ModuleRecord], removed: Collection[StoredVariable]) -> None:
    """Has new modules forget variables that have left their stores."""
    for stored in (each for each in removed if each.graph is not None):
        for part in stored.parts:
            unshared_in(stored.graph).setdefault(id(part), stored.name)
    gone = set(removed)
    for record in records:
        record.variables = {key: x for key, x in record.variables.items() if x not in gone}


def copy_with_own(
    model: AbstractModule,
    originals: Iterable[tf.Variable],
    stand_ins: Mapping[int, Any] | None = None,
) -> SharingCopy:
    """A copy of a model that shares all its variables but these."""
    with placed_like(model), tf.compat.v1.name_scope(None):  # That keeps the variables' names.
        return SharingCopy(model, {id(each): _copy_of(each) for each in originals}, stand_ins)


def start_at(variable: tf.Variable, value: tf.Tensor) -> None:
    """Sets a new variable, or in a graph what its initializer gives it."""
    value = tf.cast(value, variable.dtype.base_dtype)
    if tf.executing_eagerly():
        variable.assign(value)
    else:
        tf_variables.set_initial_value(variable, value)


def _copy_of(variable: tf.Variable) -> Weight:
    if tf.executing_eagerly():
        return copy.deepcopy(variable)
    name = unshared_in(variable.graph).get(id(variable), variable.op.name)
    start = tf_variables.first_value(variable)
    options = {"dtype": start.dtype, "trainable": variable.trainable, "use_resource": True}
    return create(name, {**options, "initializer": start})
