"""LoRA: a frozen weight plus a trainable term of low rank."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Collection
from typing import NamedTuple

import tensorflow as tf

from .. import initializers
from .._core import context, variables
from .._core.hints import Getter, Weight
from .._core.private_tf import tf_functions, tf_graphs, tf_variables
from .._core.roles import Role
from .._core.store import StoredVariable
from ..base import AbstractModule
from .precision import before_cast
from .request import MatrixView, Request, RequestGetter, is_matrix, stored_variable, widened

_SUFFIXES = ("_lora_a", "_lora_b")


def lora(rank: int, alpha: float | None = None) -> Getter:
    """Makes a getter that freezes a weight `w` and adds `alpha / rank * w_lora_a @ w_lora_b`.

    `w_lora_b` starts at zero, so the first output is the base model's. A kernel is seen as a matrix
    whose columns are its output axes. Biases and other vectors are frozen and get no factors.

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
    """What merging has to know. It is kept with the stored `w_lora_b`, and copied with it."""

    scale: float
    column_axes: tuple[int, ...]
    is_mergeable: bool


@dataclasses.dataclass(frozen=True, repr=False)
class _Lora(RequestGetter, kind="lora"):
    rank: int
    alpha: float

    def answer(self, request: Request) -> Weight:
        if request.is_companion or not request.is_parameter:
            return request.pass_on()
        if not request.may_be_matrix:
            return request.read(effect=None, trainable=False)
        if self.kind in request.effects:
            raise ValueError(f"{request.name!r} gets lora from two getters. Route one past it.")
        weight = request.read(self.kind, trainable=False)
        if not is_matrix(weight):
            return weight

        axes, dtype = request.role.column_axes, tf.as_dtype(weight.dtype).base_dtype
        view, scale = MatrixView(weight.shape, axes), self.alpha / self.rank
        a_name, b_name = (request.name + suffix for suffix in _SUFFIXES)
        factor = functools.partial(request.companion, role=Role("kernel"), dtype=dtype)
        random = initializers.fan_in_normal(view.rows)
        a = factor(a_name, shape=(view.rows, self.rank), initializer=random)
        b = factor(b_name, shape=(self.rank, view.columns), initializer=initializers.zeros)
        _note_term(scale, axes, {request.name: weight, a_name: a, b_name: b})
        with request.name_scope(self.kind):
            return tf.cast(widened(weight) + _product(a, b, scale, view), dtype)


def _product(a: Weight, b: Weight, scale: float, view: MatrixView) -> tf.Tensor:
    return view.to_kernel(tf.matmul(widened(a), scale * widened(b)))


def _note_term(scale: float, axes: tuple[int, ...], answers: dict[str, Weight]) -> None:
    stored = [stored_variable(name) for name in answers]
    holder = stored[-1]
    # `use_getter` and the transforms replace variables only briefly, so keep an earlier record.
    if holder is not None and not (context.current().rules.change_reads and holder.lora):
        pairs = zip(stored, answers.values(), strict=True)
        as_stored = all(each and before_cast(answer) is each.value for each, answer in pairs)
        holder.lora = tuple(_Term(scale, axes, as_stored))


@tf_functions.hidden_from_autograph
def merge_lora(module: AbstractModule) -> tf.Operation | None:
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
        stored: usage.store
        for usage in variables.used_by(module._initialized_scope().usage)
        for name, stored in usage.variables.items()
        if stored.lora is not None and name == stored.name
    }
    if not terms:
        raise ValueError(
            f"{module.scope_name} has no LoRA factors to merge. Construct it with "
            "custom_getter=snt.custom_getters.lora(rank), routed to a matrix or kernel."
        )
    blocked = [_weight_name(b.name) for b in terms if not _Term(*b.lora or ()).is_mergeable]
    if blocked:
        raise ValueError(
            f"Cannot merge {blocked} and keep the output of {module.scope_name}: another getter "
            "acts on them before lora does. Put lora nearest to the variable: chain(lora(rank), "
            "other)."
        )
    with tf_graphs.inside(module.graph), tf.name_scope("merge_lora"):
        merged = [_merge(b, store.variables) for b, store in terms.items()]
        return None if module.graph is None else tf.group(merged)


def _merge(b: StoredVariable, by_name: dict[str, StoredVariable]) -> list[tf.Variable]:
    name, term = _weight_name(b.name), _Term(*b.lora or ())
    weight, a = by_name[name], by_name[name + _SUFFIXES[0]]
    product = _product(a.value, b.value, term.scale, MatrixView(weight.shape, term.column_axes))
    added = []
    for part in weight.parts:
        _, where = tf_variables.slice_of(part)
        total = widened(part) + (product[where] if where else product)
        added.append(part.assign(tf.cast(total, weight.dtype)))
    with tf.control_dependencies(added):
        return [part.assign(tf.zeros(part.shape, b.dtype)) for part in b.parts]


def _weight_name(factor_name: str) -> str:
    return factor_name.rpartition("_lora_")[0]


def pairs_of_factors(names: Collection[str]) -> set[str]:
    """Those of `names` that are a LoRA factor whose partner is among them too."""
    pairs = ({_weight_name(name) + suffix for suffix in _SUFFIXES} for name in names)
    return {name for pair in pairs if all(each in names for each in pair) for name in pair}
