"""The cells of `tf.contrib.rnn`. The block cells were quicker kernels for the same sums."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ..._core.hints import Argument, DTypeLike, Initializer, Nest, Reuse, Size, TensorLike
from ..old_keras import cell_class

__all__ = [
    "Conv1DLSTMCell",
    "Conv2DLSTMCell",
    "Conv3DLSTMCell",
    "ConvLSTMCell",
    "EmbeddingWrapper",
    "FusedRNNCellAdaptor",
    "GRUBlockCell",
    "GRUBlockCellV2",
    "HighwayWrapper",
    "InputProjectionWrapper",
    "LSTMBlockCell",
    "LSTMBlockFusedCell",
    "LayerNormBasicLSTMCell",
    "OutputProjectionWrapper",
    "TimeReversedFusedRNN",
]

_v1 = tf.compat.v1
_Activation = Callable[[tf.Tensor], tf.Tensor]
_Step = tuple[Nest, Nest]

# These are tf-keras's classes if it is installed, and otherwise TensorFlow's.
RNNCell: Any = cell_class("RNNCell")
_GRUCell: Any = cell_class("GRUCell")
_LSTMCell: Any = cell_class("LSTMCell")
_LSTMState: Any = cell_class("LSTMStateTuple")


def width(tensor: tf.Tensor) -> int:
    """The size of the last axis, which must be known."""
    size = tf.compat.dimension_value(tensor.shape[-1])
    if size is None:
        raise ValueError(f"The last size must be known, but the shape is {tensor.shape}.")
    return int(size)


def linear(
    args: tf.Tensor | Sequence[tf.Tensor],
    output_size: int,
    bias: bool,
    bias_initializer: Initializer | None = None,
    kernel_initializer: Initializer | None = None,
) -> tf.Tensor:
    """Joins the inputs, and applies the variables `kernel` and `bias` of the current scope."""
    inputs = tf.concat(tf.nest.flatten(args), 1)
    shape, dtype = [width(inputs), output_size], inputs.dtype
    outputs = inputs @ _v1.get_variable("kernel", shape, dtype, kernel_initializer)
    if not bias:
        return outputs
    initializer = bias_initializer or _v1.zeros_initializer()
    return outputs + _v1.get_variable("bias", [output_size], dtype, initializer)


class LSTMBlockCell(_LSTMCell):
    """An LSTM."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        dtype: DTypeLike | None = None,
        reuse: Reuse = None,
        name: str = "lstm_cell",
    ) -> None:
        super().__init__(
            num_units,
            use_peepholes=use_peephole,
            cell_clip=cell_clip if cell_clip is not None and cell_clip > 0 else None,
            forget_bias=forget_bias,
            reuse=reuse,
            name=name,
            dtype=dtype,
        )


class GRUBlockCellV2(_GRUCell):
    """A GRU."""

    def __init__(
        self,
        num_units: int | None = None,
        cell_size: int | None = None,
        reuse: Reuse = None,
        name: str = "gru_cell",
    ) -> None:
        if (num_units is None) == (cell_size is None):
            raise ValueError(f"{type(self).__name__} takes either num_units or cell_size.")
        super().__init__(num_units or cell_size, reuse=reuse, name=name)


class GRUBlockCell(GRUBlockCellV2):
    """The same with other names for its variables."""

    def add_weight(self, name: str, *args: Argument, **kwargs: Argument) -> tf.Variable:
        """Makes a variable, under this class's name for it."""
        part, kind = name.split("/")
        name = {"kernel": "w_", "bias": "b_"}[kind] + {"gates": "ru", "candidate": "c"}[part]
        return super().add_weight(name, *args, **kwargs)


