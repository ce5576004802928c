"""Modules without weights that rearrange tensors or wrap other modules."""

from .batch_apply import BatchApply
from .merging import MergeDims, merge_leading_dims, split_leading_dim
from .residual import Residual
from .selecting import SelectInput, SliceByDim, TileByDim

__all__ = [
    "BatchApply",
    "MergeDims",
    "Residual",
    "SelectInput",
    "SliceByDim",
    "TileByDim",
    "merge_leading_dims",
    "split_leading_dim",
]
