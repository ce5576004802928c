"""Vector quantizers, the bottleneck of a VQ-VAE."""

from .codebook import VectorQuantizer
from .moving_average import VectorQuantizerEMA

__all__ = ["VectorQuantizer", "VectorQuantizerEMA"]
