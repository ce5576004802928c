"""LoRA: a frozen weight plus a trainable term of low rank."""

import dataclasses
import functools
import itertools
import math
import numbers
from typing import NamedTuple

import tensorflow as tf

from .. import initializers
from .._core import context, variables
from .._core.hints import Flag, Getter, Weight
from .._core.private_tf import tf_functions, tf_graphs, tf_variables
from .._core.roles import Role
from .._core.store import StoredVariable
from ..base import AbstractModule
from ..transforms.each_weight import checked_usage, place_of
from . import phase
from .low_rank_weight import Dropout, LowRankWeight, dora_gain
from .precision import before_cast
from .request import MatrixView, Request, RequestGetter, is_matrix, stored_variable, type_to_train

_SUFFIXES = ("_lora_a", "_lora_b", "_lora_m")


def lora(rank: int, alpha: float | None = None, dropout: float = 0.0, dora: bool = False) -> Getter:
    """Makes a getter that freezes a weight `w` and adds `alpha / rank * w_lora_a @ w_lora_b`.

    `w_lora_b` starts at zero, so the first output is the base model's. A kernel is seen as a matrix
    whose columns are its output axes. Biases and other vectors are frozen and get no factors.
    Products and look-ups use the factors of a matrix, and only other ops compute the sum. The
    factors of a half-precision weight are float32.

    Args:
        rank: The inner size of the two factors.
        alpha: By default `rank`, which leaves the product unscaled.
        dropout: The share of the term's inputs that is zeroed in training. Each call then has to
            say whether it trains, with `is_training` or inside `training()` or `evaluating()`.
        dora: Whether each column of the sum is scaled to the length of `w`'s own plus `w_lora_m`,
            which starts at zero. That is weight-decomposed LoRA, or DoRA.

    >>> linear = snt.Linear(64, custom_getter=snt.custom_getters.lora(rank=2))
    >>> _ = linear(tf.ones([1, 32]))
    >>> [(v.name, tuple(v.shape)) for v in linear.trainable_variables]
    [('linear/w_lora_a:0', (32, 2)), ('linear/w_lora_b:0', (2, 64))]
    """
    if not isinstance(rank, numbers.Integral) or isinstance(rank, bool) or rank < 1:
        raise ValueError(f"lora: rank must be a whole number, 1 or more, but got {rank!r}.")
    if alpha is not None and not (isinstance(alpha, numbers.Real) and math.isfinite(alpha)):
        raise ValueError(f"lora: alpha must be a finite number or None, but got {alpha!r}.")
    if not (isinstance(dropout, numbers.Real) and 0 <= dropout < 1):
        raise ValueError(f"lora: dropout must be at least 0 and below 1, but got {dropout!r}.")
    if dora not in (True, False):
        raise TypeError(f"lora: dora must be True or False, but got {dora!r}.")
    alpha = rank if alpha is None else alpha
    return _Lora(int(rank), float(alpha), float(dropout), bool(dora), trains_by_default=False)


class _Term(NamedTuple):
    """What merging has to know. It is kept with the stored `w_lora_b`, and copied with it."""

    scale: float
    column_axes: tuple[int, ...]
    is_mergeable: bool


@dataclasses.dataclass(frozen=True, repr=False)
class _Lora(RequestGetter, kind="lora"):
    rank: int
    alpha: float
    dropout: float = 0.0
    dora: bool = False
    trains_by_default: bool = True  # Pickles and Keras files that lack the field were made so.

    def __repr__(self) -> str:
        more = f", dropout={self.dropout}" * bool(self.dropout) + ", dora=True" * self.dora
        return f"lora(rank={self.rank}, alpha={self.alpha}{more})"

    def steadiness(self) -> bool:
        return not self.dropout or self._is_training() is False

    def _is_training(self) -> Flag | None:
        answer = phase.is_training()
        return True if answer is None and self.trains_by_default else answer

    def answer(self, request: Request) -> Weight:
        if request.is_companion or not request.is_parameter:
            return request.pass_on()
        if not request.may_be_matrix:
            return request.read(effect=None, trainable=False)
        if self.kind in request.effects:
            raise ValueError(
                f"{request.name!r} gets lora from two getters. Route one past it, or give each a "
                "name in add_getter to switch between them."
            )
        weight = request.read(self.kind, trainable=False)
        if not is_matrix(weight):
            return weight

        axes, dtype = request.role.column_axes, tf.as_dtype(weight.dtype).base_dtype
        view, scale = MatrixView(weight.shape, axes), self.alpha / self.rank
        names = [request.name + suffix for suffix in _SUFFIXES[: 2 + self.dora]]
        dtype = type_to_train(names[0], dtype)
        own = functools.partial(request.companion, dtype=dtype, initializer=initializers.zeros)
        random = initializers.fan_in_normal(view.rows)
        a = own(names[0], Role("kernel"), shape=(view.rows, self.rank), initializer=random)
        b = own(names[1], Role("kernel"), shape=(self.rank, view.columns))
        growth = [own(names[2], Role("scale"), shape=(view.columns,))] if self.dora else []
        settings = {"rank": self.rank, "alpha": self.alpha, **({"dora": True} if self.dora else {})}
        request.note(self.kind, settings, names)
        answers = zip([request.name, *names], [weight, a, b, *growth], strict=True)
        _note_term(names[1], scale, axes, dict(answers))
        with request.name_scope(self.kind):
            gain = dora_gain(weight, (a, b), scale, view, *growth) if self.dora else None
            dropout = (
                None
                if self.steadiness()
                else Dropout(self.dropout, self._is_training(), request.name)
            )
            adapted = LowRankWeight(weight, (a, b), scale, view, gain, dropout)
            return adapted if view.is_plain else adapted.dense()


