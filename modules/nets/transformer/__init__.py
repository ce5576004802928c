"""Transformers: a stack of attention layers, and two recurrent cores that give it a memory."""

from typing import TYPE_CHECKING

from ... import _on_demand

if TYPE_CHECKING:
    from .compressive import CompressiveTransformer
    from .positions import future_mask
    from .tower import TransformerTower
    from .xl import TransformerXL

_on_demand.defer_imports()

__all__ = ["CompressiveTransformer", "TransformerTower", "TransformerXL", "future_mask"]
