"""Recurrent cores. Their `initial_state` ignores keywords that it does not know."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .. import rnn
from .._core.hints import Argument, Nest, Scalar, Size, TensorLike
from ..rnn import batch_norm_lstm, conv_lstm, dropout, wrappers
from ..rnn.arguments import State
from .base import AbstractModule
from .counterparts import stands_for, with_defaults


def _ignoring_unknown_keywords(method: Callable[..., State]) -> Any:
    known = inspect.signature(method).parameters

    @functools.wraps(method)
    def lenient(self: rnn.RNNCore, *args: Argument, **kwargs: Argument) -> State:
        return method(self, *args, **{key: kwargs[key] for key in kwargs if key in known})

    rest = inspect.Parameter("unused_kwargs", inspect.Parameter.VAR_KEYWORD)
    lenient.__signature__ = inspect.Signature([*known.values(), rest])  # type: ignore[attr-defined]
    return lenient


def _all_zeros(state: State) -> State:
    return tf.nest.map_structure(tf.zeros_like, state)


def _keep_peephole_on_cell(attributes: dict[str, Any]) -> None:
    attributes["_output_peephole"] = "cell"


class RNNCore(rnn.RNNCore, AbstractModule):
    """See `sestet.RNNCore`."""

    initial_state = _ignoring_unknown_keywords(rnn.RNNCore.initial_state)


class VanillaRNN(rnn.VanillaRNN, RNNCore):
    """See `sestet.VanillaRNN`."""


class GRU(rnn.GRU, RNNCore):
    """See `sestet.GRU`."""

    _unroll = rnn.GRU._unroll


class HighwayCore(rnn.HighwayCore, RNNCore):
    """See `sestet.HighwayCore`."""


class LSTM(rnn.LSTM, RNNCore, opens_older_files=True):
    """`sestet.LSTM`, whose output peephole is by default added to the cell."""

    __init__ = with_defaults(rnn.LSTM.__init__, output_peephole="cell")
    _unroll = rnn.LSTM._unroll
    _upgrade = staticmethod(_keep_peephole_on_cell)


class LSTMBlockCell(rnn.LSTMBlockCell, RNNCore):
    """See `sestet.LSTMBlockCell`."""


class ResidualCore(rnn.ResidualCore, RNNCore):
    """See `sestet.ResidualCore`."""


class SkipConnectionCore(rnn.SkipConnectionCore, RNNCore):
    """See `sestet.SkipConnectionCore`."""


class ZoneoutWrapper(dropout.ZoneoutWrapper, RNNCore):
    """See `sestet.lstm_with_zoneout`."""


class CoreWithExtraBuildArgs(wrappers.CoreWithExtraBuildArgs, RNNCore):
    """A core with some arguments of its calls bound."""


class IndexedStatsBatchNorm(batch_norm_lstm.IndexedStatsBatchNorm, AbstractModule):
    """Holds this package's `BatchNorm` for each step."""


class BatchNormLSTM(rnn.BatchNormLSTM, RNNCore, opens_older_files=True):
    """`sestet.BatchNormLSTM`, with the defaults of this package's `BatchNorm` and `LSTM`."""

    CoreWithExtraBuildArgs = CoreWithExtraBuildArgs
    IndexedStatsBatchNorm = IndexedStatsBatchNorm
    __init__ = with_defaults(rnn.BatchNormLSTM.__init__, output_peephole="cell")
    _build = with_defaults(rnn.BatchNormLSTM._build, test_local_stats=True)
    with_batch_norm_control = with_defaults(
        rnn.BatchNormLSTM.with_batch_norm_control, test_local_stats=True
    )
    initial_state = _ignoring_unknown_keywords(rnn.BatchNormLSTM.initial_state)
    _upgrade = staticmethod(_keep_peephole_on_cell)


class ConvLSTM(conv_lstm.ConvLSTM, RNNCore):
    """See `sestet.Conv2DLSTM`."""


class Conv1DLSTM(rnn.Conv1DLSTM, ConvLSTM):
    """See `sestet.Conv1DLSTM`."""


class Conv2DLSTM(rnn.Conv2DLSTM, ConvLSTM):
    """See `sestet.Conv2DLSTM`."""


class RelationalMemory(rnn.RelationalMemory, RNNCore, opens_older_files=True):
    """`sestet.RelationalMemory`, which never learns its initial state."""

    def initial_state(  # type: ignore[override]
        self,
        batch_size: Size,
        trainable: bool | tf.DType = False,
        dtype: tf.DType = tf.float32,
        **unused_kwargs: object,
    ) -> tf.Tensor:
        """Returns identity matrices, whatever `trainable` says."""
        dtype = trainable if isinstance(trainable, tf.DType) else dtype
        return super().initial_state(batch_size, dtype=dtype)


