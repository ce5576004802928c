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

import collections
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from . import naming
from .hints import Regularizer
from .holdings import HasScope, held_by, is_foreign_layer, plain, usage_of, variables_in
from .private_tf import tf_variables
from .store import ALIAS, Members, StoredVariable, Usage

Keys = tuple[str, ...]
_NAMED_AFTER_ANOTHER = re.compile(r"(.+?)((?:_transpose|_clone)+(?:_\d+)?)")


def used_by(usage: Usage) -> list[Usage]:
    """`usage`, and those of all that its module calls, directly or not."""
    found = _reachable(usage)
    return _reachable(usage) if _drop_replaced(found) else found


def _reachable(usage: Usage) -> list[Usage]:
    found, seen = [usage], {usage}
    for each in found:
        fresh = [callee for callee in list(each.callees) if callee not in seen]
        seen.update(fresh)
        found.extend(fresh)
    return found


def note_held(usage: Usage) -> None:
    """Notes what a module holds after a call, so that its replacement can be noticed."""
    # A child that a call constructs may be kept by one call and not by the next.
    constructed = {child for key, child in usage.children.items() if key[0]}  # type: ignore[index]
    usage.held = [*{*usage.held, *_held_now(usage)} - constructed]


def _held_now(usage: Usage) -> Iterator[Usage | StoredVariable]:
    adopted = {id(each.value): each for each in usage.variables.values() if each.is_adopted}
    for _, value, _ in held_by(usage.module()) if usage.module() is not None else ():
        if held := usage_of(value):
            yield held
        elif adopted:
            yield from (adopted[id(v)] for v in variables_in(value) if id(v) in adopted)


def _drop_replaced(usages: list[Usage]) -> bool:
    """Forgets what was held in an attribute, is not now, and was not used in the latest call."""
    skipped = [
        (usage, callee)
        for usage in usages
        for callee, latest in list(usage.last_called.items())
        if latest != usage.num_calls
    ]
    holders = [usage for usage in usages if usage.held and usage.module() is not None]
    if not skipped:
        holders = [u for u in holders if any(isinstance(x, StoredVariable) for x in u.held)]
    gone = {each for usage in holders for each in usage.held}
    gone.difference_update(*(_held_now(usage) for usage in holders))
    dropped = [(usage, callee) for usage, callee in skipped if callee in gone]
    for usage, callee in dropped:
        del usage.callees[callee], usage.last_called[callee]
    forgotten = {x for x in gone if isinstance(x, StoredVariable)} | {x for _, x in dropped}
    for usage in holders if forgotten else ():
        usage.held = [each for each in usage.held if each not in forgotten]
        usage.variables = {k: v for k, v in usage.variables.items() if v not in forgotten}
    return bool(dropped)


def stored_variables(usage: Usage) -> list[StoredVariable]:
    """All that a module has read or made, in its own calls and in those within them."""
    return _stored_in(used_by(usage))


def _stored_in(usages: list[Usage]) -> list[StoredVariable]:
    stored = (each for usage in usages for each in list(usage.variables.values()))
    return list({id(each.value): each for each in stored}.values())


class Owned(NamedTuple):
    """A variable of a module. A Keras layer keeps the last two apart from the `tf.Variable`."""

    variable: tf.Variable
    trainable: bool
    regularizer: Regularizer | None


def owned_by(owner: HasScope) -> list[Owned]:
    """All the variables of a module, in order of name."""
    usages = used_by(owner._module_scope.usage)
    found = {
        id(part): Owned(part, part.trainable, stored.regularizer)
        for stored in _stored_in(usages)
        for part in stored.parts
    }
    for _, held, _ in held_by(owner, set(usages).__contains__):
        if isinstance(held, tf.Variable):
            # Old programs hand variables such as the global step to modules that do not own them.
            if owner._graph is None:
                found.setdefault(id(held), Owned(held, held.trainable, None))
        elif is_foreign_layer(held):
            trainable = {id(variable) for variable in held.trainable_variables}
            for variable in held.variables:
                value, regularizer = plain(variable), getattr(variable, "regularizer", None)
                if regularizer is None and id(value) in found:
                    regularizer = found[id(value)].regularizer
                found[id(value)] = Owned(value, id(variable) in trainable, regularizer)
    return sorted(found.values(), key=lambda each: each.variable.name)


