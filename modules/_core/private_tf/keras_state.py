"""What Keras 3 keeps on tensors, variables and layers, and about the call under way."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import tensorflow as tf

if TYPE_CHECKING:
    import keras


def mask_of(value: object) -> tf.Tensor | None:
    """The mask that Keras has attached to a tensor, if any."""
    return getattr(value, "_keras_mask", None)


def with_mask(tensor: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """`tensor` itself, after attaching the mask, if any, for Keras layers to find."""
    if mask is not None:
        tensor._keras_mask = mask
    return tensor


def layers_in(layer: "keras.Layer") -> list["keras.Layer"]:
    """`layer`, and the layers in it to any depth."""
    return list(layer._flatten_layers())


def replace_weight(layer: "keras.Layer", old: "keras.Variable", new: "keras.Variable") -> None:
    """Puts `new` in the place of `old` among a layer's own weights."""
    for weights in (layer._trainable_variables, layer._non_trainable_variables):
        weights[:] = [new if each is old else each for each in weights]


def copy_constraint(source: "keras.Variable") -> None:
    """Gives the constraint of a Keras variable to its `tf.Variable`, where optimizers look."""
    variable = source.value
    # A constraint that is not Keras's own came with the `tf.Variable`, and stays.
    if variable.constraint is None or hasattr(variable.constraint, "get_config"):
        for each in (variable, *getattr(variable, "_values", ())):  # One for each replica.
            each._constraint = source.constraint


def give_path(variable: tf.Variable) -> None:
    """Adds the `path` by which Keras's `Muon` and `MultiOptimizer` choose among variables."""
    if not hasattr(variable, "path"):
        # Optimizers name their slots after the path if there is one, and so keep the same names.
        variable.path = variable.name.replace(":", "_")


@contextlib.contextmanager
def training(flag: bool | None) -> Iterator[None]:
    """Sets the `training` that Keras layers inherit, and undoes what the block does to it."""
    from keras.src.backend.common import global_state

    call = global_state.get_global_attribute("current_call_ctx")
    if call is None:
        yield
        return
    before, call.training = getattr(call, "training", None), flag
    try:
        yield
    finally:
        call.training = before
