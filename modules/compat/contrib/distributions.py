"""`tf.contrib.distributions`: TensorFlow Probability's, or without it the commonest ones."""

import functools
import types
from typing import Any

import tensorflow as tf

from ..._core.hints import Size, TensorLike
from .. import _tf_internals
from ..namespaces import Lazy, from_extra, is_installed

_core = tf.compat.v1.distributions
_DISCRETE = ("Bernoulli", "Binomial", "Categorical", "Multinomial", "OneHotCategorical")
_MOVED_TO_MATH = ("fill_triangular", "fill_triangular_inverse", "softplus_inverse")


def probability(wanted: str) -> types.ModuleType:
    """The part of TensorFlow Probability that would have `wanted`."""
    tfp = from_extra("tensorflow_probability", wanted)
    name = wanted.rpartition(".")[2]
    homes = {"bijectors": tfp, "percentile": tfp.stats, **dict.fromkeys(_MOVED_TO_MATH, tfp.math)}
    return homes.get(name, tfp.distributions)


def members() -> dict[str, object]:
    """The members that are defined here; `probability` supplies the rest.

    TensorFlow's distributions do not mix with TensorFlow Probability's, so they are only used
    where that package is not installed.
    """
    if is_installed("tensorflow_probability"):
        return {name: Lazy(functools.partial(_with_both_parameters, name)) for name in _DISCRETE}
    found = {name: getattr(_core, name) for name in dir(_core) if not name.startswith("_")}
    return {**found, "MultivariateNormalDiag": Lazy(_diagonal_normal)}


def _with_both_parameters(name: str) -> type:
    """A subclass with both `logits` and `probs`. Today's class has None for the one not given."""
    base = getattr(probability(name), name)
    both = {"logits": property(base.logits_parameter), "probs": property(base.probs_parameter)}
    return type(base)(name, (base,), {"__module__": __name__, **both})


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
