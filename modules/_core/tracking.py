"""What `tf.train.Checkpoint`, SavedModel and `tf.Module` find in a module.

A module's attributes are never wrapped or watched. Its children in a checkpoint are:

| key | child |
|---|---|
| `w`, `linear_0` | a variable or subscope of its own scope |
| `@layers[0]` | an object from elsewhere that it holds, by attribute path without leading `_` |
| `@0`, `@1` | a module from elsewhere that it calls but does not hold, in order of first call |
| `@/step` | a variable that it reads from outside its scope, by full name |
| `~state`, `~state:1` | a learned initial state in its scope once more, in order of creation |
"""

import collections
import copy
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from . import _tf_internals, naming
from .frames import Site
from .scopes import SharedScope
from .store import ALIAS, Node

_FUNCTIONS = (tf.types.experimental.Callable,)
_BOOKKEEPING = ("_self_", "_AbstractModule__")
_PLAIN = frozenset({type(None), bool, int, float, str})


class ScopeOwner(tf.__internal__.tracking.AutoTrackable):
    """Base of modules and templates: an object whose state lives in a shared scope."""

    __setattr__ = object.__setattr__
    __delattr__ = object.__delattr__
    autograph_info__ = None  # See `_tf_internals.hidden_from_autograph`.

    _shared_scope: SharedScope | None = None
    _graph: tf.Graph | None = None
    _awaited_keys: frozenset[str] = frozenset()

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        self._maybe_initialize_trackable()
        functions = super()._trackable_children(save_type, **kwargs)
        scope = self._shared_scope
        if scope is None:
            return dict(functions)
        return {**scope.node.members, **from_elsewhere(self, scope), **functions}

    @property
    def _deferred_dependencies(self) -> dict[str, Any]:
        """Where a restore leaves what it cannot place yet: with the node that will get it."""
        if self._shared_scope is None:
            self._maybe_initialize_trackable()
            return self._self_unconditional_deferred_dependencies
        return self._shared_scope.node._deferred_dependencies

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        found = (cached_dependencies or self._trackable_children()).get(name)
        if found is None and name.startswith("@"):
            self._awaited_keys |= {name}
        return found

    def _name_based_attribute_restore(self, checkpoint: Any) -> None:
        if self._shared_scope is not None:
            self._shared_scope.node._name_based_attribute_restore(checkpoint)

    def _resume_restore(self) -> None:
        if self._awaited_keys and self._shared_scope is not None:
            children = from_elsewhere(self, self._shared_scope)
            arrived = self._awaited_keys & children.keys()
            self._awaited_keys -= arrived
            with tf.init_scope():
                for key in sorted(arrived):
                    self._handle_deferred_dependencies(key, children[key])


def held_by(owner: object, enter: Callable[[SharedScope], bool]) -> Iterator[tuple[str, Any]]:
    """The trackable objects in `owner`'s attributes, and in those of the modules to `enter`."""
    visited = {id(owner)}
    pending = collections.deque(_attributes(owner, ""))
    while pending:
        path, value = pending.popleft()
        if id(value) in visited:
            continue
        visited.add(id(value))
        if isinstance(value, (list, tuple, Mapping)):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            pending.extend((f"{path}[{key}]", x) for key, x in items if type(x) not in _PLAIN)
        elif isinstance(value, ScopeOwner) and value._shared_scope and enter(value._shared_scope):
            pending.extend(_attributes(value, path + "."))
        elif isinstance(value, _tf_internals.Trackable) and not isinstance(value, _FUNCTIONS):
            yield path, value


def _attributes(holder: object, prefix: str) -> Iterator[tuple[str, Any]]:
    names = vars(holder)
    for name, value in list(names.items()):
        if type(value) not in _PLAIN and not name.startswith(_BOOKKEEPING):
            short = name.lstrip("_")
            yield prefix + (name if short in names else short), value


def _lies_in(site: Site, outer: Site) -> bool:
    below = naming.relative(site.scope_name + "/", outer.scope_name) is not None
    return below and site.store is outer.store


