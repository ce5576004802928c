"""Weights by name, in TensorFlow 1 checkpoints and safetensors files."""

from .files import describe
from .weights import load_weights, save_weights

__all__ = ["describe", "load_weights", "save_weights"]
