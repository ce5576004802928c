"""The base class of recurrent cores."""

import contextlib
from collections.abc import Iterable

import tensorflow as tf

from .. import base
from .._core import context, meshes
from .._core.hints import Nest, Size
from .._core.private_tf import tf_graphs
from .._core.store import ModuleRecord
from ..layers.trainable_variable import TrainableVariable
from . import initial_state as states
from .arguments import State


class RNNCore(base.AbstractModule):
    """A module that takes one step through a sequence: `outputs, state = core(inputs, state)`.

    A subclass defines `_build`, `state_size` and `output_size`. Run it with `dynamic_unroll`, or
    with `tf.compat.v1.nn.dynamic_rnn` or `static_rnn`. Those two pass no keyword arguments.

    A built-in core whose state is a tuple also accepts the parts stacked in one tensor, such as
    `[layers, batch, size]` for a `DeepRNN` of GRUs. It still returns a tuple.

    >>> class Sum(snt.RNNCore):
    ...     state_size = output_size = tf.TensorShape([3])
    ...     def _build(self, inputs, total):
    ...         return total + inputs, total + inputs
    >>> core = Sum()
    >>> output, state = core(tf.ones([1, 3]), core.initial_state(1))
    >>> state.numpy()
    array([[1., 1., 1.]], dtype=float32)
    """

    @property
    def state_size(self) -> Nest:
        """The shape of one example's state: an integer, a `tf.TensorShape` or a nest of them."""
        raise NotImplementedError(f"{type(self).__name__} must define the property state_size.")

    @property
    def output_size(self) -> Nest:
        """The shape of one example's output: an integer, a `tf.TensorShape` or a nest of them."""
        raise NotImplementedError(f"{type(self).__name__} must define the property output_size.")

    def initial_state(
        self,
        batch_size: Size,
        dtype: tf.DType = tf.float32,
        trainable: bool = False,
        trainable_initializers: Nest = None,
        trainable_regularizers: Nest = None,
        name: str | None = None,
    ) -> State:
        """Returns the state with which a batch of sequences starts.

        Args:
            batch_size: An integer or a scalar tensor.
            dtype: The type of the state.
            trainable: Whether the state is learned, rather than zeros. Inside a `_build`, its
                variables belong to that module. Elsewhere, each call in graph mode makes new ones,
                while outside graph mode the core keeps one set for each `name`, among its own.
            trainable_initializers: Initializers nested like the state; zeros by default.
            trainable_regularizers: Regularizers nested like the state.
            name: The start of the variables' names.
        """
        if not trainable:
            with self._initial_state_scope(name):
                return self.zero_state(batch_size, dtype)
        options = dtype, trainable_initializers, trainable_regularizers, name
        return learned_state(self, batch_size, self.state_size, *options)

    def zero_state(self, batch_size: Size, dtype: tf.DType) -> State:
        """Returns a state of zeros."""
        with tf.name_scope(f"{type(self).__name__}ZeroState"):
            return states.zeros(batch_size, self.state_size, dtype)

    def _initial_state_scope(self, name: str | None) -> contextlib.AbstractContextManager[object]:
        return tf.compat.v1.name_scope(name or state_name(self))


# `state_name` and `learned_state` are not methods, because a subclass's attributes could hide them.
def state_name(core: RNNCore) -> str:
    """The default start of the names of a learned state's variables."""
    return f"{core.scope_name}_initial_state"


def learned_state(
    core: RNNCore,
    batch_size: Size,
    sizes: Nest,
    dtype: tf.DType,
    initializers: Nest,
    regularizers: Nest,
    name: str | None,
    row_class: type[TrainableVariable] = TrainableVariable,
    alias: str = "state",
) -> State:
    """The trainable state of `RNNCore.initial_state`, nested like `sizes`.

    Each tensor comes from a `row_class`. In a module's call, its key is `alias` and a number.
    """
    row_class = core._variant_of(row_class)
    options = sizes, dtype, initializers, regularizers, name or state_name(core), row_class
    call = context.current()
    if call.scope is not None or tf_graphs.outermost_graph() is not None:
        with core._initial_state_scope(name):
            rows = states.learned_rows(*options)
            if call.scope is not None:
                _key_by_order(rows, alias, call.scope.record, call.method)
            return states.tile_rows([row() for row in rows], batch_size, sizes)

    # No module or collection would hold new variables here, and a loop would never train them.
    kept = core.__dict__.setdefault("_learned_states", {})
    key = name or "default"
    with meshes.entered(core._initialized_scope().mesh_to_enter(call)), core._capture_variables():
        if key not in kept:
            kept[key] = states.learned_rows(*options)
        rows = [row() for row in kept[key]]
    if any(row.dtype != dtype for row in rows):
        raise ValueError(
            f"{core.scope_name} has a trainable {rows[0].dtype.name} state, and cannot give it "
            f"as {tf.as_dtype(dtype).name}. Pass another name for another state."
        )
    return states.tile_rows(rows, batch_size, sizes)


def _key_by_order(
    rows: Iterable[base.AbstractModule], alias: str, record: ModuleRecord, method: str
) -> None:
    """Gives `rows` checkpoint keys by order.

    Their names contain the core's name, so by name they would not restore into another module.
    """
    prefix = "" if method in ("", "_build") else f"{method}:"
    with tf.init_scope(), context.current().bookkeeping():  # A deferred restore may assign here.
        node = record.store.node(record.scope_name)
        for row in rows:
            node.add_alias(prefix + alias, row._initialized_scope().node)
