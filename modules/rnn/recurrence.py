"""Runs a cell over a whole sequence, with both passes written by hand and compiled by XLA.

Only the state's share of the gates has to go step by step. The input's share, and the weights'
gradients, are one large product for each block of steps: large enough to be efficient, and small
enough to stay in the cache. XLA needs static sizes, so its buffers are rounded up to a power of two
in time, while its loops stop at the true length. One compilation thus serves many lengths.
"""

import functools
import itertools
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from .._core.hints import Nest, Weight
from .._core.private_tf import tf_functions, tf_graphs, tf_tapes
from ..transforms.gradients import owned_by_graph
from . import devices
from .cell_math import Cell, Tensors

_LoopVariables: TypeAlias = tuple[Nest, ...]

_BLOCK = 16
_CAPACITIES = [2**power for power in range(5, 31)]
_LOST_GRADIENT = (
    "snt.dynamic_unroll ran an LSTM or GRU in compiled passes, and TensorFlow has dropped their "
    "gradient, as tf.vectorized_map and tape.jacobian do for a function that was traced "
    "beforehand or a sequence of unknown length. Pass whole_sequence=False to dynamic_unroll."
)


def is_mapped(steps: int | None) -> bool:
    """Whether a `vectorized_map` or a Jacobian is being traced, and can have a copy of each step.

    It needs them, since it drops custom gradients and cannot convert every gradient of a loop.
    """
    return steps is not None and bool(tf_graphs.here().mapped_indices)


def run(
    cell: Cell, sequence: tf.Tensor, state: Tensors, weights: Tensors, lengths: tf.Tensor | None
) -> tuple[tf.Tensor, Tensors]:
    """Returns the outputs of all steps and the final state. `sequence` is `[time, batch, size]`.

    `weights` are the input's matrix, the bias, and then the cell's own. Past its length a sequence
    keeps its state, and repeats its last output.
    """
    forward, backward = _compiled(cell, sequence.dtype, lengths is not None)
    mask = [] if lengths is None else [_seen_here(lengths)]
    device = devices.current()

    @tf.custom_gradient
    def recur(*inputs: tf.Tensor) -> tuple[Tensors, Callable[..., Tensors]]:
        sequence, state, weights = _split(cell, inputs)
        steps, padded = tf.shape(sequence)[0], _padded(sequence)
        gates, olds, final = forward(steps, padded, state, weights, mask)
        outputs = tf.concat([olds[0][:steps], final[0][None]], 0)[1:]
        outputs.set_shape(sequence.shape[:1].concatenate(state[0].shape))

        def first_order(d_outputs: tf.Tensor, *d_final: tf.Tensor) -> Tensors:
            # The gradient may be taken outside the `tf.device` block, where XLA may not work.
            with tf.device(device):
                d_sequence, *others = backward(
                    steps, padded, gates, olds, _padded(d_outputs), list(d_final), weights, mask
                )
            return _shaped_like([d_sequence[:steps], *others], inputs)

        gradient = functools.partial(_with_second_order, first_order, cell, inputs, mask)
        return _guarded([outputs, *_shaped_like(final, state)], inputs), owned_by_graph(gradient)

    outputs, *final = recur(*map(_seen_here, (sequence, *state, *weights)))
    return outputs, final


def _seen_here(value: Weight) -> tf.Tensor:
    """The gradient of a branch can use the branch's own tensors, but none from around it."""
    return tf_tapes.as_seen_here(tf.convert_to_tensor(value))


def _guarded(results: Tensors, sources: Tensors) -> Tensors:
    """`results`, which raise if they are differentiated without the custom gradient around them.

    A trace can lose that gradient later, and would then take the results for constants.
    """
    if tf.executing_eagerly():
        return results
    with tf_tapes.stopped():
        tied = tf.identity_n([*results, *sources])[: len(results)]
        return [tf.raw_ops.PreventGradient(input=each, message=_LOST_GRADIENT) for each in tied]


def _split(cell: Cell, inputs: Tensors) -> tuple[tf.Tensor, Tensors, Tensors]:
    return inputs[0], list(inputs[1 : 1 + cell.num_states]), list(inputs[1 + cell.num_states :])


