"""Where pickles that Sestet 0.1 wrote under `sestet run` look for this class."""

from ...sonnet1.spectral import SpectralNormWrapper

__all__ = ["SpectralNormWrapper"]
