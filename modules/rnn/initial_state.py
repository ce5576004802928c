"""Making the state with which a core starts: zeros, or learned values."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .. import base
from .. import initializers as defaults
from .._core import meshes
from .._core.hints import CustomGetter, Nest, ShapeLike, Size
from ..layers.trainable_variable import TrainableVariable
from .arguments import State


def _batch(batch_size: Any) -> Size:
    if tf.is_tensor(batch_size):
        return tf.cast(tf.reshape(batch_size, []), tf.int32)
    if isinstance(batch_size, list | tuple | tf.TensorShape) and len(batch_size) == 1:
        return _batch(batch_size[0])
    batch_size = tf.compat.dimension_value(batch_size)
    if batch_size is None or batch_size < 0:
        raise ValueError(
            f"An initial state needs a batch size, but got {batch_size}. Where it is not static, "
            "pass a tensor: tf.shape(inputs)[0], or [1] for a time-major sequence."
        )
    return int(batch_size)


def _sizes(size: Size | ShapeLike) -> list[Size]:
    if tf.is_tensor(size):
        return list(tf.unstack(tf.reshape(size, [-1])))
    shape = tf.TensorShape(size)
    if not shape.is_fully_defined():
        raise ValueError(f"An initial state needs a known state_size, but got {shape}.")
    return list(shape.as_list())


def zeros(batch_size: Size, state_size: Nest, dtype: tf.DType) -> State:
    """Returns a batch of zeros for each size in the nest `state_size`."""
    batch = _batch(batch_size)
    return tf.nest.map_structure(lambda size: tf.zeros([batch, *_sizes(size)], dtype), state_size)


def tile_batch(row: tf.Tensor, batch_size: Size, name: str | None = None) -> tf.Tensor:
    """Repeats a batch of one."""
    row = meshes.replicated(tf.convert_to_tensor(row))
    return tf.tile(row, [_batch(batch_size)] + [1] * (row.shape.rank - 1), name=name)


def tile_rows(rows: Sequence[tf.Tensor], batch_size: Size, state_size: Nest) -> State:
    """Repeats each row of a learned state, in ops that old programs fetch by name."""
    tiled = [
        tile_batch(row, batch_size, f"state_{suffix}_tiled")
        for row, suffix in zip(rows, _suffixes(state_size), strict=True)
    ]
    return tf.nest.pack_sequence_as(state_size, tiled)


def _suffixes(state_size: Nest) -> Sequence[str | int]:
    """What tells the tensors of a state apart: a named tuple's fields, or else numbers."""
    count, fields = len(tf.nest.flatten(state_size)), getattr(state_size, "_fields", ())
    return fields if len(fields) == count else range(count)


def _by_leaf(kind: str, functions: Nest, state_size: Nest) -> list[dict[str, Any]]:
    if functions is None:
        return [{} for _ in tf.nest.flatten(state_size)]
    tf.nest.assert_same_structure(state_size, functions)
    flat = tf.nest.flatten(functions)
    if not all(map(callable, flat)):
        raise ValueError(f"Each of a state's {kind} must be callable, but got {functions!r}.")
    return [{"w": function} for function in flat]


def learned_rows(
    state_size: Nest,
    dtype: tf.DType,
    initializers: Nest,
    regularizers: Nest,
    name: str,
    row_class: type[TrainableVariable] = TrainableVariable,
) -> list[TrainableVariable]:
    """Returns a module for each tensor of the state, which gives it for a batch of one."""
    return [
        row_class(
            [1, *_sizes(size)],
            dtype,
            initializers={"w": defaults.zeros, **initializer},
            regularizers={"w": tf.compat.v1.no_regularizer, **regularizer},  # Override the scope's.
            name=f"{name}_{suffix}",
        )
        for size, suffix, initializer, regularizer in zip(
            tf.nest.flatten(state_size),
            _suffixes(state_size),
            _by_leaf("initializers", initializers, state_size),
            _by_leaf("regularizers", regularizers, state_size),
            strict=True,
        )
    ]


def trainable_initial_state(
    batch_size: Size,
    state_size: Nest,
    dtype: tf.DType,
    initializers: Nest = None,
    regularizers: Nest = None,
    name: str | None = None,
) -> State:
    """Returns a learned state, the same for each example, nested like `state_size`.

    Like constructing a module, it makes new variables. Outside graph mode, call it in a `_build`.

    >>> start = snt.Module(lambda: snt.trainable_initial_state(2, (3, 4), tf.float32), name="start")
    >>> [part.shape for part in start()]
    [TensorShape([2, 3]), TensorShape([2, 4])]
    >>> [v.name for v in start.variables]
    ['start/initial_state_0/w:0', 'start/initial_state_1/w:0']

    Args:
        batch_size: An integer or a scalar tensor.
        state_size: A nest of integers and `tf.TensorShape`s.
        dtype: The type of the state.
        initializers: Initializers nested like the state; zeros by default.
        regularizers: Regularizers nested like the state. The variable scope's does not apply.
        name: The start of the variables' names. They end in a named tuple's fields, or in numbers.
    """
    rows = learned_rows(state_size, dtype, initializers, regularizers, name or "initial_state")
    return tile_rows([row() for row in rows], batch_size, state_size)


class TrainableInitialState(base.AbstractModule):
    """Turns a state into a learned one, which starts at the same values.

    >>> start = snt.TrainableInitialState(snt.LSTM(4).initial_state(2))
    >>> start().cell.shape
    TensorShape([2, 4])

    Weights: `initial_state_0` and so on, one row for each tensor.

    Args:
        initial_state: A nest of tensors, each the same for all examples in the batch.
        mask: Booleans nested like the state: which tensors to learn. By default all of them.
    """

    def __init__(
        self,
        initial_state: State,
        mask: Nest = None,
        name: str = "trainable_initial_state",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        self._initial_state = tf.nest.map_structure(tf.convert_to_tensor, initial_state)
        flat = tf.nest.flatten(self._initial_state)
        learned = [True] * len(flat) if mask is None else tf.nest.flatten(mask)
        if not all(isinstance(flag, bool) for flag in learned):
            raise TypeError(f"{self.scope_name}: mask must hold booleans, but is {mask!r}.")
        if mask is not None:
            tf.nest.assert_same_structure(initial_state, mask)
        self._first_rows = {
            index: self._first_row(leaf) for index, leaf in enumerate(flat) if learned[index]
        }

    def _first_row(self, leaf: tf.Tensor) -> tf.Tensor:
        if not leaf.shape.rank or not leaf.shape[1:].is_fully_defined():
            raise ValueError(
                f"{self.scope_name} learns tensors of shape [batch, ...] with static sizes after "
                f"the batch, but got {leaf.shape}. Leave this one out with mask."
            )
        same = tf.debugging.assert_equal(
            leaf, leaf[:1], f"{self.scope_name} needs the same state for every example."
        )
        with tf.control_dependencies([] if same is None else [same]):
            return tf.reshape(leaf[:1], [1, *leaf.shape.as_list()[1:]])

    def _build(self) -> State:
        """Returns the state, with the batch size of the one that was given."""
        flat = tf.nest.flatten(self._initial_state)
        for index, start in self._first_rows.items():
            row = self.add_variable(
                f"initial_state_{index}", None, start.dtype, initializer=start, role="bias"
            )
            batch_size = flat[index].shape.as_list()[0] or tf.shape(flat[index])[0]
            flat[index] = tile_batch(row, batch_size)
        return tf.nest.pack_sequence_as(self._initial_state, flat)
