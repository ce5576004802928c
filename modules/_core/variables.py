"""The walker: which variables a module has, and under which paths.

A module's children have these keys in a checkpoint. A path is the keys from the module to a
variable, in the plain spelling, or in the checkpoint's where the plain one is taken.

| key | plain | child |
|---|---|---|
| `w`, `linear_0` | the same | a variable or subscope of its own scope |
| `@layers[0]` | `layers/0` | an object from elsewhere that it holds, by attribute |
| `@0`, `@1` | `0`, `1` | a module from elsewhere that it only calls, in order of first call |
| `@/step` | `step` | a variable that it reads from outside its scope, by full name |
| `~state`, `~state:1` | `state`, `state:1` | a learned initial state in its scope, once more |
"""

import bisect
import collections
import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from . import holdings, naming
from .hints import Regularizer
from .holdings import HasScope, held_by, is_foreign_layer, plain, record_of, variables_in
from .private_tf import keras_state, tf_variables
from .store import ALIAS, Members, ModuleRecord, ScopeNode, StoredVariable

_NAMED_AFTER_ANOTHER = re.compile(r"([^/]+?)(_transpose|_clone)+(_\d+)?/")


def used_by(record: ModuleRecord) -> list[ModuleRecord]:
    """`record`, and those of all that its module calls, directly or not."""
    found = _reachable(record)
    if _follow_copies(found):
        found = _reachable(record)
    return _reachable(record) if _drop_replaced(found) else found


def _reachable(record: ModuleRecord) -> list[ModuleRecord]:
    found, seen = [record], {record}
    for each in found:
        fresh = [callee for callee in list(each.callees) if callee not in seen]
        seen.update(fresh)
        found.extend(fresh)
    return found


def note_held(record: ModuleRecord) -> None:
    """Notes what a module holds after a call, so that its replacement can be noticed."""
    # A child that a call constructs may be kept by one call and not by the next.
    constructed = {child for key, child in record.children.items() if key[0]}  # type: ignore[index]
    record.held = [*{*record.held, *_held_now(record)} - constructed]


def _held_now(record: ModuleRecord) -> Iterator[ModuleRecord | StoredVariable]:
    adopted = {id(each.value): each for each in record.variables.values() if each.is_adopted}
    for _, value, _ in held_by(record.module()) if record.module() is not None else ():
        if held := record_of(value):
            yield held
        elif adopted:
            yield from (adopted[id(v)] for v in variables_in(value) if id(v) in adopted)


def _follow_copies(records: list[ModuleRecord]) -> bool:
    """Notices `parent.child = snt.adapt(parent.child, ...)` at once, and not at the next call."""
    has_changed = False
    for holder in records:
        copied = [x for x in holder.held if isinstance(x, ModuleRecord) and x.has_copies]
        now = [x for x in _held_now(holder) if isinstance(x, ModuleRecord)] if copied else []
        for old in (each for each in copied if each in holder.callees and each not in now):
            # A copy keeps the id of its record.
            if new := next((x for x in now if x.id == old.id and x not in holder.callees), None):
                holder.callees[new] = holder.callees.pop(old)
                holder.last_called[new] = holder.last_called.pop(old)
                holder.held = [new if each is old else each for each in holder.held]
                has_changed = True
    return has_changed


def _drop_replaced(records: list[ModuleRecord]) -> bool:
    """Forgets what was held in an attribute, is not now, and was not used in the latest call."""
    skipped = [
        (record, callee)
        for record in records
        for callee, latest in list(record.last_called.items())
        if latest != record.run
    ]
    holders = [record for record in records if record.held and record.module() is not None]
    if not skipped:
        holders = [u for u in holders if any(isinstance(x, StoredVariable) for x in u.held)]
    now = {record: set(_held_now(record)) for record in holders}
    gone = {each for record in holders for each in record.held if each not in now[record]}
    dropped = [
        (u, callee) for u, callee in skipped if callee in gone and callee not in now.get(u, ())
    ]
    for record, callee in dropped:
        del record.callees[callee], record.last_called[callee]
    forgotten = {x for x in gone if isinstance(x, StoredVariable)} | {x for _, x in dropped}
    for record in holders if forgotten else ():
        record.held = [each for each in record.held if each not in forgotten or each in now[record]]
        record.variables = {k: v for k, v in record.variables.items() if v not in forgotten}
    return bool(dropped)


