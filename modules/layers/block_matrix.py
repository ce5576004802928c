"""Laying vectors out as block-structured matrices."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from .._core import meshes
from .._core.hints import CustomGetter, TensorLike
from ..base import AbstractModule
from . import checks


class BlockTriangularMatrix(AbstractModule):
    """Turns each vector of a batch into a block-triangular matrix.

    The vector fills the entries that are not fixed at zero, a row of the whole matrix at a time.

    Args:
        block_shape: The height and width of a block.
        block_rows: The number of blocks along each side of the matrix.
        include_diagonal: Whether the blocks on the diagonal are filled.
        include_off_diagonal: Whether the blocks on one side of it are filled.
        upper: Whether that side is the upper one.

    >>> snt.BlockTriangularMatrix((1, 2), block_rows=2)([[1, 2, 3, 4, 5, 6]])[0].numpy()
    array([[1, 2, 0, 0],
           [3, 4, 5, 6]], dtype=int32)
    """

    def __init__(
        self,
        block_shape: Sequence[int],
        block_rows: int,
        include_diagonal: bool = True,
        include_off_diagonal: bool = True,
        upper: bool = False,
        name: str = "block_triangular_matrix",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if not (include_diagonal or include_off_diagonal):
            raise ValueError(
                f"{self.scope_name}: with neither include_diagonal nor include_off_diagonal there "
                "is nothing to fill."
            )
        if len(block_shape) != 2:
            raise ValueError(
                f"{self.scope_name}: block_shape must be (height, width), but got {block_shape!r}."
            )
        height, width = (checks.as_size(size, "a block's size", self) for size in block_shape)
        self._block_shape = height, width
        row, column = np.indices([checks.as_size(block_rows, "block_rows", self)] * 2)
        on_side = column > row if upper else column < row
        off_diagonal = on_side & bool(include_off_diagonal)
        self._filled_blocks = np.where(row == column, bool(include_diagonal), off_diagonal)
        filled = self._filled_blocks.repeat(height, axis=0).repeat(width, axis=1)
        # For each entry, its place in the vector counted from 1, or 0 if it stays zero.
        self._sources = filled.cumsum(dtype=np.int32).reshape(filled.shape) * filled

    def _build(self, vector: TensorLike) -> tf.Tensor:
        """Maps `[batch, input_size]` to `[batch, *output_shape]`."""
        vector = checks.as_tensor(vector)
        shape = [None, self.input_size]
        if not vector.shape.is_compatible_with(shape):
            raise ValueError(
                f"{self.scope_name} takes inputs of shape [batch, {self.input_size}], but got "
                f"{vector.shape}."
            )
        vector = meshes.whole_examples(meshes.ensure_shape(vector, shape))
        padded = tf.pad(vector, [[0, 0], [1, 0]])
        return tf.gather(padded, meshes.constant(self._sources), axis=1)

    @property
    def num_blocks(self) -> int:
        """The number of filled blocks."""
        return int(self._filled_blocks.sum())

    @property
    def block_shape(self) -> tuple[int, int]:
        """The height and width of a block."""
        return self._block_shape

    @property
    def block_size(self) -> int:
        """The number of entries in a block."""
        return self._block_shape[0] * self._block_shape[1]

    @property
    def input_size(self) -> int:
        """The length of an input vector."""
        return self.num_blocks * self.block_size

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of an output matrix."""
        return tuple(self._sources.shape)


class BlockDiagonalMatrix(BlockTriangularMatrix):
    """A `BlockTriangularMatrix` that fills only the blocks on the diagonal.

    >>> snt.BlockDiagonalMatrix((1, 2), block_rows=2)([[1, 2, 3, 4]])[0].numpy()
    array([[1, 2, 0, 0],
           [0, 0, 3, 4]], dtype=int32)
    """

    def __init__(
        self,
        block_shape: Sequence[int],
        block_rows: int,
        name: str = "block_diagonal_matrix",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(
            block_shape,
            block_rows,
            include_off_diagonal=False,
            name=name,
            custom_getter=custom_getter,
        )
