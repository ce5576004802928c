"""The fully connected layer and the multi-layer perceptron."""

from typing import Any

import tensorflow as tf

from .._core.hints import Flag, Scalar
from ..layers import linear
from ..nets import mlp
from .base import AbstractModule
from .counterparts import with_defaults


def none_as_false(is_training: Flag | None) -> Flag:
    """An old program that passes `is_training=None` evaluates, and is not asked."""
    return False if is_training is None else is_training


class Linear(linear.Linear, AbstractModule):
    """`sestet.Linear`, which refuses inputs of rank 3 or more unless it is told to take them.

    Unlike in Sonnet 1.36:

    - `clone` and `transpose` keep every argument. 1.36 dropped `custom_getter`.
    """

    __init__ = with_defaults(linear.Linear.__init__, allow_many_batch_dims=False)

    def _check_shape(self, sizes: tuple[Any, ...] | None) -> None:
        if sizes is not None and len(sizes) < 2 and self._allow_many_batch_dims:
            raise ValueError(f"{self.scope_name}: an input of shape {sizes} has no batch axis.")
        super()._check_shape(sizes)


class MLP(mlp.MLP, AbstractModule, opens_older_files=True):
    """`sestet.nets.MLP`, which is in training unless a call says otherwise.

    Unlike in Sonnet 1.36:

    - `clone` and `transpose` keep every argument. 1.36 dropped `custom_getter`.
    """

    def _build(
        self, inputs: tf.Tensor, is_training: Flag | None = True, dropout_keep_prob: Scalar = 0.5
    ) -> tf.Tensor:
        """Maps `[batch, input size]` to `[batch, output_sizes[-1]]`."""
        return super()._build(inputs, none_as_false(is_training), dropout_keep_prob)
