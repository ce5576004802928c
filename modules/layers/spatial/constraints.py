"""Which entries of an affine transformation are fixed."""

from collections.abc import Iterable
from typing import Any, TypeAlias

Entry = float | None
Constraints: TypeAlias = "AffineWarpConstraints | Iterable[Iterable[Entry]]"


class AffineWarpConstraints:
    """An affine map's `N` by `N + 1` matrix, with a number where it is fixed and None elsewhere.

    Rows and columns run x, y, z, and the last column is the translation.

    >>> constraints = snt.AffineWarpConstraints
    >>> shift = constraints.no_shear_2d() & constraints.scale_2d(x=0.5, y=0.5)
    >>> shift.constraints, shift.num_free_params
    (((0.5, 0, None), (0, 0.5, None)), 2)
    """

    def __init__(self, constraints: Iterable[Iterable[Entry]] = ((None,) * 3,) * 2) -> None:
        try:
            rows = tuple(map(tuple, constraints))
        except TypeError:
            raise TypeError(
                "AffineWarpConstraints takes rows of numbers and Nones, as in "
                f"[[1, 0, None], [0, 1, None]], but got {constraints!r}."
            ) from None
        if any(len(row) != len(rows) + 1 for row in rows):
            raise ValueError(
                f"AffineWarpConstraints got {len(rows)} rows, so each needs {len(rows) + 1} "
                f"entries, but they are {rows}."
            )
        self._constraints = rows

    @property
    def constraints(self) -> tuple[tuple[Entry, ...], ...]:
        """The matrix, by rows."""
        return self._constraints

    @property
    def mask(self) -> tuple[tuple[bool, ...], ...]:
        """The matrix with True where an entry is free."""
        return tuple(tuple(entry is None for entry in row) for row in self._constraints)

    @property
    def num_free_params(self) -> int:
        """The number of free entries."""
        return sum(map(sum, self.mask))

    @property
    def num_dim(self) -> int:
        """The number of coordinates of a point."""
        return len(self._constraints)

    def __getitem__(self, row: int) -> tuple[Entry, ...]:
        return self._constraints[row]

    def __repr__(self) -> str:
        return f"AffineWarpConstraints({self._constraints})"

    def __and__(self, other: Constraints) -> "AffineWarpConstraints":
        return self._combined(other)

    def combine_with(self, additional_constraints: Constraints) -> "AffineWarpConstraints":
        """The constraints of both; `a & b` is the same.

        Raises:
            ValueError: The two differ in size, or fix one entry at different values.
        """
        return self._combined(additional_constraints)

    def _combined(self, other: Any) -> "AffineWarpConstraints":
        other = AffineWarpConstraints(other)
        if other.num_dim != self.num_dim:
            raise ValueError(f"{self} and {other} have different dimensions.")
        rows = zip(self._constraints, other.constraints, strict=True)
        pairs = [list(zip(left, right, strict=True)) for left, right in rows]
        if any(None not in pair and pair[0] != pair[1] for row in pairs for pair in row):
            raise ValueError(f"{self} and {other} fix an entry at different values.")
        return AffineWarpConstraints([[b if a is None else a for a, b in row] for row in pairs])

    @classmethod
    def _fixing(cls, num_dim: int, fixed: dict[tuple[int, int], Entry]) -> "AffineWarpConstraints":
        return cls([[fixed.get((i, j)) for j in range(num_dim + 1)] for i in range(num_dim)])

    @classmethod
    def no_constraints(cls, num_dim: int = 2) -> "AffineWarpConstraints":
        """Leaves every entry free."""
        return cls._fixing(num_dim, {})

    @classmethod
    def translation_2d(cls, x: Entry = None, y: Entry = None) -> "AffineWarpConstraints":
        """Fixes the translation along the given axes."""
        return cls._fixing(2, {(0, 2): x, (1, 2): y})

    @classmethod
    def translation_3d(
        cls, x: Entry = None, y: Entry = None, z: Entry = None
    ) -> "AffineWarpConstraints":
        """Fixes the translation along the given axes."""
        return cls._fixing(3, {(0, 3): x, (1, 3): y, (2, 3): z})

    @classmethod
    def scale_2d(cls, x: Entry = None, y: Entry = None) -> "AffineWarpConstraints":
        """Fixes the scale of the given axes."""
        return cls._fixing(2, {(0, 0): x, (1, 1): y})

    @classmethod
    def scale_3d(cls, x: Entry = None, y: Entry = None, z: Entry = None) -> "AffineWarpConstraints":
        """Fixes the scale of the given axes."""
        return cls._fixing(3, {(0, 0): x, (1, 1): y, (2, 2): z})

    @classmethod
    def shear_2d(cls, x: Entry = None, y: Entry = None) -> "AffineWarpConstraints":
        """Fixes the shear along the given axes."""
        return cls._fixing(2, {(0, 1): x, (1, 0): y})

    @classmethod
    def no_shear_2d(cls) -> "AffineWarpConstraints":
        """Leaves scale and translation free."""
        return cls.shear_2d(0, 0)

    @classmethod
    def no_shear_3d(cls) -> "AffineWarpConstraints":
        """Leaves scale and translation free."""
        return cls._fixing(3, {(i, j): 0 for i in range(3) for j in range(3) if i != j})
