"""Names that other libraries have dropped, and that old programs or their libraries still use."""

import types
from typing import Any

import numpy as np
import wrapt


def _keras(keras: types.ModuleType) -> None:
    def apply(layer: Any, *args: object, **kwargs: object) -> object:
        return layer(*args, **kwargs)

    def predict_classes(model: Any, *args: object, **kwargs: object) -> np.ndarray:
        chances = model.predict(*args, **kwargs)
        return chances.argmax(-1) if chances.shape[-1] > 1 else (chances > 0.5).astype(np.int32)

    keras.layers.Layer.apply = apply
    keras.Sequential.predict_classes = predict_classes
    keras.Sequential.predict_proba = lambda model, *args, **kwargs: model.predict(*args, **kwargs)


def _networkx(networkx: types.ModuleType) -> None:
    """Graph Nets asks for the ordered graphs. Today's are all ordered."""
    for name in ("Graph", "DiGraph", "MultiGraph", "MultiDiGraph"):
        vars(networkx).setdefault(f"Ordered{name}", getattr(networkx, name))


def restore_on_import() -> None:
    """Arranges for the changes, without importing the libraries."""
    wrapt.register_post_import_hook(_keras, "tf_keras")
    wrapt.register_post_import_hook(_networkx, "networkx")
