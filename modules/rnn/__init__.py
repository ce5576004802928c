"""Recurrent cores, and running them over sequences."""

from .act import ACTCore
from .batch_norm_lstm import BatchNormLSTM
from .bidirectional import BidirectionalRNN
from .conv_lstm import Conv1DLSTM, Conv2DLSTM
from .core import RNNCore
from .deep import DeepRNN
from .dropout import (
    highway_core_with_recurrent_dropout,
    lstm_with_recurrent_dropout,
    lstm_with_zoneout,
)
from .gru import GRU
from .highway import HighwayCore
from .initial_state import TrainableInitialState, trainable_initial_state
from .lstm import LSTM, LSTMState
from .lstm_block import LSTMBlockCell
from .relational_memory import RelationalMemory
from .unroll import dynamic_unroll, static_unroll
from .vanilla import VanillaRNN
from .wrappers import ModelRNN, ResidualCore, RNNCellWrapper, SkipConnectionCore

__all__ = [
    "ACTCore",
    "BatchNormLSTM",
    "BidirectionalRNN",
    "Conv1DLSTM",
    "Conv2DLSTM",
    "DeepRNN",
    "GRU",
    "HighwayCore",
    "LSTM",
    "LSTMBlockCell",
    "LSTMState",
    "ModelRNN",
    "RNNCellWrapper",
    "RNNCore",
    "RelationalMemory",
    "ResidualCore",
    "SkipConnectionCore",
    "TrainableInitialState",
    "VanillaRNN",
    "dynamic_unroll",
    "highway_core_with_recurrent_dropout",
    "lstm_with_recurrent_dropout",
    "lstm_with_zoneout",
    "static_unroll",
    "trainable_initial_state",
]
