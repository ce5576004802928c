"""Getters that keep weights from being trained."""

from typing import Any

import tensorflow as tf

from .._core.frames import Getter


def stop_gradient(getter: Getter, *args: Any, **kwargs: Any) -> tf.Tensor:
    """Reads a variable so that no gradient reaches it. It still counts as trainable.

    >>> linear = snt.Linear(1, custom_getter={"b": snt.custom_getters.stop_gradient})
    >>> with tf.GradientTape() as tape:
    ...     y = linear(tf.ones([1, 3]))
    >>> [gradient is None for gradient in tape.gradient(y, linear.trainable_variables)]
    [True, False]
    """
    return tf.stop_gradient(getter(*args, **kwargs))


def non_trainable(getter: Getter, *args: Any, **kwargs: Any) -> Any:
    """Makes a variable with `trainable=False`.

    >>> linear = snt.Linear(1, custom_getter=snt.custom_getters.non_trainable)
    >>> _ = linear(tf.ones([1, 3]))
    >>> linear.trainable_variables
    ()
    """
    return getter(*args, **{**kwargs, "trainable": False})
