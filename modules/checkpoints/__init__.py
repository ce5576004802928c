"""Weights by name: in TensorFlow's checkpoints, safetensors, `.npz` files and dicts."""

from .. import _on_demand
from .files import describe, open_weights, write_weights
from .loading import load_weights
from .saving import save_weights

_on_demand.offer_files(__name__)

__all__ = ["describe", "load_weights", "open_weights", "save_weights", "write_weights"]