def _with_second_order(
    first_order: Callable[..., Tensors],
    cell: Cell,
    inputs: Tensors,
    mask: Tensors,
    *upstream: tf.Tensor | tf.IndexedSlices,
) -> Tensors:
    """`first_order(*upstream)`, whose own gradient is that of the same work in plain ops.

    Without this the saved gates would count as constants, and second derivatives be wrong.
    """
    steps, is_watched = inputs[0].shape[0], any(map(tf_tapes.is_watched, inputs))
    # Copy the tensors into the current graph. It may be that of a backward function, whose own
    # gradient cannot see tensors of other graphs.
    inputs, mask = [tf.identity(x) for x in inputs], [tf.identity(x) for x in mask]
    given = [tf.convert_to_tensor(each) for each in upstream]
    # A trace's tangents would ignore the custom gradient, and a tape around a Jacobian lose it.
    has_tangents = not tf.executing_eagerly() and tf_tapes.in_forward_mode()
    if has_tangents or (is_watched and is_mapped(steps)):
        return _plain_gradients(cell, inputs, given, mask, unrolled=steps is not None)

    @tf.custom_gradient
    def gradients(*both: tf.Tensor) -> tuple[Tensors, Callable[..., Tensors]]:
        given = list(both[len(inputs) :])

        def second_order(*d_gradients: tf.Tensor | tf.IndexedSlices) -> Tensors:
            dense = [tf.convert_to_tensor(each) for each in d_gradients]
            plain = _plain_second_order(cell, unrolled=is_mapped(steps))
            return _shaped_like(plain(inputs, given, dense, mask), both)

        return _guarded(first_order(*given), both), owned_by_graph(second_order)

    return list(gradients(*inputs, *given))


def _plain_gradients(
    cell: Cell, inputs: Tensors, upstream: Tensors, mask: Tensors, unrolled: bool
) -> Tensors:
    """The gradients of `inputs` in plain ops: a loop, or a copy of the cell for each step.

    Uses `tf.gradients`, because tapes record nothing during forward-mode differentiation.
    """
    sequence, state, (w, b, *own) = _split(cell, inputs)
    drives = tf.matmul(sequence, w) + b

    def step(old: Tensors, now: Tensors) -> Tensors:
        new = _where_active(now[0], mask, cell.forward(now[1], old, own)[1], old)
        return _shaped_like(new, old)

    if unrolled:
        _, *history = itertools.accumulate(enumerate(tf.unstack(drives)), step, initial=state)
        states = [tf.stack(each) for each in zip(*history, strict=True)]
    else:
        states = tf.scan(step, [tf.range(tf.shape(sequence)[0]), drives], state)
    return tf.gradients([states[0], *(each[-1] for each in states)], inputs, upstream)


@functools.cache
def _plain_second_order(cell: Cell, unrolled: bool) -> Callable[..., Tensors]:
    @tf.function(autograph=False, reduce_retracing=not unrolled)
    @tf_functions.traced_whatever_the_rules
    def second_order(
        inputs: Tensors, upstream: Tensors, d_gradients: Tensors, mask: Tensors
    ) -> Tensors:
        gradients = _plain_gradients(cell, inputs, upstream, mask, unrolled)
        return tf.gradients(gradients, [*inputs, *upstream], d_gradients)

    return second_order


