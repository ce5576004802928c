"""Calling a module so as to see its calls and weights, and change none of them."""

import contextlib
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .._core import context, hints, naming, roles, variables
from .._core.connections import SONNET_COLLECTION_NAME, ConnectedSubGraph, observe_connections
from .._core.context import Call
from .._core.private_tf import tf_functions, tf_graphs
from .._core.roles import Role
from .._core.rules import Policy
from .._core.store import StoredVariable
from ..base import AbstractModule
from .calls import ModuleCall, Weight, fold_repeats, tensors_in

_FRAMES_FOR_ONE = 6


class Recording(NamedTuple):
    """The outermost call, and the tensors that were given to it, by argument."""

    root: ModuleCall
    arguments: dict[str, list[Any]]


@contextlib.contextmanager
def room_to_recurse() -> Iterator[None]:
    """Tracing a call, and walking its tree, take several times the frames of the call itself."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(_FRAMES_FOR_ONE * limit)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def record(caller: str, module: Any, args: Any, kwargs: Any, or_run: bool = False) -> Recording:
    """Traces one call, and never runs the trace.

    With `or_run`, a module that only works eagerly is run, and its variables are put back.
    """
    if not isinstance(module, AbstractModule):
        raise TypeError(
            f"{caller} takes a module and its inputs, but got {module!r}. Wrap a function in "
            "snt.Module."
        )
    with tf_graphs.inside(module.graph):
        try:
            return _trace(module, args, kwargs)
        except Exception:
            has_specs = any(isinstance(x, tf.TypeSpec) for x in tf.nest.flatten((args, kwargs)))
            if has_specs or not (or_run and tf.executing_eagerly()):
                raise
        return _run_and_undo(module, args, kwargs)


def _trace(module: AbstractModule, args: Any, kwargs: Any) -> Recording:
    leaves = tf.nest.flatten((args, kwargs))
    specs = {index: spec for index, leaf in enumerate(leaves) if (spec := _spec(leaf)) is not None}
    recorders: list[_Recorder] = []

    @tf_functions.hidden_from_autograph
    def call(tensors: dict[int, Any]) -> None:
        filled = [tensors.get(index, leaf) for index, leaf in enumerate(leaves)]
        traced_args, traced_kwargs = tf.nest.pack_sequence_as((args, kwargs), filled)
        recorders.append(_Recorder())  # A call that makes variables is traced twice.
        with recorders[-1].watching():
            module(*traced_args, **traced_kwargs)

    try:
        if _has_reference_variables(module):
            with _restoring_collections(module.graph), tf.name_scope("report"):
                call({i: tf.compat.v1.placeholder(s.dtype, s.shape) for i, s in specs.items()})
        else:
            tf.function(call).get_concrete_function(specs)
    except Exception as error:
        if recorders and (unset := recorders[0].forget_unset_variables()):
            raise ValueError(
                f"{module.scope_name} could not be traced, and {unset[0]!r} takes its initial "
                "value from the trace. Call the module on real inputs first."
            ) from error
        raise
    finally:
        for recorder in reversed(recorders):
            recorder.forget_trace(module.graph)
    return recorders[0].finish()


def _has_reference_variables(module: AbstractModule) -> bool:
    """A function cannot assign to those, so their module is traced into its own graph."""
    weights = variables.owned_by(module)
    return any(variable.dtype != variable.dtype.base_dtype for variable, _, _ in weights)


@contextlib.contextmanager
def _restoring_collections(graph: Any) -> Iterator[None]:
    """Keeps update ops and the like from being run with the model's own."""
    sizes = {key: len(graph.get_collection(key)) for key in graph.get_all_collection_keys()}
    try:
        yield
    finally:
        for key in graph.get_all_collection_keys():
            members, size = graph.get_collection_ref(key), sizes.get(key, 0)
            members[size:] = [each for each in members[size:] if isinstance(each, tf.Variable)]


def _spec(leaf: Any) -> tf.TypeSpec | None:
    if isinstance(leaf, tf.TypeSpec):
        return leaf
    if isinstance(leaf, np.ndarray | tf.Variable):
        dtype = tf.string if getattr(leaf.dtype, "kind", "") in ("O", "S", "U") else leaf.dtype
        return tf.TensorSpec(leaf.shape, tf.as_dtype(dtype).base_dtype)
    return tf.type_spec_from_value(leaf) if tf.is_tensor(leaf) else None


def _run_and_undo(module: AbstractModule, args: Any, kwargs: Any) -> Recording:
    before: dict[int, tuple[tf.Variable, tf.Tensor]] = {}

    def keep(variable: tf.Variable) -> tf.Variable:
        before.setdefault(id(variable), (variable, variable.read_value()))
        return variable

    for weight in variables.owned_by(module):
        keep(weight.variable)
    recorder = _Recorder(on_read=keep)
    try:
        with (
            tf.variable_creator_scope(lambda create, **options: keep(create(**options))),
            recorder.watching(),
        ):
            module(*args, **kwargs)
    finally:
        for variable, value in before.values():
            variable.assign(value)
    return recorder.finish()


