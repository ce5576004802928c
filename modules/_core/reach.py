"""Telling the user what a getter misses: keys that select nothing, and weights out of its reach."""

from collections.abc import Sequence

from . import context, naming, roles, variables, warning
from .hints import Getter
from .holdings import HasScope
from .routing import Router
from .store import Usage

_MOST_NAMES = 5


def watch(getter: Getter) -> Getter:
    """Has a dict of getters note what it matches."""
    if isinstance(getter, Router):
        getter.log = set()
    return getter


def warn_of_misses(getter: Getter, usage: Usage, owner: HasScope | None) -> None:
    """Looks at what a module's first call made of the getter that it was constructed with."""
    router = getter if isinstance(getter, Router) else None
    complaints = router.complaints() if router else []
    if router:
        router.log = None
    if context.current().rules.policy.is_rerun:
        return
    for complaint in complaints:
        warning.warn(f"In the custom_getter of {usage.scope_name}, {complaint}")
    missed = _out_of_reach(usage, owner) if owner is not None else []
    if meant := [path for path in missed if is_meant(getter, path)]:
        warning.warn(
            f"The custom_getter of {usage.scope_name} does not reach {listed(meant)}. It reaches "
            "what add_variable or get_variable makes in the module's scope, and so no Keras layer "
            "or tf.Variable. For a child that was constructed elsewhere, use snt.add_getter."
        )


def is_meant(getter: Getter, path: str) -> bool:
    """Whether a getter would take a weight that is out of its reach, as far as the path tells."""
    if not isinstance(getter, Router) or getter.rest is not None:
        return True
    role = roles.guess(path, True, None).kind
    return any(selector.picks(path, role) for selector, _ in getter.routes)


def _out_of_reach(root: Usage, owner: HasScope) -> list[str]:
    """The paths of the trainable variables that no getter has seen."""
    seen: set[int] = set()
    for usage in variables.used_by(root):
        has_getter = any(
            x.is_lent or (x.getter and x.getter.changes_reads) for x in usage.asked.values()
        )
        for stored in usage.variables.values():
            is_inside = usage.lies_in(root) or naming.relative(stored.name, root.scope_name)
            if not stored.is_adopted and (has_getter or is_inside or usage.attached):
                seen.update(map(id, stored.parts))
    missed = {id(v) for v, trainable, _ in variables.owned_by(owner) if trainable} - seen
    return (
        [path for path, v in variables.by_path(owner).items() if id(v) in missed] if missed else []
    )


def listed(names: Sequence[str]) -> str:
    """Some names for a message."""
    more = len(names) - _MOST_NAMES
    return f"{list(names[:_MOST_NAMES])}" + (f" and {more} more" if more > 0 else "")