def stored_variables(record: ModuleRecord) -> list[StoredVariable]:
    """All that a module has read or made, in its own calls and in those within them."""
    return _stored_in(used_by(record))


def _stored_in(records: list[ModuleRecord]) -> list[StoredVariable]:
    stored = (each for record in records for each in list(record.variables.values()))
    return list({id(each.value): each for each in stored}.values())


class Owned(NamedTuple):
    """A variable of a module. A Keras layer keeps the last two apart from the `tf.Variable`."""

    variable: tf.Variable
    trainable: bool
    regularizer: Regularizer | None


def owned_by(owner: HasScope) -> list[Owned]:
    """All the variables of a module, in order of name."""
    records = used_by(owner._module_scope.record)
    in_stores = _stored_in(records)
    found = {
        id(part): Owned(part, part.trainable, stored.regularizer)
        for stored in in_stores
        for part in stored.parts
    }
    # Only the layer knows that a variable which the module has adopted is frozen or regularized.
    for layer in (each for record in records for each in holdings.keras_layers_built_in(record)):
        found.update({id(x.variable): x for x in _weights(layer, found) if id(x.variable) in found})
    for _, held, _ in held_by(owner, set(records).__contains__):
        if isinstance(held, tf.Variable):
            # Old programs hand variables such as the global step to modules that do not own them.
            if owner._graph is None:
                found.setdefault(id(held), Owned(held, held.trainable, None))
        elif is_foreign_layer(held):
            found.update({id(each.variable): each for each in _weights(held, found)})
    if any(x.is_frozen for x in in_stores) or any(x.attached or x.frozen for x in records):
        found.update({key: found[key]._replace(trainable=False) for key in _frozen(records, found)})
    for each in found.values():
        keras_state.suit_optimizers(each.variable)
    return sorted(found.values(), key=lambda each: each.variable.name)


def _frozen(records: list[ModuleRecord], among: Collection[int]) -> set[int]:
    """The ids of the variables that `adapt` has frozen in each of the modules that use them."""
    frozen, trained = set[int](), set[int]()
    for record in records:
        own = set(map(id, record.frozen))
        for stored in list(record.variables.values()):
            (own if stored.is_frozen else trained).update(map(id, stored.parts))
        frozen |= own
        trained |= set(map(id, in_attributes(record))) - own
    return (frozen - trained).intersection(among)


def in_attributes(record: ModuleRecord) -> list[tf.Variable]:
    """The variables that a module holds itself or in Keras layers, and not through a child."""
    module = record.module()
    held = () if module is None else held_by(module)
    return [variable for each in held for variable in variables_in(each.value)]


def _weights(layer: Any, known: dict[int, Owned]) -> Iterator[Owned]:
    """The variables of a Keras layer or `tf.Module`."""
    trainable = {id(variable) for variable in layer.trainable_variables}
    for variable in holdings.variables_of_layer(layer):
        value, regularizer = plain(variable), getattr(variable, "regularizer", None)
        if regularizer is None and id(value) in known:
            regularizer = known[id(value)].regularizer
        if value is not variable:
            keras_state.copy_constraint(variable)
        yield Owned(value, id(variable) in trainable and value.trainable, regularizer)


def keras_layers(owner: HasScope) -> list[Any]:
    """The Keras layers that a module holds, encloses in a function or has built, to any depth."""
    records = used_by(owner._module_scope.record)
    found = [each.value for each in held_by(owner, lambda _: True, in_functions=True)]
    found += [layer for record in records for layer in holdings.keras_layers_built_in(record)]
    layers = (
        x for each in found if keras_state.is_layer(each) for x in keras_state.layers_in(each)
    )
    return list({id(layer): layer for layer in layers}.values())


