"""`tf.keras`, `tf.layers` and `tf.nn.rnn_cell`, which went with Keras 2 and live in tf-keras."""

import functools
from typing import Any

import tensorflow as tf

from . import _tf_internals
from .namespaces import Lazy, Namespace, from_extra, is_installed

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


def keras() -> Namespace:
    """`tf.keras`."""
    return Namespace("tensorflow.keras", {}, _keras_member)


def layers() -> Namespace:
    """`tf.layers`."""
    find = functools.partial(_member, _KERAS + ".__internal__.legacy.layers", "tf.layers")
    return Namespace("tensorflow.layers", {}, find)


def rnn_cell() -> Namespace:
    """`tf.nn.rnn_cell`. A program that writes its own cells needs no extra."""
    bases = {n: Lazy(functools.partial(cell_class, n)) for n in ("LSTMStateTuple", "RNNCell")}
    find = functools.partial(_member, _CELLS, "tf.nn.rnn_cell")
    return Namespace("tensorflow.nn.rnn_cell", bases, find)
