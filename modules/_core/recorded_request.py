"""What a module has asked its getters for, kept so that it can be asked again without a call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from . import roles
from .hints import Argument
from .pickling import Picklable
from .roles import Role

# The arguments of `get_variable` that still matter once the variable exists, and are plain data.
_KEPT = ("trainable", "collections", "use_resource", "synchronization", "aggregation")


class GetterRecord(NamedTuple):
    """What a getter says of itself, when it changes what a weight's stored numbers mean."""

    kind: str
    settings: dict[str, Any]
    companions: tuple[str, ...]  # The full names of its own variables.
    details: dict[str, Any]  # What else it takes to load a weight into it.


class RecordedRequest(Picklable, kind="asked"):
    """One weight, as one module asks one scope's getters for it.

    Attributes:
        name: Its full name. Under some getters no variable has that name.
        getter: The scope's `StoreGetter`; None in a copy, if that was made within a call.
        role: The declared role, if any.
        options: Further arguments of `get_variable`.
        is_from_constructor: No call has been seen to ask for it.
        is_lent: The getter of a wrapper around the module has had it too.
        followers: The full names of the getters' variables that start from the weight.
        changed_by: The ids of the records of the modules that have put a `use_getter` or a
            `call_with` between the variable and the getters.
        of_replaced: The regularizer and constraint of a variable that `adapt` has replaced.
        notes: By the name of a variable and the kind of a getter, nearest to the variable first.
    """

    is_from_constructor = is_lent = False
    followers: frozenset[str] = frozenset()
    changed_by: frozenset[int] = frozenset()
    of_replaced: tuple[Any, Any] | None = None

    def __init__(self, name: str, role: Role | None, request: Mapping[str, Argument]) -> None:
        self.name, self.role = name, role
        self.getter: Any = None
        self.notes: dict[tuple[str, str], GetterRecord] = {}
        shape, dtype, start = map(request.get, ("shape", "dtype", "initializer"))
        if start is not None and not callable(start):
            start = start if hasattr(start, "dtype") else tf.constant(start)
            shape, dtype = start.shape, start.dtype
        shape = tf.TensorShape(shape)
        self.options = {
            "shape": tuple(shape.as_list()) if shape.is_fully_defined() else None,
            "dtype": tf.as_dtype(dtype or tf.float32).base_dtype.name,
            **{key: request[key] for key in _KEPT if key in request},
        }

    @property
    def guessed_role(self) -> Role:
        """The declared role, or else the guess."""
        shape, is_trainable = self.options["shape"], self.options.get("trainable") is not False
        return self.role or roles.guess(
            self.name, is_trainable, None if shape is None else len(shape)
        )

    def __getstate__(self) -> dict[str, Any]:
        return {
            **vars(self),
            "getter": None if self.getter and self.getter.is_of_one_call else self.getter,
            "role": self.role and tuple(self.role),
            "notes": {key: tuple(note) for key, note in self.notes.items()},
        }

    def _set_fields(self, fields: dict[str, Any]) -> None:
        notes = {key: GetterRecord(*note) for key, note in fields["notes"].items()}
        vars(self).update(fields, role=fields["role"] and Role(*fields["role"]), notes=notes)
