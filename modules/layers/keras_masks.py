"""Carrying Keras's masks, which travel on tensors, into and across what is not a Keras layer.

A layer of the library that mixes steps takes the mask from its input with `heeded_by`. If the
mask fits none of its outputs, its class also sets `_uses_up_keras_masks`. A layer that cannot leave
the padding out calls `refuse`. One that mixes the examples of a batch sets `_mixes_examples`.
"""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from .. import errors
from .._core import holdings, runtime_checks
from .._core.hints import Argument, Layer, Nest
from .._core.private_tf import keras_state
from ..base import AbstractModule
from . import keywords

_LIBRARY = __name__.partition(".")[0] + "."
_HOW_TO_END = (
    "To treat the padding as data, end the mask before it with keras.layers.Lambda(tf.identity)."
)


def of(inputs: Nest) -> Nest:
    """The masks of `inputs`, nested like them, or None if there is none."""
    if not tf.nest.is_nested(inputs):
        return keras_state.mask_of(inputs)
    masks = [keras_state.mask_of(each) for each in tf.nest.flatten(inputs)]
    return None if all(each is None for each in masks) else tf.nest.pack_sequence_as(inputs, masks)


def heeded_by(module: AbstractModule, inputs: object) -> tf.Tensor | None:
    """The mask on `inputs`, as booleans for their leading axes, if `module` is to obey one."""
    mask = keras_state.mask_of(inputs)
    return None if mask is None or _ignores_masks(module) else tf.cast(mask, tf.bool)


def refuse(module: AbstractModule, inputs: object, reason: str) -> None:
    """Raises if `inputs` have a mask. `reason` says what `module` would do with the padding."""
    if keras_state.mask_of(inputs) is not None and not _ignores_masks(module):
        raise errors.NotSupportedError(
            f"{module.scope_name} got inputs with a Keras mask, but {reason}. {_HOW_TO_END}"
        )


def over(inputs: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """`mask` with axes of size 1 after its own, so that it broadcasts to `inputs`."""
    return mask[(..., *[None] * (inputs.shape.rank - mask.shape.rank))]


def call(
    layer: Layer,
    run: Layer,
    args: Sequence[Argument],
    kwargs: Mapping[str, Argument],
    passes_on: bool = True,
    caller: AbstractModule | None = None,
) -> Nest:
    """Calls `layer` by way of `run`, and does for its first argument's masks what Keras would.

    It is an error if `layer` neither takes the masks nor has an output that they fit.
    """
    masks = of(args[0]) if args else None
    if masks is None or keywords.is_keras(layer) or keywords.has_router(layer):
        return run(*args, **kwargs)
    function = keywords.receiver(layer, "mask")
    # The library's own layers take the mask from the tensor. Their `mask` has another shape.
    is_built_in = (getattr(function, "__module__", None) or "").startswith(_LIBRARY)
    if not is_built_in and keywords.names(function, "mask", after=len(args)):
        kwargs = {"mask": masks, **kwargs}
    outputs = run(*args, **kwargs)
    if not passes_on:
        return outputs
    if is_built_in:
        takes_it = getattr(getattr(function, "__self__", None), "_uses_up_keras_masks", False)
    else:
        takes_it = keywords.names(function, "mask")
    may_end = _ignores_masks(layer) or _ignores_masks(caller)
    if not (takes_it or may_end or of(outputs) is not None or _holds_keras(layer)):
        outputs = _still_fitting(outputs, masks, layer)
    return tf.nest.map_structure(lambda output: _passed_on(output, masks), outputs)


def mixes_examples(layer: Layer) -> bool:
    """Whether `layer`, or a module in it, is known to let one example affect another."""
    modules = layer, *getattr(layer, "submodules", ())
    return any(getattr(each, "_mixes_examples", False) for each in modules)


def _ignores_masks(module: object) -> bool:
    """Whether `module` treats padding as data, as those of old programs and old files do."""
    return getattr(module, "_is_lenient", False)


def _holds_keras(layer: Layer) -> bool:
    held = holdings.held_by(layer, lambda _: True) if holdings.record_of(layer) else ()
    return any(keywords.is_keras(each.value) for each in held)


def _still_fitting(outputs: Nest, masks: Nest, layer: Layer) -> Nest:
    """`outputs`, after a check that `masks` can go on to at least one of them."""
    problem = (
        f"{getattr(layer, 'scope_name', layer)} got inputs with a Keras mask, which it does not "
        "take and which fits none of its outputs, so the padding could count as data. To use the "
        f"mask, add the argument `mask` to your function or `_build`. {_HOW_TO_END}"
    )
    tensors = [each for each in tf.nest.flatten(outputs) if isinstance(each, tf.Tensor)]
    fits = [_fits(mask, each) for each in tensors if (mask := fitting(each, masks)) is not None]
    if not fits:
        raise errors.NotSupportedError(problem)
    if any(each is True for each in fits):
        return outputs
    any_fits = tf.reduce_any(fits)
    return tf.nest.map_structure(
        lambda x: runtime_checks.checked(x, any_fits, problem) if isinstance(x, tf.Tensor) else x,
        outputs,
    )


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


def _fits(mask: tf.Tensor, output: tf.Tensor) -> bool | tf.Tensor:
    """Whether a mask that may fit `output` does. With unknown sizes, that is a tensor."""
    if output.shape[: mask.shape.rank].is_fully_defined() and mask.shape.is_fully_defined():
        return True
    return tf.reduce_all(tf.equal(tf.shape(output)[: mask.shape.rank], tf.shape(mask)))


def _passed_on(output: Argument, masks: Nest) -> Argument:
    is_bare = isinstance(output, tf.Tensor) and keras_state.mask_of(output) is None
    mask = fitting(output, masks) if is_bare else None
    return output if mask is None else put_on(output, _unless_resized(mask, output))


def _unless_resized(mask: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
    """`mask`, or one that hides nothing if the sizes turn out to differ at run time."""
    if (fits := _fits(mask, output)) is True:
        return mask
    sizes = tf.shape(output)[: mask.shape.rank]
    chosen = tf.cond(fits, lambda: mask, lambda: tf.ones(sizes, mask.dtype))
    chosen.set_shape(output.shape[: mask.shape.rank])
    return chosen
