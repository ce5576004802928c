"""Multi-head attention, with rotary positions and a cache for decoding."""

from .attention import MultiHeadAttention
from .cache import AttentionCache

__all__ = ["AttentionCache", "MultiHeadAttention"]