def _note_term(name: str, scale: float, axes: tuple[int, ...], answers: dict[str, Weight]) -> None:
    holder = stored_variable(name)
    # `use_getter` and the transforms replace variables only briefly, so keep an earlier record.
    if holder is not None and not (context.current().rules.change_reads and holder.lora):
        as_stored = all(itertools.starmap(_is_as_stored, answers.items()))
        holder.lora = tuple(_Term(scale, axes, as_stored))


def _is_as_stored(name: str, answer: Weight) -> bool:
    stored, given = stored_variable(name), before_cast(answer)
    if stored is None:
        return False
    is_row = isinstance(given, tf_variables.StandIn) and given.name == stored.value.name
    return is_row or given is stored.value


@tf_functions.hidden_from_autograph
def merge_lora(module: AbstractModule) -> tf.Operation | None:
    """Adds each low-rank term of `module` to its weight and zeroes the term, so outputs stay.

    The weights then load into a model without LoRA. Merging again changes nothing. A half-precision
    weight rounds the sum, and so loses a term that is smaller than its own precision.

    Returns:
        In graph mode, the op to run. Elsewhere the assignments happen as part of the call.

    Raises:
        ValueError: The module has no such term, another getter changes a weight before its
            term is added, or the weight is also used without it. No variable is changed.

    >>> linear = snt.Linear(1, custom_getter={"w": snt.custom_getters.lora(rank=1)})
    >>> _ = linear(tf.ones([1, 1]))
    >>> _, w, a, b = linear.variables
    >>> _ = w.assign([[1.0]]), a.assign([[2.0]]), b.assign([[3.0]])
    >>> snt.merge_lora(linear)
    >>> w.numpy().item(), b.numpy().item()
    (7.0, 0.0)
    """
    used = variables.used_by(checked_usage(module, "merge_lora"))
    terms = {
        stored: usage.store
        for usage in used
        for name, stored in usage.variables.items()
        if stored.lora is not None and name == stored.name
    }
    if not terms:
        raise ValueError(
            f"{module.scope_name} has no LoRA factors to merge. Give its constructor or "
            "snt.add_getter the getter snt.custom_getters.lora(rank), routed to a matrix or kernel."
        )
    blocked = [_weight_name(b.name) for b in terms if not _Term(*b.lora or ()).is_mergeable]
    if blocked:
        raise ValueError(
            f"Cannot merge {blocked} and keep the output of {module.scope_name}: another getter "
            "acts on them before lora does. Put lora nearest to the variable: chain(lora(rank), "
            "other). Or load snt.effective_weights(module) into a model without getters."
        )
    adapted = {(store, _weight_name(b.name)) for b, store in terms.items()}
    for usage, asked in [(x, each) for x in used for each in x.asked.values()]:
        if place_of(usage, asked) in adapted and (asked.name, "lora") not in asked.notes:
            raise ValueError(
                f"Cannot merge {asked.name!r} and keep the output of {module.scope_name}, which "
                "also uses that weight without lora."
            )
    with tf_graphs.inside(module.graph), tf.name_scope("merge_lora"):
        merged = [_merge(b, store.variables) for b, store in terms.items()]
        return None if module.graph is None else tf.group(merged)


def _merge(b: StoredVariable, by_name: dict[str, StoredVariable]) -> list[tf.Variable]:
    name, term = _weight_name(b.name), _Term(*b.lora or ())
    weight, a, growth = (
        by_name[name],
        by_name[name + _SUFFIXES[0]],
        by_name.get(name + _SUFFIXES[2]),
    )
    layers = b.value.shape.as_list()[:-2]  # Those of any `LayerStack`.
    view = MatrixView(weight.value.shape[len(layers) :], term.column_axes)
    sources = [tf.convert_to_tensor(each.value) for each in (weight, a, b, growth) if each]

    def merged(layer: tuple[int, ...]) -> tf.Tensor:
        base, first, second, *more = (each[layer] if layer else each for each in sources)
        gain = dora_gain(base, (first, second), term.scale, view, *more) if more else None
        return LowRankWeight(base, (first, second), term.scale, view, gain).dense()

    rows = [merged(layer) for layer in itertools.product(*map(range, layers))]
    total = tf.reshape(tf.stack(rows), weight.value.shape) if layers else rows[0]
    added = []
    for part in weight.parts:
        _, where = tf_variables.slice_of(part)
        added.append(part.assign(total[where] if where else total))
    with tf.control_dependencies(added):
        spent = [part for each in (b, growth) if each for part in each.parts]
        return [part.assign(tf.zeros(part.shape, b.dtype)) for part in spent]


def _weight_name(factor_name: str) -> str:
    return factor_name.rpartition("_lora_")[0]
