"""Weights that a user's module keeps in attributes from one call to the next.

A copy of the module would go on using the bare variable in such an attribute, past its getters.
"""

import contextlib
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from .._core import context, holdings
from .._core.pickling import Picklable
from .._core.private_tf import tf_variables
from .._core.recorded_request import RecordedRequest
from .._core.store import ModuleRecord
from .._core.virtual import Description
from .._getters import rereading
from .._storing import copying


class AskedAtEachUse(Picklable, tf_variables.StandIn, kind="weight asked at each use"):
    """Looks like a variable, and reads as what the module's getters give for it now."""

    def __init__(self, record: ModuleRecord, request: RecordedRequest) -> None:
        self._record, self._request = record, request

    def __getstate__(self) -> dict[str, Any]:
        return {"_record": self._record, "_request": self._request}

    @property
    def _variable(self) -> Description:
        name, options = self._request.name, self._request.options
        is_trainable = name in self._record.variables and self._record.variables[name].is_trainable
        shape, dtype = tf.TensorShape(options["shape"]), tf.as_dtype(options["dtype"])
        return Description(f"{name}:0", shape, dtype, is_trainable)

    def value(self) -> tf.Tensor:
        """The weight. Outside a call, reading it moves no state."""
        is_in_call = context.current().scope is not None
        with contextlib.nullcontext() if is_in_call else rereading.read_only():
            return tf.convert_to_tensor(rereading.ask_again(self._record, self._request))

    read_value = value
    ref = tf.Variable.ref
    _stored = property(lambda self: self._record.variables[self._request.name].value)
    assign = property(operator.attrgetter("_stored.assign"))
    assign_add = property(operator.attrgetter("_stored.assign_add"))
    assign_sub = property(operator.attrgetter("_stored.assign_sub"))


def replace(records: Iterable[ModuleRecord], replacements: Mapping[int, Any]) -> None:
    """Replaces variables, by id, in the attributes of new modules and in their own containers."""
    seen: set[int] = set()

    def replaced(value: Any) -> Any:
        if id(value) in replacements:
            return replacements[id(value)]
        if isinstance(value, tuple):
            parts = [replaced(each) for each in value]
            is_same = all(map(operator.is_, parts, value))
            return value if is_same else getattr(value, "_make", type(value))(parts)
        if type(value) in (list, dict) and id(value) not in seen:
            seen.add(id(value))
            replace_in(value, dict(enumerate(value)) if type(value) is list else dict(value))
        return value

    def replace_in(container: Any, items: dict[Any, Any]) -> None:
        for key, item in items.items():
            if type(item) not in holdings.ATOMS:
                container[key] = replaced(item)

    for module in (record.module() for record in records):
        if isinstance(module, holdings.HasScope):
            replace_in(vars(module), copying.attributes_of(module))
