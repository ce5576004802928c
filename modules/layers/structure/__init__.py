"""Modules without weights that rearrange tensors or wrap other modules."""

from typing import TYPE_CHECKING

from ... import _on_demand

if TYPE_CHECKING:
    from .batch_apply import BatchApply
    from .merging import MergeDims, merge_leading_dims, split_leading_dim
    from .residual import Residual
    from .selecting import SelectInput, SliceByDim, TileByDim

_on_demand.defer_imports()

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
