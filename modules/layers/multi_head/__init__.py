"""Multi-head attention, with rotary positions and a cache for decoding."""

from .attention import MultiHeadAttention
from .cache import AttentionCache, ProjectedMemory

__all__ = ["AttentionCache", "MultiHeadAttention", "ProjectedMemory"]
