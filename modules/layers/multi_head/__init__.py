"""Multi-head attention, with rotary positions and a cache for decoding."""

from typing import TYPE_CHECKING

from ... import _on_demand

if TYPE_CHECKING:
    from .attention import MultiHeadAttention
    from .cache import AttentionCache

_on_demand.defer_imports()

__all__ = ["AttentionCache", "MultiHeadAttention"]
