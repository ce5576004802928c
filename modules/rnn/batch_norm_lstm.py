"""The LSTM with recurrent batch normalisation."""

import functools

import tensorflow as tf

from .. import base
from .._core import meshes
from .._core.hints import CustomGetter, Flag, Nest, Size, TensorLike, Weight
from ..initializers import fan_in_normal
from ..layers.normalization import BatchNorm
from ..layers.weighted import ByKey
from ..transforms import virtual_variables
from ..util import scope_of
from . import arguments
from .arguments import State
from .core import RNNCore, learned_state
from .initial_state import zeros
from .lstm import DenseLSTM
from .wrappers import CoreWithExtraBuildArgs

# Larger scales saturate the tanh and make gradients vanish through time.
_INITIAL_GAMMA = tf.compat.v1.constant_initializer(0.1)


class IndexedStatsBatchNorm(base.AbstractModule):
    """Batch normalisation with statistics for each step; later steps share the last set."""

    def __init__(self, max_unique_stats: int, name: str | None = None) -> None:
        super().__init__(name=name)
        with scope_of(self):
            norm = self._variant_of(BatchNorm)
            self._norms = [norm(offset=False, scale=False) for _ in range(max_unique_stats)]

    def _build(
        self, inputs: tf.Tensor, index: tf.Tensor | None, is_training: Flag, test_local_stats: Flag
    ) -> tf.Tensor:
        branches = [
            functools.partial(norm, inputs, is_training, test_local_stats) for norm in self._norms
        ]
        if len(branches) == 1:
            return branches[0]()
        if tf.inside_function():
            reason = "DTensor cannot differentiate its choice of statistics in a tf.function"
            meshes.refuse(self.scope_name, reason, "Pass max_unique_stats=1, or call it eagerly.")
        if tf.executing_eagerly() and not self.is_connected:
            # Only one branch runs, but the first call must make the statistics of every step.
            for norm in self._norms:
                norm(inputs, is_training=False, test_local_stats=True)
        return virtual_variables.switch_case(index, branches)


