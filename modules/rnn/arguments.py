"""Checks of what cores are given, in their constructors and at each step."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from .. import base
from .._core import meshes
from .._core.hints import Nest, TensorLike
from .._core.private_tf import tf_ops
from ..layers import checks

State: TypeAlias = Nest  # What a core carries from one step to the next.


class CountError(ValueError, IndexError):
    """A wrong number of axes or states. Sonnet 1.36 raises either parent, depending on the core."""


class UnknownSizeError(ValueError, TypeError):
    """A size is not static. Sonnet 1.36 raises either parent, depending on the core."""


def count(module: base.AbstractModule, what: str, value: object, minimum: int = 0) -> int:
    """Returns `value` as an `int`, if it is a whole number of at least `minimum`."""
    whole = checks.as_size(value, what, module)
    if whole < minimum:
        raise ValueError(f"{module.scope_name}: {what} must be at least {minimum}, but is {whole}.")
    return whole


def meaning(
    module: base.AbstractModule, what: str, value: str | None, choices: Mapping[str, str]
) -> str:
    """Returns `value`, for an argument that has no default because weights fit only one choice.

    `choices` tells what each possible value does.
    """
    if isinstance(value, str) and value in choices:
        return value
    problem = f"needs the argument {what}" if value is None else f"got {what}={value!r}"
    options = ", or ".join(f'{what}="{name}" {effect}' for name, effect in choices.items())
    raise ValueError(f"{module.scope_name} {problem}. Pass {options}.")


def floats(module: base.AbstractModule, inputs: TensorLike) -> tf.Tensor:
    """Returns `inputs` as a tensor, if it has a floating-point type."""
    inputs = checks.as_tensor(inputs)
    if not inputs.dtype.is_floating:
        raise TypeError(
            f"{module.scope_name} takes floating-point inputs, but got {inputs.dtype.name}. "
            "Cast them, or look up integer ids with snt.Embed."
        )
    return meshes.whole_examples(inputs)


def not_one_step(module: base.AbstractModule, inputs: tf.Tensor) -> str:
    """The message for `inputs` that are not a matrix."""
    return (
        f"{module.scope_name} takes one step of shape [batch, features], but got shape "
        f"{inputs.shape}. To run over a [time, batch, features] sequence, use "
        "snt.dynamic_unroll(core, sequence, state)."
    )


def matrix(module: base.AbstractModule, inputs: TensorLike) -> tuple[tf.Tensor, int]:
    """Returns one step's `[batch, features]` inputs as a tensor, and the number of features."""
    inputs = floats(module, inputs)
    rank = inputs.shape.rank
    if rank != 2:
        raise (CountError if rank in (0, 1) else ValueError)(not_one_step(module, inputs))
    width = inputs.shape.as_list()[1]
    if width is None:
        raise UnknownSizeError(
            f"{module.scope_name} must know the number of features, but got shape {inputs.shape}. "
            "State it with tf.ensure_shape."
        )
    return inputs, width


def state(
    module: base.AbstractModule,
    value: TensorLike,
    inputs: tf.Tensor,
    size: Sequence[int | None] | None,
    what: str = "state",
    broadcasts: bool = True,
) -> tf.Tensor:
    """Returns `value` as a tensor, if it has the dtype and batch of `inputs`, and this `size`.

    Where the core `broadcasts`, a batch of 1 fits any. With no `size`, only the dtype is checked.
    """
    if value is None:
        raise TypeError(
            f"{module.scope_name}: the {what} is None. Start from core.initial_state(batch_size)."
        )
    if not isinstance(value, tf.Tensor):
        value = tf.convert_to_tensor(value, dtype_hint=inputs.dtype)
    if value.dtype is not inputs.dtype and value.dtype.base_dtype != inputs.dtype.base_dtype:
        raise TypeError(
            f"{module.scope_name}: the inputs are {inputs.dtype.name} but the {what} is "
            f"{value.dtype.name}. Cast the inputs, or start from "
            f"core.initial_state(batch_size, dtype=tf.{inputs.dtype.name})."
        )
    value = meshes.whole_examples(value)
    if size is None or (sizes := tf_ops.static_shape(value)) is None:
        return value
    shape, batch = list(sizes), tf_ops.static_shape(inputs)[0]
    wanted = [batch, *size]
    if shape != wanted and not value.shape.is_compatible_with(
        [None, *size] if broadcasts and 1 in (batch, *shape[:1]) else wanted
    ):
        raise ValueError(
            f"{module.scope_name}: for inputs of shape {inputs.shape} the {what} must have shape "
            f"{wanted}, but has {shape}. Start from core.initial_state(batch_size)."
        )
    return value


def parts(module: base.AbstractModule, value: State, names: Sequence[str]) -> Sequence[State]:
    """Returns the state `value` as a sequence, if it has one entry for each name.

    The entries may be stacked, as in a `[layers, batch, size]` placeholder.
    """
    if value is None and not names:
        return ()
    if isinstance(value, tf.Tensor | tf.Variable | np.ndarray):
        shape = tf.TensorShape(value.shape)
        if (shape.rank or 0) > 2 and shape.as_list()[0] == len(names):
            return [value[index] for index in range(len(names))]
    is_sequence = isinstance(value, tuple | list)
    if is_sequence and len(value) == len(names):
        return value
    found = f"has {len(value)} entries" if is_sequence else f"is of type {type(value).__name__}"
    raise (CountError if is_sequence else TypeError)(
        f"{module.scope_name}: the state must be a tuple ({', '.join(names)}), but {found}. "
        "Start from core.initial_state(batch_size)."
    )
