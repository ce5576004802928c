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
    """`sestet.RNNCore`, for Sonnet 1 programs.

    What follows holds for all cores. As in Sonnet 1.36, a trainable initial state does not take the
    regularizer of the variable scope.

    Unlike in Sonnet 1.36:

    - Eagerly and in `tf.function`, `initial_state(trainable=True)` outside any `_build` keeps one
      set of variables for each `name`, among the core's own. In graph mode each call makes new
      variables, as in 1.36.
    - Wrong shapes are also refused eagerly. 1.36 raised a `ValueError`, `IndexError` or
      `TypeError`, depending on the core. The error is an instance of each type that it raised
      there.
    - The constructor refuses bad sizes, initializer keys, layers and keep probabilities, with the
      same exception type. In 1.36 some failed at the first call.
    """

    initial_state = _ignoring_unknown_keywords(rnn.RNNCore.initial_state)


class VanillaRNN(rnn.VanillaRNN, RNNCore):
    """See `sestet.VanillaRNN`."""


class GRU(rnn.GRU, RNNCore):
    """See `sestet.GRU`."""

    _unroll = rnn.GRU._unroll


class HighwayCore(rnn.HighwayCore, RNNCore):
    """See `sestet.HighwayCore`."""


class LSTM(rnn.LSTM, RNNCore, opens_older_files=True):
    """`sestet.LSTM`, whose output peephole is by default added to the cell.

    Unlike in Sonnet 1.36:

    - A cell state of width 1 is a `ValueError`, here and in the other LSTMs. 1.36 broadcast it.
    """

    __init__ = with_defaults(rnn.LSTM.__init__, output_peephole="cell")
    _unroll = rnn.LSTM._unroll
    _upgrade = staticmethod(_keep_peephole_on_cell)


class LSTMBlockCell(rnn.LSTMBlockCell, RNNCore):
    """`sestet.LSTMBlockCell`, for Sonnet 1 programs.

    As in Sonnet 1.36, gradients ignore `cell_clip`.

    Unlike in Sonnet 1.36:

    - It uses plain ops instead of a fused kernel, so it works in every float type and under XLA.
    - It is an `RNNCore`, not an `RNNCellWrapper`.
    - Any name that is passed gives the scope `name/name`. In 1.36 a name passed by position named
      only the inner scope.
    """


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
    """`sestet.BatchNormLSTM`, with the defaults of this package's `BatchNorm` and `LSTM`.

    As in Sonnet 1.36, the moving statistics lie beside the core's scope, in `batch_norm_h`,
    `batch_norm_x` and `batch_norm_c`, so the core's custom getter does not see them.

    Unlike in Sonnet 1.36:

    - A hidden state with a batch of 1 is a `ValueError` if the inputs have more. 1.36 broadcast it.
    - With `max_unique_stats > 1`, the step counter is always a scalar integer. In 1.36 it was a
      `[batch, 1]` float in `zero_state`, and in the `initial_state` of `with_batch_norm_control`.
    - With `max_unique_stats > 1`, the updates run with the step. 1.36 collected update ops from
      inside a branch.
    """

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
    """`sestet.Conv2DLSTM`, for Sonnet 1 programs.

    What follows holds for `Conv1DLSTM` too. As in Sonnet 1.36, the core has two biases, and its
    layer norm has a scale and an offset for each position.

    Unlike in Sonnet 1.36:

    - `convolutions` is filled before the first call.
    - A stride or padding that changes the size is a `ValueError` that says so. In 1.36 a stride
      above 1 gave a wrong `output_size`, and then failed in an op.
    """


class RelationalMemory(rnn.RelationalMemory, RNNCore, opens_older_files=True):
    """`sestet.RelationalMemory`, which never learns its initial state.

    Unlike in Sonnet 1.36:

    - `initial_state` takes a `dtype`. In 1.36 the state was always float32.
    """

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
    """`sestet.DeepRNN`, whose `zero_state` is zeros whatever those of its cores are.

    Unlike in Sonnet 1.36:

    - Skip connections can join convolutional cores with different numbers of channels.
    - More states than recurrent cores are a `ValueError`. 1.36 ignored the rest.
    - A call takes keyword arguments, and gives each to the layers that take it.
    - A layer may be a `RelationalMemory`.
    """

    initial_state = _ignoring_unknown_keywords(rnn.DeepRNN.initial_state)
    _unroll = rnn.DeepRNN._unroll

    def zero_state(self, batch_size: Size, dtype: tf.DType) -> tuple[State, ...]:
        """Returns zeros in the form of each core's `zero_state`."""
        return _all_zeros(super().zero_state(batch_size, dtype))


class ACTCore(rnn.ACTCore, RNNCore, opens_older_files=True):
    """`sestet.ACTCore`, which takes no keywords, and whose `zero_state` is always zeros.

    Under XLA with `max_steps=0`, an example that needs over 100 repetitions gives NaN.

    Unlike in Sonnet 1.36:

    - The batch size need not be static, and states may have any rank.
    """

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
    """`sestet.BidirectionalRNN`, whose backward results by default start with the last input's.

    Unlike in Sonnet 1.36:

    - The length need not be static. A call takes `sequence_length`, and passes other keyword
      arguments on to the cores.
    """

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
