"""`copy.deepcopy` and pickling for modules and templates."""

import copy
import functools
import types
import weakref
from collections.abc import Iterable
from typing import Any

import tensorflow as tf
import wrapt

from .. import errors
from . import holdings, pickling, variables
from .holdings import HasScope
from .lazy import LazyWeight
from .private_tf import tf_functions, tf_variables
from .store import StoredVariable, Usage

Memo = dict[int, Any]
_RECORD = "_sestet"  # The key of the library's own part of a pickled module.


class _Checked:
    """Marks the modules within one that is being pickled. The pickler keeps it until it is done."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()


_being_pickled: weakref.WeakValueDictionary[int, _Checked] = weakref.WeakValueDictionary()


def deep_copy(owner: HasScope, memo: Memo) -> HasScope:
    """An independent module with equal weights."""
    copied = memo[id(owner)] = object.__new__(type(owner))
    functions = _Functions(memo)
    with tf.compat.v1.name_scope(None):  # Keeps the variables' names.
        if owner._module_scope is not None and id(owner) not in functions.state:
            records, modules = _inside_out(owner, "copied")
            held = _state_within(owner)
            functions.state.update(map(id, [*modules, *held]))
            for layer in filter(_is_keras_layer, held):
                storage = copy.deepcopy(holdings.variables_in(layer), memo)
                _set_storage(copy.deepcopy(layer, memo), storage)
            copy.deepcopy([records, modules], memo)
        attributes = _attributes(owner)
        functions.redirect(attributes)
        _set_attributes(copied, copy.deepcopy(attributes, memo))
    return copied


def get_state(owner: HasScope) -> dict[str, Any]:
    """A module's attributes, and one versioned record of what the library keeps about it."""
    attributes = _attributes(owner)
    record: dict[str, Any] = {"version": pickling.VERSION}
    if owner._module_scope is not None and id(owner) not in _being_pickled:
        records, modules = _inside_out(owner, "pickled")
        mark = _Checked()
        _being_pickled.update(dict.fromkeys(map(id, modules), mark))
        record["inside_out"] = mark, records, modules
    held = (each.value for each in holdings.held_by(owner, in_functions=True))
    record["keras"] = [(x, holdings.variables_in(x)) for x in held if _is_keras_layer(x)]
    record["scope"] = attributes.pop("_module_scope", None)
    return {_RECORD: record, **attributes}


def set_state(owner: HasScope, state: dict[str, Any]) -> None:
    """The inverse of `get_state`."""
    attributes = dict(state)
    record = attributes.pop(_RECORD)
    pickling.check_version(record["version"])
    if record["version"] == 1:
        pickling.upgrading().upgrade_module(owner, attributes)
    if record["version"] <= 2 and getattr(owner, "_weight_attributes", None):
        pickling.upgrading().drop_kept_weights(owner, attributes, record["scope"])
    for layer, storage in record["keras"]:
        _set_storage(layer, storage)
    _set_attributes(owner, {**attributes, "_module_scope": record["scope"]})


def _attributes(owner: HasScope) -> dict[str, Any]:
    # What a getter last returned in a traced function is of no use, and cannot be copied.
    return {
        name: None if _is_of_one_call(value) else value
        for name, value in vars(owner).items()
        if name not in tf_variables.TRACKING_ATTRIBUTES and name != "_awaited_keys"
    }


def _is_of_one_call(value: object) -> bool:
    if type(value) is tuple:
        return any(map(_is_of_one_call, value))
    return tf.is_symbolic_tensor(value) or isinstance(value, LazyWeight)


def _set_attributes(owner: HasScope, attributes: dict[str, Any]) -> None:
    vars(owner).update(attributes)
    if usage := holdings.usage_of(owner):
        usage.module = weakref.ref(owner)


def _state_within(owner: HasScope) -> list[object]:
    """What a copy gets its own of. A closure may also refer to things that are not the module's."""
    own = {id(each.variable) for each in variables.owned_by(owner)}
    held = [each.value for each in holdings.held_by(owner, lambda _: True)]
    enclosed = (each.value for each in holdings.held_by(owner, lambda _: True, in_functions=True))
    return held + [x for x in enclosed if own.intersection(map(id, holdings.variables_in(x)))]


