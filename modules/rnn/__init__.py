"""Recurrent cores, and running them over sequences."""

from .core import RNNCore
from .initial_state import TrainableInitialState, trainable_initial_state

__all__ = ["RNNCore", "TrainableInitialState", "trainable_initial_state"]
