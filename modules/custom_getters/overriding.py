"""Getters that change the arguments of `get_variable`."""

from typing import Any

import tensorflow as tf

from .._core.frames import Getter

_DEFAULTS = {
    "validate_shape": True,
    "synchronization": tf.VariableSynchronization.AUTO,
    "aggregation": tf.VariableAggregation.NONE,
}
# TensorFlow fills these in before any getter sees them.
_ALWAYS_GIVEN = ("dtype", "trainable")


def override_args(**kwargs: Any) -> Getter:
    """Makes a getter that replaces some arguments of `get_variable` with `kwargs`.

    >>> ones = snt.custom_getters.override_args(initializer=tf.ones_initializer())
    >>> snt.Linear(1, custom_getter=ones)(tf.ones([1, 3])).numpy()
    array([[4.]], dtype=float32)
    """

    def override(getter: Getter, *args: Any, **given: Any) -> Any:
        return getter(*args, **{**given, **kwargs})

    return override


def override_default_args(**kwargs: Any) -> Getter:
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

    def fill_in(getter: Getter, *args: Any, **given: Any) -> Any:
        unset = [key for key in kwargs if _is_unset(key, given.get(key))]
        return getter(*args, **{**given, **{key: kwargs[key] for key in unset}})

    return fill_in


def _is_unset(key: str, value: Any) -> bool:
    return value is None or (key in _DEFAULTS and _DEFAULTS[key] == value)
