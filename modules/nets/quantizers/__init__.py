"""Vector quantizers, the bottleneck of a VQ-VAE."""

from typing import TYPE_CHECKING

from ... import _on_demand

if TYPE_CHECKING:
    from .codebook import VectorQuantizer
    from .moving_average import VectorQuantizerEMA

_on_demand.defer_imports()

__all__ = ["VectorQuantizer", "VectorQuantizerEMA"]
