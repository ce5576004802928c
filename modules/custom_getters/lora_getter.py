"""LoRA: a frozen weight plus a trainable term of low rank."""

import dataclasses
import functools
import math
import numbers

import tensorflow as tf

from .. import initializers
from .._core import training
from .._core.hints import Flag, Getter, Weight
from .._core.request import Request
from .._core.roles import Role
from .._getters.companions import type_to_train
from .._getters.weight_getter import WeightGetter
from .low_rank_weight import Dropout, LowRankWeight, dora_gain
from .matrices import MatrixView, is_matrix

_SUFFIXES = ("_lora_a", "_lora_b", "_lora_m")


def lora(rank: int, alpha: float | None = None, dropout: float = 0.0, dora: bool = False) -> Getter:
    """Makes a getter that freezes a weight `w` and adds `alpha / rank * w_lora_a @ w_lora_b`.

    `w_lora_b` starts at zero, so the first output is the base model's. Biases and scales are frozen
    and get no factors. The variables of other getters are left alone.

    A kernel is treated as a matrix with `n` columns, which are its `output_axes`. For all built-in
    convolutions the columns are the last axis. `w_lora_b` has the shape `[rank, n]`, and `w_lora_a`
    has `[m, rank]`, where `m` is the product of the kernel's other sizes. The factors of a
    half-precision weight are float32.

    `x @ w`, `tf.matmul`, `tf.tensordot`, `tf.gather` and `embedding_lookup` work with the factors
    and never compute the full sum, in your own code too. Convolutions and all other ops get the
    sum.

    Dropout acts in a call with `is_training=True`, and inside `training()` unless the call has
    `is_training=False`. `is_training` may be a boolean tensor. Dropout is always off inside
    `evaluating()` and in `generate`. A call that says nothing raises a `TypeError`, unless the
    model's `is_training` defaults to True. An embedding look-up has no inputs to drop, and a
    convolution drops the same inputs for all examples.

    Args:
        rank: The inner size of the two factors.
        alpha: By default `rank`, which leaves the product unscaled.
        dropout: The fraction of the low-rank term's inputs that is zeroed in training.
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
    return _Lora(int(rank), float(alpha), float(dropout), bool(dora))


@dataclasses.dataclass(frozen=True, repr=False)
class _Lora(WeightGetter, kind="lora"):
    rank: int
    alpha: float
    dropout: float = 0.0
    dora: bool = False
    trains_by_default: bool = False  # True for one from a file of Sestet 0.1.
    freezes = True

    def __repr__(self) -> str:
        more = f", dropout={self.dropout}" * bool(self.dropout) + ", dora=True" * self.dora
        return f"lora(rank={self.rank}, alpha={self.alpha}{more})"

    def is_deterministic(self) -> bool:
        return not self.dropout or self._is_training() is False

    def _is_training(self) -> Flag | None:
        answer = training.getters_train()
        return True if answer is None and self.trains_by_default else answer

    def _answer(self, request: Request) -> Weight:
        if request.is_companion or not request.is_parameter:
            return request.pass_on()
        if not request.may_be_matrix:
            return request.read(effect=None, trainable=False)
        if self.kind in request.effects:
            raise ValueError(
                f"{request.name!r} gets lora from two getters. Route one past it, adapt the base "
                "model for a second adapter, or adapt snt.merged(model) to build on the first."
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
        with request.name_scope(self.kind):
            gain = dora_gain(weight, (a, b), scale, view, *growth) if self.dora else None
            dropout = (
                None
                if self.is_deterministic()
                else Dropout(self.dropout, self._is_training(), request.name)
            )
            adapted = LowRankWeight(weight, (a, b), scale, view, gain, dropout)
            return adapted if view.is_plain else adapted.dense()
