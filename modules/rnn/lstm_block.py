"""The LSTM of `tf.contrib.rnn.LSTMBlockCell`, with its variables and its state."""

from typing import Any, NamedTuple

import tensorflow as tf

from .. import initializers
from .._core.hints import CustomGetter, DTypeLike, Reuse, TensorLike
from . import arguments
from .arguments import State
from .core import RNNCore
from .lstm import update_cell


class LSTMStateTuple(NamedTuple):
    """The state of an `LSTMBlockCell`. The cell comes first, unlike in `LSTMState`."""

    c: Any
    h: Any

    @property
    def dtype(self) -> tf.DType:
        """The type of both tensors."""
        return self.c.dtype


class _DefaultName(str):
    """Tells a name that was left out from the same name passed in, which moves the variables."""


_DEFAULT_NAME = _DefaultName("lstm_cell")


class LSTMBlockCell(RNNCore):
    """An LSTM that fits checkpoints of TensorFlow 1's `LSTMBlockCell`. New code wants `LSTM`.

    >>> core = snt.LSTMBlockCell(8)
    >>> output, (c, h) = core(tf.ones([2, 5]), core.initial_state(2))
    >>> output.shape
    TensorShape([2, 8])

    Weights: `bias` (zeros), `kernel` and with peepholes `w_i_diag`, `w_f_diag` and `w_o_diag`
    (Glorot uniform). They lie in `lstm_block_cell/lstm_cell`, or given a name in `name/name`.

    Args:
        num_units: The number of cells.
        forget_bias: Added to the forget gate.
        cell_clip: If positive, the largest magnitude of the new cell. Gradients pass through.
        use_peephole: Whether the gates see the cell.
        dtype: The type that the inputs must have; by default any float type.
        reuse: As for `tf.compat.v1.variable_scope`.
    """

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        dtype: DTypeLike | None = None,
        reuse: Reuse = None,
        name: str | None = _DEFAULT_NAME,
        custom_getter: CustomGetter = None,
    ) -> None:
        named = name is not None and not isinstance(name, _DefaultName)
        super().__init__(name=name if named else "lstm_block_cell", custom_getter=custom_getter)
        self._cell_name = str(name if named else _DEFAULT_NAME)
        self._num_units = arguments.count(self, "num_units", num_units)
        self._forget_bias = forget_bias
        self._cell_clip = cell_clip
        self._use_peephole = use_peephole
        self._dtype = None if dtype is None else tf.as_dtype(dtype)
        self._reuse = reuse

    def _build(self, inputs: TensorLike, prev_state: State) -> tuple[tf.Tensor, LSTMStateTuple]:
        """Takes one step on `[batch, features]` inputs; returns the output and the next state."""
        inputs, width = arguments.matrix(self, inputs)
        size, dtype = self._num_units, inputs.dtype
        if self._dtype is not None and dtype != self._dtype:
            raise TypeError(
                f"{self.scope_name} was made for {self._dtype.name} but got {dtype.name} inputs. "
                "Cast them, or leave out dtype."
            )
        cell, hidden = (
            arguments.state(self, part, inputs, [size], broadcasts=False)
            for part in arguments.parts(self, prev_state, LSTMStateTuple._fields)
        )
        with tf.compat.v1.variable_scope(self._cell_name, reuse=self._reuse):
            get = tf.compat.v1.get_variable
            kernel = get("kernel", [width + size, 4 * size], dtype)
            bias = get("bias", [4 * size], dtype, initializers.zeros)
            if self._use_peephole:
                w_i, w_f, w_o = (get(f"w_{gate}_diag", [size], dtype) for gate in "ifo")

        gates = tf.matmul(tf.concat([inputs, hidden], axis=1), kernel) + bias
        peepholes = (w_f, w_i) if self._use_peephole else None
        cell, output_gate = update_cell(gates, cell, self._forget_bias, peepholes)
        if self._cell_clip is not None and self._cell_clip > 0:
            clipped = tf.clip_by_value(cell, -self._cell_clip, self._cell_clip)
            cell = tf.stop_gradient(clipped) + (cell - tf.stop_gradient(cell))
        if self._use_peephole:
            output_gate += w_o * cell
        hidden = tf.tanh(cell) * tf.sigmoid(output_gate)
        return hidden, LSTMStateTuple(cell, hidden)

    @property
    def state_size(self) -> LSTMStateTuple:
        """The sizes of one example's cell and hidden state."""
        return LSTMStateTuple(self._num_units, self._num_units)

    @property
    def output_size(self) -> int:
        """The size of one example's output."""
        return self._num_units
