"""Weights by name: in TensorFlow's checkpoints, safetensors, `.npz` files and dicts."""

from typing import TYPE_CHECKING

from .. import _on_demand

if TYPE_CHECKING:
    from .files import describe, open_weights, write_weights
    from .loading import load_weights
    from .saving import save_weights

_on_demand.defer_imports()

__all__ = ["describe", "load_weights", "open_weights", "save_weights", "write_weights"]
