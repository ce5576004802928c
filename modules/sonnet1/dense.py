"""The fully connected layer and the multi-layer perceptron."""

from typing import Any

from ..layers import linear
from ..nets import mlp
from .base import AbstractModule
from .counterparts import with_defaults


class Linear(linear.Linear, AbstractModule):
    """`sestet.Linear`, which refuses inputs of rank 3 or more unless it is told to take them."""

    __init__ = with_defaults(linear.Linear.__init__, allow_many_batch_dims=False)
    _eager_short_cut = linear.Linear._eager_short_cut

    def _check_shape(self, sizes: tuple[Any, ...] | None) -> None:
        if sizes is not None and len(sizes) < 2 and self._allow_many_batch_dims:
            raise ValueError(f"{self.scope_name}: an input of shape {sizes} has no batch axis.")
        super()._check_shape(sizes)


class MLP(mlp.MLP, AbstractModule):
    """`sestet.nets.MLP`, which is in training unless a call says otherwise."""

    _build = with_defaults(mlp.MLP._build, is_training=True)
