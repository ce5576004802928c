"""Calling a module without running it: its variables are made, and none of them moves."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import tensorflow as tf

from .._core import context, training, variables
from .._core.connections import SONNET_COLLECTION_NAME, ConnectedSubGraph, observe_connections
from .._core.hints import Argument, Nest, Weight
from .._core.private_tf import tf_functions, tf_graphs
from .._core.rules import Policy
from .._core.store import StoredVariable
from ..base import AbstractModule
from .cached_tensors import DryTensors

Arguments = tuple[tuple[Argument, ...], dict[str, Argument]]
Watcher = TypeVar("Watcher", bound="DryRun")


@tf_functions.hidden_from_autograph
def build(module: AbstractModule, /, *inputs: Argument, **kwargs: Argument) -> None:
    """Makes the variables that a call of `module` would make, and moves no state.

    Args:
        module: The module. It is connected afterwards.
        *inputs: The arguments of the call. A `tf.TensorSpec` can stand for any tensor, and need
            not know the batch size.
        **kwargs: Its keyword arguments, such as `is_training`.

    >>> norm = snt.BatchNormV2()
    >>> snt.build(norm, tf.TensorSpec([None, 2]), is_training=True)
    >>> norm.moving_variance.numpy()
    array([[1., 1.]], dtype=float32)
    """
    dry_run("build", module, (inputs, kwargs), DryRun, or_run=True)


class DryRun(Policy):
    """Watches a call whose results nobody will use, so that its records can be removed again.

    Attributes:
        subgraphs: The calls that have returned.
        on_read: Is told of each variable before it is read.
    """

    is_dry = True

    def __init__(self) -> None:
        super().__init__(context.current().rules.policy)
        self.subgraphs: list[ConnectedSubGraph] = []
        self.on_read: Callable[[tf.Variable], object] = id
        self._modules: dict[int, tuple[AbstractModule, bool, set[str]]] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Puts the policy in force for a block."""
        with context.changed(policy=self), observe_connections(self.returned):
            yield

    def returned(self, subgraph: ConnectedSubGraph) -> None:
        """Is told of each module's call when it ends."""
        self.subgraphs.append(subgraph)

    def entering(self, module: object) -> None:
        """Notes how the module was before the call."""
        super().entering(module)
        if isinstance(module, AbstractModule) and id(module) not in self._modules:
            finished = set(module._initialized_scope().finished)
            self._modules[id(module)] = module, module._is_connected, finished

    def read(self, stored: StoredVariable) -> Weight:
        """The same as in a real call."""
        for part in stored.parts:
            self.on_read(part)
        return super().read(stored)

    def forget_unset_variables(self) -> list[str]:
        """After a failed trace, undoes the first calls whose variables never got a value."""
        unset = []
        for module, _, _ in self._modules.values() if tf.executing_eagerly() else ():
            record = module._initialized_scope().record
            for name, stored in list(record.variables.items()):
                if name == stored.name and not all(part.is_initialized() for part in stored.parts):
                    unset.append(stored.name)
                    del record.variables[name]
                    record.store.remove(stored)
        for module, was_connected, finished in self._modules.values() if unset else ():
            module._initialized_scope().finished = finished
            module._is_connected = was_connected
        return unset

    def forget_trace(self, graph: tf.Graph | None) -> None:
        """Removes the dry run's calls from the graph's record of connected subgraphs."""
        traced = {id(subgraph) for subgraph in self.subgraphs}
        for info in graph.get_collection(SONNET_COLLECTION_NAME) if graph else ():
            subgraphs = info.connected_subgraphs
            subgraphs[:] = [each for each in subgraphs if id(each) not in traced]


def check_is_module(caller: str, module: object) -> None:
    """Refuses what is not a module, on behalf of the function called `caller`."""
    if not isinstance(module, AbstractModule):
        raise TypeError(
            f"{caller} takes a module and its inputs, but got {module!r}. Wrap a function in "
            "snt.Module."
        )


def dry_run(
    caller: str,
    module: AbstractModule,
    arguments: Arguments,
    new_watcher: Callable[[], Watcher],
    or_run: bool = False,
) -> Watcher:
    """Traces one call, never runs the trace, and returns the policy that watched it.

    With `or_run`, a module that only works eagerly is run, and its variables are put back.
    """
    check_is_module(caller, module)
    with tf_graphs.inside(module.graph):
        try:
            return _trace(module, arguments, new_watcher)
        except Exception:
            has_specs = any(isinstance(x, tf.TypeSpec) for x in tf.nest.flatten(arguments))
            if has_specs or not (or_run and tf.executing_eagerly()):
                raise
        return _run_and_undo(module, arguments, new_watcher())


