"""`copy.deepcopy` for modules and templates."""

import copy
import functools
import types
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from .. import errors
from . import _tf_internals, tracking
from .store import Node
from .tracking import ScopeOwner

Memo = dict[int, Any]
_TRACING = tf.types.experimental.PolymorphicFunction


def independent_copy(owner: ScopeOwner, memo: Memo) -> Any:
    """An independent module with equal weights."""
    scope = owner._shared_scope
    if scope is not None and id(scope.store) not in memo:  # Or its parent was checked.
        _check_copyable(owner, scope)
    attributes = {k: v for k, v in vars(owner).items() if not k.startswith("_self_")}
    # What a getter last returned in a traced function is of no use, and cannot be copied.
    memo.update((id(v), None) for v in attributes.values() if tf.is_symbolic_tensor(v))
    copied = memo[id(owner)] = object.__new__(type(owner))
    held = [value for _, value in tracking.held_by(owner, lambda _: True)]
    with tf.compat.v1.name_scope(None):  # Keeps the variables' names.
        if scope is not None and id(scope) not in memo:
            _copy_keras_layers(held, memo)
        copy.deepcopy(scope, memo)
        _Functions(held, memo).redirect(attributes)
        copied.__dict__.update(copy.deepcopy(attributes, memo))
    return copied


def _check_copyable(owner: ScopeOwner, scope: Any) -> None:
    if owner._graph is not None or not tf.executing_eagerly():
        raise errors.NotSupportedError(
            f"{scope.name} can only be copied eagerly. Construct a second module, call it, and "
            "use snt.copy_variables."
        )
    for child in tracking.from_elsewhere(owner, scope).values():
        entry = next(child.walk(), None) if isinstance(child, Node) else None
        if entry is not None:
            raise errors.NotSupportedError(
                f"A copy of {scope.name} would share {entry.name!r} with it, because it calls "
                "that variable's module without holding it. Keep that module in an attribute."
            )


def _copy_keras_layers(held: Iterable[Any], memo: Memo) -> None:
    """Keras copies a layer by rebuilding it. This gives it the variables that the store gets."""
    for layer in filter(tracking.is_foreign_layer, held):
        is_keras = any(tracking.plain(v) is not v for v in layer.variables)
        if is_keras and id(layer) not in memo:
            twin = copy.deepcopy(layer, memo)
            for old, new in zip(layer.variables, twin.variables, strict=False):
                _tf_internals.set_keras_storage(new, copy.deepcopy(tracking.plain(old), memo))


class _Functions:
    """Has functions such as `lambda x: self.child(x)` refer to the copies of what they use.

    `copy.deepcopy` keeps a function as it is, so the copy would silently run the original.
    """

    def __init__(self, held: Iterable[Any], memo: Memo) -> None:
        self._held = set(map(id, held))
        self._memo = memo
        self._visited: dict[int, Any] = {}  # The values keep their ids from being used again.

    def redirect(self, value: Any) -> None:
        """Puts a stand-in for each such function within `value` into the memo."""
        if id(value) in self._memo or id(value) in self._visited:
            return
        self._visited[id(value)] = value
        if isinstance(value, _TRACING):  # Its traces have captured the original's variables.
            inner = self._copy(_tf_internals.python_function(value))
            self._memo[id(value)] = _tf_internals.untraced_like(value, inner)
        elif isinstance(value, tf.types.experimental.ConcreteFunction):
            raise errors.NotSupportedError(
                f"A copy of a module cannot use the concrete function {value.name!r}, which is "
                "tied to the original's variables. Hold the tf.function that it came from."
            )
        elif not isinstance(value, types.FunctionType):
            for part in _parts(value):
                self.redirect(part)
        elif self._leads_to_state(value, {}):
            self._rebuild(value)

    def _rebuild(self, function: types.FunctionType) -> None:
        old = function.__closure__ or ()
        cells = tuple(types.CellType() if self._leads_to_state(c, {}) else c for c in old)
        twin = types.FunctionType(function.__code__, function.__globals__, closure=cells)
        self._memo[id(function)] = functools.update_wrapper(twin, function)
        twin.__defaults__ = tuple(map(self._copy, function.__defaults__ or ()))
        twin.__kwdefaults__ = {k: self._copy(v) for k, v in (function.__kwdefaults__ or {}).items()}
        for cell, original in zip(cells, old, strict=True):
            if cell is not original:
                cell.cell_contents = self._copy(original.cell_contents)

    def _copy(self, value: Any) -> Any:
        if not self._leads_to_state(value, {}):
            return value
        self.redirect(value)
        return copy.deepcopy(value, self._memo)

    def _leads_to_state(self, value: Any, seen: dict[int, Any]) -> bool:
        if isinstance(value, ScopeOwner) or id(value) in self._held:
            return True
        if isinstance(value, tf.Variable):
            return id(value) in self._memo
        if id(value) in seen:
            return False
        seen[id(value)] = value
        return any(self._leads_to_state(part, seen) for part in _parts(value))


def _parts(value: Any) -> Iterable[Any]:
    """What a container holds, or what a callable has with it when it is called."""
    if isinstance(value, (list, tuple, dict)):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, types.FunctionType):
        return value.__closure__, value.__defaults__, value.__kwdefaults__
    if isinstance(value, types.CellType):
        return () if value == types.CellType() else (value.cell_contents,)
    if isinstance(value, types.MethodType):
        return (value.__self__,)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    return (_tf_internals.python_function(value),) if isinstance(value, _TRACING) else ()
