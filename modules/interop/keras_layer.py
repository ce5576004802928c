"""A module as a Keras 3 layer."""

import tensorflow as tf

from .._core.hints import Argument
from ..base import AbstractModule


def as_keras_layer(module: AbstractModule, **layer_options: Argument) -> "tf.keras.layers.Layer":
    """Wraps `module` in a Keras layer that shares its variables.

    The layer's weights are the module's, their regularizers add to the loss, and Keras's
    `training` is passed as `is_training` if the module takes that. A Keras mask goes to a `_build`
    that has a `mask`, and on to the outputs that keep its axes. A program that
    only loads a `.keras` file with such a layer needs `import sestet.keras` first.

    Args:
        module: The module, called yet or not.
        **layer_options: Arguments of `keras.layers.Layer`, such as `name`.

    >>> model = tf.keras.Sequential([tf.keras.Input([3]), snt.as_keras_layer(snt.Linear(2))])
    >>> model.count_params()
    8
    """
    if not isinstance(module, AbstractModule):
        raise TypeError(f"as_keras_layer takes a module, but got {module!r}.")
    from .module_layer import ModuleLayer  # Importing Keras takes a second.

    return ModuleLayer(module, **layer_options)
