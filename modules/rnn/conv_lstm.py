"""LSTMs whose state is a signal or an image, and whose gates are convolutions."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from .. import base
from .._core.hints import Argument, CustomGetter, TensorLike
from .._core.private_tf import tf_ops
from ..layers import conv
from ..layers.normalization import LayerNorm
from ..layers.weighted import ByKey, WeightedModule
from ..util import scope_of
from . import arguments
from .arguments import State
from .core import RNNCore
from .lstm import read_cell, update_cell

_CONVOLUTIONS: dict[int, type[Any]] = {
    1: conv.Conv1D,
    2: conv.Conv2D,
    3: conv.Conv3D,
}


class ConvLSTM(WeightedModule, RNNCore):
    """A convolutional LSTM (Shi et al., 2015) over `conv_ndims` axes; see `Conv2DLSTM`."""

    def __init__(
        self,
        conv_ndims: int,
        input_shape: Sequence[int],
        output_channels: int,
        kernel_shape: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        rate: int | Sequence[int] = 1,
        padding: str | Sequence[str] = "SAME",
        use_bias: bool = True,
        legacy_bias_behaviour: bool = True,
        forget_bias: float = 1.0,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        use_layer_norm: bool = False,
        custom_getter: CustomGetter = None,
        name: str = "conv_lstm",
    ) -> None:
        if conv_ndims not in _CONVOLUTIONS:
            raise ValueError(f"{name}: conv_ndims must be 1, 2 or 3, but is {conv_ndims!r}.")
        if len(input_shape) != conv_ndims + 1:
            raise ValueError(
                f"{name}: input_shape must list {conv_ndims} spatial size(s) and the channels, "
                f"without the batch, but is {input_shape}."
            )
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            keys=self.get_possible_initializer_keys(use_bias),
            custom_getter=custom_getter,
            name=name,
        )
        self._output_channels = arguments.count(self, "output_channels", output_channels, 1)
        self._spatial_shape = tf.TensorShape(input_shape).as_list()[:-1]
        self._forget_bias = forget_bias
        self._use_layer_norm = use_layer_norm

        def convolution(biased: bool) -> base.AbstractModule:
            def own(options: Mapping[str, Any]) -> dict[str, Any]:
                return {key: value for key, value in options.items() if biased or key != "b"}

            return self._variant_of(_CONVOLUTIONS[conv_ndims])(
                4 * self._output_channels,
                kernel_shape,
                stride=stride,
                rate=rate,
                padding=padding,
                use_bias=biased,
                initializers=own(self._initializers),
                partitioners=own(self._partitioners),
                regularizers=own(self._regularizers),
                name="conv",
            )

        with scope_of(self):
            self._input_conv = convolution(use_bias)
            self._hidden_conv = convolution(use_bias and legacy_bias_behaviour)
            if use_layer_norm:
                self._layer_norm = self._variant_of(LayerNorm)()

    @classmethod
    def get_possible_initializer_keys(cls, use_bias: bool = True) -> set[str]:
        """Returns the names of the weights of each convolution."""
        return {"w", "b"} if use_bias else {"w"}

    def _build(
        self, inputs: TensorLike, state: State
    ) -> tuple[tf.Tensor, tuple[tf.Tensor, tf.Tensor]]:
        """Takes one step on channels-last inputs; returns the output and `(hidden, cell)`."""
        inputs = arguments.floats(self, inputs)
        hidden, cell = arguments.parts(self, state, ("hidden", "cell"))
        gates = self._input_conv(inputs)
        before, after = (tf_ops.static_shape(each)[1:-1] for each in (inputs, gates))
        size = [*after, self._output_channels]
        if before != after and not tf.TensorShape(before).is_compatible_with(after):
            raise ValueError(
                f"{self.scope_name}: the state must keep its size from step to step, but the "
                f"convolution turns shape {inputs.shape} into {gates.shape}. Use stride 1, and "
                "SAME, CAUSAL or REVERSE_CAUSAL padding."
            )
        hidden = arguments.state(self, hidden, inputs, size, "hidden state")
        cell = arguments.state(self, cell, inputs, size, "cell state")

        gates = tf_ops.add(gates, self._hidden_conv(hidden))
        if self._use_layer_norm:
            # Each position has its own scale and offset.
            shape = gates.shape[1:]
            flat = self._layer_norm(tf.reshape(gates, [-1, shape.num_elements()]))
            gates = tf.reshape(flat, [-1, *shape.as_list()])
        cell, output_gate = update_cell(gates, cell, self._forget_bias)
        hidden = read_cell(cell, output_gate)
        return hidden, (hidden, cell)

    @property
    def convolutions(self) -> dict[str, base.AbstractModule]:
        """The two convolutions, under `"input"` and `"hidden"`."""
        return {"input": self._input_conv, "hidden": self._hidden_conv}

    @property
    def state_size(self) -> tuple[tf.TensorShape, tf.TensorShape]:
        """The shapes of one example's hidden state and cell."""
        return self.output_size, self.output_size

    @property
    def output_size(self) -> tf.TensorShape:
        """The shape of one example's output."""
        return tf.TensorShape([*self._spatial_shape, self._output_channels])

    @property
    def use_layer_norm(self) -> bool:
        """Whether the gates are normalised."""
        return self._use_layer_norm


class Conv1DLSTM(ConvLSTM):
    """A convolutional LSTM on `[batch, width, channels]`, with the keywords of `Conv2DLSTM`.

    >>> core = snt.Conv1DLSTM(input_shape=(9, 3), output_channels=4, kernel_shape=3)
    >>> output, state = core(tf.ones([2, 9, 3]), core.initial_state(2))
    >>> output.shape
    TensorShape([2, 9, 4])
    """

    def __init__(self, name: str = "conv_1d_lstm", **kwargs: Argument) -> None:
        super().__init__(conv_ndims=1, name=name, **kwargs)


class Conv2DLSTM(ConvLSTM):
    """A convolutional LSTM (Shi et al., 2015) on `[batch, height, width, channels]`.

    >>> core = snt.Conv2DLSTM(input_shape=(8, 8, 3), output_channels=4, kernel_shape=3)
    >>> output, state = core(tf.ones([2, 8, 8, 3]), core.initial_state(2))
    >>> output.shape
    TensorShape([2, 8, 8, 4])

    Weights: `w` and `b` as in `Conv2D`, in `conv` for the input and `conv_1` for the hidden state.

    Keyword Args:
        input_shape: The shape of one example at one step.
        output_channels: The channels of the output and the state.
        kernel_shape: As in `Conv2D`, like `rate`, `padding` and `use_bias`. The convolution must
            keep the size of the image, so `stride` stays 1.
        legacy_bias_behaviour: Whether both convolutions have a bias (the default), or only the
            input's.
        forget_bias: Added to the forget gate; 1 by default.
        use_layer_norm: Whether to normalise the gates over all positions and channels.
    """

    def __init__(self, name: str = "conv_2d_lstm", **kwargs: Argument) -> None:
        super().__init__(conv_ndims=2, name=name, **kwargs)