class LayerNormBasicLSTMCell(RNNCell):
    """An LSTM with layer normalisation, and dropout on the update of its cell."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        input_size: None = None,
        activation: _Activation = tf.tanh,
        layer_norm: bool = True,
        norm_gain: float = 1.0,
        norm_shift: float = 0.0,
        dropout_keep_prob: TensorLike = 1.0,
        dropout_prob_seed: int | None = None,
        reuse: Reuse = None,
    ) -> None:
        super().__init__(_reuse=reuse)
        self._num_units, self._forget_bias, self._activation = num_units, forget_bias, activation
        self._layer_norm, self._norm_gain, self._norm_shift = layer_norm, norm_gain, norm_shift
        self._keep_prob, self._seed = dropout_keep_prob, dropout_prob_seed

    @property
    def state_size(self) -> Nest:
        """The sizes of the cell and of the output."""
        return _LSTMState(self._num_units, self._num_units)

    @property
    def output_size(self) -> int:
        """The number of units."""
        return self._num_units

    def _norm(self, x: tf.Tensor, scope: str) -> tf.Tensor:
        if not self._layer_norm:
            return x
        gamma, beta = (
            _v1.get_variable(
                f"{scope}/{name}", [width(x)], x.dtype, _v1.constant_initializer(start)
            )
            for name, start in (("gamma", self._norm_gain), ("beta", self._norm_shift))
        )
        epsilon = 1e-3 if x.dtype == tf.float16 else 1e-12
        moments = tf.nn.moments(x, [1], keepdims=True)
        return tf.nn.batch_normalization(x, *moments, beta, gamma, epsilon)

    def call(self, inputs: tf.Tensor, state: Nest) -> _Step:
        """One step."""
        cell, hidden = state
        sums = linear([inputs, hidden], 4 * self._num_units, bias=False)
        if not self._layer_norm:
            sums += _v1.get_variable("bias", [4 * self._num_units], sums.dtype)
        names = "input", "transform", "forget", "output"
        write, update, keep, read = map(self._norm, tf.split(sums, 4, 1), names)
        update = self._activation(update)
        if tf.is_tensor(self._keep_prob) or self._keep_prob < 1:
            update = tf.nn.dropout(update, 1 - self._keep_prob, seed=self._seed)
        cell = cell * tf.sigmoid(keep + self._forget_bias) + tf.sigmoid(write) * update
        cell = self._norm(cell, "state")
        hidden = self._activation(cell) * tf.sigmoid(read)
        return hidden, _LSTMState(cell, hidden)


class ConvLSTMCell(RNNCell):
    """An LSTM whose products are convolutions."""

    def __init__(
        self,
        conv_ndims: int,
        input_shape: Sequence[int],
        output_channels: int,
        kernel_shape: Sequence[int],
        use_bias: bool = True,
        skip_connection: bool = False,
        forget_bias: float = 1.0,
        initializers: None = None,
        name: str = "conv_lstm_cell",
    ) -> None:
        super().__init__(name=name)
        if conv_ndims != len(input_shape) - 1:
            raise ValueError(f"{name}: {conv_ndims} dimensions do not fit the shape {input_shape}.")
        self._shape = tf.TensorShape([*input_shape[:-1], output_channels])
        self._skipped_channels = input_shape[-1] if skip_connection else 0
        self._kernel_shape, self._use_bias = tuple(kernel_shape), use_bias
        self._forget_bias = forget_bias

    @property
    def state_size(self) -> Nest:
        """The shapes of the cell and of the output."""
        return _LSTMState(self._shape, self.output_size)

    @property
    def output_size(self) -> tf.TensorShape:
        """The shape of an output, which has the input's channels too if they skip."""
        return self._shape[:-1].concatenate(self._shape[-1] + self._skipped_channels)

    def call(self, inputs: tf.Tensor, state: Nest) -> _Step:
        """One step."""
        cell, hidden = state
        joined, channels = tf.concat([inputs, hidden], -1), 4 * int(self._shape[-1])
        shape = [*self._kernel_shape, width(joined), channels]
        kernel = _v1.get_variable("kernel", shape, joined.dtype)
        sums = tf.nn.convolution(joined, kernel, padding="SAME")
        if self._use_bias:
            sums += _v1.get_variable("biases", [channels], sums.dtype, _v1.zeros_initializer())
        write, update, keep, read = tf.split(sums, 4, -1)
        cell = tf.sigmoid(keep + self._forget_bias) * cell + tf.sigmoid(write) * tf.tanh(update)
        hidden = tf.tanh(cell) * tf.sigmoid(read)
        if self._skipped_channels:
            hidden = tf.concat([hidden, inputs], -1)
        return hidden, _LSTMState(cell, hidden)


