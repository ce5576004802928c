"""A memory whose slots attend to each other."""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .. import base
from .._core import meshes, variables
from .._core.hints import CustomGetter, DTypeLike, Nest, Size, TensorLike
from .._core.private_tf import tf_variables
from .._core.store import StoredVariable
from .._getters import selection
from ..initializers import PartitionInfo
from ..layers import keras_masks, last_call
from ..layers.linear import Linear
from ..layers.normalization import LayerNorm
from ..layers.shapes import with_new_axes
from ..layers.trainable_variable import TrainableVariable
from ..util import scope_of
from . import arguments
from .core import RNNCore, learned_state
from .initial_state import tile_batch


class RowMLP(base.AbstractModule):
    """An MLP with the variable names of `nets.MLP`, which this package may not import."""

    def __init__(self, size: int, num_layers: int) -> None:
        super().__init__(name="mlp")
        with scope_of(self):
            self._layers = [Linear(size, name=f"linear_{index}") for index in range(num_layers)]

    def _build(self, rows: tf.Tensor) -> tf.Tensor:
        for layer in self._layers[:-1]:
            rows = tf.nn.relu(layer(rows))
        return self._layers[-1](rows)


class InitialMemory(TrainableVariable):
    """The learned memory with which a `RelationalMemory` starts."""


def identity_memory(
    shape: Sequence[int], dtype: DTypeLike, partition_info: PartitionInfo | None = None
) -> tf.Tensor:
    """An initializer: identity matrices in the last two axes, cut or padded with zeros."""
    *batch, slots, width = partition_info.full_shape if partition_info else shape
    whole = tf.cast(tf.eye(slots, width, batch_shape=batch), dtype)
    return tf_variables.part_of(whole, shape, partition_info)


def initial_memories(module: base.AbstractModule) -> list[StoredVariable]:
    """The learned initial memories that `module` uses.

    A weight file may lack them. The model that it was saved from began with `identity_memory`.
    """
    return [
        stored
        for record in variables.used_by(module._initialized_scope().record)
        if selection.class_names(InitialMemory) <= record.classes
        if (stored := record.variables.get(f"{record.scope_name}/w"))
    ]


