"""When a call may skip the general path, because nothing could tell the difference.

There are two fast paths. `add_variable` takes a variable that the module already has straight from
its record, and a recurrent core may take a whole sequence at once, which subclasses do not inherit.
"""

from typing import Any

import tensorflow as tf

from . import context
from .hints import DTypeLike, ShapeLike
from .private_tf import tf_scopes
from .request import are_deterministic
from .rules import DIRECT
from .scope import ModuleScope
from .store import ModuleRecord
from .store_scope import StoreScope, chain_for


def _reads_directly(
    scope: tf_scopes.VariableScope, record: ModuleRecord, call: context.Call
) -> bool:
    return type(scope) is StoreScope and not (
        scope.getter.changes_reads
        or record.attached
        or call.rules.change_reads
        or record.lacks_requests
    )


def _is_plain(module: Any, call: context.Call) -> bool:
    """Whether nobody watches the module's calls, and nobody has patched its `_build`."""
    is_original = getattr(module._build, "__func__", None) is type(module)._original_build
    observers = call.rules.observers
    return is_original and (not observers or all(hasattr(x, "may_miss_calls") for x in observers))


def may_read_once(module: Any) -> bool:
    """Whether each step of an unroll would run the class's own `_build` on the same weights."""
    call, scope = context.current(), module._module_scope
    rules = call.rules
    if rules.interceptors or rules.policy is not DIRECT or not _is_plain(module, call):
        return False
    record, of_scope = scope.record, scope.variable_scope.getter.getters
    chains = (chain_for(name, record, of_scope) for name in ("", *record.attached))
    is_deterministic = are_deterministic(getter for chain in chains for getter in chain)
    return is_deterministic is True or bool(rules.reads and rules.reads.shares_all())


def known_variable(
    scope: ModuleScope, name: str, shape: ShapeLike | None, dtype: DTypeLike | None
) -> tf.Variable | None:
    """What `add_variable` would return, if that takes no getter and no check; otherwise None."""
    call, record = context.current(), scope.record
    is_running = call.scope is not None and call.scope.record is record
    variable_scope = call.scope_state.current_scope if is_running else scope.variable_scope
    if not _reads_directly(variable_scope, record, call):
        return None
    stored = record.variables.get(f"{variable_scope.name}/{name}")
    if (
        stored is None
        or stored.dtype is not (variable_scope.dtype if dtype is None else dtype)
        or type(shape) not in (tuple, list, tf.TensorShape)
        or stored.shape != tuple(shape)  # type: ignore[arg-type]
    ):
        return None
    if not is_running:
        if stored.graph is not None or not tf.executing_eagerly():
            return None
        scope.note_use(call)
    is_own = (is_running and call.is_later_call) or (stored.maker and stored.maker[0] == record.id)
    return stored.readable if is_own else None
