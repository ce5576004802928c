"""The multi-layer perceptron."""

import functools
from collections.abc import Callable, Iterable

import tensorflow as tf

from .._core import flags, noise
from .._core.hints import CustomGetter, Flag, Scalar, StaticShape
from .._core.private_tf import tf_ops
from ..base import Transposable
from ..layers.linear import Linear
from ..layers.weighted import ByKey, WeightedModule
from ..util import scope_of


class MLP(WeightedModule, Transposable):
    """`Linear` layers, named `linear_0` and so on, with an activation between them.

    Args:
        output_sizes: The output size of each layer.
        activation: The function between the layers.
        activate_final: Whether the last layer has one after it too.
        use_bias: Whether the layers have biases.
        use_dropout: Whether there is dropout before each activation, in training.

    >>> snt.nets.MLP([16, 2])(tf.ones([5, 3])).shape
    TensorShape([5, 2])
    """

    def __init__(
        self,
        output_sizes: Iterable[int | Callable[[], int]],
        activation: Callable[[tf.Tensor], tf.Tensor] = tf.nn.relu,
        activate_final: bool = False,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        use_bias: bool = True,
        use_dropout: bool = False,
        custom_getter: CustomGetter = None,
        name: str | None = "mlp",
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            keys=self.get_possible_initializer_keys(use_bias),
            custom_getter=custom_getter,
            name=name,
        )
        if not isinstance(output_sizes, Iterable):
            raise TypeError(
                f"{self.scope_name}: output_sizes must list a size for each layer, as in "
                f"[{output_sizes!r}], but got {output_sizes!r}."
            )
        self._output_sizes = tuple(output_sizes)
        if not self._output_sizes:
            raise ValueError(f"{self.scope_name}: output_sizes is empty. Give at least one size.")
        if not callable(activation):
            raise TypeError(
                f"{self.scope_name}: activation must be a function, such as tf.nn.relu or "
                f"tf.identity, but got {activation!r}."
            )
        self._activation = activation
        self._activate_final = activate_final
        self._use_bias = use_bias
        self._use_dropout = use_dropout
        with scope_of(self):
            linear = self._variant_of(Linear)
            self._layers = [
                linear(size, use_bias, name=f"linear_{index}", **self._weight_options())
                for index, size in enumerate(self._output_sizes)
            ]

    @classmethod
    def get_possible_initializer_keys(cls, use_bias: bool = True) -> set[str]:
        """Those of `Linear`."""
        return Linear.get_possible_initializer_keys(use_bias)

    def _build(
        self, inputs: tf.Tensor, is_training: Flag | None = None, dropout_keep_prob: Scalar = 0.5
    ) -> tf.Tensor:
        """Maps `[batch, ..., input size]` to `[batch, ..., output_sizes[-1]]`.

        `is_training` and `dropout_keep_prob` only matter with dropout, and then `is_training` is
        required. Either may be a tensor.
        """
        outputs, last = inputs, self._layers[-1]
        if self._use_dropout:
            is_training = flags.required(is_training, self.scope_name)
        for layer in self._layers:
            outputs = layer(outputs)
            if layer is not last or self._activate_final:
                if self._use_dropout:
                    outputs = noise.dropout(outputs, _rate(dropout_keep_prob, outputs), is_training)
                outputs = tf_ops.activate(self._activation, outputs)
        return outputs

    @property
    def layers(self) -> list[Linear]:
        """The `Linear` layers."""
        return self._layers

    @property
    def output_sizes(self) -> tuple[int, ...]:
        """The output size of each layer."""
        return tuple(layer.output_size for layer in self._layers)

    @property
    def output_size(self) -> int:
        """The output size of the last layer."""
        return self._layers[-1].output_size

    @property
    def input_shape(self) -> StaticShape:
        """The shape of the last input."""
        self._ensure_is_connected()
        return self._layers[0].input_shape

    @property
    def activation(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """The function between the layers."""
        return self._activation

    @property
    def activate_final(self) -> bool:
        """Whether the last layer has an activation."""
        return self._activate_final

    @property
    def use_bias(self) -> bool:
        """Whether the layers have biases."""
        return self._use_bias

    @property
    def use_dropout(self) -> bool:
        """Whether there is dropout in training."""
        return self._use_dropout

    def clone(self, name: str | None = None) -> "MLP":
        """A network with the same arguments and its own variables."""
        name = name or f"{self.module_name}_clone"
        return self._like(self._output_sizes, self._activate_final, name)

    def transpose(self, name: str | None = None, activate_final: bool | None = None) -> "MLP":
        """A network like this one that goes through the same sizes in reverse."""
        sizes = [functools.partial(Linear._input_size, layer) for layer in reversed(self._layers)]
        activate_final = self._activate_final if activate_final is None else activate_final
        return self._like(sizes, activate_final, name or f"{self.module_name}_transpose")

    def _like(
        self, output_sizes: Iterable[int | Callable[[], int]], activate_final: bool, name: str
    ) -> "MLP":
        return self._variant_of(MLP)(
            output_sizes,
            self._activation,
            activate_final,
            use_bias=self._use_bias,
            use_dropout=self._use_dropout,
            custom_getter=self._custom_getter,
            name=name,
            **self._weight_options(),
        )


def _rate(keep_prob: Scalar, like: tf.Tensor) -> Scalar:
    return 1 - (tf.cast(keep_prob, like.dtype) if tf_ops.is_tensor(keep_prob) else keep_prob)
