"""Modules that turn a few parameters into a grid of coordinates to sample at."""

import abc
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core import meshes
from ..._core.hints import Argument, CustomGetter, TensorLike
from ...base import AbstractModule, Module
from .. import checks
from .constraints import AffineWarpConstraints, Entry


class GridWarper(AbstractModule):
    """The base of modules that map each point of an output grid to a point in a source.

    A subclass defines `_create_features`, which gets `kwargs` and computes `psi` once, and
    `_build`, which combines `psi` with a batch of parameters.

    Args:
        source_shape: The size of the source, such as `(height, width)`.
        output_shape: The size of the grid. It has at most as many axes as the source.
        num_coeff: The number of parameters of a warp.

    >>> class Shift(snt.GridWarper):
    ...     def _create_features(self):
    ...         return np.arange(self.output_shape[0], dtype=np.float32)
    ...     def _build(self, inputs):
    ...         return (self.psi + inputs)[..., None]
    >>> Shift([8], [3], num_coeff=1, name="shift")(tf.constant([[0.5]])).numpy().ravel()
    array([0.5, 1.5, 2.5], dtype=float32)
    """

    def __init__(
        self,
        source_shape: Iterable[int],
        output_shape: Iterable[int],
        num_coeff: int,
        name: str | None,
        custom_getter: CustomGetter = None,
        **kwargs: Argument,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        self._source_shape = self._sizes(source_shape, "source_shape")
        self._output_shape = self._sizes(output_shape, "output_shape")
        if len(self._output_shape) > len(self._source_shape):
            raise errors.Error(
                f"{self.scope_name}: output_shape {self._output_shape} has more axes than "
                f"source_shape {self._source_shape}."
            )
        self._num_coeff = num_coeff
        self._psi = self._create_features(**kwargs)

    def _sizes(self, shape: Iterable[int], what: str) -> tuple[int, ...]:
        if not isinstance(shape, Iterable):
            raise TypeError(
                f"{self.scope_name}: {what} must list sizes, as in (height, width), but got "
                f"{shape!r}."
            )
        return tuple(checks.as_size(size, f"each entry of {what}", self) for size in shape)

    @abc.abstractmethod
    def _create_features(self, *args: Argument, **kwargs: Argument) -> Any:
        """Computes what does not depend on the parameters."""

    @property
    def n_coeff(self) -> int:
        """The number of parameters of a warp."""
        return self._num_coeff

    @property
    def psi(self) -> Any:
        """What `_create_features` returned."""
        return self._psi

    @property
    def source_shape(self) -> tuple[int, ...]:
        """The size of the source."""
        return self._source_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The size of the grid."""
        return self._output_shape


class AffineGridWarper(GridWarper):
    """Maps a regular grid into a source by affine transformations, for `resampler`.

    The transformation acts on coordinates that run from -1 to 1 across both the grid and the
    source. The result is in pixels of the source, x first.

    Args:
        source_shape: The size of the source, such as `(height, width)`.
        output_shape: The size of the grid. With fewer axes than the source, it lies in the middle.
        constraints: `AffineWarpConstraints` or their matrix. By default all entries are free.
        grid_order: How a grid with three axes lists its points, from the slowest axis to the
            fastest. With `"zyx"`, entry `[z, y, x]` belongs to the point `(x, y, z)`. `"yxz"` has
            the same shape and other contents, so such a grid requires the argument.

    >>> warper = snt.AffineGridWarper(source_shape=(5, 9), output_shape=(2, 3))
    >>> identity = tf.constant([[1.0, 0, 0, 0, 1, 0]])
    >>> warper(identity).numpy().tolist()
    [[[[0.0, 0.0], [4.0, 0.0], [8.0, 0.0]], [[0.0, 4.0], [4.0, 4.0], [8.0, 4.0]]]]
    """

    def __init__(
        self,
        source_shape: Iterable[int],
        output_shape: Iterable[int],
        constraints: AffineWarpConstraints | Iterable[Iterable[Entry]] | None = None,
        name: str | None = "affine_grid_warper",
        custom_getter: CustomGetter = None,
        grid_order: str | None = None,
    ) -> None:
        self._grid_order = grid_order
        super().__init__(
            source_shape,
            output_shape,
            0,
            name,
            constraints=constraints,
            custom_getter=custom_getter,
        )
        self._num_coeff = self._constraints.num_free_params

    def _create_features(
        self, constraints: AffineWarpConstraints | Iterable[Iterable[Entry]] | None
    ) -> list[Any]:
        num_dim = len(self._source_shape)
        if constraints is None:
            constraints = self._variant_of(AffineWarpConstraints).no_constraints(num_dim)
        elif not isinstance(constraints, AffineWarpConstraints):
            constraints = self._variant_of(AffineWarpConstraints)(constraints)
        if constraints.num_dim != num_dim:
            raise errors.Error(
                f"{self.scope_name}: the constraints are for {constraints.num_dim} dimensions, "
                f"but source_shape is {self._source_shape}."
            )
        if not constraints.num_free_params:
            raise errors.Error(
                f"{self.scope_name}: the constraints fix every entry. Leave one None to warp by."
            )
        self._constraints: AffineWarpConstraints = constraints
        return _features(self._source_shape, self._output_points(), constraints)

    def _output_points(self) -> np.ndarray:
        shape, order = self._output_shape, self._grid_order
        if order not in (None, "zyx", "yxz"):
            raise ValueError(
                f"{self.scope_name}: grid_order must be 'zyx' or 'yxz', but got {order!r}."
            )
        points = _points(shape, order or "zyx")
        if order is None and len(shape) > 2 and not np.array_equal(points, _points(shape, "yxz")):
            raise ValueError(
                f"{self.scope_name} needs to be told how to lay out a grid of shape {shape}. Pass "
                "grid_order='zyx' to index it as the source is, or grid_order='yxz' for a model "
                "that was trained with no order given."
            )
        return points

    def _build(self, inputs: tf.Tensor) -> tf.Tensor:
        """Maps `[batch, free entries]`, row by row, to `[batch, *output_shape, dimensions]`."""
        inputs = self._checked(inputs)
        return tf.cast(_warp(_widened(inputs), self._psi, self._output_shape), inputs.dtype)

    def _checked(self, inputs: TensorLike) -> tf.Tensor:
        inputs, count = checks.as_tensor(inputs), self._num_coeff
        if not inputs.dtype.is_floating:
            raise TypeError(f"{self.scope_name} takes float inputs, but got {inputs.dtype.name}.")
        if not inputs.shape.is_compatible_with([None, count]):
            error = errors.IncompatibleShapeError if inputs.shape.rank == 2 else ValueError
            raise error(
                f"{self.scope_name} takes inputs of shape [batch, {count}], one value for each "
                f"free entry of {self._constraints}, but got {inputs.shape}."
            )
        return meshes.ensure_shape(inputs, [None, count])

    @property
    def constraints(self) -> AffineWarpConstraints:
        """The fixed entries of the transformation."""
        return self._constraints

    def inverse(self, name: str | None = None) -> Module:
        """A module that takes the same inputs and maps the source's grid into the output.

        Sampling a glimpse at its result puts the glimpse back where it was taken from. It exists
        in two dimensions only.
        """
        if not len(self._source_shape) == len(self._output_shape) == 2:
            raise errors.NotSupportedError(
                f"{self.scope_name} maps {self._output_shape} into {self._source_shape}, but only "
                "a warp between two planes has an inverse."
            )
        psi = _features(self._output_shape, _points(self._source_shape), AffineWarpConstraints())
        name = name or f"{self.module_name}_inverse"
        return self._variant_of(Module)(functools.partial(self._warp_back, psi), name=name)

    def _warp_back(self, psi: list[Any], inputs: tf.Tensor) -> tf.Tensor:
        inputs = self._checked(inputs)
        free = iter(tf.unstack(_widened(inputs), axis=1))
        entries = [entry for row in self._constraints.constraints for entry in row]
        a, b, x, c, d, y = (next(free) if entry is None else float(entry) for entry in entries)
        zeros = tf.zeros_like(_widened(inputs[:, 0]))  # Gives fixed entries a batch axis.
        adjugate = [d, -b, b * y - d * x, -c, a, c * x - a * y]
        inverted = tf.stack([(entry + zeros) / (a * d - b * c) for entry in adjugate], axis=1)
        return tf.cast(_warp(inverted, psi, self._source_shape), inputs.dtype)


def _points(shape: tuple[int, ...], order: str = "zyx") -> np.ndarray:
    """The `[coordinates, points]` of a regular grid from -1 to 1, with x as the first row."""
    steps = [np.linspace(-1, 1, size) for size in shape]
    axes = np.meshgrid(*steps[::-1]) if order == "yxz" else np.meshgrid(*steps, indexing="ij")[::-1]
    return np.stack([axis.ravel() for axis in axes])


def _features(
    source_shape: tuple[int, ...], grid: np.ndarray, constraints: AffineWarpConstraints
) -> list[Any]:
    """Three lists joined into one, each with an item per coordinate, in pixels of the source.

    A coordinate's items are the `[free entries, points]` matrix that multiplies its parameters,
    what its fixed entries add at each point, and the source's center. An empty item is None.
    """
    points = np.zeros((len(source_shape) + 1, grid.shape[1]))
    points[: len(grid)] = grid
    points[-1] = 1
    centers = [(size - 1) / 2 for size in reversed(source_shape)]
    scaled, added = [], []
    for row, free, center in zip(constraints.constraints, constraints.mask, centers, strict=True):
        fixed = np.array([entry or 0 for entry in row], np.float64)
        scaled.append(center * points[list(free)] if any(free) else None)
        added.append(None if all(free) else center * fixed @ points)
    return [*scaled, *added, *centers]


def _warp(parameters: tf.Tensor, psi: list[Any], grid_shape: tuple[int, ...]) -> tf.Tensor:
    num_dim, dtype = len(psi) // 3, parameters.dtype
    coordinates, start = [], 0
    for axis in range(num_dim):
        scaled, added, center = psi[axis::num_dim]
        offset = meshes.constant(tf.constant(center if added is None else center + added, dtype))
        if scaled is None:
            coordinates.append(tf.zeros_like(parameters[:, :1]) + offset)
        else:
            own = parameters[:, start : start + len(scaled)]
            coordinates.append(tf.matmul(own, meshes.constant(tf.constant(scaled, dtype))) + offset)
            start += len(scaled)
    grid = tf.reshape(tf.stack(coordinates, axis=-1), [-1, *grid_shape, num_dim])
    grid.set_shape([parameters.shape[0], *grid_shape, num_dim])
    return grid


def _widened(tensor: tf.Tensor) -> tf.Tensor:
    """`tensor` in float32 or wider: 16 bits are too few for sums of pixel coordinates."""
    return tf.cast(tensor, tf.float64 if tensor.dtype == tf.float64 else tf.float32)
