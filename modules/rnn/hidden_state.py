"""The base of the vanilla RNN, the GRU and the highway core."""

import tensorflow as tf

from .._core import meshes
from .._core.hints import Argument
from ..layers.weighted import WeightedModule
from . import arguments
from .core import RNNCore


class HiddenStateCore(WeightedModule, RNNCore):
    """A core whose whole state is its last output."""

    def __init__(self, hidden_size: int, **options: Argument) -> None:
        super().__init__(**options)
        self._hidden_size = arguments.count(self, "hidden_size", hidden_size)

    def _product(self, values: tf.Tensor, key: str, rows: int) -> tf.Tensor:
        w = self._weight(key, "kernel", [rows, self._hidden_size], values.dtype)
        return meshes.whole_examples(tf.matmul(meshes.whole_examples(values), w))

    def _affine(self, hidden: tf.Tensor, weight_key: str, bias_key: str) -> tf.Tensor:
        product = self._product(hidden, weight_key, self._hidden_size)
        return product + self._weight(bias_key, "bias", [self._hidden_size], hidden.dtype)

    @property
    def state_size(self) -> tf.TensorShape:
        """The shape of one example's state."""
        return tf.TensorShape([self._hidden_size])

    @property
    def output_size(self) -> tf.TensorShape:
        """The shape of one example's output."""
        return tf.TensorShape([self._hidden_size])
