"""The long short-term memory core, and the gating that all its variants share."""

from typing import Any, NamedTuple

import tensorflow as tf

from .._core import meshes
from .._core.hints import Argument, CustomGetter, TensorLike, Weight
from .._core.private_tf.tf_ops import add, matmul, multiply
from ..initializers import fan_in_normal
from ..layers.normalization import LayerNorm
from ..layers.weighted import ByKey, WeightedModule
from ..util import scope_of
from . import arguments, cell_math, recurrence, whole_sequence
from .arguments import State
from .core import RNNCore

_OUTPUT_PEEPHOLES = {
    "gate": "to add the output peephole to the output gate, as is usual",
    "cell": "to add it to the cell, for weights from Sonnet 1 or Sestet 0.1",
}


class LSTMState(NamedTuple):
    """The state of an `LSTM`: its last output, and its memory.

    >>> snt.LSTM(4).initial_state(2).cell.shape
    TensorShape([2, 4])
    """

    hidden: Any
    cell: Any


def update_cell(
    gates: tf.Tensor,
    cell: tf.Tensor,
    forget_bias: float,
    peepholes: tuple[tf.Tensor, tf.Tensor] | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the next cell, and the output gate before its sigmoid.

    Args:
        gates: The input gate, candidate, forget gate and output gate, along the last axis.
        cell: The previous cell.
        forget_bias: Added to the forget gate.
        peepholes: The weights with which the forget gate and the input gate see `cell`.
    """
    input_gate, candidate, forget_gate, output_gate = meshes.split(gates, 4, axis=-1)
    if peepholes is not None:
        forget_gate += peepholes[0] * cell
        input_gate += peepholes[1] * cell
    kept = multiply(tf.sigmoid(add(forget_gate, forget_bias)), cell)
    return add(kept, multiply(tf.sigmoid(input_gate), tf.tanh(candidate))), output_gate


def read_cell(cell: tf.Tensor, output_gate: tf.Tensor) -> tf.Tensor:
    """Returns the next hidden state."""
    return multiply(tf.tanh(cell), tf.sigmoid(output_gate))


def _clip(values: tf.Tensor, limit: float | None) -> tf.Tensor:
    return values if limit is None else tf.clip_by_value(values, -limit, limit)


class DenseLSTM(WeightedModule, RNNCore):
    """What `LSTM` and `BatchNormLSTM` have in common: clipping, peepholes and weight names."""

    W_GATES = "w_gates"
    B_GATES = "b_gates"
    W_F_DIAG = "w_f_diag"
    W_I_DIAG = "w_i_diag"
    W_O_DIAG = "w_o_diag"

    def __init__(
        self,
        hidden_size: int,
        forget_bias: float,
        use_peepholes: bool,
        hidden_clip_value: float | None,
        cell_clip_value: float | None,
        output_peephole: str | None,
        **options: Argument,
    ) -> None:
        super().__init__(**options)
        for what, limit in (("hidden", hidden_clip_value), ("cell", cell_clip_value)):
            if limit is not None and limit < 0:
                raise ValueError(
                    f"{self.scope_name}: {what}_clip_value is a magnitude and cannot be {limit}. "
                    "Pass None for no clipping."
                )
        if use_peepholes or output_peephole is not None:
            arguments.meaning(self, "output_peephole", output_peephole, _OUTPUT_PEEPHOLES)
        self._hidden_size = arguments.count(self, "hidden_size", hidden_size)
        self._output_width = self._hidden_size
        self._forget_bias = forget_bias
        self._use_peepholes = use_peepholes
        self._output_peephole = output_peephole
        self._hidden_clip_value = hidden_clip_value
        self._cell_clip_value = cell_clip_value

    @classmethod
    def _gate_keys(cls, use_peepholes: bool) -> set[str]:
        peepholes = (cls.W_F_DIAG, cls.W_I_DIAG, cls.W_O_DIAG) if use_peepholes else ()
        return {cls.W_GATES, cls.B_GATES, *peepholes}

    def _clipped_state(self, inputs: tf.Tensor, hidden: TensorLike, cell: TensorLike) -> LSTMState:
        hidden = arguments.state(
            self, hidden, inputs, [self._output_width], "hidden state", broadcasts=False
        )
        cell = arguments.state(self, cell, inputs, [self._hidden_size], "cell state")
        return LSTMState(_clip(hidden, self._hidden_clip_value), _clip(cell, self._cell_clip_value))

    def _peephole(self, key: str, dtype: tf.DType) -> tf.Tensor:
        return self._weight(key, "scale", [self._hidden_size], dtype)

    def _update_cell(self, gates: tf.Tensor, cell: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        peepholes = None
        if self._use_peepholes:
            dtype = gates.dtype
            peepholes = self._peephole(self.W_F_DIAG, dtype), self._peephole(self.W_I_DIAG, dtype)
        return update_cell(gates, cell, self._forget_bias, peepholes)

    def _read_cell(self, cell: tf.Tensor, visible: tf.Tensor, output_gate: tf.Tensor) -> tf.Tensor:
        """The next hidden state. `visible` is `cell` as the output sees it, perhaps normalised."""
        if self._use_peepholes:
            weight = self._peephole(self.W_O_DIAG, cell.dtype)
            if self._output_peephole == "gate":
                output_gate += weight * cell
            else:
                visible += weight * visible
        return read_cell(visible, output_gate)

    @property
    def output_size(self) -> tf.TensorShape:
        """The shape of one example's output."""
        return tf.TensorShape([self._output_width])

    @property
    def use_peepholes(self) -> bool:
        """Whether the gates see the cell."""
        return self._use_peepholes


class LSTM(DenseLSTM):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997).

    >>> core = snt.LSTM(8)
    >>> output, state = core(tf.ones([2, 5]), core.initial_state(2))
    >>> output.shape, state.cell.shape
    (TensorShape([2, 8]), TensorShape([2, 8]))

    Weights: `w_gates`, `b_gates` and `w_h_projection` (truncated normal, scaled by the fan-in);
    with peepholes `w_f_diag`, `w_i_diag` and `w_o_diag` (Glorot uniform).

    Args:
        hidden_size: The number of cells.
        forget_bias: Added to the forget gate, so that a new core tends to remember.
        use_peepholes: Whether the gates see the cell. Then `output_peephole` is required.
        use_layer_norm: Whether to normalise the gates before their bias is added.
        hidden_clip_value: The largest magnitude of the incoming hidden state.
        projection_size: The size to which the hidden state, and so the output, is projected.
        cell_clip_value: The largest magnitude of the incoming cell.
        output_peephole: Where `w_o_diag * cell` is added: to the output `"gate"`, as in Gers and
            Schmidhuber (2000), or to the `"cell"` on its way to the output, as in Sonnet 1 and
            Sestet 0.1. Use `"gate"` for a new model. Weights that were trained with one are wrong
            for the other, so there is no default.
    """

    W_H_PROJECTION = "w_h_projection"
    POSSIBLE_INITIALIZER_KEYS = DenseLSTM._gate_keys(True) | {W_H_PROJECTION}

    def __init__(
        self,
        hidden_size: int,
        forget_bias: float = 1.0,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        use_peepholes: bool = False,
        use_layer_norm: bool = False,
        hidden_clip_value: float | None = None,
        projection_size: int | None = None,
        cell_clip_value: float | None = None,
        custom_getter: CustomGetter = None,
        name: str = "lstm",
        output_peephole: str | None = None,
    ) -> None:
        self._use_projection = projection_size is not None
        super().__init__(
            hidden_size,
            forget_bias,
            use_peepholes,
            hidden_clip_value,
            cell_clip_value,
            output_peephole,
            keys=self.get_possible_initializer_keys(use_peepholes, self._use_projection),
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            custom_getter=custom_getter,
            name=name,
        )
        if self._use_projection:
            self._output_width = arguments.count(self, "projection_size", projection_size, 1)
        self._use_layer_norm = use_layer_norm
        if use_layer_norm:
            with scope_of(self):
                self._layer_norm = self._variant_of(LayerNorm)()

    @classmethod
    def get_possible_initializer_keys(
        cls, use_peepholes: bool = False, use_projection: bool = False
    ) -> set[str]:
        """Returns the names of the weights of a core with these options."""
        return cls._gate_keys(use_peepholes) | ({cls.W_H_PROJECTION} if use_projection else set())

    def _build(self, inputs: TensorLike, prev_state: State) -> tuple[tf.Tensor, LSTMState]:
        """Takes one step on `[batch, features]` inputs; returns the output and the next state."""
        inputs, width = arguments.matrix(self, inputs)
        hidden, cell = self._clipped_state(
            inputs, *arguments.parts(self, prev_state, LSTMState._fields)
        )
        size, dtype = self._hidden_size, inputs.dtype
        w, b = self._gate_weights(width, dtype)
        if self._use_projection:
            projection = self._weight(
                self.W_H_PROJECTION,
                "kernel",
                [size, self._output_width],
                dtype,
                fan_in_normal(size),
            )

        gates = matmul(tf.concat([inputs, hidden], axis=1), w)
        if self._use_layer_norm:
            gates = self._layer_norm(gates)
        cell, output_gate = self._update_cell(add(gates, b), cell)
        hidden = self._read_cell(cell, cell, output_gate)
        if self._use_projection:
            hidden = meshes.whole_examples(tf.matmul(meshes.whole_examples(hidden), projection))
        return hidden, LSTMState(hidden, cell)

    def _gate_weights(self, width: int, dtype: tf.DType) -> tuple[Weight, Weight]:
        fan_in, gates = width + self._output_width, 4 * self._hidden_size
        w = self._weight(self.W_GATES, "kernel", [fan_in, gates], dtype, fan_in_normal(fan_in))
        return w, self._weight(self.B_GATES, "bias", [gates], dtype, fan_in_normal(fan_in))

    def _can_unroll(self) -> bool:
        clips = self._hidden_clip_value is not None or self._cell_clip_value is not None
        return not (clips or self._use_peepholes or self._use_layer_norm or self._use_projection)

    def _unroll(
        self, inputs: tf.Tensor, state: State, lengths: tf.Tensor | None
    ) -> tuple[tf.Tensor, LSTMState]:
        (first, width), size = arguments.matrix(self, inputs[0]), self._hidden_size
        state = self._clipped_state(first, *arguments.parts(self, state, LSTMState._fields))
        state = [whole_sequence.for_whole_batch(each, inputs, size) for each in state]
        w, b = self._gate_weights(width, inputs.dtype)
        from_inputs, from_hidden = tf.split(w, [width, size])
        forget_bias = tf.pad(self._forget_bias + tf.zeros([size], inputs.dtype), [[2 * size, size]])
        weights = [from_inputs, forget_bias + b, from_hidden]
        outputs, state = recurrence.run(cell_math.LSTM, inputs, state, weights, lengths)
        return outputs, LSTMState(*state)

    @property
    def state_size(self) -> LSTMState:
        """The shapes of one example's hidden state and cell."""
        return LSTMState(tf.TensorShape([self._output_width]), tf.TensorShape([self._hidden_size]))

    @property
    def use_layer_norm(self) -> bool:
        """Whether the gates are normalised."""
        return self._use_layer_norm
