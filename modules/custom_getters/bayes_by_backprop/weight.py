"""One Bayesian weight: how its distributions, its value and its cost are built."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from ..._core import hints
from ..._core.hints import Argument, Getter, ShapeLike, TensorLike
from ..._core.pickling import Picklable
from .distributions import Distribution, can_repeat_noise, is_reparameterized


class EstimatorModes:
    """What a weight's value is: the posterior's `sample()`, `mean()` or `last_sample()`."""

    sample = "sample"
    mean = "mean"
    last_sample = "last"


class VariableMetadata(NamedTuple):
    """What there is to know about one weight. The two dicts hold variables by name."""

    raw_variable_name: str
    raw_variable_shape: ShapeLike | None
    scope_name: str
    posterior: Distribution
    posterior_estimate: tf.Tensor
    prior: Distribution
    kl_cost: tf.Tensor
    prior_vars: dict[str, hints.Weight]
    posterior_vars: dict[str, hints.Weight]


@dataclasses.dataclass(frozen=True)
class Recipe(Picklable, kind="bayesian recipe"):
    """The arguments of `bayes_by_backprop_getter` that say how to build a weight."""

    posterior_builder: Callable[..., Distribution]
    prior_builder: Callable[..., Distribution]
    kl_builder: Callable[..., tf.Tensor]
    mode: Any


@dataclasses.dataclass(frozen=True)
class Weight:
    """A request for a variable, from which the weight can be built any number of times."""

    recipe: Recipe
    getter: Getter
    name: str
    scope_name: str
    kwargs: dict[str, Argument]

    def shared(self) -> "Weight":
        """The same request, for variables that exist already."""
        return dataclasses.replace(self, kwargs={**self.kwargs, "reuse": True})

    def posterior(self) -> tuple[Distribution, dict[str, hints.Weight]]:
        """The posterior, and its variables."""
        posterior, variables = self._build(self.recipe.posterior_builder)
        if not is_reparameterized(posterior):
            raise ValueError(
                f"The posterior of {self.name!r} is a {type(posterior).__name__}, whose samples "
                "have no gradient. Use a fully reparameterized distribution, such as a Normal."
            )
        return posterior, variables

    def prior(self) -> tuple[Distribution, dict[str, hints.Weight]]:
        """The prior, and its variables."""
        return self._build(self.recipe.prior_builder)

    def _build(
        self, builder: Callable[..., Distribution]
    ) -> tuple[Distribution, dict[str, hints.Weight]]:
        variables = {}

        def noting_getter(name: str, *args: Argument, **kwargs: Argument) -> hints.Weight:
            variables[name] = self.getter(name, *args, **kwargs)
            return variables[name]

        built = builder(noting_getter, self.name, **self.kwargs)
        if isinstance(built, tuple | list):  # The builder names its variables itself.
            distribution, named = built
            return distribution, named
        return built, variables

    def estimate(self, posterior: Distribution, seed: tf.Tensor | None = None) -> tf.Tensor:
        """The weight's value in the recipe's mode."""
        seeded = {"seed": seed} if seed is not None and can_repeat_noise(posterior) else {}
        ways: dict[str, Callable[[], TensorLike]] = {
            EstimatorModes.sample: functools.partial(posterior.sample, **seeded),
            EstimatorModes.mean: lambda: posterior.mean(),
        }
        if hasattr(posterior, "last_sample"):
            ways[EstimatorModes.last_sample] = posterior.last_sample
        mode = self.recipe.mode
        problem = f"The sampling mode for {self.name!r} must be one of {list(ways)}, but is"
        if isinstance(mode, str):
            if mode not in ways:
                raise ValueError(f"{problem} {mode!r}. Give its posterior a last_sample method.")
            return tf.convert_to_tensor(ways[mode]())
        matches = tf.equal(mode, list(ways))
        with tf.control_dependencies([tf.Assert(tf.reduce_any(matches), [problem, mode])]):
            index = tf.argmax(tf.cast(matches, tf.int32), output_type=tf.int32)
        return tf.switch_case(index, [functools.partial(_tensor, way) for way in ways.values()])

    def metadata(self, seed: tf.Tensor | None = None) -> VariableMetadata:
        """Builds everything, the cost included."""
        (posterior, posterior_vars), (prior, prior_vars) = self.posterior(), self.prior()
        estimate = self.estimate(posterior, seed)
        return VariableMetadata(
            raw_variable_name=self.name,
            raw_variable_shape=self.kwargs.get("shape"),
            scope_name=self.scope_name,
            posterior=posterior,
            posterior_estimate=estimate,
            prior=prior,
            kl_cost=self.recipe.kl_builder(posterior, prior, estimate),
            prior_vars=prior_vars,
            posterior_vars=posterior_vars,
        )


def _tensor(way: Callable[[], TensorLike]) -> tf.Tensor:
    return tf.convert_to_tensor(way())
