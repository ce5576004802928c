"""The penalties on a module's weights."""

import tensorflow as tf

from ._core import scopes, tracking
from ._core.template import Template
from .base import AbstractModule


def regularization_losses(module: AbstractModule | Template) -> list[tf.Tensor]:
    """The penalties on all variables that `module` uses, in order of name, computed now.

    It works in every mode. In graph mode they are in the usual collection as well.

    >>> linear = snt.Linear(2, initializers={"w": tf.ones_initializer()},
    ...                     regularizers={"w": tf.reduce_sum})
    >>> _ = linear(tf.ones([1, 3]))
    >>> [float(loss) for loss in snt.regularization_losses(linear)]
    [6.0]
    """
    if not isinstance(module, tracking.ScopeOwner):
        raise TypeError(f"regularization_losses takes a module, but got {module!r}.")
    scope = module._shared_scope
    weights = tracking.weights(module, scope) if scope else []
    if isinstance(module, AbstractModule) and not weights:
        module._ensure_is_connected()
    with scopes.inside(module._graph):
        losses = [penalty(variable) for variable, _, penalty in weights if penalty is not None]
    return [loss for loss in losses if loss is not None]
