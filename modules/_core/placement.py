"""Which axis of a variable is split over which dimension of a mesh."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from . import roles
from .dtensors import Layout, Mesh, dtensor
from .hints import Weight

Spec: TypeAlias = tuple[str | None, ...]

SMALLEST_SPLIT = 8192  # A weight with fewer elements would save less than its communication costs.


class Placement(NamedTuple):
    """How a new variable is to lie on a mesh.

    Attributes:
        mesh: The mesh.
        spec: A dimension of the mesh, or None, for each axis of `shape`. None is the default.
        shape: The shape that the module has asked for, if that is what the variable stores.
        last_resort: The axes that are only split if no others are left.
        gathering: Wraps a variable that is split by default, so that no split reaches activations.
        is_kept: Whether a constructor makes it, so that its module may use it without asking again.
    """

    mesh: Mesh
    spec: Spec | None = None
    shape: tuple[int, ...] | None = None
    last_resort: tuple[int, ...] = (-1,)
    gathering: Callable[[Weight, Layout], Weight] | None = None
    is_kept: bool = False

    @classmethod
    def replicated(cls, mesh: Mesh) -> "Placement":
        """A copy on each device, whatever the shape."""
        return cls(mesh, (), ())

    def layout(self, shape: Sequence[int]) -> Layout:
        """The layout of the variable that is stored, which may have another shape than was asked.

        The leading axes of a `LayerStack` stay whole. The integers of `quantize` and the factors of
        LoRA get the default.
        """
        if not self._fits(shape):
            return Placement(self.mesh).layout(shape)
        asked = tuple(shape) if self.shape is None else self.shape
        spec = self._default_spec(asked) if self.spec is None else self.spec
        leading = [None] * (len(shape) - len(asked))
        return Layout([x or dtensor.UNSHARDED for x in (*leading, *spec)], self.mesh)

    def as_seen(self, weight: Weight, layout: Layout) -> Weight:
        """What modules and getters compute with. Only a split that a spec has asked for shows."""
        is_default = self.spec is None or not self._fits(weight.shape.as_list())
        if self.gathering is None or not is_default or layout.is_fully_replicated():
            return weight
        return self.gathering(weight, layout)

    def _fits(self, shape: Sequence[int]) -> bool:
        return not self.shape or tuple(shape[-len(self.shape) :]) == self.shape

    def _default_spec(self, shape: tuple[int, ...]) -> Spec:
        """Gives each dimension of the mesh, the largest first, the longest axis that it divides."""
        spec: list[str | None] = [None] * len(shape)
        if math.prod(shape) < SMALLEST_SPLIT:
            return tuple(spec)
        groups = roles.split_axes(self.last_resort, len(shape))
        axes = [axis for group in groups for axis in sorted(group, key=lambda x: -shape[x])]
        # Of equal dimensions the last comes first, since by custom the first splits the batch.
        for dimension in sorted(self.mesh.dim_names, key=self.mesh.dim_size)[::-1]:
            size = self.mesh.dim_size(dimension)
            fitting = [axis for axis in axes if spec[axis] is None and shape[axis] % size == 0]
            if fitting and size > 1:
                spec[fitting[0]] = dimension
        return tuple(spec)