class _Recorder(Policy):
    """Builds the tree from the inside out, since a call is only reported when it returns."""

    def __init__(self, on_read: Callable[[tf.Variable], object] = id) -> None:
        super().__init__(context.current().rules.policy)
        self._on_read = on_read
        self._weights: dict[int, Weight] = {}  # By the id of the first variable.
        self._pending: list[tuple[Call | None, Weight | ModuleCall]] = []
        self._subgraphs: list[ConnectedSubGraph] = []
        self._traces: dict[Hashable, tf.Graph] = {}
        self._attributes: dict[int, tuple[AbstractModule, dict[str, Any], set[str]]] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with context.changed(policy=self), observe_connections(self._returned):
            yield

    def entering(self, module: object) -> None:
        super().entering(module)
        if isinstance(module, AbstractModule) and id(module) not in self._attributes:
            finished = set(module._initialized_scope().finished)
            self._attributes[id(module)] = module, dict(vars(module)), finished

    def read(self, stored: StoredVariable) -> hints.Weight:
        call = context.current()
        for part in stored.parts:
            self._on_read(part)
        weight = self._weight(stored.name, stored.parts, stored.value.shape, stored.role)
        weight.getters = list(dict.fromkeys([*weight.getters, *reversed(call.reading.effects)]))
        self._pending.append((call, weight))
        return super().read(stored)

    def _weight(
        self, name: str, parts: tuple[tf.Variable, ...], shape: tf.TensorShape, role: Role | None
    ) -> Weight:
        first = parts[0]
        is_state = roles.is_state(first, role)
        weight = Weight(name, parts, tf.TensorShape(shape), first.trainable, is_state)
        return self._weights.setdefault(id(first), weight)

    def forget_unset_variables(self) -> list[str]:
        """After a failed trace, undoes the first calls whose variables never got a value."""
        unset = []
        for module, _, _ in self._attributes.values() if tf.executing_eagerly() else ():
            usage = module._initialized_scope().usage
            for name, stored in list(usage.variables.items()):
                if name == stored.name and not all(part.is_initialized() for part in stored.parts):
                    unset.append(stored.name)
                    del usage.variables[name]
                    if usage.store.variables.get(stored.name) is stored:
                        usage.store.remove(stored)
        for module, before, finished in self._attributes.values() if unset else ():
            module._initialized_scope().finished = finished
            module._is_connected = before.get("_is_connected", False)
        return unset

    def _returned(self, subgraph: ConnectedSubGraph) -> None:
        around = context.current()
        inside: list[Weight | ModuleCall] = []
        while self._pending and _lies_below(self._pending[-1][0], around):
            inside.append(self._pending.pop()[1])
        inside.reverse()
        weights = list(dict.fromkeys(each for each in inside if isinstance(each, Weight)))
        graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
        self._note_graph(graph)
        call = ModuleCall(
            subgraph.module,
            subgraph.name_scope.rstrip("/"),
            graph,
            len(self._subgraphs),
            graph.num_operations() if graph else 0,
            tensors_in(subgraph.inputs),
            tensors_in(subgraph.outputs),
            weights,
            [each for each in inside if isinstance(each, ModuleCall)],
        )
        self._pending.append((around, call))
        self._subgraphs.append(subgraph)

    def _note_graph(self, graph: Any) -> None:
        """An inner `tf.function` that makes variables is traced twice for one call."""
        if getattr(graph, "outer_graph", None) is not None:
            occasion = graph.name, graph.outer_graph, graph.outer_graph.num_operations()
            first = self._traces.setdefault(occasion, graph)
            if first is not graph:
                self._pending = [p for p in self._pending if getattr(p[1], "graph", None) != first]

    def forget_trace(self, graph: tf.Graph | None) -> None:
        """Takes the trace's tensors, which nobody could use, out of the modules again."""
        traced = {id(subgraph) for subgraph in self._subgraphs}
        for info in graph.get_collection(SONNET_COLLECTION_NAME) if graph else ():
            subgraphs = info.connected_subgraphs
            subgraphs[:] = [each for each in subgraphs if id(each) not in traced]
        for module, before, finished in self._attributes.values():
            now = module.__dict__
            if finished:
                now.update({k: before[k] for k in before if tf.is_symbolic_tensor(now.get(k))})

    def finish(self) -> Recording:
        """The tree, with the variables that no getter saw placed at the module that has them."""
        root = self._pending[-1][1]
        assert isinstance(root, ModuleCall)
        placed = {id(part) for weight in root.all_weights() for part in weight.variables}
        for call in reversed(list(root.walk())):
            held = variables.owned_by(call.module)
            for variable, is_trainable, _ in held:
                if id(variable) not in placed:
                    placed.add(id(variable))
                    name = naming.without_index(variable.name)
                    weight = self._weight(name, (variable,), variable.shape, None)
                    weight.is_trainable = is_trainable
                    call.weights.append(weight)
        for weight in (weight for call in root.walk() for weight in call.weights):
            weight.num_calls += 1
        fold_repeats(root)
        inputs = {"input" if k == "args" else k: v for k, v in self._subgraphs[-1].inputs.items()}
        if isinstance(inputs.get("kwargs"), dict):
            inputs.update(inputs.pop("kwargs"))
        return Recording(root, {name: tensors_in(value) for name, value in inputs.items()})


def _lies_below(call: Call | None, around: Call | None) -> bool:
    return call is not None and any(each.parent is around for each in call.stack())
