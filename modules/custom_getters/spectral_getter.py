"""Spectral normalisation as a getter."""

import dataclasses
import functools

import tensorflow as tf

from .. import initializers
from .._core import naming, roles
from .._core.hints import Argument, Getter, Weight
from .._core.request import Request, stored_variable
from .._getters.companions import STATE_OPTIONS, start_from
from .._getters.weight_getter import WeightGetter
from . import spectral
from .matrices import MatrixView, is_matrix


def spectral_norm(
    num_iters: int = 1,
    update_collection: str | None = None,
    eps: float | None = None,
    update: bool | None = None,
    start_iters: int = spectral.START_ITERS,
) -> Getter:
    """Makes a getter that divides each matrix or kernel by its largest singular value.

    A kernel is treated as a matrix with `n` columns, which are its `output_axes`. For all built-in
    convolutions the columns are the last axis. The gradient flows through the estimated singular
    value. The result does not depend on the weight's scale, and a weight of zeros stays zero.

    The estimate comes from power iteration, which keeps a non-trainable vector of shape `[1, n]`.
    The vector of `w` is called `u0`, and that of any other weight `x` is called `x_u0`.

    A new vector gets `start_iters` iterations, so the norm is close to 1 from the first call. It
    gets them again if a `tf.train.Checkpoint` or `load_weights` restores the weight without the
    vector. After an `assign` to the weight, the estimate needs some training calls to catch up.

    Args:
        num_iters: The number of iterations in each read.
        update_collection: In graph mode, a collection that gets the ops which move the vectors. By
            default, and outside graph mode, they move as part of the call.
        eps: As for `snt.spectral_norm`; only for reproducing Sonnet 1.
        update: Whether a call updates the vectors. By default it does, unless the call or one
            around it is given `is_training=False`, or runs in Keras's `predict`. `is_training` may
            be a tensor. A default of False in a model's signature does not count as given. Inside
            `evaluating()` the vectors are never updated.
        start_iters: The number of iterations that a new vector gets, from a random start.

    >>> linear = snt.Linear(4, custom_getter=snt.custom_getters.spectral_norm())
    >>> weight = linear(tf.eye(3))  # The bias starts at zero.
    >>> round(float(tf.linalg.svd(weight, compute_uv=False)[0]), 1)
    1.0
    """
    return SpectralNorm(num_iters, update_collection, eps, update, start_iters)


@dataclasses.dataclass(frozen=True, repr=False)
class SpectralNorm(WeightGetter, kind="spectral_norm"):
    """The getter that `spectral_norm` makes."""

    num_iters: int = 1
    update_collection: str | None = None
    eps: float | None = None
    update: bool | None = None
    start_iters: int = spectral.START_ITERS

    def __post_init__(self) -> None:
        spectral.check_options(self.num_iters, self.eps, self.update, self.start_iters)

    def is_deterministic(self) -> bool:
        """True if the vectors stay as they are."""
        return spectral.moves(self.update) is False

    def _answer(self, request: Request) -> Weight:
        """Normalises a matrix or kernel, and passes on anything else."""
        if not request.may_be_matrix:
            return request.pass_on()
        weight = request.read(self.kind)
        return self.normalised(request, weight) if is_matrix(weight) else weight

    def normalised(self, request: Request, weight: Weight) -> tf.Tensor:
        """Normalises the answer to `request`, whatever its rank."""
        scope_name, _, leaf = request.name.rpartition("/")
        name = naming.join(scope_name, "u0" if leaf == "w" else f"{leaf}_u0")
        request.note(self.kind, {}, [name])
        with request.name_scope(self.kind):
            tensor, view = spectral.as_matrix(weight, request.role.column_axes, name)
            start, iters_from_zero = self._start(request, weight, view, name)
            vector = request.companion(name, roles.STATE, **STATE_OPTIONS, **start)
            options = self.num_iters, self.eps, spectral.moves(self.update), self.update_collection
            results = spectral.normalise(tensor, view, vector, name, *options, iters_from_zero)
            return results["w_bar"]

    def _start(
        self, request: Request, weight: Weight, view: MatrixView, name: str
    ) -> tuple[dict[str, Argument], int]:
        """The options that describe a new vector, and the iterations that are left to the call."""
        shape = 1, view.columns
        options = {"shape": shape, "dtype": tf.float32}
        if not self.start_iters:
            return {**options, "initializer": spectral.random_start}, 0
        if stored_variable(request.name) is None:  # No initializer can read the weight.
            return {**options, "initializer": initializers.zeros}, self.start_iters
        iterate = functools.partial(spectral.iterated_start, view=view, num_iters=self.start_iters)
        return {**options, **start_from(request, weight, iterate, name, shape, tf.float32)}, 0
