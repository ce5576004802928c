"""Layers that normalise their inputs or keep running statistics of them."""

from typing import TYPE_CHECKING

from ... import _on_demand

if TYPE_CHECKING:
    from .batch_norm import BatchNorm, BatchNormV2
    from .group_norm import GroupNorm, InstanceNorm
    from .layer_norm import LayerNorm
    from .moving_average import MovingAverage
    from .rms_norm import RMSNorm

_on_demand.defer_imports()

__all__ = [
    "BatchNorm",
    "BatchNormV2",
    "GroupNorm",
    "InstanceNorm",
    "LayerNorm",
    "MovingAverage",
    "RMSNorm",
]
