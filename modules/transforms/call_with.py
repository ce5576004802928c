"""Calling a module with tensors in place of its variables."""

import difflib
from collections.abc import Collection, Mapping

import tensorflow as tf

from .._core import context, meshes, naming, variables
from .._core.hints import Argument, Layer, Nest, TensorLike, Weight
from .._core.private_tf import tf_functions
from .._core.rules import Policy
from .._core.store import StoredVariable
from ..base import AbstractModule


@tf_functions.hidden_from_autograph
def call_with(
    module: Layer, values: Mapping[str, TensorLike], /, *args: Argument, **kwargs: Argument
) -> Nest:
    """Calls a connected module with tensors in place of some of its variables.

    The result is differentiable with respect to the tensors, to any order. The module's getters see
    the tensors as they would see the variables. A `tf.function` inside the module is traced again
    for each `call_with`.

    Args:
        module: The module, or a method of it, such as `coder.encode`.
        values: Tensors by the keys of `variables_by_path`, such as `"linear_0/w"`. A variable of a
            child that was constructed elsewhere also goes by its full name, unless that is the
            path of another.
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
    call = module
    if not isinstance(module, AbstractModule):
        module = getattr(call, "__self__", None)  # type: ignore[assignment]
    if not isinstance(module, AbstractModule) or not isinstance(values, Mapping):
        raise TypeError(
            f"call_with takes a module or its method, and a dict, but got {call!r} and {values!r}."
        )
    module._ensure_is_connected()
    keys = _variables_for(module, values)
    outer = context.current().rules.policy
    tensors = {
        stored: outer.target(stored).as_value(values[key], f"{module.scope_name}: {key!r}")
        for stored, key in keys.items()
    }
    policy = _Substitute(outer, tensors)
    with context.changed(policy=policy):
        outputs = tf_functions.autographed(call)(*args, **kwargs)
    if unread := sorted(keys[stored] for stored in policy.unread.values()):
        raise KeyError(
            f"{module.scope_name} did not read {unread} through its getters in this call, so the "
            "values given had no effect. Get a variable with add_variable on every call rather "
            "than keeping it."
        )
    return outputs


class _Substitute(Policy):
    def __init__(self, outer: Policy, tensors: dict[StoredVariable, tf.Tensor]) -> None:
        super().__init__(outer)
        # By the variable's id, since a model and its adapted copy each have a record of it.
        self._tensors = {id(stored.value): tensor for stored, tensor in tensors.items()}
        self._opener = context.current().scope
        self.unread = {id(stored.value): stored for stored in tensors}

    def read(self, stored: StoredVariable) -> Weight:
        if (key := id(stored.value)) in self._tensors:
            context.current().note_change_by(self._opener)
        self.unread.pop(key, None)
        weight = super().read(stored)
        return meshes.constant(self._tensors[key]) if key in self._tensors else weight


def _variables_for(module: AbstractModule, keys: Collection[str]) -> dict[StoredVariable, str]:
    """The variable that each key stands for, as a path or else as a name."""
    owner, used = module.scope_name, variables.stored_variables(module._initialized_scope().record)
    by_name: dict[str, list[StoredVariable]] = {}
    for stored in used:
        by_name.setdefault(naming.relative(stored.name, owner) or stored.name, []).append(stored)
    by_path: dict[str, list[StoredVariable]] = {}
    if not all(
        naming.relative(x.name, owner) for key in keys for x in by_name.get(key, [])
    ) or not by_name.keys() >= set(keys):
        by_id = {id(stored.value): stored for stored in used}
        by_path = {
            path: [by_id[id(v)]] for path, v in variables.by_path(module).items() if id(v) in by_id
        }
    known, found = {**by_name, **by_path}, dict[StoredVariable, str]()
    for key in keys:
        if key not in known:
            nearest = difflib.get_close_matches(str(key), known, n=5, cutoff=0)
            raise KeyError(f"{owner} has no variable {key!r}. The nearest names are {nearest}.")
        if len(known[key]) > 1:
            raise KeyError(
                f"{owner} uses several variables called {key!r}. Use the keys of "
                "snt.variables_by_path."
            )
        if (other := found.setdefault(known[key][0], key)) != key:
            raise KeyError(
                f"{owner}: {other!r} and {key!r} stand for the same variable. Use the keys of "
                "snt.variables_by_path."
            )
    return found
