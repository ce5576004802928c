"""Grid warpers and their constraints."""

from typing import Any

from ..layers.spatial import constraints, warpers
from .base import AbstractModule
from .counterparts import stands_for, with_defaults


@stands_for(constraints.AffineWarpConstraints)
class AffineWarpConstraints(constraints.AffineWarpConstraints):
    """`sestet.AffineWarpConstraints`, but `a & b` frees an entry that only `a` fixes at zero."""

    def _combined(self, other: Any) -> "AffineWarpConstraints":
        right = constraints.AffineWarpConstraints(other)
        rows = zip(super()._combined(right).constraints, right.constraints, strict=True)
        return AffineWarpConstraints(
            [entry or of_right for entry, of_right in zip(*pair, strict=True)] for pair in rows
        )


class AffineGridWarper(warpers.AffineGridWarper, AbstractModule, opens_older_files=True):
    """`sestet.AffineGridWarper`, which lists a volume's points with y slowest, then x, then z."""

    __init__ = with_defaults(warpers.AffineGridWarper.__init__, grid_order="yxz")
