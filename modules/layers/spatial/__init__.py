"""The parts of a spatial transformer: grids of coordinates, and sampling an image at them."""

from .constraints import AffineWarpConstraints
from .sampling import resampler
from .warpers import AffineGridWarper, GridWarper

__all__ = ["AffineGridWarper", "AffineWarpConstraints", "GridWarper", "resampler"]