class ExternalChildren:
    """A module's children whose keys start with `@`. It can follow a call that adds to them."""

    def __init__(self, owner: HasScope) -> None:
        scope = owner._module_scope
        record: ModuleRecord = scope.record
        self._record = record
        self._own = {id(part) for stored in scope.node.walk() for part in stored.parts}
        held = held_by(owner, lambda other: other.lies_in(record))
        outside = [each for each in held if id(each.value) not in self._own]
        self.children: dict[str, Any] = {f"@{each.path}": each.value for each in outside}
        self._held = {record_of(each.value) for each in outside if not each.is_indirect}
        self._roots = {record: record}  # For each record met, the one whose node has its variables.
        self._numbered: list[tuple[int, ModuleRecord]] = []  # With the time of the first call.
        self._first_moved = 0  # From here on, `_numbered` is not in `children` yet.
        self.has_skipped = False  # One of them was not used in its caller's latest call.
        self._follow(record)

    def take_in(
        self, caller: ModuleRecord, new_dependency: ModuleRecord | StoredVariable
    ) -> list[str]:
        """Notes what `caller` has just used for the first time, and returns the new keys."""
        size = len(self.children)
        if caller in self._roots and isinstance(new_dependency, StoredVariable):
            if naming.relative(new_dependency.name, self._record.scope_name) is None:
                self._add_variable(self._roots[caller], new_dependency)
        elif (
            caller in self._roots
            and isinstance(new_dependency, ModuleRecord)
            and self._add_callee(caller, new_dependency)
        ):
            self._follow(new_dependency)
        return list(itertools.islice(reversed(self.children), len(self.children) - size))

    def _follow(self, start: ModuleRecord) -> None:
        pending = [start]
        while pending:
            caller = pending.pop()
            for stored in list(caller.variables.values()):
                self._add_variable(self._roots[caller], stored)
            pending += [each for each in list(caller.callees) if self._add_callee(caller, each)]
        for index, (_, callee) in enumerate(self._numbered[self._first_moved :], self._first_moved):
            self.children[f"@{index}"] = callee.store.node(callee.scope_name)
        self._first_moved = len(self._numbered)

    def _add_variable(self, root: ModuleRecord, stored: StoredVariable) -> None:
        if naming.relative(stored.name, root.scope_name) is None:
            for index, part in enumerate(stored.parts):
                if id(part) not in self._own:
                    self.children[f"@/{stored.name}" + (f":{index}" if index else "")] = part

    def _add_callee(self, caller: ModuleRecord, callee: ModuleRecord) -> bool:
        """Whether `callee` is new here."""
        if callee in self._roots or callee in self._held:
            return False
        self.has_skipped |= caller.last_called[callee] != caller.run
        around = (self._record, self._roots[caller])
        self._roots[callee] = next((each for each in around if callee.lies_in(each)), callee)
        if self._roots[callee] is callee:
            index = bisect.bisect(self._numbered, caller.callees[callee], key=lambda pair: pair[0])
            self._numbered.insert(index, (caller.callees[callee], callee))
            self._first_moved = min(self._first_moved, index)
        return True


def external_children(owner: HasScope) -> dict[str, Any]:
    """A module's children whose keys start with `@`, less those that were replaced."""
    found = ExternalChildren(owner)
    if found.has_skipped and _drop_replaced(_reachable(owner._module_scope.record)):
        found = ExternalChildren(owner)
    return found.children


def ways_to_children(owner: HasScope) -> dict[ScopeNode, "Way"]:
    """The way to the scope of each module from elsewhere that a module has, to any depth."""
    found, pending = {owner._module_scope.node: Way()}, [owner]
    for holder in pending:
        for key, child in ExternalChildren(holder).children.items():
            node = child._module_scope.node if record_of(child) else child
            if isinstance(node, ScopeNode) and node not in found:
                found[node] = found[holder._module_scope.node].on(key)
                pending += [child] if record_of(child) else []
    return found


