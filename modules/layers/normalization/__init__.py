"""Layers that normalise their inputs or keep running statistics of them."""

from .batch_norm import BatchNorm, BatchNormV2
from .layer_norm import LayerNorm
from .moving_average import MovingAverage

__all__ = ["BatchNorm", "BatchNormV2", "LayerNorm", "MovingAverage"]
