"""`tf.contrib.distributions`: TensorFlow Probability's, or without it the commonest ones."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..._core.hints import Argument, Size, TensorLike
from .. import _tf_internals
from ..namespaces import Lazy, Namespace, from_extra, is_installed
from .parts import part

_core = tf.compat.v1.distributions
_ELSEWHERE = {"bijectors": "", "auto_correlation": "stats", "percentile": "stats"}
# Classes that took parameters before a softplus: the plain class, and which parameters.
_WITH_SOFTPLUS = {
    "BetaWithSoftplusConcentration": "Beta concentration1 concentration0",
    "ExponentialWithSoftplusRate": "Exponential rate",
    "GammaWithSoftplusConcentrationRate": "Gamma concentration rate",
    "LaplaceWithSoftplusScale": "Laplace scale",
    "MultivariateNormalDiagWithSoftplusScale": "MultivariateNormalDiag scale_diag",
    "NormalWithSoftplusScale": "Normal scale",
}


def _probability(wanted: str) -> types.ModuleType:
    """The part of TensorFlow Probability that would have `wanted`."""
    tfp = from_extra("tensorflow_probability", wanted)
    home = _ELSEWHERE.get(wanted.rpartition(".")[2], "distributions")
    return getattr(tfp, home) if home else tfp


def package() -> Namespace:
    """The package.

    It has TensorFlow's own distributions only where TensorFlow Probability is not installed.
    Otherwise `distribution_families.py` lets the two be used together.
    """

    def with_softplus(plain: str, *parameters: str) -> Callable[..., object]:
        def construct(*args: Argument, **kwargs: Argument) -> object:
            kind = getattr(distributions, plain)
            given = inspect.signature(kind).bind(*args, **kwargs).arguments
            return kind(**{**given, **{name: tf.nn.softplus(given[name]) for name in parameters}})

        return construct

    members: dict[str, object] = {k: with_softplus(*v.split()) for k, v in _WITH_SOFTPLUS.items()}
    if not is_installed("tensorflow_probability"):
        members.update({name: getattr(_core, name) for name in dir(_core) if name[0] != "_"})
        members["MultivariateNormalDiag"] = Lazy(_diagonal_normal)
    distributions = part("distributions", members, _probability, {"ops": "distribution_util"})
    return distributions


@functools.cache
def _diagonal_normal() -> type:
    """Defines the class on demand, because doing so registers its KL divergence globally."""
    base: Any = _core.Distribution

    class MultivariateNormalDiag(base):
        """Independent normal distributions along the last axis."""

        def __init__(
            self,
            loc: TensorLike = None,
            scale_diag: TensorLike = None,
            scale_identity_multiplier: TensorLike = None,
            validate_args: bool = False,
            allow_nan_stats: bool = True,
            name: str = "MultivariateNormalDiag",
        ) -> None:
            if loc is None and scale_diag is None:
                raise ValueError(f"{name} needs loc or scale_diag to know its size.")
            loc = tf.zeros_like(scale_diag) if loc is None else tf.convert_to_tensor(loc)
            terms = [] if scale_diag is None else [tf.convert_to_tensor(scale_diag, loc.dtype)]
            if scale_identity_multiplier is not None:
                terms.append(tf.convert_to_tensor(scale_identity_multiplier, loc.dtype)[..., None])
            scale = tf.abs(sum(terms)) if terms else tf.ones_like(loc)
            self.loc = loc
            self.parts = _core.Normal(loc, scale, validate_args, allow_nan_stats)
            super().__init__(
                loc.dtype, _core.FULLY_REPARAMETERIZED, validate_args, allow_nan_stats, name=name
            )

        def _batch_shape(self) -> tf.TensorShape:
            return self.parts.batch_shape[:-1]

        def _batch_shape_tensor(self) -> tf.Tensor:
            return self.parts.batch_shape_tensor()[:-1]

        def _event_shape(self) -> tf.TensorShape:
            return self.parts.batch_shape[-1:]

        def _event_shape_tensor(self) -> tf.Tensor:
            return self.parts.batch_shape_tensor()[-1:]

        def _sample_n(self, n: Size, seed: int | None = None) -> tf.Tensor:
            return self.parts.sample(n, seed)

        def _log_prob(self, value: TensorLike) -> tf.Tensor:
            return tf.reduce_sum(self.parts.log_prob(value), -1)

        def _entropy(self) -> tf.Tensor:
            return tf.reduce_sum(self.parts.entropy(), -1)

        def _mean(self) -> tf.Tensor:
            return self.parts.mean()

        def _stddev(self) -> tf.Tensor:
            return self.parts.stddev()

        def _covariance(self) -> tf.Tensor:
            return tf.linalg.diag(self.parts.variance())

        _mode = _mean

    def divergence(
        a: MultivariateNormalDiag, b: MultivariateNormalDiag, name: str | None = None
    ) -> tf.Tensor:
        return tf.reduce_sum(_core.kl_divergence(a.parts, b.parts), -1, name=name)

    with _tf_internals.deprecation.silence():
        _core.RegisterKL(MultivariateNormalDiag, MultivariateNormalDiag)(divergence)
    return MultivariateNormalDiag