class RelationalMemory(RNNCore):
    """The relational memory core (Santoro et al., 2018).

    The state is a `[batch, mem_slots, head_size * num_heads]` memory, and the output is the same
    memory, flattened. At each step the slots attend to each other and to the input.

    >>> core = snt.RelationalMemory(mem_slots=3, head_size=4, num_heads=2)
    >>> output, memory = core(tf.ones([2, 5]), core.initial_state(2))
    >>> output.shape, memory.shape
    (TensorShape([2, 24]), TensorShape([2, 3, 8]))

    Args:
        mem_slots: The number of rows of the memory.
        head_size: The size of each attention head's values.
        num_heads: The number of attention heads.
        num_blocks: The rounds of attention in each step.
        forget_bias: Added to the forget gate.
        input_bias: Added to the input gate.
        gate_style: `"unit"` for gates on each unit, `"memory"` on each slot, None for no gates.
        attention_mlp_layers: The depth of the MLP that follows each round of attention.
        key_size: The size of each head's queries and keys; by default `head_size`.
    """

    def __init__(
        self,
        mem_slots: int,
        head_size: int,
        num_heads: int = 1,
        num_blocks: int = 1,
        forget_bias: float = 1.0,
        input_bias: float = 0.0,
        gate_style: str | None = "unit",
        attention_mlp_layers: int = 2,
        key_size: int | None = None,
        name: str = "relational_memory",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if gate_style not in ("unit", "memory", None):
            raise ValueError(
                f"{self.scope_name}: gate_style must be 'unit', 'memory' or None, but is "
                f"{gate_style!r}."
            )
        self._mem_slots = arguments.count(self, "mem_slots", mem_slots, 1)
        self._head_size = arguments.count(self, "head_size", head_size, 1)
        self._num_heads = arguments.count(self, "num_heads", num_heads, 1)
        self._key_size = arguments.count(self, "key_size", key_size or head_size, 1)
        self._mem_size = self._head_size * self._num_heads
        self._forget_bias = forget_bias
        self._input_bias = input_bias
        self._gate_style = gate_style
        self._last_gates: list[Any] = []
        blocks = range(arguments.count(self, "num_blocks", num_blocks, 1))
        depth = arguments.count(self, "attention_mlp_layers", attention_mlp_layers, 1)

        # The layers are numbered as they are made, and checkpoints depend on the numbers.
        with scope_of(self):
            self._input_linear = Linear(self._mem_size)
            head_total = 2 * self._key_size + self._head_size
            self._head_linears = [Linear(self._num_heads * head_total) for _ in blocks]
            self._layer_norms = [LayerNorm() for _ in blocks for _ in range(3)]
            self._mlp = RowMLP(self._mem_size, depth)
            if gate_style is not None:
                num_gates = 2 * (self._mem_size if gate_style == "unit" else 1)
                self._input_to_gates = Linear(num_gates)
                self._memory_to_gates = Linear(num_gates)

    def initial_state(  # type: ignore[override]
        self,
        batch_size: Size,
        trainable: bool | tf.DType = False,
        dtype: tf.DType = tf.float32,
        trainable_initializers: Nest = None,
        trainable_regularizers: Nest = None,
        name: str | None = None,
    ) -> tf.Tensor:
        """Returns identity matrices, cut or padded with zeros to the memory's width.

        With `trainable`, the memory is learned, and starts at those by default. `load_weights` and
        Keras also set it to those if a file lacks its variable. The arguments are those of
        `RNNCore.initial_state`.
        """
        if isinstance(trainable, tf.DType):  # Every other core takes the dtype second.
            dtype, trainable = trainable, dtype is True
        if not trainable:
            return tile_batch(identity_memory([1, *self.state_size.as_list()], dtype), batch_size)
        options = dtype, trainable_initializers or identity_memory, trainable_regularizers, name
        # With an alias of its own, it does not shift the numbers of other cores' learned states.
        return learned_state(
            self, batch_size, self.state_size, *options, InitialMemory, alias="initial_memory"
        )

    def _build(
        self, inputs: TensorLike, memory: TensorLike, treat_input_as_matrix: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes one step; returns the output and the next memory.

        Args:
            inputs: A `[batch, ...]` tensor, which is flattened into one row for each example.
            memory: The previous memory.
            treat_input_as_matrix: Whether the second axis of `inputs` lists separate rows.
        """
        keras_masks.refuse(self, inputs, "its memory would take in the padding")
        inputs = arguments.floats(self, inputs)
        size, row_axes = self._mem_size, 2 if treat_input_as_matrix else 1
        shape = inputs.shape.as_list() if inputs.shape.rank else []
        if len(shape) < row_axes or None in shape[1:]:
            raise ValueError(
                f"{self.scope_name} takes inputs with at least {row_axes} axes, of static size "
                f"after the batch, but got shape {inputs.shape}."
            )
        memory = arguments.state(self, memory, inputs, [None, size], "memory", broadcasts=False)
        slots = (memory.shape.rank and memory.shape.as_list()[1]) or self._mem_slots
        input_rows = shape[1] if treat_input_as_matrix else 1

        embedded = self._input_linear(tf.reshape(inputs, [-1, math.prod(shape[row_axes:])]))
        embedded = tf.reshape(embedded, [-1, input_rows, size])
        proposal = self._attend(tf.concat([memory, embedded], axis=1), slots + input_rows)
        proposal = proposal[:, :slots]
        if self._gate_style is not None:
            input_gate, forget_gate = self._gates(
                tf.reshape(embedded, [-1, input_rows * size]), memory, slots
            )
            proposal = input_gate * tf.tanh(proposal) + forget_gate * memory
        return tf.reshape(proposal, [-1, slots * size]), proposal

    def _attend(self, memory: tf.Tensor, num_rows: int) -> tf.Tensor:
        sizes = [self._key_size, self._key_size, self._head_size]
        norms = iter(self._layer_norms)
        rows = tf.reshape(memory, [-1, self._mem_size])
        for linear in self._head_linears:
            heads = meshes.whole_examples(next(norms)(linear(rows)))
            heads = tf.reshape(heads, [-1, num_rows, self._num_heads, sum(sizes)])
            queries, keys, values = tf.split(tf.transpose(heads, [0, 2, 1, 3]), sizes, axis=-1)
            logits = tf.matmul(queries * self._key_size**-0.5, keys, transpose_b=True)
            read = tf.transpose(tf.matmul(tf.nn.softmax(logits), values), [0, 2, 1, 3])
            rows = next(norms)(rows + tf.reshape(read, [-1, self._mem_size]))
            rows = next(norms)(rows + self._mlp(rows))
        return tf.reshape(rows, [-1, num_rows, self._mem_size])

    def _gates(self, inputs: tf.Tensor, memory: tf.Tensor, slots: int) -> list[tf.Tensor]:
        from_inputs = with_new_axes(self._input_to_gates(inputs), 1)
        from_memory = self._memory_to_gates(tf.reshape(tf.tanh(memory), [-1, self._mem_size]))
        from_memory = tf.reshape(from_memory, [-1, slots, self._memory_to_gates.output_size])
        input_gate, forget_gate = meshes.split(from_memory + from_inputs, 2, axis=2)
        gates = [
            tf.sigmoid(input_gate + self._input_bias),
            tf.sigmoid(forget_gate + self._forget_bias),
        ]
        # A symbolic tensor lives as long as its graph, which the core must not keep alive.
        kept = gates if tf.executing_eagerly() else list(map(weakref.ref, gates))
        last_call.keep(self, "_last_gates", kept)
        return gates

    def _last_gate(self, index: int) -> tf.Tensor | None:
        self._ensure_is_connected()
        if self._gate_style is None:
            raise AttributeError(f"{self.scope_name} has no gates, because gate_style is None.")
        gate = last_call.read(self, "_last_gates")[index]
        return gate() if isinstance(gate, weakref.ref) else gate

    @property
    def input_gate(self) -> tf.Tensor:
        """The input gate of the last call."""
        return self._last_gate(0)

    @property
    def forget_gate(self) -> tf.Tensor:
        """The forget gate of the last call."""
        return self._last_gate(1)

    @property
    def state_size(self) -> tf.TensorShape:
        """The shape of one example's memory."""
        return tf.TensorShape([self._mem_slots, self._mem_size])

    @property
    def output_size(self) -> tf.TensorShape:
        """The shape of one example's output."""
        return tf.TensorShape([self._mem_slots * self._mem_size])
