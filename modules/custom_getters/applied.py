"""What a weight file has to know about the getters that act on a module's weights."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .._core import variables
from .._core.hints import TensorLike
from .._core.private_tf import tf_graphs
from .._core.recorded_request import GetterRecord
from .._core.store import StoredVariable
from ..base import AbstractModule
from .encoding import Encoding
from .pruning import mask_of

Fields = dict[str, Any]  # Of an `Applied`.


class Applied(NamedTuple):
    """A getter that is in force on one weight, and changes what the stored numbers mean.

    Attributes:
        kind: Its name.
        settings: Those that the numbers depend on, as JSON values. Files store and compare them.
        companions: Its own variables.
        is_optional: Whether a file without this getter may load. The companions then stay.
        zero_when_idle: While this companion is all zero, the getter changes nothing.
        from_plain: Is given a finite float weight from a source without this getter, and returns
            values to assign. One for the weight itself takes the place of the float one.
        plain_shape: The float weight's shape, if the weight is stored as integers.
    """

    kind: str
    settings: dict[str, object]
    companions: tuple[StoredVariable, ...] = ()
    is_optional: bool = False
    zero_when_idle: StoredVariable | None = None
    from_plain: Callable[[np.ndarray], dict[StoredVariable, TensorLike]] | None = None
    plain_shape: tuple[int, ...] | None = None


def applied_to(module: AbstractModule) -> dict[StoredVariable, list[Applied]]:
    """The getters of each weight that has any, the nearest to the variable first."""
    used = variables.used_by(module._initialized_scope().record)
    notes: dict[StoredVariable, dict[str, tuple[GetterRecord, list[StoredVariable]]]] = {}
    for record in used:
        by_name = {each.name: each for each in record.variables.values() if not each.is_adopted}
        for (name, kind), note in (
            x for request in record.requests.values() for x in request.notes.items()
        ):
            if name in by_name:
                companions = [by_name[each] for each in note.companions if each in by_name]
                notes.setdefault(by_name[name], {})[kind] = note, companions

    def applied(weight: StoredVariable, note: GetterRecord, own: list[StoredVariable]) -> Applied:
        # What other getters keep for its variables, such as averages, comes and goes with those.
        theirs = (x for each in own for _, kept in notes.get(each, {}).values() for x in kept)
        plain = Applied(note.kind, note.settings, (*own, *theirs))
        describe = _BY_KIND.get(note.kind)
        return plain._replace(**describe(weight, note, *own)) if describe else plain

    return {w: [applied(w, *each) for each in by_kind.values()] for w, by_kind in notes.items()}


def _lora(weight: StoredVariable, note: GetterRecord, *factors: StoredVariable) -> Fields:
    return {"is_optional": True, "zero_when_idle": factors[1] if len(factors) == 2 else None}


def _quantize(integers: StoredVariable, note: GetterRecord, scales: StoredVariable) -> Fields:
    encoding = Encoding(*note.details["form"])
    return {
        "is_optional": True,
        "from_plain": _by_layer(encoding.encode, integers, [integers, scales]),
        "plain_shape": (*integers.layers, *encoding.shape),
    }


def _prune(weight: StoredVariable, note: GetterRecord, mask: StoredVariable) -> Fields:
    from_plain = _by_layer(lambda w: [mask_of(w, note.details["sparsity"])], weight, [mask])
    return {"is_optional": True, "from_plain": from_plain}


def _running_average(weight: StoredVariable, note: GetterRecord, average: StoredVariable) -> Fields:
    from_plain = _by_layer(lambda w: [tf.cast(w, average.dtype)], weight, [average])
    return {"is_optional": True, "from_plain": from_plain}


_BY_KIND: dict[str, Callable[..., Fields]] = {
    "lora": _lora,
    "prune": _prune,
    "quantize": _quantize,
    "running_average": _running_average,
}


def _by_layer(
    compute: Callable[[tf.Tensor], Sequence[tf.Tensor]],
    weight: StoredVariable,
    targets: list[StoredVariable],
) -> Callable[[np.ndarray], dict[StoredVariable, TensorLike]]:
    """A `from_plain` that applies `compute` to each layer of a stack, in graph mode too."""

    def from_plain(array: np.ndarray) -> dict[StoredVariable, TensorLike]:
        with tf_graphs.eagerly():
            rows = [compute(tf.constant(array[layer])) for layer in np.ndindex(weight.layers)]
            values = [np.stack(each) for each in zip(*rows, strict=True)]
        return {to: x.reshape(to.value.shape) for to, x in zip(targets, values, strict=True)}

    return from_plain
