"""LoRA: a frozen weight plus a trainable term of low rank."""

import dataclasses
import math
import numbers
from collections.abc import Collection
from typing import Any, NamedTuple

import tensorflow as tf

from .. import initializers
from .._core import _tf_internals, scopes
from .._core.frames import Getter, state
from .._core.store import Entry
from ..base import AbstractModule
from .precision import before_cast
from .reading import Request, RequestGetter, is_matrix, readings_of, stored_entry, widened

_SUFFIXES = ("_lora_a", "_lora_b")


def lora(rank: int, alpha: float | None = None) -> Getter:
    """Makes a getter that freezes a weight `w` and adds `alpha / rank * w_lora_a @ w_lora_b`.

    `w_lora_b` starts at zero, so the first output is the base model's. A kernel is seen as a matrix
    with its last axis as the columns. Biases and other vectors are frozen and get no factors.

    Args:
        rank: The inner size of the two factors.
        alpha: By default `rank`, which leaves the product unscaled.

    >>> linear = snt.Linear(64, custom_getter=snt.custom_getters.lora(rank=2))
    >>> _ = linear(tf.ones([1, 32]))
    >>> [(v.name, tuple(v.shape)) for v in linear.trainable_variables]
    [('linear/w_lora_a:0', (32, 2)), ('linear/w_lora_b:0', (2, 64))]
    """
    if not isinstance(rank, numbers.Integral) or isinstance(rank, bool) or rank < 1:
        raise ValueError(f"lora: rank must be a whole number, 1 or more, but got {rank!r}.")
    if alpha is not None and not (isinstance(alpha, numbers.Real) and math.isfinite(alpha)):
        raise ValueError(f"lora: alpha must be a finite number or None, but got {alpha!r}.")
    return _Lora(int(rank), float(rank if alpha is None else alpha))


class _Term(NamedTuple):
    """What merging has to know. It is kept on the entry of `w_lora_b`, and copied with it."""

    scale: float
    is_mergeable: bool


@dataclasses.dataclass(frozen=True, repr=False)
class _Lora(RequestGetter):
    effect = "lora"
    rank: int
    alpha: float

    def answer(self, request: Request) -> Any:
        if request.is_companion or not request.is_parameter:
            return request.pass_on()
        if not request.may_be_matrix:
            return request.read(effect=None, trainable=False)
        if any(reading.effect == self.effect for reading in readings_of(request.name)):
            raise ValueError(f"{request.name!r} gets lora from two getters. Route one past it.")
        weight = request.read(self.effect, trainable=False)
        if not is_matrix(weight):
            return weight

        shape, dtype = tf.TensorShape(weight.shape).as_list(), tf.as_dtype(weight.dtype).base_dtype
        rows, scale = math.prod(shape[:-1]), self.alpha / self.rank
        a_name, b_name = (request.name + suffix for suffix in _SUFFIXES)
        random = initializers.fan_in_normal(rows)
        a = request.companion(a_name, shape=(rows, self.rank), dtype=dtype, initializer=random)
        b = request.companion(
            b_name, shape=(self.rank, shape[-1]), dtype=dtype, initializer=initializers.zeros
        )
        _note_term(scale, {request.name: weight, a_name: a, b_name: b})
        with request.name_scope(self.effect):
            return tf.cast(widened(weight) + _product(a, b, scale, shape), dtype)


def _product(a: Any, b: Any, scale: float, shape: Any) -> tf.Tensor:
    return tf.reshape(tf.matmul(widened(a), scale * widened(b)), shape)


def _note_term(scale: float, answers: dict[str, Any]) -> None:
    entries = [stored_entry(name) for name in answers]
    holder = entries[-1]
    # What `use_getter` and `call_with` put in place of the variables does not last.
    if holder is not None and not (state.getters and holder.lora is not None):
        pairs = zip(entries, answers.values(), strict=True)
        as_stored = all(entry and before_cast(answer) is entry.value for entry, answer in pairs)
        holder.lora = _Term(scale, as_stored)


@_tf_internals.hidden_from_autograph
def merge_lora(module: AbstractModule) -> Any:
    """Adds each low-rank term of `module` to its weight and zeroes the term, so outputs stay.

    The weights then load into a model without LoRA. Merging again changes nothing.

    Returns:
        In graph mode, the op to run. Elsewhere the assignments happen as part of the call.

    Raises:
        ValueError: The module has no such term, or another getter changes a weight before its
            term is added. No variable is changed.

    >>> linear = snt.Linear(1, custom_getter={"w": snt.custom_getters.lora(rank=1)})
    >>> _ = linear(tf.ones([1, 1]))
    >>> _, w, a, b = linear.variables
    >>> _ = w.assign([[1.0]]), a.assign([[2.0]]), b.assign([[3.0]])
    >>> snt.merge_lora(linear)
    >>> w.numpy().item(), b.numpy().item()
    (7.0, 0.0)
    """
    if not isinstance(module, AbstractModule):
        raise TypeError(f"merge_lora takes a module, but got {module!r}.")
    module._ensure_is_connected()
    terms = {
        entry: site.store
        for site in module._initialized_scope().site.reachable()
        for entry in site.entries.values()
        if entry.lora is not None and site.store.entries.get(entry.name) is entry
    }
    if not terms:
        raise ValueError(
            f"{module.scope_name} has no LoRA factors to merge. Construct it with "
            "custom_getter=snt.custom_getters.lora(rank), routed to a matrix or kernel."
        )
    blocked = [_weight_name(entry.name) for entry in terms if not entry.lora.is_mergeable]
    if blocked:
        raise ValueError(
            f"Cannot merge {blocked} and keep the output of {module.scope_name}: another getter "
            "acts on them before lora does. Put lora nearest to the variable: chain(lora(rank), "
            "other)."
        )
    with scopes.inside(module.graph), tf.name_scope("merge_lora"):
        merged = [_merge(entry, store.entries) for entry, store in terms.items()]
        return None if module.graph is None else tf.group(merged)


def _merge(b: Entry, entries: dict[str, Entry]) -> Any:
    name = _weight_name(b.name)
    weight, a = entries[name], entries[name + _SUFFIXES[0]]
    product = _product(a.value, b.value, b.lora.scale, weight.shape)
    added = []
    for part in weight.variables:
        _, where = _tf_internals.slice_of(part)
        total = widened(part) + (product[where] if where else product)
        added.append(part.assign(tf.cast(total, weight.dtype)))
    with tf.control_dependencies(added):
        return [part.assign(tf.zeros(part.shape, b.dtype)) for part in b.variables]


def _weight_name(factor_name: str) -> str:
    return factor_name.rpartition("_lora_")[0]


def pairs_of_factors(names: Collection[str]) -> set[str]:
    """Those of `names` that are a LoRA factor whose partner is among them too."""
    pairs = ({_weight_name(name) + suffix for suffix in _SUFFIXES} for name in names)
    return {name for pair in pairs if all(each in names for each in pair) for name in pair}
