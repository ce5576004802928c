"""Transformers: a stack of attention layers, and two recurrent cores that give it a memory."""

from .compressive import CompressiveTransformer
from .positions import future_mask
from .tower import TransformerTower
from .xl import TransformerXL

__all__ = ["CompressiveTransformer", "TransformerTower", "TransformerXL", "future_mask"]
