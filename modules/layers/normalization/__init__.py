"""Layers that normalise their inputs or keep running statistics of them."""

from .batch_norm import BatchNorm, BatchNormV2
from .group_norm import GroupNorm, InstanceNorm
from .layer_norm import LayerNorm
from .moving_average import MovingAverage
from .rms_norm import RMSNorm

__all__ = [
    "BatchNorm",
    "BatchNormV2",
    "GroupNorm",
    "InstanceNorm",
    "LayerNorm",
    "MovingAverage",
    "RMSNorm",
]