class BatchNormLSTM(DenseLSTM):
    """An LSTM with recurrent batch normalisation (Cooijmans et al., 2016).

    >>> core = snt.BatchNormLSTM(8, max_unique_stats=3)
    >>> sequence, state = tf.ones([6, 2, 5]), core.initial_state(2)
    >>> outputs, state = snt.dynamic_unroll(core, sequence, state, is_training=True)
    >>> outputs.shape
    TensorShape([6, 2, 8])

    Each step in training updates the moving statistics, and evaluation uses them. They decay by 0.9
    at each step. So the statistics that the later steps share mostly reflect the ends of the
    sequences, including any padding.

    `tf.compat.v1.nn.dynamic_rnn` cannot pass `is_training`. Give it the core that
    `with_batch_norm_control(is_training)` returns.

    Weights: those of `LSTM`, with `gamma_h`, `gamma_x`, `gamma_c` (0.1) and `beta_c` (Glorot
    uniform). The moving statistics lie beside the core's scope, in `batch_norm_h`, `batch_norm_x`
    and `batch_norm_c`. The state is `(hidden, cell)`, followed by a scalar step counter if
    `max_unique_stats` is above 1.

    Args:
        hidden_size: The number of cells.
        forget_bias: Added to the forget gate.
        use_peepholes: Whether the gates see the cell. Then `output_peephole` is required.
        use_batch_norm_h: Whether to normalise the hidden state's share of the gates.
        use_batch_norm_x: Whether to normalise the input's share of the gates.
        use_batch_norm_c: Whether to normalise the cell on its way to the output.
        max_unique_stats: How many of the first steps have moving statistics of their own.
        hidden_clip_value: The largest magnitude of the incoming hidden state.
        cell_clip_value: The largest magnitude of the incoming cell.
        output_peephole: As for `LSTM`. The gates see the cell before it is normalised.
    """

    GAMMA_H = "gamma_h"
    GAMMA_X = "gamma_x"
    GAMMA_C = "gamma_c"
    BETA_C = "beta_c"
    POSSIBLE_INITIALIZER_KEYS = DenseLSTM._gate_keys(True) | {GAMMA_H, GAMMA_X, GAMMA_C, BETA_C}

    # Sonnet 1 programs find these two classes here.
    IndexedStatsBatchNorm = IndexedStatsBatchNorm
    CoreWithExtraBuildArgs = CoreWithExtraBuildArgs

    def __init__(
        self,
        hidden_size: int,
        forget_bias: float = 1.0,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        use_peepholes: bool = False,
        use_batch_norm_h: bool = True,
        use_batch_norm_x: bool = False,
        use_batch_norm_c: bool = False,
        max_unique_stats: int = 1,
        hidden_clip_value: float | None = None,
        cell_clip_value: float | None = None,
        custom_getter: CustomGetter = None,
        name: str = "batch_norm_lstm",
        output_peephole: str | None = None,
    ) -> None:
        uses = use_batch_norm_h, use_batch_norm_x, use_batch_norm_c
        if not any(uses):
            raise ValueError(
                f"{name}: use_batch_norm_h, use_batch_norm_x and use_batch_norm_c are all off. "
                "Turn one on, or use snt.LSTM."
            )
        super().__init__(
            hidden_size,
            forget_bias,
            use_peepholes,
            hidden_clip_value,
            cell_clip_value,
            output_peephole,
            keys=self.get_possible_initializer_keys(use_peepholes, *uses),
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            custom_getter=custom_getter,
            name=name,
        )
        steps = arguments.count(self, "max_unique_stats", max_unique_stats, 1)
        self._counts_steps = steps > 1
        norm = self._variant_of(IndexedStatsBatchNorm)
        # Made outside this core's scope, which is where checkpoints have the statistics.
        self._batch_norm_h, self._batch_norm_x, self._batch_norm_c = (
            norm(steps, f"batch_norm_{part}") if used else None
            for part, used in zip("hxc", uses, strict=True)
        )

    @classmethod
    def get_possible_initializer_keys(
        cls,
        use_peepholes: bool = False,
        use_batch_norm_h: bool = True,
        use_batch_norm_x: bool = False,
        use_batch_norm_c: bool = False,
    ) -> set[str]:
        """Returns the names of the weights of a core with these options."""
        optional = {
            cls.GAMMA_H: use_batch_norm_h,
            cls.GAMMA_X: use_batch_norm_x,
            cls.GAMMA_C: use_batch_norm_c,
            cls.BETA_C: use_batch_norm_c,
        }
        return cls._gate_keys(use_peepholes) | {key for key, used in optional.items() if used}

    def with_batch_norm_control(self, is_training: Flag, test_local_stats: Flag = False) -> RNNCore:
        """Returns this core with its flags bound, for loops that pass only inputs and a state."""
        return self._variant_of(CoreWithExtraBuildArgs)(
            self, is_training=is_training, test_local_stats=test_local_stats
        )

    def _build(
        self,
        inputs: TensorLike,
        prev_state: State,
        is_training: Flag | None = None,
        test_local_stats: Flag = False,
    ) -> tuple[tf.Tensor, tuple[tf.Tensor, ...]]:
        """Takes one step on `[batch, features]` inputs. The flags are those of `BatchNorm`."""
        if is_training is None:
            raise ValueError(
                f"{self.scope_name} must be told whether it is training. Pass is_training=True or "
                "False, or call core.with_batch_norm_control(is_training) in its place."
            )
        inputs, width = arguments.matrix(self, inputs)
        names = ("hidden", "cell", "step") if self._counts_steps else ("hidden", "cell")
        hidden, cell, *counter = arguments.parts(self, prev_state, names)
        hidden, cell = self._clipped_state(inputs, hidden, cell)
        step = tf.cast(counter[0], tf.int32) if counter else None
        size, dtype = self._hidden_size, inputs.dtype
        initializer = fan_in_normal(width + size)

        def product(values: tf.Tensor, rows: int, suffix: str = "") -> tf.Tensor:
            w = self.add_variable(
                self.W_GATES + suffix,
                [rows, 4 * size],
                dtype,
                initializer=self._initializers.get(self.W_GATES, initializer),
                regularizer=self._regularizers.get(self.W_GATES),
                partitioner=self._partitioners.get(self.W_GATES),
                role="kernel",
            )
            return tf.matmul(values, w)

        def gamma(norm: IndexedStatsBatchNorm | None, key: str, units: int) -> Weight | None:
            return (
                None if norm is None else self._weight(key, "scale", [units], dtype, _INITIAL_GAMMA)
            )

        def normalize(
            values: tf.Tensor, norm: IndexedStatsBatchNorm | None, scale: Weight | None
        ) -> tf.Tensor:
            if norm is None:
                return values
            return scale * norm(values, step, is_training, test_local_stats)

        # The weights are made in Sonnet 1's order, on which lists of their values depend.
        apart = self.use_batch_norm_h or self.use_batch_norm_x
        if apart:
            from_hidden, from_inputs = product(hidden, size, "_H"), product(inputs, width, "_X")
        else:
            gates = product(tf.concat([inputs, hidden], axis=1), width + size)
        b = self._weight(self.B_GATES, "bias", [4 * size], dtype, initializer)
        gamma_h = gamma(self._batch_norm_h, self.GAMMA_H, 4 * size)
        gamma_x = gamma(self._batch_norm_x, self.GAMMA_X, 4 * size)
        gamma_c = gamma(self._batch_norm_c, self.GAMMA_C, size)
        beta_c = self._weight(self.BETA_C, "bias", [size], dtype) if self.use_batch_norm_c else None

        if apart:
            gates = normalize(from_hidden, self._batch_norm_h, gamma_h)
            # The inputs do not depend on the step before, so a session would update their
            # statistics for all steps at once, each time from the same old values.
            with tf.control_dependencies([hidden] if self.use_batch_norm_x else []):
                gates += normalize(from_inputs, self._batch_norm_x, gamma_x)
        cell, output_gate = self._update_cell(gates + b, cell)
        visible = cell if beta_c is None else normalize(cell, self._batch_norm_c, gamma_c) + beta_c
        hidden = self._read_cell(cell, visible, output_gate)
        return hidden, (hidden, cell) if step is None else (hidden, cell, step + 1)

    def initial_state(
        self,
        batch_size: Size,
        dtype: tf.DType = tf.float32,
        trainable: bool = False,
        trainable_initializers: Nest = None,
        trainable_regularizers: Nest = None,
        name: str | None = None,
    ) -> tuple[tf.Tensor, ...]:
        """As `RNNCore.initial_state`. The step counter is never trained: give it no initializer."""
        if not trainable:
            return self.zero_state(batch_size, dtype)
        options = dtype, trainable_initializers, trainable_regularizers, name
        return self._with_counter(learned_state(self, batch_size, self.state_size[:2], *options))

    def zero_state(self, batch_size: Size, dtype: tf.DType) -> tuple[tf.Tensor, ...]:
        """Returns a state of zeros, at step 0."""
        return self._with_counter(zeros(batch_size, self.state_size[:2], dtype))

    def _with_counter(self, state: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        return (*state, tf.constant(0)) if self._counts_steps else state

    @property
    def state_size(self) -> tuple[tf.TensorShape, ...]:
        """The shapes of one example's hidden state and cell, and `[1]` for a step counter."""
        sizes = self.output_size, self.output_size
        return (*sizes, tf.TensorShape([1])) if self._counts_steps else sizes

    @property
    def use_batch_norm_h(self) -> bool:
        """Whether the hidden state's share of the gates is normalised."""
        return self._batch_norm_h is not None

    @property
    def use_batch_norm_x(self) -> bool:
        """Whether the input's share of the gates is normalised."""
        return self._batch_norm_x is not None

    @property
    def use_batch_norm_c(self) -> bool:
        """Whether the cell is normalised on its way to the output."""
        return self._batch_norm_c is not None
