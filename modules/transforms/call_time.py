"""Changing what modules that already exist read, for the length of a block or a call."""

import contextlib
import difflib
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from .._core import _tf_internals, naming, scopes
from .._core.frames import Getter, state
from .._core.routing import calling_convention, custom_getter_router
from .._core.store import Entry
from ..base import AbstractModule


@contextlib.contextmanager
def use_getter(getter_or_dict: Getter | Mapping[str, Getter]) -> Iterator[None]:
    """Applies a getter to every variable that a module reads inside the block, in this thread.

    It sits between the variable and the module's own getters, so spectral norm, say, normalises
    what it returns. A `tf.function` keeps what it was traced with: enter the block inside it.

    Args:
        getter_or_dict: A getter, or a dict from regular expression to getter. The patterns match
            names relative to the outermost module called in the block.

    >>> linear = snt.Linear(1, initializers={"w": tf.ones_initializer()})
    >>> linear(tf.ones([1, 3])).numpy()
    array([[3.]], dtype=float32)
    >>> with snt.use_getter({"w": lambda getter, *args, **kwargs: -getter(*args, **kwargs)}):
    ...     linear(tf.ones([1, 3])).numpy()
    array([[-3.]], dtype=float32)
    """
    if getter_or_dict is None:
        raise TypeError("use_getter takes a getter or a dict of getters, but got None.")
    scopes.check_custom_getter(getter_or_dict, "use_getter")
    around = state.call

    def relative_name(name: str) -> str:
        calls = state.call.stack() if state.call else ()
        outermost = next((call for call in calls if call.parent is around), around)
        return naming.relative(name, outermost.site.scope_name if outermost else "") or name

    if isinstance(getter_or_dict, Mapping):
        getter = custom_getter_router(getter_or_dict, relative_name)
    else:
        getter = calling_convention(getter_or_dict)
    with _getters((*state.getters, getter)):
        yield


@contextlib.contextmanager
def _getters(getters: tuple[Getter, ...]) -> Iterator[None]:
    before, state.getters = state.getters, getters
    try:
        yield
    finally:
        state.getters = before


@_tf_internals.hidden_from_autograph
def call_with(
    module: AbstractModule, values: Mapping[str, Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Calls a connected module with tensors in place of some of its variables.

    The result is differentiable in the tensors, to any order. The module's getters see them as
    they would the variables.

    Args:
        module: The module.
        values: Tensors by variable name relative to the module, such as `"linear_0/w"`. For a
            child that was constructed elsewhere, the key is the variable's full name.
        *args: The arguments of the call.
        **kwargs: Its keyword arguments.

    Raises:
        KeyError: A key names no variable that the module reads through its getters.
        ValueError: A tensor has the wrong shape or type.

    >>> linear = snt.Linear(1)
    >>> _ = linear(tf.ones([1, 2]))
    >>> snt.call_with(linear, {"w": [[2.0], [3.0]]}, tf.ones([1, 2])).numpy()
    array([[5.]], dtype=float32)
    """
    if not isinstance(module, AbstractModule) or not isinstance(values, Mapping):
        raise TypeError(f"call_with takes a module and a dict, but got {module!r} and {values!r}.")
    module._ensure_is_connected()
    entries: dict[str, list[Entry]] = {}
    for entry in module._initialized_scope().used_entries():
        key = naming.relative(entry.name, module.scope_name) or entry.name
        entries.setdefault(key, []).append(entry)
    stand_ins = {}
    for key, value in values.items():
        entry = _entry_for(key, entries, module.scope_name)
        stand_ins[id(entry.value)] = _checked(value, entry, f"{module.scope_name}: {key!r}")
    unread = dict(zip(stand_ins, values, strict=True))

    def substitute(getter: Getter, *args: Any, **kwargs: Any) -> Any:
        variable = getter(*args, **kwargs)
        unread.pop(id(variable), None)
        return stand_ins.get(id(variable), variable)

    with _getters((substitute, *state.getters)):
        outputs = module(*args, **kwargs)
    if unread:
        raise KeyError(
            f"{module.scope_name} did not read {list(unread.values())} through its getters in this "
            "call, so the values given had no effect. Get a variable with add_variable on every "
            "call rather than keeping it, and not inside a tf.function that was traced before."
        )
    return outputs


def _entry_for(key: str, entries: dict[str, list[Entry]], owner: str) -> Entry:
    found = entries.get(key, [])
    if len(found) > 1:
        raise KeyError(f"{owner} uses several variables called {key!r}. Name their modules apart.")
    if not found:
        nearest = difflib.get_close_matches(str(key), entries, n=5, cutoff=0)
        raise KeyError(f"{owner} has no variable {key!r}. The nearest names are {nearest}.")
    return found[0]


def _checked(value: Any, entry: Entry, what: str) -> tf.Tensor:
    if tf.is_tensor(value):
        tensor = tf.convert_to_tensor(value)
    else:
        tensor = tf.convert_to_tensor(value, entry.dtype)
    mismatch = entry.mismatch(tensor.shape, tensor.dtype)
    if mismatch:
        raise ValueError(f"{what} has {mismatch}. Give a tensor like the variable.")
    return tensor if tensor.shape.is_fully_defined() else tf.ensure_shape(tensor, entry.shape)
