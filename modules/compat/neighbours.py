"""Names that other libraries have dropped, and that old programs or their libraries still use."""

import types
from typing import Any

import wrapt


def _keras(keras: types.ModuleType) -> None:
    def apply(layer: Any, *args: object, **kwargs: object) -> object:
        return layer(*args, **kwargs)

    if not hasattr(keras.layers.Layer, "apply"):
        keras.layers.Layer.apply = apply


def _networkx(networkx: types.ModuleType) -> None:
    """Graph Nets asks for the ordered graphs. Today's are all ordered."""
    for name in ("Graph", "DiGraph", "MultiGraph", "MultiDiGraph"):
        vars(networkx).setdefault(f"Ordered{name}", getattr(networkx, name))


def restore_on_import() -> None:
    """Arranges for the changes, without importing the libraries."""
    wrapt.register_post_import_hook(_keras, "tf_keras")
    wrapt.register_post_import_hook(_networkx, "networkx")
