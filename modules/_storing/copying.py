"""`copy.deepcopy` and pickling for modules and templates."""

import copy
import types
import weakref
from typing import Any

import tensorflow as tf

from .. import errors
from .._core import holdings, pickling, variables
from .._core.holdings import HasScope
from .._core.private_tf import tf_variables
from .._core.store import ModuleRecord, StoredVariable
from .._getters.lazy import LazyWeight
from .functions import FunctionCopies, Memo

_OURS = "_sestet"  # The key of the library's own part of a pickled module.


class _Checked:
    """Marks the modules within one that is being pickled. The pickler keeps it until it is done."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()


_being_pickled: weakref.WeakValueDictionary[int, _Checked] = weakref.WeakValueDictionary()


def deep_copy(owner: HasScope, memo: Memo) -> HasScope:
    """An independent module with equal weights."""
    copied = memo[id(owner)] = object.__new__(type(owner))
    functions = FunctionCopies(memo)
    with tf.compat.v1.name_scope(None):  # Keeps the variables' names.
        if owner._module_scope is not None and id(owner) not in functions.state:
            records, modules = _inside_out(owner, "copied")
            held = _state_within(owner)
            functions.state.update(map(id, [*modules, *held]))
            for layer in filter(_is_keras_layer, held):
                storage = copy.deepcopy(holdings.variables_in(layer), memo)
                _set_storage(copy.deepcopy(layer, memo), storage)
            copy.deepcopy([records, modules], memo)
        attributes = _without_tensors_of_calls(attributes_of(owner))
        functions.redirect(attributes)
        set_attributes(copied, copy.deepcopy(attributes, memo))
    return copied


def get_state(owner: HasScope) -> dict[str, Any]:
    """A module's attributes, and one versioned record of what the library keeps about it."""
    attributes = _without_tensors_of_calls(attributes_of(owner))
    ours: dict[str, Any] = {"version": pickling.VERSION}
    if owner._module_scope is not None and id(owner) not in _being_pickled:
        records, modules = _inside_out(owner, "pickled")
        mark = _Checked()
        _being_pickled.update(dict.fromkeys(map(id, modules), mark))
        ours["inside_out"] = mark, records, modules
    held = (each.value for each in holdings.held_by(owner, in_functions=True))
    ours["keras"] = [(x, holdings.variables_in(x)) for x in held if _is_keras_layer(x)]
    ours["scope"] = attributes.pop("_module_scope", None)
    return {_OURS: ours, **attributes}


def set_state(owner: HasScope, state: dict[str, Any]) -> None:
    """The inverse of `get_state`."""
    attributes = dict(state)
    ours = attributes.pop(_OURS)
    pickling.check_version(ours["version"])
    attributes["_module_scope"] = ours["scope"]
    if ours["version"] == 1:
        attributes = pickling.upgrading().upgraded(owner, attributes)
    for layer, storage in ours["keras"]:
        _set_storage(layer, storage)
    set_attributes(owner, attributes)


def attributes_of(owner: HasScope) -> dict[str, Any]:
    """A module's attributes, without those in which checkpoints keep their own records."""
    left_out = {*tf_variables.TRACKING_ATTRIBUTES, "_awaited_keys"}
    return {name: value for name, value in vars(owner).copy().items() if name not in left_out}


def _without_tensors_of_calls(attributes: dict[str, Any]) -> dict[str, Any]:
    """What a getter last returned in a traced function is of no use, and cannot be copied."""
    return {name: None if _is_of_one_call(value) else value for name, value in attributes.items()}


def _is_of_one_call(value: object) -> bool:
    if type(value) is tuple:
        return any(map(_is_of_one_call, value))
    return tf.is_symbolic_tensor(value) or isinstance(value, LazyWeight)


def set_attributes(owner: HasScope, attributes: dict[str, Any]) -> None:
    """Fills an empty copy of a module."""
    vars(owner).update(attributes)
    if record := holdings.record_of(owner):
        record.module = weakref.ref(owner)


def _state_within(owner: HasScope) -> list[object]:
    """What a copy gets its own of. A closure may also refer to things that are not the module's."""
    own = {id(each.variable) for each in variables.owned_by(owner)}
    held = [each.value for each in holdings.held_by(owner, lambda _: True)]
    enclosed = (each.value for each in holdings.held_by(owner, lambda _: True, in_functions=True))
    return held + [x for x in enclosed if own.intersection(map(id, holdings.variables_in(x)))]


def _inside_out(owner: HasScope, verb: str) -> tuple[list[object], list[object]]:
    """The records and the modules within a module, in an order that needs no deep recursion."""
    scope = owner._module_scope
    if owner._graph is not None or not tf.executing_eagerly():
        raise errors.NotSupportedError(
            f"{scope.name} can only be {verb} eagerly. Construct a second module, call it, and "
            "use snt.copy_variables, or save its weights with tf.train.Checkpoint."
        )
    held = holdings.records_held_by(owner)
    used = variables.used_by(scope.record)
    check_shares_nothing(owner, not_held(used, {scope.record, *held}))
    modules = [record.module() for record in reversed(held)]
    return innermost_first(used), modules


def innermost_first(used: list[ModuleRecord]) -> list[object]:
    """The records of these modules, in an order in which copying them does not recurse deeply."""
    nodes = [record.store.node(record.scope_name) for record in used]
    return [*nodes[::-1], *used[::-1]]


def check_shares_nothing(owner: HasScope, unheld: list[ModuleRecord]) -> None:
    """Refuses a module whose copy would go on using its variables, such as those of `unheld`."""
    scope, within = owner._module_scope, holdings.held_by(owner, lambda _: True, in_functions=True)
    functions = [getattr(type(owner), "_build", None), *(each.value for each in within)]
    shared = [stored for record in unheld for stored in record.variables.values()]
    if shared := shared + _reached_as_globals(variables.used_by(scope.record), functions):
        raise errors.NotSupportedError(
            f"A copy of {scope.name} would share {shared[0].name!r} with it, because it calls that "
            "variable's module without holding it. Keep that module in an attribute."
        )


def not_held(used: list[ModuleRecord], held: set[Any]) -> list[ModuleRecord]:
    """Those of `used` that are not among `held`, nor constructed in the call or scope of one."""
    for record in used:  # A caller comes before its callees.
        if record in held:
            held.update(record.children.values(), (x for x in record.callees if x.lies_in(record)))
    return [record for record in used if record not in held]


def _reached_as_globals(used: list[ModuleRecord], functions: list[object]) -> list[StoredVariable]:
    """The variables of Keras layers and the like that `functions` name without enclosing them."""
    adopted = {id(x.value): x for record in used for x in record.variables.values() if x.is_adopted}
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
