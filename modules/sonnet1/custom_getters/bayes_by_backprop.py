"""Bayes by backprop, whose variables have the type of their weight even in half precision.

As in Sonnet 1.36, `posterior_scale` starts from the weight's initializer, and in a graph a weight's
cost is that of its first use.

Unlike in Sonnet 1.36:

- Filters match variable names. In 1.36 they matched scopes, so `"linear/w"` gave a cost of 0.
- A getter can be made outside the graph, and used in any number of graphs. 1.36 crashed.
- The distributions are TensorFlow Probability's `Normal` only if the program has imported that
  package. Otherwise they are a small class of Sestet's.
- The cost of 16-bit weights is float32, not of their own type.
- `prior_vars` and `posterior_vars` hold the variables by name. In 1.36 they were always empty.
- An unknown mode, given as a string or an eager tensor, is a `ValueError` at once. In 1.36 it was
  an `InvalidArgumentError` when run.

Under `snt.dynamic_unroll`, all uses of a weight in all steps share one sample, unless
`keep_control_dependencies=True`.

Outside graph mode, weights must belong to a module or template. The total cost covers the weights
that a traced function has used, or eagerly those of all modules that exist. Eagerly,
`fresh_noise_per_connection=False` keeps its noise until the cost is next taken.
"""

import typing as _typing

from ...custom_getters import bayes_by_backprop as _original
from .. import counterparts as _counterparts

if _typing.TYPE_CHECKING:
    from ...custom_getters.bayes_by_backprop import *  # noqa: F403

_getter = _counterparts.with_defaults(_original.bayes_by_backprop_getter, float32_variables=False)
_getter.__module__ = __name__
_counterparts.register(_original.bayes_by_backprop_getter, _getter)
globals().update(_counterparts.exports_like(_original))
__all__ = list(_original.__all__)
