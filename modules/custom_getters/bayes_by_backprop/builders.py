"""The standard posteriors, priors and KL costs. Each shows the signature for one of your own."""

from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from ..._core import meshes
from ..._core.hints import Argument, DTypeLike, Getter, Initializer, ShapeLike, TensorLike
from .distributions import Distribution, Normal, is_normal, normal

_PRIOR_SCALE = 0.01


def inverse_softplus(y: npt.ArrayLike) -> float | np.ndarray:
    """The number whose softplus is `y`; for an array, the array of them.

    >>> round(snt.custom_getters.bayes_by_backprop.inverse_softplus(0.01), 4)
    -4.6002
    """
    y = np.asarray(y, np.float64)
    if not np.all(y > 0):
        raise ValueError(f"A scale must be above 0, as every softplus is, but got {y}.")
    x = y + np.log(-np.expm1(-y))
    return x if x.ndim else float(x)


def scale_variable_initializer(desired_scale: float) -> Initializer:
    """An initializer for a variable whose softplus is to start at `desired_scale`."""
    return tf.compat.v1.constant_initializer(inverse_softplus(desired_scale))


def diagonal_gaussian_posterior_builder(
    getter: Getter, name: str, shape: ShapeLike | None = None, *args: Argument, **kwargs: Argument
) -> Distribution:
    """An independent normal for each element of the weight.

    The mean is the variable `NAME/posterior_loc`, and the standard deviation is the softplus of
    `NAME/posterior_scale`. Both start from the weight's own initializer, so the deviation starts
    near 0.7. For a quieter start, write a builder that uses `scale_variable_initializer`.
    """
    kwargs["shape"] = shape
    loc = getter(f"{name}/posterior_loc", *args, **kwargs)
    return normal(loc, meshes.softplus(getter(f"{name}/posterior_scale", *args, **kwargs)))


def fixed_gaussian_prior_builder(
    getter: Getter, name: str, dtype: DTypeLike | None = None, *args: Argument, **kwargs: Argument
) -> Distribution:
    """A normal with mean 0 and standard deviation 0.01."""
    return normal(tf.constant(0.0, dtype), tf.constant(_PRIOR_SCALE, dtype))


def adaptive_gaussian_prior_builder(
    getter: Getter, name: str, *args: Argument, **kwargs: Argument
) -> Distribution:
    """One learned normal for all elements of the weight.

    The mean is the variable `NAME_prior_loc`. The standard deviation is the softplus of
    `NAME_prior_scale`, and starts at 0.01.
    """
    kwargs["shape"] = ()
    if not callable(kwargs.get("initializer")):  # An initial value has the weight's shape.
        kwargs["initializer"] = None
    loc = getter(f"{name}_prior_loc", *args, **kwargs)
    kwargs["initializer"] = scale_variable_initializer(_PRIOR_SCALE)
    return normal(loc, meshes.softplus(getter(f"{name}_prior_scale", *args, **kwargs)))


def stochastic_kl_builder(
    posterior: Distribution, prior: Distribution, sample: tf.Tensor
) -> tf.Tensor:
    """An unbiased estimate of the KL divergence from one sample. It suits any two distributions."""
    if is_normal(posterior) and is_normal(prior):
        posterior, prior, sample = _wide_normal(posterior), _wide_normal(prior), _wide(sample)
    log_posterior, log_prior = _wide(posterior.log_prob(sample)), _wide(prior.log_prob(sample))
    return tf.reduce_sum(log_posterior) - tf.reduce_sum(log_prior)


def analytic_kl_builder(posterior: Any, prior: Distribution, sample: tf.Tensor) -> tf.Tensor:
    """The exact KL divergence: of two normals, or else by `posterior.kl_divergence(prior)`."""
    if is_normal(posterior) and is_normal(prior):
        posterior, prior = _wide_normal(posterior), _wide_normal(prior)
    return tf.reduce_sum(_wide(posterior.kl_divergence(prior)))


def _wide(values: TensorLike) -> tf.Tensor:
    """`values` in float32 or wider: the KL cost of even a small layer overflows float16."""
    values = tf.convert_to_tensor(values)
    return values if values.dtype == tf.float64 else tf.cast(values, tf.float32)


def _wide_normal(distribution: Any) -> Normal:
    return Normal(_wide(distribution.loc), _wide(distribution.scale))
