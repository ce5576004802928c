"""Spectral normalisation as a getter."""

import dataclasses
import functools

import tensorflow as tf

from .._core import context, naming, roles
from .._core.hints import Getter, Weight
from .._core.rules import EVALUATING
from . import spectral
from .request import STATE_OPTIONS, Request, RequestGetter, is_matrix


def spectral_norm(
    num_iters: int = 1,
    update_collection: str | None = None,
    eps: float | None = None,
    update: bool = True,
) -> Getter:
    """Makes a getter that divides each matrix or kernel by its largest singular value.

    Power iteration estimates that from a stored vector: `u0` for `w`, and `x_u0` for any other `x`.

    Args:
        num_iters: The number of iterations in each read.
        update_collection: In graph mode, a collection that gets the ops which move the vectors. By
            default, and outside graph mode, they move as part of the call.
        eps: As for `snt.spectral_norm`; only for reproducing Sonnet 1.
        update: Whether the vectors move at all. Inside `evaluating()` they never do.

    >>> linear = snt.Linear(4, custom_getter=snt.custom_getters.spectral_norm(num_iters=50))
    >>> weight = linear(tf.eye(3))  # The bias starts at zero.
    >>> round(float(tf.linalg.svd(weight, compute_uv=False)[0]), 1)
    1.0
    """
    return SpectralNorm(num_iters, update_collection, eps, update)


@dataclasses.dataclass(frozen=True, repr=False)
class SpectralNorm(RequestGetter, kind="spectral_norm"):
    """The getter that `spectral_norm` makes."""

    num_iters: int = 1
    update_collection: str | None = None
    eps: float | None = None
    update: bool = True

    def __post_init__(self) -> None:
        spectral.check_options(self.num_iters, self.eps)

    def steadiness(self) -> bool:
        """True if the vectors stay as they are."""
        return not self.update or context.is_switched_on(EVALUATING)

    def answer(self, request: Request) -> Weight:
        """Normalises a matrix or kernel, and passes on anything else."""
        if not request.may_be_matrix:
            return request.pass_on()
        weight = request.read(self.kind)
        return self.normalised(request, weight) if is_matrix(weight) else weight

    def normalised(self, request: Request, weight: Weight) -> tf.Tensor:
        """Normalises the answer to `request`, whatever its rank."""
        scope_name, _, leaf = request.name.rpartition("/")
        name = naming.join(scope_name, "u0" if leaf == "w" else f"{leaf}_u0")
        get_vector = functools.partial(request.companion, name, roles.STATE, **STATE_OPTIONS)
        settings = self.num_iters, self.eps, not self.steadiness(), self.update_collection
        request.note(self.kind, {}, [name])
        with request.name_scope(self.kind):
            axes = request.role.column_axes
            return spectral.normalise(weight, axes, get_vector, name, *settings)["w_bar"]
