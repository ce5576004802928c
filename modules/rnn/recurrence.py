"""Runs a cell over a whole sequence, with both passes written by hand and compiled by XLA.

Only the part that has to go step by step is here. The input's share of the gates, and the weights'
gradients, are one large product each. XLA needs static sizes, so its buffers are rounded up to a
power of two in time, while its loops stop at the true length: one compilation serves many lengths.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ..gradients import owned_by_graph
from .cell_math import Cell, Tensors

_CAPACITIES = [2**power for power in range(5, 31)]


@functools.cache
def is_available() -> bool:
    """Whether this build of TensorFlow can compile with XLA."""
    with tf.init_scope():
        try:
            tf.function(tf.negative, jit_compile=True, autograph=False)(tf.ones([]))
        except (ValueError, tf.errors.OpError):
            return False
    return True


def run(
    cell: Cell, drive: tf.Tensor, state: Tensors, weights: Tensors, lengths: tf.Tensor | None
) -> tuple[tf.Tensor, Tensors]:
    """Returns the outputs of all steps and the final state. `drive` is `[time, batch, gates]`.

    Past its length a sequence keeps its state, and repeats its last output.
    """
    forward, backward = _compiled(cell, drive.dtype, lengths is not None)
    mask = [] if lengths is None else [lengths]

    @tf.custom_gradient
    def recur(*inputs: tf.Tensor) -> tuple[Tensors, Callable[..., Tensors]]:
        drive, state, weights = _split(cell, inputs)
        steps = tf.shape(drive)[0]
        gates, states, final = forward(steps, _padded(drive), list(state), list(weights), mask)
        results = [states[0][1 : steps + 1], *final]
        results[0].set_shape(drive.shape[:1].concatenate(state[0].shape))

        def first_order(d_outputs: tf.Tensor, *d_final: tf.Tensor) -> Tensors:
            transposed = [tf.transpose(weight) for weight in weights]
            d_drive, d_state = backward(
                steps, gates, states, _padded(d_outputs), list(d_final), transposed, mask
            )
            d_drive = d_drive[:steps]
            rows = [_rows(each) for each in (gates[:steps], states[0][:steps], d_drive)]
            return _shaped_like([d_drive, *d_state, *cell.weight_gradients(*rows)], inputs)

        results[1:] = _shaped_like(results[1:], state)
        gradient = functools.partial(_with_second_order, first_order, cell, inputs, mask)
        return results, owned_by_graph(gradient)

    outputs, *final = recur(*map(tf.convert_to_tensor, (drive, *state, *weights)))
    return outputs, final


def _split(cell: Cell, inputs: Tensors) -> tuple[tf.Tensor, Tensors, Tensors]:
    return inputs[0], inputs[1 : 1 + cell.num_states], inputs[1 + cell.num_states :]


def _with_second_order(
    first_order: Callable[..., Tensors], cell: Cell, inputs: Tensors, mask: Tensors, *upstream: Any
) -> Tensors:
    """`first_order(*upstream)`, whose own gradient is that of the same work in plain ops.

    Without this the saved gates would count as constants, and second derivatives be wrong.
    """
    # This may be a backward function's graph, and its own gradient can only see into that one.
    inputs, mask = [tf.identity(x) for x in inputs], [tf.identity(x) for x in mask]

    @tf.custom_gradient
    def gradients(*both: tf.Tensor) -> tuple[Tensors, Callable[..., Tensors]]:
        given = list(both[len(inputs) :])

        def second_order(*d_gradients: Any) -> Tensors:
            dense = [tf.convert_to_tensor(each) for each in d_gradients]
            return _shaped_like(_plain_second_order(cell)(inputs, given, dense, mask), both)

        return first_order(*given), owned_by_graph(second_order)

    return list(gradients(*inputs, *map(tf.convert_to_tensor, upstream)))


@functools.cache
def _plain_second_order(cell: Cell) -> Any:
    # Not with tapes: they record nothing while forward-mode differentiation is calling this.
    @tf.function(autograph=False, reduce_retracing=True)
    def second_order(inputs: Any, upstream: Any, d_gradients: Any, mask: Any) -> Any:
        drive, state, weights = _split(cell, inputs)

        def step(old: Tensors, now: Tensors) -> Tensors:
            new = _where_active(now[0], mask, cell.forward(now[1], old, weights)[1], old)
            return _shaped_like(new, old)

        states = tf.scan(step, [tf.range(tf.shape(drive)[0]), drive], list(state))
        gradients = tf.gradients([states[0], *(each[-1] for each in states)], inputs, upstream)
        return tf.gradients(gradients, [*inputs, *upstream], d_gradients)

    return second_order


@functools.cache
def _compiled(cell: Cell, dtype: tf.DType, masked: bool) -> tuple[Any, Any]:
    """Traced once for all sizes, which XLA only needs when it compiles."""
    steps, mask = tf.TensorSpec([], tf.int32), [tf.TensorSpec([None], tf.int64)] * masked
    matrix, sequence = tf.TensorSpec([None] * 2, dtype), tf.TensorSpec([None] * 3, dtype)
    state, weights = [matrix] * cell.num_states, [matrix] * cell.num_weights
    compiled = functools.partial(tf.function, jit_compile=True, autograph=False)

    @compiled(input_signature=[steps, sequence, state, weights, mask])
    def forward(steps: Any, drive: Any, state: Any, weights: Any, mask: Any) -> Any:
        def body(time: Any, buffer: Any, states: Any, old: Any) -> Any:
            gates, new = cell.forward(source.read(time), old, weights)
            new = _where_active(time, mask, new, old)
            states = [each.write(time + 1, x) for each, x in zip(states, new, strict=True)]
            return time + 1, buffer.write(time, gates), states, new

        room = [[0, tf.shape(drive)[0]], [0, 0], [0, 0]]
        source, blank = _array(drive), _array(tf.zeros_like(drive))
        start = 0, blank, [_array(tf.pad(each[None], room)) for each in state], state
        _, gates, states, final = tf.while_loop(lambda time, *_: time < steps, body, start)
        return gates.stack(), [each.stack() for each in states], final

    @compiled(
        input_signature=[
            steps,
            sequence,
            [sequence] * cell.num_states,
            sequence,
            state,
            weights,
            mask,
        ]
    )
    def backward(
        steps: Any,
        gates: Any,
        states: Any,
        d_outputs: Any,
        d_final: Any,
        transposed: Any,
        mask: Any,
    ) -> Any:
        def body(time: Any, buffer: Any, d_new: Any) -> Any:
            old, new = ([each.read(at) for each in saved] for at in (time, time + 1))
            d_new = [d_new[0] + upstream.read(time), *d_new[1:]]
            d_drive, d_old = cell.backward(source.read(time), old, new, d_new, transposed)
            skipped = [tf.zeros_like(d_drive), *d_new]
            d_drive, *d_old = _where_active(time, mask, [d_drive, *d_old], skipped)
            return time - 1, buffer.write(time, d_drive), d_old

        saved, upstream = [_array(each) for each in states], _array(d_outputs)
        # Writing over `gates` would save memory, but XLA then copies all of it at every step.
        source, start = _array(gates), (steps - 1, _array(tf.zeros_like(gates)), d_final)
        _, d_drive, d_state = tf.while_loop(lambda time, *_: time >= 0, body, start)
        return d_drive.stack(), d_state

    return _opaque(forward), _opaque(backward)


def _opaque(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps automatic differentiation out: it would add outputs that XLA cannot compile."""
    stopped = functools.partial(tf.nest.map_structure, tf.stop_gradient)
    return lambda *args: stopped(function(*stopped(args)))


