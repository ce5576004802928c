"""Grid warpers and their constraints."""

from typing import Any

from ..layers.spatial import constraints, warpers
from .base import AbstractModule
from .counterparts import stands_for, with_defaults


@stands_for(constraints.AffineWarpConstraints)
class AffineWarpConstraints(constraints.AffineWarpConstraints):
    """`sestet.AffineWarpConstraints`, but `a & b` frees an entry that only `a` fixes at zero.

    Unlike in Sonnet 1.36:

    - Combining constraints of different dimensions is a `ValueError`. 1.36 truncated the larger
      one.
    """

    def _combined(self, other: Any) -> "AffineWarpConstraints":
        right = constraints.AffineWarpConstraints(other)
        rows = zip(super()._combined(right).constraints, right.constraints, strict=True)
        return AffineWarpConstraints(
            [entry or of_right for entry, of_right in zip(*pair, strict=True)] for pair in rows
        )


class AffineGridWarper(warpers.AffineGridWarper, AbstractModule, opens_older_files=True):
    """`sestet.AffineGridWarper`, which lists a volume's points with y slowest, then x, then z.

    Unlike in Sonnet 1.36:

    - `psi` is float64 instead of float32.
    - Parameters given as a vector, without a batch axis, are a `ValueError` instead of an
      `IndexError`.
    - Giving the inverse too many parameters is an `IncompatibleShapeError`. 1.36 ignored the rest.
    - Outside 2D, `inverse` raises `NotSupportedError`. In 1.36 its result crashed when called.
    """

    __init__ = with_defaults(warpers.AffineGridWarper.__init__, grid_order="yxz")