def from_elsewhere(owner: ScopeOwner, scope: SharedScope) -> dict[str, Any]:
    """The children whose keys start with `@`."""
    own = {id(variable) for entry in scope.node.walk() for variable in entry.variables}
    children = {
        f"@{path}": value
        for path, value in held_by(owner, lambda other: _lies_in(other.site, scope.site))
        if id(value) not in own
    }
    modules = (each._shared_scope for each in children.values() if isinstance(each, ScopeOwner))
    visited = {scope.site, *(each.site for each in modules if each is not None)}
    called: list[tuple[int, Site]] = []
    pending = [(scope.site, scope.site)]
    while pending:
        site, root = pending.pop()
        for entry in list(site.entries.values()):
            stray = naming.relative(entry.name, root.scope_name) is None
            for index, variable in enumerate(entry.variables if stray else ()):
                if id(variable) not in own:
                    children[f"@/{entry.name}" + (f":{index}" if index else "")] = variable
        for callee, first_call in list(site.callees.items()):
            if callee not in visited:
                visited.add(callee)
                inside = next((s for s in (scope.site, root) if _lies_in(callee, s)), None)
                if inside is None:
                    called.append((first_call, callee))
                pending.append((callee, inside or callee))
    for index, (_, site) in enumerate(sorted(called, key=lambda pair: pair[0])):
        children[f"@{index}"] = site.store.node(site.scope_name)
    return children


class Weight(NamedTuple):
    """A variable of a module. A Keras layer keeps the last two apart from the `tf.Variable`."""

    variable: tf.Variable
    trainable: bool
    regularizer: Callable[[Any], Any] | None


def weights(owner: ScopeOwner, scope: SharedScope) -> list[Weight]:
    """All the variables of a module, in order of name."""
    found = {
        id(variable): Weight(variable, variable.trainable, entry.regularizer)
        for entry in scope.used_entries()
        for variable in entry.variables
    }
    called = set(scope.site.reachable())
    for _, held in held_by(owner, lambda other: other.site in called):
        if isinstance(held, tf.Variable):
            # Old programs hand variables such as the global step to modules that do not own them.
            if owner._graph is None:
                found.setdefault(id(held), Weight(held, held.trainable, None))
        elif is_foreign_layer(held):
            trainable = {id(variable) for variable in held.trainable_variables}
            for variable in held.variables:
                value, regularizer = plain(variable), getattr(variable, "regularizer", None)
                if regularizer is None and id(value) in found:
                    regularizer = found[id(value)].regularizer
                found[id(value)] = Weight(value, id(variable) in trainable, regularizer)
    return sorted(found.values(), key=lambda weight: weight.variable.name)


def is_foreign_layer(value: object) -> bool:
    """Whether `value` is a Keras layer, or a `tf.Module` that is not one of ours."""
    return not isinstance(value, ScopeOwner) and hasattr(type(value), "non_trainable_variables")


def plain(variable: Any) -> tf.Variable:
    """The `tf.Variable` of a variable that may be a Keras one."""
    return variable if isinstance(variable, tf.Variable) else variable.value


def variables_by_path(
    owner: ScopeOwner, variables: Iterable[tf.Variable], aliases: bool = True
) -> dict[str, Any]:
    """`variables` keyed by their place in `owner`, which does not depend on any module's name.

    Without `aliases`, that of a learned initial state does.
    """
    unplaced = {id(variable) for variable in variables}
    found, visited = {}, set()
    pending: collections.deque[tuple[str, Any]] = collections.deque([("", owner)])
    while pending:
        path, value = pending.popleft()
        if id(value) in visited:
            continue
        visited.add(id(value))
        if id(value) in unplaced:
            found[path] = value
        elif is_foreign_layer(value):
            pending.extend((f"{path}/{i}", plain(v)) for i, v in enumerate(value.variables))
        elif isinstance(value, (ScopeOwner, Node)):
            children = value._trackable_children()
            keys = [key for key in children if aliases and key.startswith(ALIAS)]
            keys += [key for key in children if not key.startswith(ALIAS)]
            pending.extend((naming.join(path, key), children[key]) for key in keys)
    return found


class UsedVariables(Sequence[tf.Variable]):
    """An attribute that shows a module's variables to a `tf.Module` that holds the module."""

    def __init__(self, owner: ScopeOwner) -> None:
        self._owner = weakref.ref(owner)

    def __deepcopy__(self, memo: dict[int, Any]) -> "UsedVariables":
        return UsedVariables(copy.deepcopy(self._owner(), memo))  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[tf.Variable]:
        owner = self._owner()
        if owner is not None and owner._shared_scope is not None:
            scope = owner._shared_scope
            stored = {id(v): v for entry in scope.used_entries() for v in entry.variables}
            yield from stored.values()
            # The parent goes by the variable's own flag, and would train a frozen Keras layer.
            for variable, trainable, _ in weights(owner, scope):
                if id(variable) not in stored and trainable == variable.trainable:
                    yield variable

    def __getitem__(self, index: Any) -> Any:
        return [*iter(self)][index]

    def __len__(self) -> int:
        return sum(1 for _ in self)
