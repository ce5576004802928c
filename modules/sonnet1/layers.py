"""Embeddings, biases and other small layers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from .._core.hints import Initializer, Scalar, TensorLike
from .._core.private_tf import tf_functions
from ..layers import (
    attention,
    bias,
    concat_linear,
    constraints,
    embed,
    multi_head,
    pooling,
    sequential,
    trainable_variable,
)
from ..transforms import gradients
from .base import AbstractModule
from .counterparts import register, stands_for


class AddBias(bias.AddBias, AbstractModule, opens_older_files=True):
    """`sestet.AddBias`, whose `bias_dims` wrap around: at rank 3, axis 4 is axis 1.

    Unlike in Sonnet 1.36:

    - `transpose` keeps `partitioners`.
    - A later input is refused only if its rank or the shape of the bias would differ. 1.36 refused
      a change of size on any axis but the first.
    - `output_shape` may be a list. In 1.36 a list never matched.
    """


class AttentiveRead(attention.AttentiveRead, AbstractModule, opens_older_files=True):
    """`sestet.AttentiveRead`, which stretches a mask of one column, and ignores Keras masks.

    Unlike in Sonnet 1.36:

    - A mask works with every float type, not only float32.
    - A NaN in a masked slot counts as zero. In 1.36 it spoiled the result.
    """


class ConcatLinear(concat_linear.ConcatLinear, AbstractModule, opens_older_files=True):
    """`sestet.ConcatLinear`, to which a later call may pass only the first of its inputs.

    Unlike in Sonnet 1.36:

    - A `"b"` key applies to the one bias. In 1.36 it was a `KeyError` with two or more inputs.
    - The constructor checks the keys, instead of the first call.
    """


class Embed(embed.Embed, AbstractModule, opens_older_files=True):
    """`sestet.Embed`, with TensorFlow 1's look-up unless it is given a `partition_strategy`.

    That deals the ids to the parts of a table in turn, except with `densify_gradients`. It checks
    the ids on a CPU only, and not under XLA. An `embed_dim` of 0 stands for the default.

    Unlike in Sonnet 1.36:

    - A floating-point tensor given as `existing_vocab` keeps its type, where 1.36 required float32.
      An array still becomes float32.
    """

    _has_plain_look_up = True

    def _chosen_dim(self, embed_dim: int | None) -> int:
        return super()._chosen_dim(embed_dim or None)

    @staticmethod
    def _upgrade(attributes: dict[str, Any]) -> None:
        attributes["_has_plain_look_up"] = True


class MultiHeadAttention(multi_head.MultiHeadAttention, AbstractModule, opens_older_files=True):
    """`sestet.MultiHeadAttention`, which broadcasts a mask of any rank, and ignores Keras masks."""


class AvgPool(pooling.AvgPool, AbstractModule, opens_older_files=True):
    """`sestet.AvgPool`, which ignores Keras masks."""


class MaxPool(pooling.MaxPool, AbstractModule, opens_older_files=True):
    """`sestet.MaxPool`, which ignores Keras masks."""


class Sequential(sequential.Sequential, AbstractModule, opens_older_files=True):
    """`sestet.Sequential`, in which a layer may drop a Keras mask without using it.

    Unlike in Sonnet 1.36:

    - A call takes keyword arguments, and gives each to the layers that take it.
    """


class TrainableVariable(trainable_variable.TrainableVariable, AbstractModule):
    """See `sestet.TrainableVariable`."""


@stands_for(gradients.clip_gradient)
@tf_functions.hidden_from_autograph
def clip_gradient(
    net: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike, name: str | None = None
) -> tf.Tensor:
    """`sestet.clip_gradient`, which clips the slices of a sparse gradient before their sum."""
    bounds = clip_value_min, clip_value_max
    return gradients.with_clipped_gradient(net, *bounds, name, sums_slices=False)


@stands_for(constraints.get_lagrange_multiplier)
def get_lagrange_multiplier(
    shape: Iterable[int] = (),
    rate: Scalar = 1.0,
    initializer: Initializer | TensorLike = 1.0,
    maximize: bool = True,
    valid_range: constraints.Range = None,
    name: str = "lagrange_multiplier",
) -> tf.Tensor:
    """`sestet.get_lagrange_multiplier`, for which an `initializer` of 0 stands for 1.

    Unlike in Sonnet 1.36:

    - It works eagerly.
    - A negative `initializer` is a `ValueError`. In 1.36 it gave NaN.
    - A reversed `valid_range` is a `ValueError`. In 1.36 it gave a constant.
    - An unknown size in `shape` is a `TypeError` instead of a `ValueError`.
    """
    shape = tuple(tf.TensorShape(tuple(shape)).as_list())  # Under `sestet run` it takes floats.
    is_zero = np.isscalar(initializer) and initializer == 0
    start = constraints.as_initializer(None if is_zero else initializer, shape, name)
    return constraints.new_multiplier(shape, rate, start, maximize, valid_range, name)


class OptimizationConstraints(constraints.OptimizationConstraints):
    """`sestet.OptimizationConstraints`, for which an `initializer` of 0 stands for 1.

    As in Sonnet 1.36, `add` reads the operands of a graph op, so it needs a graph or a
    `tf.function`. Eagerly it raises a `NotSupportedError` that points to `add_leq` and `add_geq`.
    """

    _get_multiplier = staticmethod(get_lagrange_multiplier)


register(constraints.OptimizationConstraints, OptimizationConstraints)
