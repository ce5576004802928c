"""Bayes by backprop: every trainable weight becomes a sample from a learned distribution.

Give a module `bayes_by_backprop_getter()`, and add `get_total_kl_cost()`, divided by the size of
the training set, to the mean loss.

>>> bbb = snt.custom_getters.bayes_by_backprop
>>> linear = snt.Linear(1, use_bias=False, custom_getter=bbb.bayes_by_backprop_getter())
>>> with tf.GradientTape() as tape:
...     error = tf.reduce_mean(linear(tf.ones([8, 3])) ** 2)
...     loss = error + bbb.get_total_kl_cost() / 1000
>>> [v.name for v in linear.variables]
['linear/w/posterior_loc:0', 'linear/w/posterior_scale:0']
>>> [g.shape for g in tape.gradient(loss, linear.variables)]
[TensorShape([3, 1]), TensorShape([3, 1])]

A distribution is any object with `sample()`, `mean()` and `log_prob(value)`, such as one from
TensorFlow Probability. The library itself does not need that package.
"""

from .builders import (
    adaptive_gaussian_prior_builder,
    analytic_kl_builder,
    diagonal_gaussian_posterior_builder,
    fixed_gaussian_prior_builder,
    inverse_softplus,
    scale_variable_initializer,
    stochastic_kl_builder,
)
from .getter import bayes_by_backprop_getter
from .ledger import get_total_kl_cost, get_variable_metadata
from .weight import EstimatorModes

__all__ = [
    "EstimatorModes",
    "adaptive_gaussian_prior_builder",
    "analytic_kl_builder",
    "bayes_by_backprop_getter",
    "diagonal_gaussian_posterior_builder",
    "fixed_gaussian_prior_builder",
    "get_total_kl_cost",
    "get_variable_metadata",
    "inverse_softplus",
    "scale_variable_initializer",
    "stochastic_kl_builder",
]
