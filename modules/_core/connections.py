"""Connected subgraphs: the record of each call of a module, and those who watch for them."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from . import context
from .hints import Nest
from .pickling import Picklable

SONNET_COLLECTION_NAME = "sonnet"
# Export and nested functions pass over a collection whose key is not a string.
_TRACED = ("sestet", "connections")


class ConnectedSubGraph(NamedTuple):
    """One call of a module: its name scope, its arguments by name, and what it returned."""

    module: Any
    name_scope: str
    inputs: dict[str, Any]
    outputs: Nest


class ModuleInfo(NamedTuple):
    """A module's entry in the `sonnet` collection of its graph."""

    module_name: str
    scope_name: str
    class_name: str
    connected_subgraphs: list[ConnectedSubGraph]


Observer = Callable[[ConnectedSubGraph], object]


@contextlib.contextmanager
def observe_connections(observer: Observer) -> Iterator[None]:
    """Calls `observer` with a `ConnectedSubGraph` after each module call in this thread.

    A child is reported before its parent. In a `tf.function`, calls happen while it is traced.

    >>> seen = []
    >>> with snt.observe_connections(seen.append):
    ...     _ = snt.nets.MLP([4, 2])(tf.ones([1, 3]))
    >>> [subgraph.module.scope_name for subgraph in seen]
    ['mlp/linear_0', 'mlp/linear_1', 'mlp']
    """
    if not callable(observer):
        raise TypeError(f"The observer must be callable, but got {observer!r}.")
    with context.changed(observers=(*context.current().rules.observers, observer)):
        yield


def may_miss_calls(observer: Observer) -> Observer:
    """Marks an observer of the library's that need not see the steps of a built-in core."""
    observer.may_miss_calls = True  # type: ignore[attr-defined]
    return observer


class _Traced:
    """A subgraph of a traced function, in a form that can be weakly referenced."""

    def __init__(self, subgraph: ConnectedSubGraph) -> None:
        self.subgraph = subgraph


class History(Picklable, kind="history"):
    """The connected subgraphs of one module. It keeps no traced function alive."""

    def __init__(self) -> None:
        self.in_graph: list[ConnectedSubGraph] = []
        self._traced: list[weakref.ref[_Traced]] = []

    def __getstate__(self) -> dict[str, Any]:
        return {"in_graph": [], "_traced": []}

    def add(self, subgraph: ConnectedSubGraph, graph: tf.Graph | None) -> None:
        """Records a call, where `graph` is the module's, and tells the observers."""
        if graph is not None:
            self.in_graph.append(subgraph)
        elif not tf.executing_eagerly():
            traced = _Traced(subgraph)
            tf.compat.v1.add_to_collection(_TRACED, traced)
            self._traced.append(weakref.ref(traced))
        for observer in context.current().rules.observers:
            observer(subgraph)

    def subgraphs(self) -> tuple[ConnectedSubGraph, ...]:
        """The calls whose graphs still exist, oldest first."""
        alive = [traced for reference in self._traced if (traced := reference()) is not None]
        self._traced = [weakref.ref(traced) for traced in alive]
        return (*self.in_graph, *(traced.subgraph for traced in alive))