def _array(sequence: tf.Tensor) -> tf.TensorArray:
    return tf.TensorArray(sequence.dtype, tf.shape(sequence)[0]).unstack(sequence)


def _where_active(time: tf.Tensor, mask: Tensors, new: Tensors, old: Tensors) -> list[tf.Tensor]:
    if not mask:
        return list(new)
    active = (tf.cast(time, tf.int64) < mask[0])[:, None]
    return [tf.where(active, *pair) for pair in zip(new, old, strict=True)]


def _padded(sequence: tf.Tensor) -> tf.Tensor:
    steps = tf.shape(sequence)[0]
    capacity = tf.reduce_min(tf.where(steps <= _CAPACITIES, _CAPACITIES, _CAPACITIES[-1]))
    spare = tf.zeros(tf.concat([[capacity - steps], tf.shape(sequence)[1:]], 0), sequence.dtype)
    return tf.concat([sequence, spare], 0)


def _rows(sequence: tf.Tensor) -> tf.Tensor:
    return tf.reshape(sequence, [-1, tf.shape(sequence)[2]])


def _shaped_like(tensors: Sequence[tf.Tensor], models: Tensors) -> list[tf.Tensor]:
    for tensor, model in zip(tensors, models, strict=True):
        tensor.set_shape(model.shape)
    return list(tensors)
