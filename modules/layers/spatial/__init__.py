"""The parts of a spatial transformer: grids of coordinates, and sampling an image at them."""

from typing import TYPE_CHECKING

from ... import _on_demand

if TYPE_CHECKING:
    from .constraints import AffineWarpConstraints
    from .sampling import resampler
    from .warpers import AffineGridWarper, GridWarper

_on_demand.defer_imports()

__all__ = ["AffineGridWarper", "AffineWarpConstraints", "GridWarper", "resampler"]
