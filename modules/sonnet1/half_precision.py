"""Modules whose only difference is that optimizers may train their half-precision variables."""

import tensorflow as tf

from .. import rnn
from .._core.hints import Nest, Size
from ..layers import structure
from ..nets import convolutional
from ..rnn import initial_state
from ..rnn.arguments import State
from .base import AbstractModule
from .counterparts import stands_for
from .layers import TrainableVariable


class BatchApply(structure.BatchApply, AbstractModule):
    """See `sestet.BatchApply`."""


class Residual(structure.Residual, AbstractModule):
    """See `sestet.Residual`."""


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
