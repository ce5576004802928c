"""Picking among inputs, and slicing or repeating along chosen axes."""

import numbers
from collections.abc import Callable, Sequence

import tensorflow as tf

from ..._core import meshes, runtime_checks
from ..._core.hints import CustomGetter, Nest, Size, TensorLike
from ...base import AbstractModule
from .. import checks
from ..shapes import known_rank


def _on_whole(op: Callable[..., tf.Tensor], inputs: tf.Tensor, *arguments: Nest) -> tf.Tensor:
    """The op's result. On a mesh, neither it nor its gradient can run along a split axis."""
    outputs = op(meshes.replicated(inputs, gradient_too=True), *arguments)
    return meshes.replicated(outputs, gradient_too=True)


class _ByDim(AbstractModule):
    """Base of modules that have settings for some axes and leave the others alone."""

    _OUT_OF_RANGE: type[Exception]

    def __init__(self, dims: Sequence[int], name: str, custom_getter: CustomGetter = None) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        self._dims = self._as_list(dims, "dims")
        if len(set(self._dims)) < len(self._dims):
            raise ValueError(f"{self.scope_name}: dims names an axis twice: {self._dims}.")

    def _as_list(self, values: Sequence[Size] | tf.Tensor, what: str) -> list[Size]:
        if not hasattr(values, "__len__"):
            raise TypeError(f"{self.scope_name}: {what} must be a list, but got {values!r}.")
        return list(tf.unstack(values) if tf.is_tensor(values) else values)

    def _one_per_dim(self, values: Sequence[Size] | tf.Tensor, what: str) -> list[Size]:
        listed = self._as_list(values, what)
        if len(listed) != len(self._dims):
            raise ValueError(
                f"{self.scope_name}: {what} needs one entry for each of dims {self._dims}, but is "
                f"{listed}."
            )
        return listed

    def _for_all_axes(self, inputs: tf.Tensor, values: list[Size], default: int) -> list[Size]:
        """`values` at the chosen axes of `inputs`, and `default` at the others."""
        rank = known_rank(inputs, self.scope_name)
        if not all(-rank <= dim < rank for dim in self._dims):
            raise self._OUT_OF_RANGE(
                f"{self.scope_name}: dims is {self._dims}, but the input has shape {inputs.shape}."
            )
        chosen = {dim % rank: value for dim, value in zip(self._dims, values, strict=True)}
        if len(chosen) < len(values):
            raise ValueError(
                f"{self.scope_name}: dims {self._dims} names an axis of shape {inputs.shape} twice."
            )
        return [chosen.get(axis, default) for axis in range(rank)]


class SliceByDim(_ByDim):
    """Slices some axes of a tensor, and keeps the others whole.

    Args:
        dims: The axes to slice.
        begin: For each of them, where the slice starts: an integer or a scalar tensor.
        size: For each of them, its length; -1 goes to the end.

    >>> snt.SliceByDim(dims=[1], begin=[1], size=[2])([[0, 1, 2, 3]]).numpy().tolist()
    [[1, 2]]
    """

    _OUT_OF_RANGE = ValueError

    def __init__(
        self,
        dims: Sequence[int],
        begin: Sequence[Size],
        size: Sequence[Size],
        name: str = "slice_by_dim",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(dims, name, custom_getter=custom_getter)
        self._begin = self._one_per_dim(begin, "begin")
        self._size = self._one_per_dim(size, "size")

    def _build(self, inputs: TensorLike) -> tf.Tensor:
        """Returns the slice of `inputs`."""
        inputs = checks.as_tensor(inputs)
        begin = self._for_all_axes(inputs, self._begin, 0)
        outputs = _on_whole(tf.slice, inputs, begin, self._for_all_axes(inputs, self._size, -1))
        if not (tf.inside_function() and any(map(tf.is_tensor, begin))):
            return outputs
        # The op checks this itself, except under XLA, which moves such a slice back inside.
        starts = tf.stack([tf.cast(each, tf.int32) for each in begin])
        fits = tf.reduce_all((starts >= 0) & (starts + tf.shape(outputs) <= tf.shape(inputs)))
        problem = f"{self.scope_name}: the slice reaches outside the input. It begins at"
        return runtime_checks.checked(outputs, fits, problem, starts)


class TileByDim(_ByDim):
    """Repeats a tensor along some of its axes.

    Args:
        dims: The axes to repeat along.
        multiples: For each of them, the number of copies: an integer or a scalar tensor.

    >>> snt.TileByDim(dims=[1], multiples=[2])([[0, 1]]).numpy().tolist()
    [[0, 1, 0, 1]]
    """

    _OUT_OF_RANGE = IndexError

    def __init__(
        self,
        dims: Sequence[int],
        multiples: Sequence[Size],
        name: str = "tile_by_dim",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(dims, name, custom_getter=custom_getter)
        self._multiples = [
            each if tf.is_tensor(each) else checks.as_size(each, "a multiple", self)
            for each in self._one_per_dim(multiples, "multiples")
        ]

    def _build(self, inputs: TensorLike) -> tf.Tensor:
        """Returns `inputs`, tiled."""
        inputs = checks.as_tensor(inputs)
        return _on_whole(tf.tile, inputs, self._for_all_axes(inputs, self._multiples, 1))


class SelectInput(AbstractModule):
    """Returns some of its arguments, in any order. It routes tensors within a `Sequential`.

    Args:
        idx: The position of one argument, or nested lists of positions, which give nested tuples.

    >>> [int(x) for x in snt.SelectInput([2, 0])(10, 11, 12)]
    [12, 10]
    """

    def __init__(
        self, idx: Nest, name: str = "select_input", custom_getter: CustomGetter = None
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        self._idx = self._checked(idx)

    def _checked(self, idx: object) -> Nest:
        if isinstance(idx, (list, tuple)):
            return tuple(self._checked(each) for each in idx)
        if not isinstance(idx, numbers.Integral):
            raise TypeError(
                f"{self.scope_name}: idx must be an integer or nested lists of them, but has "
                f"{idx!r}."
            )
        return int(idx)

    def _build(self, *inputs: TensorLike) -> Nest:
        """Returns the selected ones among `inputs`, as tensors."""
        if not all(0 <= index < len(inputs) for index in tf.nest.flatten(self._idx)):
            raise ValueError(
                f"{self.scope_name}: idx is {self._idx}, but the inputs have the positions 0 to "
                f"{len(inputs) - 1}."
            )
        return tf.nest.map_structure(
            lambda index: tf.identity(checks.as_tensor(inputs[index])), self._idx
        )