def from_elsewhere(owner: HasScope) -> dict[str, Any]:
    """A module's children whose keys start with `@`."""
    usage: Usage = owner._module_scope.usage
    used_by(usage)  # This drops what was replaced.
    own = {id(part) for stored in owner._module_scope.node.walk() for part in stored.parts}
    held = [x for x in held_by(owner, lambda other: other.lies_in(usage)) if id(x.value) not in own]
    children = {f"@{each.path}": each.value for each in held}
    visited = {usage, *(usage_of(each.value) for each in held if not each.is_indirect)}
    called: list[tuple[int, Usage]] = []
    pending = [(usage, usage)]
    while pending:
        caller, root = pending.pop()
        for stored in list(caller.variables.values()):
            is_outside = naming.relative(stored.name, root.scope_name) is None
            for index, part in enumerate(stored.parts if is_outside else ()):
                if id(part) not in own:
                    children[f"@/{stored.name}" + (f":{index}" if index else "")] = part
        for callee, first_call in list(caller.callees.items()):
            if callee not in visited:
                visited.add(callee)
                inside = next((each for each in (usage, root) if callee.lies_in(each)), None)
                if inside is None:
                    called.append((first_call, callee))
                pending.append((callee, inside or callee))
    for index, (_, callee) in enumerate(sorted(called, key=lambda pair: pair[0])):
        children[f"@{index}"] = callee.store.node(callee.scope_name)
    return children


def children_of(owner: HasScope) -> dict[str, Any]:
    """A module's children in a checkpoint."""
    scope = owner._module_scope
    return {**scope.node.members, **from_elsewhere(owner)} if scope else {}


def places(owner: HasScope, nearest: bool = False) -> dict[Keys, tf.Variable]:
    """The variables of a module, by the keys that lead to them.

    Of several ways to a variable, this takes one that depends on no module's name. With `nearest`
    it takes the shortest, as the order of weights in a Keras file does.
    """
    unplaced = {id(each.variable) for each in owned_by(owner)}
    adopted = {id(x.value) for x in stored_variables(owner._module_scope.usage) if x.is_adopted}
    found, visited = {}, set()
    first: collections.deque[tuple[Keys, Any]] = collections.deque([((), owner)])
    last: collections.deque[tuple[Keys, Any]] = collections.deque()
    while queue := first or last:
        keys, value = queue.popleft()
        if id(value) in visited:
            continue
        visited.add(id(value))
        if id(value) in unplaced:
            found[keys] = value
        elif is_foreign_layer(value):
            names = map(str, range(len(value.variables))) if nearest else _names_in(value)
            queue.extend(((*keys, n), v) for n, v in zip(names, variables_in(value), strict=True))
        elif isinstance(value, HasScope | Members):
            children = children_of(value) if isinstance(value, HasScope) else value.members
            for key in sorted(children, key=lambda key: not key.startswith(ALIAS)):
                is_last_resort = key.startswith("@/") or id(children[key]) in adopted
                if not (nearest and key.startswith(ALIAS)):
                    below = last if is_last_resort and not nearest else queue
                    below.append(((*keys, key), children[key]))
    return found


def _names_in(layer: Any) -> list[str]:
    """A name for each variable of a Keras layer or `tf.Module`; failing that, its number."""
    if isinstance(layer, tf.Module):
        paths = tf_variables.attribute_paths(layer)
        names = [paths.get(id(variable), "") for variable in layer.variables]
    else:
        names = [variable.name for variable in layer.variables]
    return (
        names if "" not in names and len({*names}) == len(names) else [*map(str, range(len(names)))]
    )


def by_path(owner: HasScope) -> dict[str, tf.Variable]:
    """All the variables of a module, in order of path."""
    found: dict[str, tf.Variable] = {}
    # `transpose()` and `clone()` name their result after a module that may come from elsewhere.
    origins = {
        naming.leaf(usage.scope_name): _plain(key).replace("/", "_")
        for key, child in from_elsewhere(owner).items()
        if (usage := usage_of(child))
    }
    placed = places(owner)
    for keys in sorted(placed, key=lambda keys: sum(key.startswith(("@", ALIAS)) for key in keys)):
        first, *rest = map(_plain, keys)
        if (derived := _NAMED_AFTER_ANOTHER.fullmatch(keys[0])) and derived[1] in origins:
            first = origins[derived[1]] + derived[2]
        path = "/".join([first, *rest])
        found["/".join(keys) if path in found else path] = placed[keys]
    return dict(sorted(found.items()))


def _plain(key: str) -> str:
    if key.startswith(ALIAS):
        return key[1:]
    if key.startswith("@") and not key.startswith("@/"):
        return re.sub(r"[.\[]", "/", key[1:]).replace("]", "")
    return re.sub(r":\d+$", "", key.removeprefix("@/"))
