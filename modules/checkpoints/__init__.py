"""Weights by name: in TensorFlow's checkpoints, safetensors, `.npz` files and dicts."""

from .copying import copy_variables
from .files import describe, open_weights, write_weights
from .loading import load_weights
from .saving import save_weights

__all__ = [
    "copy_variables",
    "describe",
    "load_weights",
    "open_weights",
    "save_weights",
    "write_weights",
]
