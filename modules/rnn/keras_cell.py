"""Dropout in the Keras cells that `RNNCellWrapper` holds.

A Keras cell keeps its masks until the `keras.layers.RNN` around it resets them. Under a wrapper
it keeps none: each step computes them from a seed that lasts as long as the unroll.
"""

import functools
from typing import TYPE_CHECKING, TypeAlias

import tensorflow as tf

from .._core import context, seeds
from .._core.private_tf import keras_state, tf_functions

if TYPE_CHECKING:
    import keras

Masks: TypeAlias = tf.Tensor | list[tf.Tensor] | None  # A list has one for each gate.

_RATES = {"get_dropout_mask": "dropout", "get_recurrent_dropout_mask": "recurrent_dropout"}


def supply_masks(cell: "keras.Layer", wrapper_class: type) -> None:
    """Has `cell` and the cells in it get their masks from here, when such a wrapper calls them."""
    for layer in keras_state.layers_in(cell):
        for method, rate in _RATES.items():
            if hasattr(type(layer), method) and method not in vars(layer):
                vars(layer)[method] = functools.partial(_masks, layer, method, rate, wrapper_class)


@tf_functions.hidden_from_autograph
def _masks(
    cell: "keras.Layer", method: str, rate_name: str, wrapper_class: type, step_input: tf.Tensor
) -> Masks:
    if not isinstance(context.current().owner, wrapper_class):  # A Keras RNN shares the cell.
        return getattr(type(cell), method)(cell, step_input)
    rate, gates = getattr(cell, rate_name), getattr(cell, "dropout_mask_count", None)
    if rate <= 0:
        return None
    shape = tf.concat([[gates or 1], tf.shape(step_input)], 0)
    kept = seeds.uniform(shape, seeds.seed_of_sequence((id(cell), method))) >= rate
    masks = tf.cast(kept, step_input.dtype) * (1 / (1 - rate) if rate < 1 else 0)
    masks.set_shape(tf.TensorShape([gates or 1]).concatenate(step_input.shape))
    return tf.unstack(masks, gates) if gates else masks[0]