def _with_dimensions(count: int) -> type:
    init = functools.partialmethod(ConvLSTMCell.__init__, count, name=f"conv_{count}d_lstm_cell")
    return type(f"Conv{count}DLSTMCell", (ConvLSTMCell,), {"__init__": init})


Conv1DLSTMCell, Conv2DLSTMCell, Conv3DLSTMCell = map(_with_dimensions, (1, 2, 3))


class _Wrapper(RNNCell):
    def __init__(self, cell: Any, reuse: Reuse = None) -> None:
        super().__init__(_reuse=reuse)
        if not (callable(cell) and hasattr(cell, "state_size")):
            raise TypeError(f"{type(self).__name__} wraps a recurrent cell, but got {cell!r}.")
        self._cell = cell

    @property
    def state_size(self) -> Nest:
        return self._cell.state_size

    @property
    def output_size(self) -> Nest:
        return self._cell.output_size

    def zero_state(self, batch_size: Size, dtype: DTypeLike) -> Nest:
        return self._cell.zero_state(batch_size, dtype)


class OutputProjectionWrapper(_Wrapper):
    """A linear layer after a cell."""

    def __init__(
        self,
        cell: Any,
        output_size: int,
        activation: _Activation | None = None,
        reuse: Reuse = None,
    ) -> None:
        super().__init__(cell, reuse)
        self._output_size, self._activation = output_size, activation or tf.identity

    @property
    def output_size(self) -> int:
        """The size of the layer."""
        return self._output_size

    def call(self, inputs: Nest, state: Nest) -> _Step:
        """One step."""
        outputs, state = self._cell(inputs, state)
        return self._activation(linear(outputs, self._output_size, bias=True)), state


class InputProjectionWrapper(_Wrapper):
    """A linear layer before a cell."""

    def __init__(
        self,
        cell: Any,
        num_proj: int,
        activation: _Activation | None = None,
        input_size: None = None,
        reuse: Reuse = None,
    ) -> None:
        super().__init__(cell, reuse)
        self._num_proj, self._activation = num_proj, activation or tf.identity

    def call(self, inputs: Nest, state: Nest) -> _Step:
        """One step."""
        return self._cell(self._activation(linear(inputs, self._num_proj, bias=True)), state)


class EmbeddingWrapper(_Wrapper):
    """An embedding before a cell."""

    def __init__(
        self,
        cell: Any,
        embedding_classes: int,
        embedding_size: int,
        initializer: Initializer | None = None,
        reuse: Reuse = None,
    ) -> None:
        super().__init__(cell, reuse)
        self._table_shape, self._initializer = (embedding_classes, embedding_size), initializer

    def call(self, inputs: tf.Tensor, state: Nest) -> _Step:
        """One step."""
        unit_variance = _v1.random_uniform_initializer(-math.sqrt(3), math.sqrt(3))
        initializer = self._initializer or _v1.get_variable_scope().initializer or unit_variance
        dtype = tf.nest.flatten(state)[0].dtype
        table = _v1.get_variable("embedding", self._table_shape, dtype, initializer)
        return self._cell(tf.nn.embedding_lookup(table, tf.reshape(inputs, [-1])), state)


