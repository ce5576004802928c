"""`tf.keras`, `tf.layers` and `tf.nn.rnn_cell`, which went with Keras 2 and live in tf-keras."""

import functools
from typing import Any

import tensorflow as tf

from . import _tf_internals
from .namespaces import Finder, Lazy, Namespace, from_extra, is_installed

_KERAS = "tf_keras.api._v1.keras"
_CELLS = _KERAS + ".__internal__.legacy.rnn_cell"
# The parts of Keras 3 that work in a graph.
_WITHOUT_LAYERS = ("activations", "datasets", "initializers", "utils")


def _member(module: str, path: str, name: str) -> Any:
    return getattr(from_extra(module, f"{path}.{name}"), name)


def _keras_member(name: str) -> object:
    if name in _WITHOUT_LAYERS and not is_installed("tf_keras"):
        return getattr(tf.keras, name)
    return _member(_KERAS, "tf.keras", name)


def cell_class(name: str) -> type:
    """A class of `rnn_cell`: tf-keras's if that is installed, or else TensorFlow's private copy."""
    if is_installed("tf_keras"):
        return _member(_CELLS, "tf.nn.rnn_cell", name)
    return getattr(_tf_internals.rnn_cell_impl, name)


class _Mirror(Namespace):
    """Has the names of a module of tf-keras, which is not imported until one is used."""

    def __init__(self, path: str, module: str, find: Finder | None = None) -> None:
        find = find or functools.partial(_member, module, f"tf.{path}")
        internal = Lazy(lambda: _member(module, f"tf.{path}", "__internal__"))
        super().__init__(f"tensorflow.{path}", {"__internal__": internal}, find)
        self._load = functools.partial(from_extra, module, f"tf.{path}")
        del self.__all__

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":  # For `import *`.
            return [each for each in dir(self._load()) if not each.startswith("_")]
        return super().__getattr__(name)

    def __dir__(self) -> list[str]:
        return getattr(self, "__all__", [])


def keras() -> Namespace:
    """`tf.keras`."""
    return _Mirror("keras", _KERAS, _keras_member)


def keras_of_version_2() -> Namespace:
    """`tf.compat.v2.keras`, which was Keras 2 as well."""
    return _Mirror("compat.v2.keras", "tf_keras.api._v2.keras")


def layers() -> Namespace:
    """`tf.layers`."""
    return _Mirror("layers", _KERAS + ".__internal__.legacy.layers")


def homes_of_private(path: str) -> list[str]:
    """Where to look for what was `tensorflow.python.keras...`; nowhere for any other path.

    TensorFlow still has that folder, but its classes do not mix with those of `tf.keras`.
    """
    rest = f"{path}.".removeprefix("tensorflow.python.keras.")
    if rest == f"{path}." or not is_installed("tf_keras"):
        return []
    return [f"{home}.{rest}".rstrip(".") for home in ("tensorflow.keras", "tf_keras.src")]


def rnn_cell() -> Namespace:
    """`tf.nn.rnn_cell`. A program that writes its own cells needs no extra."""
    bases = {n: Lazy(functools.partial(cell_class, n)) for n in ("LSTMStateTuple", "RNNCell")}
    find = functools.partial(_member, _CELLS, "tf.nn.rnn_cell")
    return Namespace("tensorflow.nn.rnn_cell", bases, find)
