"""A module as a Keras 3 layer."""

import tensorflow as tf

from .._core.hints import Argument
from ..base import AbstractModule


def as_keras_layer(module: AbstractModule, **layer_options: Argument) -> "tf.keras.layers.Layer":
    """Wraps `module` in a Keras layer that shares its variables.

    >>> model = tf.keras.Sequential([tf.keras.Input([3]), snt.as_keras_layer(snt.Linear(2))])
    >>> model.count_params()
    8

    The layer's weights are the module's, and their regularizers add to the loss. Keras's `training`
    is passed as `is_training` or `training`, whichever `_build` takes. Getters, such as spectral
    norm and LoRA's dropout, train in `fit` and with `training=True`, and otherwise evaluate. Keras
    masks follow the rules that `Sequential` describes.

    **Features of Keras.**

    - With `trainable=False`, given here or set later, `fit` leaves the weights alone. The module
      and its Keras layers then run as they do outside training.
    - A variable that the modules of two layers share is one Keras weight. So setting `trainable` to
      False on one layer freezes it in both. Passing `trainable=False` here affects no other layer.
    - Under a mixed-precision policy, the weights are stored in float32 and cast when they are read,
      as with `custom_getters.mixed_precision`.
    - The regularizers and `add_loss` of a Keras layer inside the module count. A loss that is added
      inside a traced loop, a branch or an inner `tf.function` is refused.
    - `compute_output_shape` traces the module. The inputs have the types of the layer's first call,
      or are floats if there has been none.
    - In `stateless_call` the module reads the given values, and its new state is returned. That is
      refused for a partitioned variable, one that the module makes with `tf.Variable`, and one that
      it keeps from its constructor.
    - A module on a mesh is refused.

    **Keras files.** `model.save`, `load_model` in safe mode and `clone_model` all work. A program
    that loads a file without having called this function needs `import sestet.keras` first, because
    `import sestet` leaves Keras's registry alone. The file holds the module's constructor
    arguments, which may be:

    - numbers, strings, arrays, dtypes and shapes;
    - built-in modules, `snt.remat` of one, and built-in getters other than `restore_initializer`;
    - the functions of `tf.nn`, `tf.math`, `tf.linalg` and `keras.activations`, and basic ops such
      as `tf.reshape`;
    - TensorFlow's initializers, and Keras's layers, initializers, regularizers and constraints;
    - your own class, `WeightGetter` or function, if it has `register_keras_serializable`;
    - lists, tuples, dicts and `functools.partial`s of all these.

    Anything else, such as a lambda, a variable or a partitioner, raises `NotImplementedError` when
    you save. Saving also refuses a module that has changed since it was constructed. It notices
    two kinds of change, and no others: the module has other variables than a new one would, or an
    attribute differs from the argument of the same name. Define `get_config` and `from_config` to
    say how such a module is constructed.

    A module from `adapt`, `merged` or `copy.deepcopy` has no constructor arguments, and is refused
    too. Construct a new module, and copy the weights into it. For an adapted module, pass its
    getters as `custom_getter`:

    >>> lora, base = snt.custom_getters.lora(2), snt.nets.MLP([8, 1])
    >>> _ = base(tf.ones([1, 3]))
    >>> adapted = snt.adapt(base, lora)
    >>> storable = snt.nets.MLP([8, 1], custom_getter=lora)
    >>> model = tf.keras.Sequential([tf.keras.Input([3]), snt.as_keras_layer(storable)])
    >>> snt.copy_variables(adapted, storable)
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/adapted.keras")
    ...     loaded = tf.keras.models.load_model(f"{folder}/adapted.keras")
    >>> np.allclose(loaded(tf.ones([1, 3])), adapted(tf.ones([1, 3])), atol=1e-6)
    True

    Args:
        module: The module, called yet or not.
        **layer_options: Arguments of `keras.layers.Layer`, such as `name`.
    """
    if not isinstance(module, AbstractModule):
        raise TypeError(f"as_keras_layer takes a module, but got {module!r}.")
    from .module_layer import ModuleLayer  # Importing Keras takes a second.

    return ModuleLayer(module, **layer_options)
