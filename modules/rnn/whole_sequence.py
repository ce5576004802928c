"""The protocol by which a core takes a whole sequence at once, where that gives the same answer.

A class opts in by defining two methods. Its subclasses do not inherit that, since they may change
what a step does. One that does not can opt in again, with `_unroll = Base._unroll`.

- `_can_unroll()` tells whether this instance's options allow it.
- `_unroll(inputs, state, lengths)` maps a `[time, batch, features]` tensor to the outputs and the
  final state. Past a sequence's length the state stays, and the outputs can be anything finite.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from .._core import fast_path, meshes
from .._core.hints import Layer, Nest
from .._core.private_tf import tf_graphs, tf_tapes
from ..base import AbstractModule
from ..layers.linear import Linear
from . import devices, recurrence
from .arguments import State

_FEWEST_STEPS = 8  # Shorter sequences would seldom repay a compilation.
_ELEMENTWISE = (tf.nn.relu, tf.nn.elu, tf.tanh, tf.sigmoid, tf.identity)


def applies(core: Any, sequence: Nest) -> bool:
    """Whether `core` can take `sequence` whole."""
    if not (isinstance(sequence, tf.Tensor) and sequence.shape.rank == 3 and can_unroll(core)):
        return False
    steps = sequence.shape.as_list()[0]
    return (
        (steps is None or steps >= _FEWEST_STEPS)
        and sequence.dtype in (tf.float32, tf.float64)
        and _mode_allows(sequence.dtype)
        and not recurrence.is_mapped(steps)
        and devices.can_compile(_weights(core), sequence.dtype)
    )


def _mode_allows(dtype: tf.DType) -> bool:
    """Whether compiled passes with a custom gradient are safe in the current mode."""
    # An export may leave out custom gradients, and be loaded where there is no XLA. In float64 a
    # loop would be worse: there `tf.tanh` has a custom gradient, which no loop's export keeps.
    if tf_graphs.is_exporting() and dtype != tf.float64:
        return False
    return not (
        tf_graphs.outermost_graph() is not None  # TensorFlow 1 may have to run the graph.
        or tf_tapes.in_forward_mode()  # In a trace, tangents ignore custom gradients.
        or tf.config.functions_run_eagerly()
        or meshes.current() is not None
    )


def _weights(core: Layer) -> Iterator[tf.Variable]:
    """The variables so far. A stack that is new to its layers does not count theirs as its own."""
    for layer in getattr(core, "_cores", ()):
        yield from _weights(layer)
    if isinstance(core, AbstractModule):
        for stored in core._initialized_scope().record.variables.values():
            yield from stored.parts


def can_unroll(core: Any) -> bool:
    """Whether `core` has opted in, and no getter or observer expects to run at every step."""
    if "_unroll" not in vars(type(core)):
        return False
    with _lending(core):
        return fast_path.may_read_once(core) and core._can_unroll()


def _lending(core: AbstractModule) -> contextlib.AbstractContextManager[None]:
    """Has a stack's getter reach its layers, as in a call of the stack."""
    return core._lending_getter() if core._lends_getter else contextlib.nullcontext()


def unroll(
    core: Any, inputs: tf.Tensor, state: State, lengths: tf.Tensor | None
) -> tuple[tf.Tensor, State]:
    """Calls `_unroll` as a call of the module."""
    with _lending(core):
        return core._call_in_scope(core._unroll, (inputs, state, lengths), {})


def is_stepwise(layer: Layer) -> bool:
    """Whether `layer` is known to treat each row by itself, so that steps can share a batch."""
    if isinstance(layer, Linear):  # A user's subclass may do anything.
        return type(layer) is layer._variant_of(Linear) and fast_path.may_read_once(layer)
    return any(layer is f for f in _ELEMENTWISE)


def to_each_step(layer: Layer, inputs: tf.Tensor) -> tf.Tensor:
    """Applies a function of `[batch, features]` to all steps at once."""
    outputs = layer(tf.reshape(inputs, [-1, inputs.shape[2]]))
    shape = tf.shape(inputs)
    outputs = tf.reshape(outputs, [shape[0], shape[1], outputs.shape[1]])
    outputs.set_shape(inputs.shape[:2].concatenate(outputs.shape[2:]))
    return outputs


def for_whole_batch(state: tf.Tensor, inputs: tf.Tensor, size: int) -> tf.Tensor:
    """`state`, which may be one row for all, as `[batch, size]`."""
    shape = inputs.shape[1:2].concatenate([size])
    if shape.is_fully_defined() and state.shape == shape:
        return state
    return tf.ensure_shape(tf.broadcast_to(state, [tf.shape(inputs)[1], size]), shape)
