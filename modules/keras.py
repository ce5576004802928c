"""`import sestet.keras` lets `keras.models.load_model` open models that hold modules.

It registers the layer of `as_keras_layer` with Keras, which `import sestet` leaves untouched.
"""

from .interop import module_layer as _module_layer  # noqa: F401

__all__: list[str] = []
