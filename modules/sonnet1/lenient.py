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
    """See `sestet.BatchApply`."""


class Residual(structure.Residual, AbstractModule):
    """See `sestet.Residual`."""


class MergeDims(structure.MergeDims, AbstractModule):
    """See `sestet.MergeDims`."""


class SelectInput(structure.SelectInput, AbstractModule):
    """See `sestet.SelectInput`."""


class SliceByDim(structure.SliceByDim, AbstractModule):
    """See `sestet.SliceByDim`."""


class TileByDim(structure.TileByDim, AbstractModule):
    """See `sestet.TileByDim`."""


class BatchReshape(reshape.BatchReshape, AbstractModule):
    """See `sestet.BatchReshape`."""


class BatchFlatten(reshape.BatchFlatten, BatchReshape):
    """See `sestet.BatchFlatten`."""


class FlattenTrailingDimensions(reshape.FlattenTrailingDimensions, BatchReshape):
    """See `sestet.FlattenTrailingDimensions`."""


class MovingAverage(normalization.MovingAverage, AbstractModule):
    """See `sestet.MovingAverage`."""


class VectorQuantizer(quantizers.VectorQuantizer, AbstractModule):
    """See `sestet.nets.VectorQuantizer`."""


class MultiheadAttention(attention.MultiheadAttention, AbstractModule):
    """The attention of `TransformerTower`."""


class ConvCompressor(compressors.ConvCompressor, AbstractModule):
    """Compresses memories with a convolution."""


class Dilation(convolutional.Dilation, AbstractModule):
    """See `sestet.nets.Dilation`."""


class TrainableInitialState(rnn.TrainableInitialState, AbstractModule):
    """See `sestet.TrainableInitialState`."""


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
