"""Refusing a getter that misses: keys that select nothing, and weights out of its reach."""

import dataclasses
import inspect
import warnings
from collections.abc import Collection, Sequence

from .._core import holdings, naming, roles, variables
from .._core.hints import Getter
from .._core.holdings import HasScope
from .._core.store import ModuleRecord
from .routing import Router
from .selection import Selector

_MOST_NAMES = 5
_LIBRARY = __name__.partition(".")[0] + "."


def watch(getter: Getter) -> Getter:
    """Has a dict of getters note what it matches."""
    if isinstance(getter, Router):
        getter.log = set()
    return getter


def check(getter: Getter, record: ModuleRecord, owner: HasScope, finished: Collection[str]) -> bool:
    """Looks at what a module's calls so far have made of the getter that it was constructed with.

    Args:
        getter: The module's `custom_getter`.
        record: What the module has used.
        owner: The module.
        finished: Its methods that have had their first call.

    Returns:
        Whether all keys have matched. If not, a later first call may still give them a variable.
    """
    missed = _out_of_reach(record, owner)
    if meant := [x for x in missed if is_meant(getter, x) and owner._getter_is_meant_for(x)]:
        raise ValueError(
            f"The custom_getter of {record.scope_name} does not reach {listed(meant)}. It reaches "
            "what add_variable or get_variable makes in the module's scope, and so no Keras layer "
            "or tf.Variable. For a child that was constructed elsewhere, or to freeze any of these "
            "with non_trainable, use snt.adapt instead. To leave these weights as they are, "
            "select the others with a pattern, as in "
            "custom_getter={'linear/': getter} or wrap_with_spectral_norm(pattern='linear/w')."
        )
    if not isinstance(getter, Router):
        return True
    unused = getter.unused_keys()
    uncalled = _uncalled_children(record, owner) if unused else []
    if lost := [key for key in unused if not any(_may_fit(key, child) for child in uncalled)]:
        complaint = f"In the custom_getter of {record.scope_name}, {getter.complaint(lost)}"
        if not (methods := _uncalled_methods(owner, finished)):
            raise ValueError(
                f"{complaint} Correct the key, or remove it. If it is for weights that only some "
                "calls use, such as those with is_training=True, make one of these calls first."
            )
        message = f"{complaint} That is an error unless {' or '.join(methods)} makes one."
        warnings.warn(message, stacklevel=1)
    if not unused:
        getter.log = None
    return not unused


def _uncalled_children(root: ModuleRecord, owner: HasScope) -> list[ModuleRecord]:
    """The modules in the scope of `owner` that it holds and has not called."""
    held = holdings.records_held_by(owner)
    called = set(variables.used_by(root))
    return [record for record in held if record.lies_in(root) and record not in called]


def _may_fit(key: Selector, child: ModuleRecord) -> bool:
    """Whether a key may be meant for a module that has not made its variables yet."""
    any_role = dataclasses.replace(key, roles=())
    is_named = key.shorten(child.scope_name) in key.pattern.pattern
    return is_named or any_role.picks(naming.join(child.scope_name, "w"), classes=child.classes)


def _uncalled_methods(owner: HasScope, finished: Collection[str]) -> list[str]:
    """The names of the user's methods that can still make variables."""
    cls, found = type(owner), []
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        method = member.fget if isinstance(member, property) else member
        key = name if name == "_build" else getattr(method, "_self_call_key", None)
        if key and key not in finished and not method.__module__.startswith(_LIBRARY):
            found.append(name)
    return found


def is_meant(getter: object, path: str) -> bool:
    """Whether a getter would take a weight that is out of its reach, as far as the path tells."""
    if not isinstance(getter, Router) or getter.rest is not None:
        return True
    role = roles.guess(path, True, None).kind
    return any(selector.picks(path, role) for selector, _ in getter.routes)


def _out_of_reach(root: ModuleRecord, owner: HasScope) -> list[str]:
    """The paths of the trainable variables that no getter has seen."""
    seen: set[int] = set()
    for record in variables.used_by(root):
        has_getter = any(
            x.is_lent or (x.getter and x.getter.changes_reads) for x in record.requests.values()
        )
        for stored in record.variables.values():
            is_inside = record.lies_in(root) or naming.relative(stored.name, root.scope_name)
            if not stored.is_adopted and (has_getter or is_inside or record.attached):
                seen.update(map(id, stored.parts))
    missed = {id(v) for v, trainable, _ in variables.owned_by(owner) if trainable} - seen
    return (
        [path for path, v in variables.by_path(owner).items() if id(v) in missed] if missed else []
    )


def listed(names: Sequence[str]) -> str:
    """Some names for a message."""
    more = len(names) - _MOST_NAMES
    return f"{list(names[:_MOST_NAMES])}" + (f" and {more} more" if more > 0 else "")