def _forward(
    cell: Cell,
    steps: tf.Tensor,
    sequence: tf.Tensor,
    state: Tensors,
    weights: Tensors,
    mask: Tensors,
) -> tuple[tf.Tensor, Tensors, Tensors]:
    """Returns the gates and the old state of each step, and the final state."""
    w, b, *own = weights
    capacity, batch, _ = tf.unstack(tf.shape(sequence))
    blocks = _blocks(sequence)

    def block(start: tf.Tensor, *carried: Nest) -> _LoopVariables:
        product = tf.matmul(blocks.read(start // _BLOCK), w)
        drive = _array(tf.reshape(product, [_BLOCK, batch, tf.size(b)]))

        def step(
            time: tf.Tensor, all_gates: tf.TensorArray, olds: list[tf.TensorArray], old: Tensors
        ) -> _LoopVariables:
            gates, new = cell.forward(drive.read(time - start) + b, old, own)
            olds = [each.write(time, x) for each, x in zip(olds, old, strict=True)]
            return time + 1, all_gates.write(time, gates), olds, _where_active(time, mask, new, old)

        end = tf.minimum(start + _BLOCK, steps)
        return tf.while_loop(lambda time, *_: time < end, step, (start, *carried))

    def blank(width: tf.Tensor) -> tf.TensorArray:
        return _array(tf.zeros([capacity, batch, width], sequence.dtype))

    first = 0, blank(tf.size(b)), [blank(tf.shape(each)[1]) for each in state], state
    _, gates, olds, final = tf.while_loop(lambda time, *_: time < steps, block, first)
    return gates.stack(), [each.stack() for each in olds], final


def _backward(cell: Cell, steps: tf.Tensor, *tensors: Nest) -> Tensors:
    """Returns the gradients of the sequence, the initial state and the weights, in one list."""
    sequence, gates, olds, d_outputs, d_final, weights, mask = tensors
    w, _, *own = weights
    transposed = [tf.transpose(each) for each in own]
    each_step = [_array(each) for each in (d_outputs, *olds)]
    each_block = [_blocks(each) for each in (sequence, gates, olds[0])]

    def block(
        index: tf.Tensor, d_state: Tensors, d_sequence: tf.TensorArray, sums: Tensors
    ) -> _LoopVariables:
        start = index * _BLOCK

        def step(time: tf.Tensor, d_drives: tf.TensorArray, d_new: Tensors) -> _LoopVariables:
            d_output, *old = (each.read(time) for each in each_step)
            # XLA vectorises no loop that splits what it has just sliced, so slice gate by gate.
            batch, size = tf.unstack(tf.shape(d_output))
            corners = ([time, 0, gate * size] for gate in range(cell.num_gates))
            now = [tf.slice(gates, corner, [1, batch, size])[0] for corner in corners]
            d_new = [d_new[0] + d_output, *d_new[1:]]
            d_drive, d_old = cell.backward(now, old, d_new, transposed)
            skipped = [tf.zeros_like(d_drive), *d_new]
            d_drive, *d_old = _where_active(time, mask, [d_drive, *d_old], skipped)
            return time - 1, d_drives.write(time - start, d_drive), d_old

        last = tf.minimum(start + _BLOCK, steps) - 1, _array(tf.zeros_like(gates[:_BLOCK])), d_state
        _, d_drives, d_state = tf.while_loop(lambda time, *_: time >= start, step, last)
        d_drive = tf.reshape(d_drives.stack(), [-1, tf.shape(w)[1]])
        rows, its_gates, hidden = (each.read(index) for each in each_block)
        shares = cell.weight_gradients(rows, its_gates, hidden, d_drive)
        sums = [total + share for total, share in zip(sums, shares, strict=True)]
        d_rows = tf.matmul(d_drive, w, transpose_b=True)
        return index - 1, d_state, d_sequence.write(index, d_rows), sums

    zeros = _blocks(tf.zeros_like(sequence)), [tf.zeros_like(each) for each in weights]
    last = (steps - 1) // _BLOCK, d_final, *zeros
    _, d_state, d_sequence, sums = tf.while_loop(lambda index, *_: index >= 0, block, last)
    return [tf.reshape(d_sequence.stack(), tf.shape(sequence)), *d_state, *sums]


@functools.cache
def _compiled(
    cell: Cell, dtype: tf.DType, masked: bool
) -> tuple[Callable[..., Nest], Callable[..., Nest]]:
    """The two passes, traced once for all sizes. XLA only needs the sizes when it compiles."""
    steps, mask = tf.TensorSpec([], tf.int32), [tf.TensorSpec([None], tf.int64)] * masked
    vector, matrix, sequence = (tf.TensorSpec([None] * rank, dtype) for rank in (1, 2, 3))
    state, weights = [matrix] * cell.num_states, [matrix, vector, *[matrix] * cell.num_weights]
    olds = [sequence] * cell.num_states

    def compile_pass(function: Callable[..., Nest], *signature: Nest) -> Callable[..., Nest]:
        @tf.function(input_signature=signature, jit_compile=True, autograph=False)
        @tf_functions.traced_whatever_the_rules
        def recurrence(*args: Nest) -> Nest:
            return function(cell, *args)

        # Stop gradients: automatic differentiation would add outputs that XLA cannot compile.
        stopped = functools.partial(tf.nest.map_structure, tf.stop_gradient)
        return lambda *args: stopped(recurrence(*stopped(args)))

    return (
        compile_pass(_forward, steps, sequence, state, weights, mask),
        compile_pass(_backward, steps, sequence, sequence, olds, sequence, state, weights, mask),
    )


def _array(sequence: tf.Tensor) -> tf.TensorArray:
    return tf.TensorArray(sequence.dtype, tf.shape(sequence)[0]).unstack(sequence)


def _blocks(sequence: tf.Tensor) -> tf.TensorArray:
    """For each block, the rows of all its steps."""
    capacity, batch, width = tf.unstack(tf.shape(sequence))
    return _array(tf.reshape(sequence, [capacity // _BLOCK, _BLOCK * batch, width]))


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


def _shaped_like(tensors: Tensors, models: Tensors) -> list[tf.Tensor]:
    for tensor, model in zip(tensors, models, strict=True):
        tensor.set_shape(model.shape)
    return list(tensors)
