"""The functions and classes that a Keras file may name. Loading one can reach no other code."""

import functools
import importlib
import inspect
from collections.abc import Callable

import keras
import tensorflow as tf

from .. import initializers
from .._core.hints import Argument
from ..base import AbstractModule

_OF_TENSORFLOW = (
    *("cast", "clip_by_norm", "clip_by_value", "concat", "expand_dims", "identity", "norm"),
    *("one_hot", "pad", "reshape", "reverse", "squeeze", "stack", "stop_gradient", "tile"),
    "transpose",
)
_OF_SESTET = ("clip_gradient", "merge_leading_dims", "resampler", "scale_gradient")
_ACTIVATIONS = ("gelu", "silu", "tanh_gelu")
_PLAIN_GETTERS = ("non_trainable", "stop_gradient")
_REGISTERED = "registered:"

Named = Callable[..., Argument]


@functools.cache
def _built_in() -> dict[str, Named]:
    snt = importlib.import_module(__name__.partition(".")[0])
    sonnet1 = importlib.import_module(".sonnet1", snt.__name__)
    activations = importlib.import_module(".nets.architectures.activations", snt.__name__)

    def is_module(name: str, value: object) -> bool:
        return inspect.isclass(value) and issubclass(value, AbstractModule)

    def is_initializer(name: str, value: object) -> bool:
        return name.endswith("_initializer") and hasattr(value, "from_config")

    def is_function(name: str, value: object) -> bool:
        return inspect.isfunction(value) and name not in ("get", "serialize", "deserialize")

    spaces = [
        ("snt", snt, lambda name, value: is_module(name, value) or name in _OF_SESTET),
        ("snt.nets", snt.nets, is_module),
        ("snt.nets.activations", activations, lambda name, _: name in _ACTIVATIONS),
        ("snt.sonnet1", sonnet1, lambda name, value: is_module(name, value) or name in _OF_SESTET),
        ("snt.sonnet1.nets", sonnet1.nets, is_module),
        (
            "snt.custom_getters",
            snt.custom_getters,
            lambda name, _: name in _PLAIN_GETTERS,
        ),
        ("snt.initializers", initializers, lambda name, _: name in ("zeros", "ones")),
        ("tf", tf, lambda name, value: name in _OF_TENSORFLOW or is_initializer(name, value)),
        ("tf.compat.v1", tf.compat.v1, is_initializer),
        *((f"tf.{name}", getattr(tf, name), is_function) for name in ("nn", "math", "linalg")),
        ("keras.activations", keras.activations, is_function),
        ("keras.layers", keras.layers, lambda name, _: name.endswith("Cell")),
    ]
    return {
        f"{prefix}.{name}": value
        for prefix, space, is_wanted in spaces
        for name, value in sorted(vars(space).items())
        if not name.startswith("_") and is_wanted(name, value)
    }


def name_of(value: object) -> str | None:
    """The name under which `find` gives `value`, if it has one."""
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return None
    registered = keras.saving.get_registered_name(value)
    if keras.saving.get_registered_object(registered) is value:
        return _REGISTERED + registered
    return next((name for name, known in _built_in().items() if known is value), None)


def find(name: str) -> Named:
    """The function or class of a name."""
    key = name.removeprefix(_REGISTERED)
    found = _built_in().get(name) if key == name else keras.saving.get_registered_object(key)
    if found is None:
        raise ValueError(
            f"The file names {key!r}, which is neither built in nor registered. Import the code "
            "that defines it with @keras.saving.register_keras_serializable()."
        )
    return found