def children_of(owner: HasScope) -> dict[str, Any]:
    """A module's children in a checkpoint."""
    scope = owner._module_scope
    return {**scope.node.members, **external_children(owner)} if scope else {}


class Way(NamedTuple):
    """How to get from a module to something within it."""

    key: str = ""  # In the checkpoint's spelling.
    path: str = ""  # In the plain one.
    detours: int = 0  # How many of the steps are not those of a variable's name.

    def on(self, step: str) -> "Way":
        """This way, one step further."""
        detours = self.detours + step.startswith(("@", ALIAS))
        return Way(
            naming.join(self.key, step), naming.join(self.path, plain_spelling(step)), detours
        )


def ways_to_variables(owner: HasScope, nearest: bool = False) -> list[tuple[Way, tf.Variable]]:
    """All the variables of a module, each with one way to it.

    Of several, this takes one that depends on no module's name. With `nearest` it takes the
    shortest, as the order of weights in a Keras file does.
    """
    unplaced = {id(each.variable) for each in owned_by(owner)}
    adopted = {id(x.value) for x in stored_variables(owner._module_scope.record) if x.is_adopted}
    found, visited = [], set()
    first: collections.deque[tuple[Way, Any]] = collections.deque([(Way(), owner)])
    last: collections.deque[tuple[Way, Any]] = collections.deque()
    while queue := first or last:
        way, value = queue.popleft()
        if id(value) in visited:
            continue
        visited.add(id(value))
        if id(value) in unplaced:
            found.append((way, value))
        elif is_foreign_layer(value):
            names = map(str, range(len(variables_in(value)))) if nearest else _names_in(value)
            queue.extend(zip(map(way.on, names), variables_in(value), strict=True))
        elif isinstance(value, HasScope | Members):
            children = children_of(value) if isinstance(value, HasScope) else value.members
            for key in sorted(children, key=lambda key: not key.startswith(ALIAS)):
                is_last_resort = key.startswith("@/") or id(children[key]) in adopted
                if not (nearest and key.startswith(ALIAS)):
                    below = last if is_last_resort and not nearest else queue
                    below.append((way.on(key), children[key]))
    return found


def _names_in(layer: Any) -> list[str]:
    """A name for each variable of a Keras layer or `tf.Module`; failing that, its number."""
    if isinstance(layer, tf.Module):
        paths = tf_variables.attribute_paths(layer)
        names = [paths.get(id(variable), "") for variable in holdings.variables_of_layer(layer)]
    else:
        names = [variable.name for variable in holdings.variables_of_layer(layer)]
    return (
        names if "" not in names and len({*names}) == len(names) else [*map(str, range(len(names)))]
    )


def by_path(owner: HasScope) -> dict[str, tf.Variable]:
    """All the variables of a module, in order of path."""
    found: dict[str, tf.Variable] = {}
    # `transpose()` and `clone()` name their result after a module that may come from elsewhere.
    origins = {
        naming.leaf(record.scope_name): plain_spelling(key).replace("/", "_")
        for key, child in external_children(owner).items()
        if (record := record_of(child))
    }
    for (key, path, _), variable in sorted(ways_to_variables(owner), key=lambda x: x[0].detours):
        derived = _NAMED_AFTER_ANOTHER.match(key)
        if derived and derived[1] in origins:
            path = origins[derived[1]] + path[len(derived[1]) :]
        found[key if path in found else path] = variable
    return dict(sorted(found.items()))


def plain_spelling(key: str) -> str:
    """A checkpoint's key as a part of a path. See the table at the top of this file."""
    if key.startswith(ALIAS):
        return key[1:]
    if key.startswith("@") and not key.startswith("@/"):
        return re.sub(r"[.\[]", "/", key[1:]).replace("]", "")
    return re.sub(r":\d+$", "", key.removeprefix("@/"))
