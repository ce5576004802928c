"""Naming a new module, and recognising a child that its parent constructs in every call."""

import weakref
from collections.abc import Hashable

from . import naming
from .context import Call
from .holdings import held_by, record_of
from .private_tf import frames, tf_graphs, tf_scopes
from .store import ModuleRecord, Store

Lines = tuple[frames.SourceLine, ...]

# For each `tf.function` that was traced inside a call: the children that it constructed. Its Python
# does not run in every call, and may run twice in one, so they cannot go by the call's counters.
_of_functions: weakref.WeakKeyDictionary[object, dict[Hashable, ModuleRecord]] = (
    weakref.WeakKeyDictionary()
)


def record_for(
    call: Call, name: str, unique: bool, store: Store | None, lines: Lines
) -> ModuleRecord:
    """The record of a module that is being constructed, which has its full name.

    Args:
        call: The running call.
        name: The name that the module was given.
        unique: Whether that gets a suffix if it is taken.
        store: That of the current variable scope, if it has one.
        lines: The lines of the user's code that are constructing it.
    """
    if call.scope is None:
        full_name = tf_scopes.claim_name(name, unique)
        return call.rules.policy.choose(
            full_name, lambda: ModuleRecord(store or Store(), full_name)
        )
    graphs = tf_graphs.graphs_of_function()
    function = None if call.graph in graphs else frames.function_being_traced(graphs[0])
    if function is None:
        return _child(call, call.scope.record, name, unique, store, lines)
    known = _of_functions.setdefault(function, {})
    stem = naming.join(tf_scopes.current_scope().name, name)
    key = call.scope.record.id, stem, call.count((graphs[0], stem))
    if key not in known:
        known[key] = _child(call, call.scope.record, name, unique, store, lines)
    return known[key]


def in_place_of(call: Call, scope_name: str, store: Store) -> ModuleRecord:
    """The record of an object that shares a variable scope, and so claims no name."""
    record = ModuleRecord(store, scope_name)
    key = call.method, scope_name, call.count(scope_name)
    return call.scope.record.children.setdefault(key, record) if call.scope else record


def _child(
    call: Call, parent: ModuleRecord, name: str, unique: bool, store: Store | None, lines: Lines
) -> ModuleRecord:
    """Children go by their order of construction, but for those that earlier calls have kept."""
    # The same line may be reached in another way than before, so take the longest known start.
    places = [(call.method, name, lines[:length]) for length in range(len(lines), 0, -1)]
    known = next((place for place in places if place in parent.last_born), None)
    while True:
        full_name = tf_scopes.claim_name(name, unique)
        key = call.method, full_name, call.count(full_name)
        child = parent.children.get(key)
        if child is None:
            child = ModuleRecord(store or parent.store, full_name)
            child.born_at = lines
            parent.last_born.update(dict.fromkeys(places, child.id))
            return parent.children.setdefault(key, child)
        if not unique or known is None or child.born_at[: len(known[2])] == known[2]:
            return child
        if child.id > parent.last_born[known] or not _is_kept(child, call):
            return child


def _is_kept(child: ModuleRecord, call: Call) -> bool:
    if any(child in known.values() for known in list(_of_functions.values())):
        return True
    owners = (each.owner for each in call.stack() if each.owner is not None)
    held = (each.value for owner in owners for each in held_by(owner, in_functions=True))
    return any(record_of(value) is child for value in held)