class HighwayWrapper(_Wrapper):
    """A gated sum of a cell's input and output. Its variables lie in the caller's scope."""

    def __init__(
        self, cell: Any, couple_carry_transform_gates: bool = True, carry_bias_init: float = 1.0
    ) -> None:
        super().__init__(cell)
        self._is_coupled, self._carry_bias = couple_carry_transform_gates, carry_bias_init

    def _mix(self, inputs: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        def gate(name: str, bias: float) -> tf.Tensor:
            size = width(inputs)
            w = _v1.get_variable(f"{name}_w", [size, size])
            b = _v1.get_variable(f"{name}_b", [size], initializer=_v1.constant_initializer(bias))
            return tf.sigmoid(inputs @ w + b)

        carry = gate("carry", self._carry_bias)
        transform = 1 - carry if self._is_coupled else gate("transform", -self._carry_bias)
        return inputs * carry + outputs * transform

    def __call__(self, inputs: Nest, state: Nest, scope: str | None = None) -> _Step:
        """One step."""
        outputs, state = self._cell(inputs, state, scope=scope)
        return tf.nest.map_structure(self._mix, inputs, outputs), state


class FusedRNNCellAdaptor:
    """Runs a cell over a whole time-major sequence."""

    def __init__(self, cell: Any, use_dynamic_rnn: bool = False) -> None:
        self._cell = cell

    def __call__(
        self,
        inputs: tf.Tensor | list[tf.Tensor],
        initial_state: Nest = None,
        dtype: DTypeLike | None = None,
        sequence_length: TensorLike = None,
        scope: object = None,
    ) -> _Step:
        """Returns the outputs, as a list if the inputs are one, and the last state."""
        is_list = isinstance(inputs, list)
        steps = tf.stack(inputs) if is_list else inputs
        outputs, state = _v1.nn.dynamic_rnn(
            self._cell, steps, sequence_length, initial_state, dtype, time_major=True, scope=scope
        )
        return tf.unstack(outputs, len(inputs)) if is_list else outputs, state


class LSTMBlockFusedCell(FusedRNNCellAdaptor):
    """An LSTM over a whole time-major sequence."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        reuse: Reuse = None,
        dtype: DTypeLike | None = None,
        name: str = "lstm_fused_cell",
    ) -> None:
        cell = LSTMBlockCell(num_units, forget_bias, cell_clip, use_peephole, dtype, reuse, name)
        super().__init__(cell)
        self.num_units = num_units

    def __getattr__(self, name: str) -> object:
        if name in ("name", "trainable_variables", "trainable_weights", "variables", "weights"):
            return getattr(self._cell, name)
        raise AttributeError(f"LSTMBlockFusedCell has no attribute {name!r}")

    def __call__(
        self,
        inputs: tf.Tensor | list[tf.Tensor],
        initial_state: Nest = None,
        dtype: DTypeLike | None = None,
        sequence_length: TensorLike = None,
        scope: object = None,
    ) -> _Step:
        """Returns the outputs and the last state."""
        if scope is not None and not self._cell.built:
            self._cell._set_scope(scope)
        state = None if initial_state is None else _LSTMState(*initial_state)
        return super().__call__(inputs, state, dtype, sequence_length, _v1.get_variable_scope())


class TimeReversedFusedRNN:
    """Runs a fused cell from the end of each sequence to its start."""

    def __init__(self, cell: FusedRNNCellAdaptor) -> None:
        self._cell = cell

    def __call__(
        self,
        inputs: tf.Tensor | list[tf.Tensor],
        initial_state: Nest = None,
        dtype: DTypeLike | None = None,
        sequence_length: TensorLike = None,
        scope: object = None,
    ) -> _Step:
        """Returns the outputs in the order of the inputs, and the last state."""

        def reverse(steps: Nest) -> Nest:
            if isinstance(steps, list):
                return tf.unstack(reverse(tf.stack(steps)))
            if sequence_length is None:
                return tf.reverse(steps, [0])
            return tf.reverse_sequence(steps, sequence_length, seq_axis=0, batch_axis=1)

        outputs, state = self._cell(reverse(inputs), initial_state, dtype, sequence_length, scope)
        return reverse(outputs), state
