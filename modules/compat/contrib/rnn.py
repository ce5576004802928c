"""`tf.contrib.rnn`."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ..._core.hints import DTypeLike, Nest, TensorLike
from ..namespaces import Namespace, pick
from ..old_keras import cell_class
from .parts import part

_v1 = tf.compat.v1
_Cell = Callable[..., tuple[Nest, Nest]]
_Stacked = tuple[Nest, tuple[Nest, ...], tuple[Nest, ...]]
_CELLS = (
    "BasicLSTMCell BasicRNNCell DeviceWrapper DropoutWrapper GRUCell LSTMCell LSTMStateTuple "
    "MultiRNNCell RNNCell ResidualWrapper"
)


def _stack(
    layer: Callable[..., tuple[Nest, Nest, Nest]],
    cells: tuple[Sequence[_Cell], Sequence[_Cell]],
    states: tuple[Sequence[Nest] | None, Sequence[Nest] | None],
    inputs: Nest,
    scope: str | None,
) -> _Stacked:
    """Runs `layer(inputs, forward cell, backward cell, their states)` for each pair of cells."""
    count = len(cells[0])
    columns = [*cells, *(given or [None] * count for given in states)]
    if not count or any(len(column) != count for column in columns):
        raise ValueError("Give one forward cell, backward cell and initial state for each layer.")
    finals = []
    with _v1.variable_scope(scope or "stack_bidirectional_rnn"):
        for index, row in enumerate(zip(*columns, strict=True)):
            with _v1.variable_scope(f"cell_{index}"):
                inputs, *final = layer(inputs, *row)
            finals.append(final)
    forward, backward = zip(*finals, strict=True)
    return inputs, forward, backward


def stack_bidirectional_rnn(
    cells_fw: Sequence[_Cell],
    cells_bw: Sequence[_Cell],
    inputs: Sequence[tf.Tensor],
    initial_states_fw: Sequence[Nest] | None = None,
    initial_states_bw: Sequence[Nest] | None = None,
    dtype: DTypeLike | None = None,
    sequence_length: TensorLike = None,
    scope: str | None = None,
) -> _Stacked:
    """Bidirectional layers over a list of steps. Each reads both directions of the one below."""

    def layer(steps: Nest, forward: _Cell, backward: _Cell, *states: Nest) -> Any:
        options = dtype, sequence_length, _v1.get_variable_scope()
        return _v1.nn.static_bidirectional_rnn(forward, backward, steps, *states, *options)

    return _stack(
        layer, (cells_fw, cells_bw), (initial_states_fw, initial_states_bw), inputs, scope
    )


def stack_bidirectional_dynamic_rnn(
    cells_fw: Sequence[_Cell],
    cells_bw: Sequence[_Cell],
    inputs: tf.Tensor,
    initial_states_fw: Sequence[Nest] | None = None,
    initial_states_bw: Sequence[Nest] | None = None,
    dtype: DTypeLike | None = None,
    sequence_length: TensorLike = None,
    parallel_iterations: int | None = None,
    time_major: bool = False,
    scope: str | None = None,
    swap_memory: bool = False,
) -> _Stacked:
    """The same over a tensor, in a loop."""

    def layer(steps: Nest, forward: _Cell, backward: _Cell, *states: Nest) -> Any:
        options = dtype, parallel_iterations, swap_memory, time_major
        outputs, finals = _v1.nn.bidirectional_dynamic_rnn(
            forward, backward, steps, sequence_length, *states, *options
        )
        return tf.concat(outputs, 2), *finals

    return _stack(
        layer, (cells_fw, cells_bw), (initial_states_fw, initial_states_bw), inputs, scope
    )


def transpose_batch_time(x: tf.Tensor) -> tf.Tensor:
    """Swaps the first two axes, if there are two."""
    if x.shape.rank is not None and x.shape.rank < 2:
        return x
    if x.shape.rank is not None:
        return tf.transpose(x, [1, 0, *range(2, x.shape.rank)])
    return tf.transpose(x, tf.concat([[1, 0], tf.range(2, tf.rank(x))], 0))


def package() -> Namespace:
    """The package."""
    from . import cells  # Their base classes are slow to import.

    members = {
        **{name: cell_class(name) for name in _CELLS.split()},
        **pick(cells, " ".join(cells.__all__)),
        **pick(_v1.nn, "static_bidirectional_rnn static_rnn static_state_saving_rnn"),
        "LayerRNNCell": cell_class("GRUCell").__base__,
        "stack_bidirectional_dynamic_rnn": stack_bidirectional_dynamic_rnn,
        "stack_bidirectional_rnn": stack_bidirectional_rnn,
        "transpose_batch_time": transpose_batch_time,
    }
    files = "core_rnn core_rnn_cell fused_rnn_cell gru_ops lstm_ops rnn rnn_cell"
    rnn = part("rnn", members, folders={"ops": files})
    vars(rnn.python.ops.core_rnn_cell)["_linear"] = cells.linear  # Private, but widely used.
    return rnn
