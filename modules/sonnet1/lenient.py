"""Modules that differ only in having none of the refusals that Sonnet 1.36 lacked.

For example, they ignore Keras's masks, and optimizers may train their half-precision variables.
"""

import tensorflow as tf

from .. import rnn
from .._core.hints import Nest, Size
from ..layers import normalization, reshape, structure
from ..nets import convolutional, quantizers
from ..nets.transformer import attention, compressors
from ..rnn import initial_state
from ..rnn.arguments import State
from .base import AbstractModule
from .counterparts import stands_for
from .layers import TrainableVariable


class BatchApply(structure.BatchApply, AbstractModule):
    """`sestet.BatchApply`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - The constructor raises the `TypeError` for an argument that is not callable. 1.36 failed at
      the first call.
    """


class Residual(structure.Residual, AbstractModule):
    """`sestet.Residual`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - The constructor raises the `TypeError` for an argument that is not callable. 1.36 failed at
      the first call.
    """


class MergeDims(structure.MergeDims, AbstractModule):
    """`sestet.MergeDims`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - A `start` before the first axis is a `ValueError` instead of a `TypeError`.
    """


class SelectInput(structure.SelectInput, AbstractModule):
    """See `sestet.SelectInput`."""


class SliceByDim(structure.SliceByDim, AbstractModule):
    """`sestet.SliceByDim`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - Naming one axis twice, once from each end, is a `ValueError`.
    - The vectors may be tensors. In 1.36 that was a `TypeError`.
    """


class TileByDim(structure.TileByDim, AbstractModule):
    """`sestet.TileByDim`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - Naming one axis twice, once from each end, is a `ValueError`.
    - The vectors may be tensors. In 1.36 that was a `TypeError`.
    """


class BatchReshape(reshape.BatchReshape, AbstractModule):
    """See `sestet.BatchReshape`."""


class BatchFlatten(reshape.BatchFlatten, BatchReshape):
    """See `sestet.BatchFlatten`."""


class FlattenTrailingDimensions(reshape.FlattenTrailingDimensions, BatchReshape):
    """See `sestet.FlattenTrailingDimensions`."""


class MovingAverage(normalization.MovingAverage, AbstractModule):
    """`sestet.MovingAverage`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - It works in every mode and float type. 1.36 needed a graph and float32.
    - `reset` before the first call is a `NotConnectedError` instead of an `AttributeError`.
    """


class VectorQuantizer(quantizers.VectorQuantizer, AbstractModule):
    """`sestet.nets.VectorQuantizer`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - Inputs may be float16, bfloat16 or float64, which were a `TypeError`. The codebook stays
      float32, and the results have the type of the inputs.
    - Every call reads the codebook through the custom getters. 1.36 read it once, in the
      constructor.
    - `num_embeddings=0` is a `ValueError`.
    """


class MultiheadAttention(attention.MultiheadAttention, AbstractModule):
    """The attention of `TransformerTower`."""


class ConvCompressor(compressors.ConvCompressor, AbstractModule):
    """Compresses memories with a convolution."""


class Dilation(convolutional.Dilation, AbstractModule):
    """`sestet.nets.Dilation`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - The constructor raises the `ValueError` for an unknown `model_size`, instead of the first
      call.
    """


class TrainableInitialState(rnn.TrainableInitialState, AbstractModule):
    """`sestet.TrainableInitialState`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - The batch size need not be static, and the state may hold NumPy arrays.
    - It does not warn of deprecation.
    """


@stands_for(rnn.trainable_initial_state)
def trainable_initial_state(
    batch_size: Size,
    state_size: Nest,
    dtype: tf.DType,
    initializers: Nest = None,
    regularizers: Nest = None,
    name: str | None = None,
) -> State:
    """See `sestet.trainable_initial_state`."""
    options = initializers, regularizers, name or "initial_state", TrainableVariable
    rows = initial_state.learned_rows(state_size, dtype, *options)
    return initial_state.tile_rows([row() for row in rows], batch_size, state_size)