class DeepRNN(rnn.DeepRNN, RNNCore, opens_older_files=True):
    """`sestet.DeepRNN`, whose `zero_state` is zeros whatever those of its cores are."""

    initial_state = _ignoring_unknown_keywords(rnn.DeepRNN.initial_state)
    _unroll = rnn.DeepRNN._unroll

    def zero_state(self, batch_size: Size, dtype: tf.DType) -> tuple[State, ...]:
        """Returns zeros in the form of each core's `zero_state`."""
        return _all_zeros(super().zero_state(batch_size, dtype))


class ACTCore(rnn.ACTCore, RNNCore, opens_older_files=True):
    """`sestet.ACTCore`, which takes no keywords, and whose `zero_state` is always zeros."""

    def _build(self, x: TensorLike, prev_state: State) -> Nest:  # type: ignore[override]
        """Ponders on `[batch, features]` inputs; returns the output and the next state."""
        return super()._build(x, prev_state)

    def zero_state(self, batch_size: Size, dtype: tf.DType) -> State:
        """Returns zeros in the form of the wrapped core's `zero_state`."""
        return _all_zeros(super().zero_state(batch_size, dtype))


class ModelRNN(rnn.ModelRNN, RNNCore, opens_older_files=True):
    """`sestet.ModelRNN`, which takes no keywords."""

    def _build(self, inputs: Nest, prev_state: State) -> Nest:  # type: ignore[override]
        """Returns `model(prev_state)`, as the output and as the next state."""
        return super()._build(inputs, prev_state)


class BidirectionalRNN(rnn.BidirectionalRNN, AbstractModule, opens_older_files=True):
    """`sestet.BidirectionalRNN`, whose backward results by default start with the last input's."""

    __init__ = with_defaults(rnn.BidirectionalRNN.__init__, backward_order="computation")

    @staticmethod
    def _upgrade(attributes: dict[str, Any]) -> None:
        attributes["_backward_order"] = "computation"


class RNNCellWrapper(rnn.RNNCellWrapper, RNNCore):
    """See `sestet.RNNCellWrapper`."""


@stands_for(wrappers.wrap_rnn_cell_class)
def wrap_rnn_cell_class(cell_class: type) -> type[rnn.RNNCellWrapper]:
    """Returns a core class with the name and the constructor arguments of `cell_class`."""
    return wrappers.wrap_rnn_cell_class(cell_class, RNNCellWrapper)


class RecurrentDropoutWrapper(dropout.RecurrentDropoutWrapper, RNNCore, opens_older_files=True):
    """Recurrent dropout, where only `initial_state` draws masks."""

    def zero_state(self, batch_size: Size, dtype: tf.DType) -> State:
        """Returns zeros, for the masks too, so that they drop everything."""
        return rnn.RNNCore.zero_state(self, batch_size, dtype)


@stands_for(rnn.lstm_with_recurrent_dropout)
def lstm_with_recurrent_dropout(
    hidden_size: int, keep_prob: Scalar = 0.5, **kwargs: Argument
) -> tuple[rnn.RNNCore, LSTM]:
    """See `sestet.lstm_with_recurrent_dropout`."""
    lstm = LSTM(hidden_size, **kwargs)
    return RecurrentDropoutWrapper(lstm, rnn.LSTMState(keep_prob, None)), lstm


@stands_for(rnn.highway_core_with_recurrent_dropout)
def highway_core_with_recurrent_dropout(
    hidden_size: int, num_layers: int, keep_prob: Scalar = 0.5, **kwargs: Argument
) -> tuple[rnn.RNNCore, HighwayCore]:
    """See `sestet.highway_core_with_recurrent_dropout`."""
    highway = HighwayCore(hidden_size, num_layers, **kwargs)
    return RecurrentDropoutWrapper(highway, keep_prob), highway


@stands_for(rnn.lstm_with_zoneout)
def lstm_with_zoneout(
    hidden_size: int, keep_prob_c: Scalar = 0.5, keep_prob_h: Scalar = 0.95, **kwargs: Argument
) -> tuple[rnn.RNNCore, rnn.RNNCore]:
    """See `sestet.lstm_with_zoneout`."""
    return dropout.with_zoneout(LSTM(hidden_size, **kwargs), keep_prob_c, keep_prob_h)
