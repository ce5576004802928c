"""Carrying Keras's masks, which travel on tensors, into and across what is not a Keras layer."""

import warnings
from collections.abc import Mapping, Sequence

import tensorflow as tf

from .._core import holdings
from .._core.hints import Argument, Layer, Nest
from .._core.private_tf import keras_state
from . import keywords

_LIBRARY = __name__.partition(".")[0] + "."


def of(inputs: Nest) -> Nest:
    """The masks of `inputs`, nested like them, or None if there is none."""
    if not tf.nest.is_nested(inputs):
        return keras_state.mask_of(inputs)
    masks = [keras_state.mask_of(each) for each in tf.nest.flatten(inputs)]
    return None if all(each is None for each in masks) else tf.nest.pack_sequence_as(inputs, masks)


def call(
    layer: Layer,
    run: Layer,
    args: Sequence[Argument],
    kwargs: Mapping[str, Argument],
    passes_on: bool = True,
) -> Nest:
    """Calls `layer` by way of `run`, and does for its first argument's masks what Keras would."""
    masks = of(args[0]) if args else None
    if masks is None or keywords.is_keras(layer) or keywords.has_router(layer):
        return run(*args, **kwargs)
    function = keywords.receiver(layer, "mask")
    # The `mask` of the built-in attention is another thing: it is added to the logits.
    is_built_in = (getattr(function, "__module__", None) or "").startswith(_LIBRARY)
    if not is_built_in and keywords.names(function, "mask", after=len(args)):
        kwargs = {"mask": masks, **kwargs}
    outputs = run(*args, **kwargs)
    if not passes_on:
        return outputs
    outputs = tf.nest.map_structure(lambda output: _passed_on(output, masks), outputs)
    if of(outputs) is None and not keywords.names(function, "mask") and not _holds_keras(layer):
        warnings.warn(
            f"{getattr(layer, 'scope_name', layer)} got inputs with a Keras mask, which it does "
            "not take and which fits none of its outputs. To use it, add the argument `mask`.",
            stacklevel=2,
        )
    return outputs


def _holds_keras(layer: Layer) -> bool:
    held = holdings.held_by(layer, lambda _: True) if holdings.usage_of(layer) else ()
    return any(keywords.is_keras(each.value) for each in held)


def put_on(value: Argument, mask: tf.Tensor | None) -> Argument:
    """`value` with `mask`, if it is a tensor that has none yet."""
    if mask is None or not isinstance(value, tf.Tensor) or keras_state.mask_of(value) is not None:
        return value
    return keras_state.with_mask(tf.identity(value), mask)  # Others may hold the same tensor.


def fitting(output: object, masks: Nest) -> tf.Tensor | None:
    """The one mask among `masks`, if `output` may have its axes and more after them."""
    distinct = {id(each): each for each in tf.nest.flatten(masks) if each is not None}
    if len(distinct) != 1 or not hasattr(output, "shape"):
        return None
    (mask,) = distinct.values()
    shape, leading = tf.TensorShape(output.shape), tf.TensorShape(mask.shape)
    has_more = None not in (shape.rank, leading.rank) and shape.rank > leading.rank
    return mask if has_more and leading.is_compatible_with(shape[: leading.rank]) else None


def _passed_on(output: Argument, masks: Nest) -> Argument:
    mask = fitting(output, masks) if isinstance(output, tf.Tensor) else None
    return output if mask is None else put_on(output, _unless_resized(mask, output))


def _unless_resized(mask: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
    """`mask`, or one that hides nothing if the sizes turn out to differ at run time."""
    leading = output.shape[: mask.shape.rank]
    if leading.is_fully_defined() and mask.shape.is_fully_defined():
        return mask
    sizes = tf.shape(output)[: mask.shape.rank]
    is_same = tf.reduce_all(tf.equal(sizes, tf.shape(mask)))
    chosen = tf.cond(is_same, lambda: mask, lambda: tf.ones(sizes, mask.dtype))
    chosen.set_shape(leading)
    return chosen
