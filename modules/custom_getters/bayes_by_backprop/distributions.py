"""A normal distribution, and what has to be known about other people's distributions."""

import math
import sys
from typing import Any, Protocol

import tensorflow as tf

from ..._core import seeds
from ..._core.hints import ShapeLike, TensorLike, Weight

_PROBABILITY = "tensorflow_probability"
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Distribution(Protocol):
    """What a posterior or a prior must have."""

    def sample(self) -> tf.Tensor:
        """Draws one value."""

    def mean(self) -> tf.Tensor:
        """The expected value."""

    def log_prob(self, value: TensorLike) -> tf.Tensor:
        """The log density at `value`."""


class Normal:
    """Independent normal distributions, with the method names of TensorFlow Probability."""

    reparameterization_type = "FULLY_REPARAMETERIZED"

    def __init__(self, loc: Weight, scale: Weight) -> None:
        self.loc = loc
        self.scale = scale
        self.dtype = scale.dtype.base_dtype
        self.batch_shape = tf.TensorShape(loc.shape)

    def sample(
        self, sample_shape: ShapeLike = (), seed: int | tf.Tensor | None = None
    ) -> tf.Tensor:
        """Draws values. The same pair of integers as `seed` gives the same noise."""
        shape = [*tf.TensorShape(sample_shape).as_list(), *self.batch_shape.as_list()]
        if seed is None or isinstance(seed, int):
            noise = tf.random.normal(shape, dtype=self.dtype, seed=seed)
        else:
            noise = tf.cast(tf.math.ndtri(seeds.uniform(shape, seed)), self.dtype)
        return noise * self.scale + self.loc

    def mean(self) -> tf.Tensor:
        """`loc`, as a tensor."""
        return tf.convert_to_tensor(self.loc)

    def stddev(self) -> tf.Tensor:
        """`scale`, as a tensor."""
        return tf.convert_to_tensor(self.scale)

    def variance(self) -> tf.Tensor:
        """The square of `scale`."""
        return tf.square(self.scale)

    def log_prob(self, value: TensorLike) -> tf.Tensor:
        """The log density of each element."""
        z = (tf.convert_to_tensor(value, self.dtype) - self.loc) / self.scale
        return -tf.square(z) / 2 - tf.math.log(self.scale) - _LOG_ROOT_TWO_PI

    def kl_divergence(self, other: Any) -> tf.Tensor:
        """The divergence of each element from another normal distribution."""
        if not is_normal(other):
            raise NotImplementedError(
                f"There is no formula for the KL divergence of a Normal from a "
                f"{type(other).__name__}. Pass kl_builder=stochastic_kl_builder."
            )
        ratio = self.scale / other.scale
        shift = (self.mean() - other.loc) / other.scale
        return (tf.square(ratio) + tf.square(shift) - 1) / 2 - tf.math.log(ratio)


def normal(loc: Weight, scale: tf.Tensor) -> Distribution:
    """A normal distribution: TensorFlow Probability's if the program has imported that.

    Such a program may hand it to that package's functions, which take no other kind.
    """
    distributions = sys.modules.get(f"{_PROBABILITY}.python.distributions")
    return (Normal if distributions is None else distributions.Normal)(loc, scale)


def is_normal(distribution: object) -> bool:
    """Whether this is a normal distribution, from whichever library."""
    return type(distribution).__name__ == "Normal" and hasattr(distribution, "scale")


def is_reparameterized(distribution: object) -> bool:
    """False if the distribution says that gradients cannot pass through its samples."""
    return "FULLY" in str(getattr(distribution, "reparameterization_type", "FULLY"))


def can_repeat_noise(distribution: object) -> bool:
    """Whether `sample` is known to take a tensor as its seed, and to be a function of it."""
    bases = type(distribution).__mro__
    return Normal in bases or any(base.__module__.startswith(_PROBABILITY) for base in bases)