def trace(call: Callable[..., Nest], arguments: Arguments, in_function: bool = True) -> None:
    """Calls `call` with a placeholder for each tensor, array and spec among the arguments."""
    leaves = tf.nest.flatten(arguments)
    specs = {index: spec for index, leaf in enumerate(leaves) if (spec := _spec(leaf)) is not None}
    dry_tensors = DryTensors(in_function)

    @tf_functions.hidden_from_autograph
    def dry_call(tensors: dict[int, tf.Tensor]) -> None:
        filled = [tensors.get(index, leaf) for index, leaf in enumerate(leaves)]
        args, kwargs = tf.nest.pack_sequence_as(arguments, filled)
        with dry_tensors.removed(), _answering_getters():
            call(*args, **kwargs)

    if in_function:
        tf.function(dry_call).get_concrete_function(specs)
    else:
        with restoring_collections(tf_graphs.default_graph()), tf.name_scope("report"):
            dry_call({i: tf.compat.v1.placeholder(s.dtype, s.shape) for i, s in specs.items()})


def _answering_getters() -> contextlib.AbstractContextManager[None]:
    """Says that the call trains, unless that is stated: a getter with dropout has to be told."""
    return training.stated(True if training.is_training() is None else None)


def _trace(
    module: AbstractModule, arguments: Arguments, new_watcher: Callable[[], Watcher]
) -> Watcher:
    watchers: list[Watcher] = []

    def call(*args: Argument, **kwargs: Argument) -> None:
        watchers.append(new_watcher())  # A call that makes variables is traced twice.
        with watchers[-1].watching():
            module(*args, **kwargs)

    try:
        trace(call, arguments, in_function=not has_reference_variables(module))
    except Exception as error:
        if watchers and (unset := watchers[0].forget_unset_variables()):
            raise ValueError(
                f"{module.scope_name} could not be traced, and {unset[0]!r} takes its initial "
                "value from the trace. Call the module on real inputs first."
            ) from error
        raise
    finally:
        for watcher in reversed(watchers):
            watcher.forget_trace(module.graph)
    return watchers[0]


def has_reference_variables(module: AbstractModule) -> bool:
    """A function cannot assign to those, so their module is traced into its own graph."""
    weights = variables.owned_by(module)
    return any(variable.dtype != variable.dtype.base_dtype for variable, _, _ in weights)


@contextlib.contextmanager
def restoring_collections(graph: tf.Graph) -> Iterator[None]:
    """Keeps update ops and the like from being run with the model's own."""
    sizes = {key: len(graph.get_collection(key)) for key in graph.get_all_collection_keys()}
    try:
        yield
    finally:
        for key in graph.get_all_collection_keys():
            members, size = graph.get_collection_ref(key), sizes.get(key, 0)
            members[size:] = [each for each in members[size:] if isinstance(each, tf.Variable)]


def _spec(leaf: Argument) -> tf.TypeSpec | None:
    if isinstance(leaf, tf.TypeSpec):
        return leaf
    if isinstance(leaf, np.ndarray | tf.Variable):
        dtype = tf.string if getattr(leaf.dtype, "kind", "") in ("O", "S", "U") else leaf.dtype
        return tf.TensorSpec(leaf.shape, tf.as_dtype(dtype).base_dtype)
    return tf.type_spec_from_value(leaf) if tf.is_tensor(leaf) else None


def _run_and_undo(module: AbstractModule, arguments: Arguments, watcher: Watcher) -> Watcher:
    before: dict[int, tuple[tf.Variable, tf.Tensor]] = {}

    def keep(variable: tf.Variable) -> tf.Variable:
        before.setdefault(id(variable), (variable, variable.read_value()))
        return variable

    for weight in variables.owned_by(module):
        keep(weight.variable)
    watcher.on_read = keep
    try:
        with (
            tf.variable_creator_scope(lambda create, **options: keep(create(**options))),
            watcher.watching(),
            _answering_getters(),
        ):
            module(*arguments[0], **arguments[1])
    finally:
        for variable, value in before.values():
            variable.assign(value)
    return watcher
