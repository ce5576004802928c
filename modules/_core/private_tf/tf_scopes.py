"""The current variable scope, and the counters that number its unnamed subscopes.

`variable_scope` copies or scans all counters on each entry and exit, and so slows down as modules
pile up. `enter` instead lays an empty table over the counters. That takes constant time, and is
some ten times quicker even for a few modules.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

import tensorflow as tf
from tensorflow.python.ops import variable_scope
from tensorflow.python.ops.variable_scope import VariableScope as VariableScope

from . import frames
from .frames import OpenedScope as OpenedScope

Saved: TypeAlias = tuple[tf.Graph, list[Any], Any, VariableScope, dict[str, int]]

_default_graph = tf.compat.v1.get_default_graph

_CREATOR_PRIORITY = 100  # The priority that `tf.variable_creator_scope` uses.

_INHERITED = (
    *("dtype", "initializer", "regularizer", "caching_device", "partitioner", "constraint"),
    "use_resource",
)
_REQUEST = {
    **dict.fromkeys(["shape", "reuse", "trainable", "collections"]),
    **dict.fromkeys(_INHERITED),
    "validate_shape": True,
    "synchronization": tf.VariableSynchronization.AUTO,
    "aggregation": tf.compat.v1.VariableAggregation.NONE,
}


class Listener(Protocol):
    """Is told of the variables that are made, and the scopes that are opened, within `enter`."""

    @property
    def watch_creation(self) -> Callable[..., tf.Variable]:
        """A variable creator."""

    @property
    def watch_opening(self) -> Callable[[OpenedScope], None]:
        """May change a scope, before it becomes the current one."""


class _LayeredCounts(dict[str, int]):
    """How often each scope was opened. Writes stay in this layer, so dropping it undoes them."""

    __slots__ = ("below", "listener")
    below: dict[str, int]
    listener: Listener | None

    def __missing__(self, name: str) -> int:
        return self.below[name]

    def __contains__(self, name: object) -> bool:
        return self.get(name) is not None

    def get(self, name: Any, default: Any = None) -> Any:
        counts: dict[str, int] = self
        while isinstance(counts, _LayeredCounts) and not dict.__contains__(counts, name):
            counts = counts.below
        return dict.get(counts, name, default)

    def __setitem__(self, name: str, count: int) -> None:
        # Counting a scope is the only sign that `variable_scope` gives of being entered.
        if self.listener is not None and (opened := frames.scope_being_opened()):
            self.listener.watch_opening(opened)
        super().__setitem__(name, count)

    def __copy__(self) -> "_LayeredCounts":
        copied = _LayeredCounts(self.items())
        copied.below, copied.listener = self.below, self.listener
        return copied


def _scope_state(graph: tf.Graph) -> Any:
    found = graph._collections.get(variable_scope._VARSCOPESTORE_KEY)
    if found:
        return found[0]
    tf.compat.v1.get_variable_scope()  # This creates the state.
    return _scope_state(graph)  # Threads may each have made one; TensorFlow uses the first.


def current_scope() -> VariableScope:
    """A quicker `get_variable_scope`."""
    return _scope_state(_default_graph()).current_scope


def current_counts() -> dict[str, int]:
    """A copy of the counters, for `enter`."""
    return copy.copy(_scope_state(_default_graph()).variable_scopes_count)


def enter(
    scope: VariableScope, listener: Listener | None, counts: dict[str, int] | None = None
) -> Saved:
    """Makes `scope` current until `leave`, with the present counters unless others are given."""
    graph = _default_graph()
    state, creators = _scope_state(graph), graph._variable_creator_stack
    saved = graph, creators, state, state.current_scope, state.variable_scopes_count
    layer = _LayeredCounts()
    layer.below, layer.listener = saved[-1] if counts is None else counts, listener
    state.current_scope, state.variable_scopes_count = scope, layer
    if listener is not None and not (creators and creators[-1][1] is listener.watch_creation):
        graph._variable_creator_stack = [*creators, (_CREATOR_PRIORITY, listener.watch_creation)]
    return saved


def leave(saved: Saved) -> None:
    """Undoes the `enter` that returned `saved`."""
    graph, creators, state, scope, counts = saved
    graph._variable_creator_stack = creators
    state.current_scope, state.variable_scopes_count = scope, counts


@contextlib.contextmanager
def in_empty_scope() -> Iterator[None]:
    """A block in whose scope there are no variables to list."""
    saved = enter(VariableScope(False, "no variables"), None)
    try:
        yield
    finally:
        leave(saved)


def innermost_creator(creator: Callable[..., tf.Variable]) -> AbstractContextManager[None]:
    """Adds a variable creator that runs after those of `enter`, and before `tf.function`'s own."""
    return _default_graph()._variable_creator_scope(creator, _CREATOR_PRIORITY - 1)


def claim_name(name: str, unique: bool) -> str:
    """Marks a subscope of the current scope as taken, and returns its full name.

    With `unique`, it is the first free one of `name`, `name_1`, `name_2` and so on.
    """
    frames.code_that_opens_scopes()  # Checked here, since `variable_scope` would hide the error.
    state = _scope_state(_default_graph())
    parent, counts = state.current_scope.name, state.variable_scopes_count
    stem = claimed = f"{parent}/{name}" if parent else name
    if unique and counts.get(stem, 0):
        # The next suffix to try is kept among the counters, so that TensorFlow resets it too.
        hint = stem + " next"
        index = counts.get(hint, 0) or 1
        while counts.get(claimed := f"{stem}_{index}", 0):
            index += 1
        dict.__setitem__(counts, hint, index + 1)
    dict.__setitem__(counts, claimed, counts.get(claimed, 0) + 1)
    return str(claimed)


def with_defaults(scope: VariableScope, given: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments that `get_variable` would give a scope's getter, other than the name.

    It is None where TensorFlow does more than fill in defaults: for an initial value, a getter for
    one variable, an unknown argument, or inside an `EagerVariableStore`. It is also None while a
    test of an old program has mocked `get_variable`.
    """
    options = {**_REQUEST, **given}
    initializer = options["initializer"]
    if (
        len(options) != len(_REQUEST)
        or tf.compat.v1.get_variable is not variable_scope.get_variable
        or not (initializer is None or callable(initializer))
        or variable_scope._get_default_variable_store()._store_eager_variables
    ):
        return None
    for key in _INHERITED:
        if options[key] is None:
            options[key] = getattr(scope, key)
    if options["trainable"] is None:
        options["trainable"] = options["synchronization"] != tf.VariableSynchronization.ON_READ
    if tf.compat.v1.executing_eagerly_outside_functions():
        options["use_resource"] = True
    options["dtype"] = getattr(options["dtype"], "base_dtype", options["dtype"])
    options["reuse"] = scope.reuse
    return options


def get_from_graphs_store(name: str, **options: object) -> Any:
    """Makes or finds a variable as `get_variable` does beneath all getters."""
    return variable_scope._get_default_variable_store().get_variable(name, **options)


def get_from_new_store(name: str, **options: object) -> Any:
    """Makes a variable as `get_variable` does, but so that no graph keeps it."""
    return variable_scope._VariableStore().get_variable(name, **options)
