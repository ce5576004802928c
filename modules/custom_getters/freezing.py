"""Getters that keep weights from being trained."""

import tensorflow as tf

from .._core.function_getters import deterministic
from .._core.hints import Argument, Getter, Weight


@deterministic
def stop_gradient(getter: Getter, *args: Argument, **kwargs: Argument) -> tf.Tensor:
    """Reads a variable so that no gradient reaches it. It still counts as trainable.

    >>> linear = snt.Linear(1, custom_getter={"b": snt.custom_getters.stop_gradient})
    >>> with tf.GradientTape() as tape:
    ...     y = linear(tf.ones([1, 3]))
    >>> [gradient is None for gradient in tape.gradient(y, linear.trainable_variables)]
    [True, False]
    """
    return tf.stop_gradient(getter(*args, **kwargs))


@deterministic
def non_trainable(getter: Getter, *args: Argument, **kwargs: Argument) -> Weight:
    """Makes a variable with `trainable=False`.

    With `snt.adapt` the variable exists already, and is frozen in the new module only. It gets no
    gradient from that module, and is left out of its `trainable_variables`. `adapt` also applies
    this getter to the weights of Keras layers and to bare `tf.Variable`s. Those are left out of
    `trainable_variables`, but still get gradients.

    >>> linear = snt.Linear(1, custom_getter=snt.custom_getters.non_trainable)
    >>> _ = linear(tf.ones([1, 3]))
    >>> linear.trainable_variables
    ()
    """
    return getter(*args, **{**kwargs, "trainable": False})
