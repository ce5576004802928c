"""Getters that change the arguments of `get_variable`."""

import tensorflow as tf

from .._core.hints import Argument, Getter, Weight
from .._core.request import Request
from .._getters.weight_getter import WeightGetter

_DEFAULTS = {
    "validate_shape": True,
    "synchronization": tf.VariableSynchronization.AUTO,
    "aggregation": tf.VariableAggregation.NONE,
}
# TensorFlow fills these in before any getter sees them.
_ALWAYS_GIVEN = ("dtype", "trainable")


def override_args(**kwargs: Argument) -> Getter:
    """Makes a getter that replaces some arguments of `get_variable` with `kwargs`.

    >>> ones = snt.custom_getters.override_args(initializer=tf.ones_initializer())
    >>> snt.Linear(1, custom_getter=ones)(tf.ones([1, 3])).numpy()
    array([[4.]], dtype=float32)
    """
    return _Override(kwargs)


class _Override(WeightGetter, kind="override_args"):
    def __init__(self, arguments: dict[str, Argument]) -> None:
        self.arguments = arguments

    def _answer(self, request: Request) -> Weight:
        given = request.options
        changes = {k: v for k, v in self.arguments.items() if self.replaces(k, given.get(k))}
        name = changes.pop("name", request.name)
        return request._replace(name=name, effects=(*request.effects, self.kind)).pass_on(**changes)

    def is_deterministic(self) -> bool:
        return True

    def replaces(self, key: str, value: object) -> bool:
        return True


def override_default_args(**kwargs: Argument) -> Getter:
    """Like `override_args`, but only for arguments that the module and its scope leave unset.

    Raises:
        ValueError: For `dtype` and `trainable`, where a getter cannot tell that they were unset.

    >>> decay = snt.custom_getters.override_default_args(regularizer=tf.nn.l2_loss)
    >>> linear = snt.Linear(1, custom_getter=decay)
    >>> _ = linear(tf.ones([1, 3]))
    >>> len(snt.regularization_losses(linear))
    2
    """
    for key in _ALWAYS_GIVEN:
        if key in kwargs:
            raise ValueError(
                f"override_default_args cannot set {key}: TensorFlow fills in its default before "
                f"any getter runs. Use override_args({key}=...), routed to the variables it is for."
            )
    return _FillIn(kwargs)


class _FillIn(_Override, kind="override_default_args"):
    def replaces(self, key: str, value: object) -> bool:
        return value is None or (key in _DEFAULTS and _DEFAULTS[key] == value)
