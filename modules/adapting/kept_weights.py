"""Weights that a user's module keeps in attributes or closures, from one call to the next.

A copy of the module would go on using such a bare variable, past its getters.
"""

import contextlib
import operator
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from .._core import context
from .._core.pickling import Picklable
from .._core.private_tf import tf_variables
from .._core.recorded_request import RecordedRequest
from .._core.store import ModuleRecord
from .._core.virtual import Description
from .._getters import rereading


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


def stand_ins(
    requests: Iterable[tuple[ModuleRecord, RecordedRequest]],
) -> dict[int, AskedAtEachUse]:
    """By the id of the variable behind each request, what a copy is to keep in its place."""
    found = {}
    for record, request in requests:
        stored = record.variables.get(request.name)
        if stored is not None and request.guessed_role.kind != "state":
            found[id(stored.value)] = AskedAtEachUse(record, request)
    return found
