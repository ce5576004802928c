"""Recurrent cores."""

from .. import rnn
from .base import AbstractModule


class RNNCore(rnn.RNNCore, AbstractModule):
    """See `sestet.RNNCore`."""


class GRU(rnn.GRU, RNNCore):
    """See `sestet.GRU`."""


class HighwayCore(rnn.HighwayCore, RNNCore):
    """See `sestet.HighwayCore`."""


class LSTM(rnn.LSTM, RNNCore):
    """See `sestet.LSTM`."""


class BatchNormLSTM(rnn.BatchNormLSTM, RNNCore):
    """See `sestet.BatchNormLSTM`."""
