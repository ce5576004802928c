"""Lets the distributions of TensorFlow and of TensorFlow Probability be used together.

In TensorFlow 1, `tf.distributions` and `tf.contrib.distributions` were one family of classes. Here
the second is TensorFlow Probability's. A class that both libraries have is the *twin* of its
namesake, and a distribution is converted to its twin where it meets the other family.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .._core.hints import Argument
from . import _tf_internals

_Distribution = Any  # TensorFlow Probability may be missing, so its types cannot be named.
_Divergence = Callable[..., tf.Tensor]

# The classes that both libraries have, and the properties from which a twin is constructed.
_PARAMETERS = {
    "Bernoulli": "logits dtype",
    "Beta": "concentration1 concentration0",
    "Categorical": "logits dtype",
    "Dirichlet": "concentration",
    "DirichletMultinomial": "total_count concentration",
    "Exponential": "rate",
    "Gamma": "concentration rate",
    "Laplace": "loc scale",
    "Multinomial": "total_count logits",
    "Normal": "loc scale",
    "StudentT": "df loc scale",
    "Uniform": "low high",
}
_MADE_OF_OTHERS = (
    "BatchReshape Independent Mixture MixtureSameFamily QuantizedDistribution "
    "TransformedDistribution"
)
_core = tf.compat.v1.distributions
_twins: dict[type, type] = {}


def _twin_of(kind: type) -> type:
    """The twin of a class or of its nearest base that has one, or else the class itself."""
    return next((_twins[base] for base in kind.__mro__ if base in _twins), kind)


def _converted(distribution: _Distribution, kind: type) -> _Distribution:
    if isinstance(distribution, kind):
        return distribution
    names = f"{_PARAMETERS[kind.__name__]} validate_args allow_nan_stats".split()
    arguments = {name: getattr(distribution, name) for name in names}
    if "logits" in arguments and distribution.parameters.get("probs") is not None:
        arguments.update(logits=None, probs=distribution.probs)  # 0 and 1 have no finite logit.
    with _tf_internals.deprecation.silence():
        return kind(**arguments)


def _find_divergence(
    registries: list[Callable[[type, type], _Divergence | None]], type_a: type, type_b: type
) -> _Divergence | None:
    """The KL divergence that either library has registered for two classes, or for their twins."""

    def loss(pair: tuple[type, ...]) -> int:
        # Converting a subclass would hide a divergence that the program has registered for it.
        given = zip((type_a, type_b), pair, strict=True)
        return sum(kind is not own and own not in _twins for own, kind in given)

    pairs = itertools.product((type_a, _twin_of(type_a)), (type_b, _twin_of(type_b)))
    for pair, registered in itertools.product(sorted(pairs, key=loss), registries):
        if divergence := registered(*pair):
            return functools.partial(_between, divergence, *pair)
    return None


def _between(
    divergence: _Divergence,
    type_a: type,
    type_b: type,
    a: _Distribution,
    b: _Distribution,
    name: str | None = None,
) -> tf.Tensor:
    return divergence(_converted(a, type_a), _converted(b, type_b), name=name)


def _for_probability(value: Argument) -> Argument:
    """An argument, with each of TensorFlow's own distributions replaced by its twin."""
    if type(value) in (list, tuple):
        return type(value)(map(_for_probability, value))
    has_twin = type(value) in _twins and isinstance(value, _core.Distribution)
    return _converted(value, _twins[type(value)]) if has_twin else value


def _taking_both_families(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Argument, **kwargs: Argument) -> object:
        return method(*_for_probability(args), **{k: _for_probability(kwargs[k]) for k in kwargs})

    vars(call).update(autograph_info__=None)
    return call


def join(distributions: Any, kullback_leibler: Any) -> None:
    """Joins the two families, given these two modules of TensorFlow Probability."""
    for name in _PARAMETERS:
        pair = getattr(_core, name), getattr(distributions, name)
        _twins.update([pair, pair[::-1]])

    modules = _tf_internals.kullback_leibler, kullback_leibler
    registries = [module._registered_kl for module in modules]
    for module, own_first in zip(modules, (registries, registries[::-1]), strict=True):
        module._registered_kl = functools.partial(_find_divergence, own_first)
    # TensorFlow Probability's `kl_divergence` opens this scope on both of its arguments.
    _core.Distribution._name_and_control_scope = lambda self, name: tf.name_scope(name)

    for kind in (getattr(distributions, name) for name in _MADE_OF_OTHERS.split()):
        kind.__new__ = staticmethod(_taking_both_families(kind.__new__))
        kind.__init__ = _taking_both_families(kind.__init__)
    for kind in (_core.ReparameterizationType, distributions.ReparameterizationType):
        kind.__eq__ = lambda self, other: self._rep_type == getattr(other, "_rep_type", None)