def _inside_out(owner: HasScope, verb: str) -> tuple[list[object], list[object]]:
    """The records and the modules within a module, in an order that copies without deep recursion.

    It refuses a module whose copy would go on using variables of the original.
    """
    scope = owner._module_scope
    if owner._graph is not None or not tf.executing_eagerly():
        raise errors.NotSupportedError(
            f"{scope.name} can only be {verb} eagerly. Construct a second module, call it, and "
            "use snt.copy_variables, or save its weights with tf.train.Checkpoint."
        )
    held: list[Usage] = []
    within = list(holdings.held_by(owner, lambda usage: not held.append(usage), in_functions=True))  # type: ignore[func-returns-value]
    used = variables.used_by(scope.usage)
    functions = [getattr(type(owner), "_build", None), *(each.value for each in within)]
    shared = _not_held(used, {scope.usage, *held}) + _reached_as_globals(used, functions)
    if shared:
        raise errors.NotSupportedError(
            f"A copy of {scope.name} would share {shared[0].name!r} with it, because it calls that "
            "variable's module without holding it. Keep that module in an attribute."
        )
    nodes = [usage.store.node(usage.scope_name) for usage in used]
    return [*nodes[::-1], *used[::-1]], [usage.module() for usage in reversed(held)]


def _not_held(used: list[Usage], held: set[Usage]) -> list[StoredVariable]:
    for usage in used:  # A caller comes before its callees.
        if usage in held:
            held.update(usage.children.values(), (x for x in usage.callees if x.lies_in(usage)))
    return [each for usage in used if usage not in held for each in usage.variables.values()]


def _reached_as_globals(used: list[Usage], functions: list[object]) -> list[StoredVariable]:
    """The variables of Keras layers and the like that `functions` name without enclosing them."""
    adopted = {id(x.value): x for usage in used for x in usage.variables.values() if x.is_adopted}
    plain = (each for each in functions if adopted and isinstance(each, types.FunctionType))
    named = (each.__globals__.get(name) for each in plain for name in each.__code__.co_names)
    return [
        adopted[id(v)] for each in named for v in holdings.variables_in(each) if id(v) in adopted
    ]


def _is_keras_layer(value: Any) -> bool:
    is_layer = holdings.is_foreign_layer(value)
    return is_layer and any(holdings.plain(each) is not each for each in value.variables)


def _set_storage(layer: Any, storage: list[tf.Variable]) -> None:
    """Keras copies a layer by rebuilding it. This gives it the variables that the store gets."""
    for keras_variable, variable in zip(layer.variables, storage, strict=False):
        tf_variables.set_keras_storage(keras_variable, variable)


class _Functions:
    """Has functions such as `lambda x: self.child(x)` refer to the copies of what they use.

    `copy.deepcopy` keeps a function as it is, so the copy would silently run the original.
    """

    state: set[int]  # The ids of what the copy gets its own of.
    _visited: dict[int, object]  # The values keep their ids from being used again.

    def __init__(self, memo: Memo) -> None:
        # The memo does not get `self`: that cycle would keep the original and the copy alive.
        self.state, self._visited = memo.setdefault(id(_Functions), (set(), {}))
        self._memo = memo

    def redirect(self, value: object) -> None:
        """Puts a stand-in for each such function within `value` into the memo."""
        if id(value) in self._memo or id(value) in self._visited:
            return
        self._visited[id(value)] = value
        if isinstance(value, wrapt.FunctionWrapper):
            self.redirect(value.__wrapped__)
        elif isinstance(value, tf_functions.TracedFunction):
            # Its traces have captured the original's variables.
            inner = self._copy(tf_functions.python_function(value))
            self._memo[id(value)] = tf_functions.untraced_like(value, inner)
        elif isinstance(value, tf.types.experimental.ConcreteFunction):
            raise errors.NotSupportedError(
                f"A copy of a module cannot use the concrete function {value.name!r}, which is "
                "tied to the original's variables. Hold the tf.function that it came from."
            )
        elif type(value) is not types.FunctionType:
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

    def _copy(self, value: object) -> Any:
        if not self._leads_to_state(value, {}):
            return value
        self.redirect(value)
        return copy.deepcopy(value, self._memo)

    def _leads_to_state(self, value: object, seen: dict[int, object]) -> bool:
        if isinstance(value, HasScope) or id(value) in self.state:
            return True
        if isinstance(value, tf.Variable):
            return id(value) in self._memo
        if id(value) in seen:
            return False
        seen[id(value)] = value
        return any(self._leads_to_state(part, seen) for part in _parts(value))


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, (list, tuple, dict)):
        return value.values() if isinstance(value, dict) else value
    return holdings.parts_of_function(value)
