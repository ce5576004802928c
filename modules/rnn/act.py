"""Adaptive computation time."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from .. import errors
from .._core import meshes, seeds
from .._core.hints import Argument, CustomGetter, Size, TensorLike
from .._core.private_tf import tf_graphs
from ..layers.linear import Linear
from ..util import scope_of
from . import arguments
from .arguments import State
from .core import RNNCore
from .wrappers import CoreWrapper

# XLA sets aside memory for every step of a loop that it may differentiate, so it needs a bound.
_XLA_STEP_LIMIT = 100


class _Pondering(NamedTuple):
    """The loop variables. The first three have shape `[batch, 1]`."""

    halted: tf.Tensor
    steps: tf.Tensor
    remainder: tf.Tensor
    state: list[tf.Tensor]
    mean_output: tf.Tensor
    mean_state: list[tf.Tensor]


def _weighted(weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Multiplies each example in `values` by its entry in the `[batch, 1]` weights."""
    weights = tf.reshape(weights, [-1] + [1] * (values.shape.rank - 1))
    return tf.cast(weights, values.dtype) * values


class ACTCore(CoreWrapper):
    """Adaptive computation time (Graves, 2016): repeats `core` on an input until it has enough.

    The output is `(output, (steps, remainder))`. The last two have shape `[batch, 1]`, and their
    sum is the ponder cost to add to the loss. Keyword arguments of a call go to the core.

    >>> core = snt.ACTCore(snt.LSTM(8), 3, 0.99, lambda state: state.hidden, max_steps=10)
    >>> (output, (steps, remainder)), state = core(tf.ones([2, 5]), core.initial_state(2))
    >>> output.shape, steps.shape
    (TensorShape([2, 3]), TensorShape([2, 1]))

    Args:
        core: A core with one `[batch, features]` output. It gets one more input feature, which is
            0 at the first repetition and 1 afterwards.
        output_size: The size to which a linear layer takes the weighted mean of the outputs.
        threshold: An example halts when its halting probabilities add up to more than this.
        get_state_for_halting: Picks from the core's state the matrix that decides on halting.
        max_steps: The most repetitions, or 0 for no limit. Under XLA, no limit means that an
            example which has not halted after 100 repetitions gives NaN.
    """

    def __init__(
        self,
        core: RNNCore,
        output_size: int,
        threshold: float,
        get_state_for_halting: Callable[[State], tf.Tensor],
        max_steps: int = 0,
        name: str = "act_core",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(core, name, custom_getter=custom_getter)
        if not 0 <= threshold <= 1:
            raise ValueError(
                f"{self.scope_name}: threshold is a probability, usually 0.99, but is {threshold}."
            )
        size = core.output_size
        if tf.nest.is_nested(size) or tf.TensorShape(size).rank != 1:
            raise ValueError(
                f"{self.scope_name} needs a core with one output of shape [batch, features], but "
                f"its output_size is {size}."
            )
        self._output_size = output_size
        self._threshold = threshold
        self._get_state_for_halting = get_state_for_halting
        self._max_steps = max(max_steps, 0)
        with scope_of(self):
            self._halting_linear = Linear(1, name="halting_linear")
            self._output_linear = Linear(output_size, name="act_output_linear")

    def _build(
        self, x: TensorLike, prev_state: State, **kwargs: Argument
    ) -> tuple[tuple[tf.Tensor, tuple[tf.Tensor, tf.Tensor]], State]:
        """Ponders on `[batch, features]` inputs; returns the output and the next state."""
        if tf.inside_function():
            reason = "DTensor cannot differentiate its loop in a tf.function"
            meshes.refuse(self.scope_name, reason, "Call it eagerly.")
        x, _ = arguments.matrix(self, x)
        prev_state = tf.nest.map_structure(tf.convert_to_tensor, prev_state)
        # Sums in half precision stop growing, and the loop would never end.
        wide = tf.float64 if x.dtype == tf.float64 else tf.float32
        zeros = tf.zeros_like(x[:, :1], wide)
        width = tf.TensorShape(self._core.output_size).num_elements()
        start = _Pondering(
            halted=zeros,
            steps=zeros,
            remainder=zeros,
            state=tf.nest.flatten(prev_state),
            mean_output=tf.tile(tf.zeros_like(x[:, :1]), [1, width]),
            mean_state=[tf.zeros_like(leaf) for leaf in tf.nest.flatten(prev_state)],
        )
        next_structure, draws = prev_state, seeds.Loop()

        def ponder(now: _Pondering) -> list[_Pondering]:
            nonlocal next_structure
            repeated = tf.cast(now.steps > 0, x.dtype)
            state = tf.nest.pack_sequence_as(prev_state, now.state)
            with draws.step(lambda: tf.reduce_max(now.steps)):
                output, state = self._core(tf.concat([x, repeated], axis=1), state, **kwargs)
            next_structure, flat_state = state, tf.nest.flatten(state)
            logit = self._halting_logit(state)

            steps = now.steps + tf.cast(tf.not_equal(now.halted, 1), wide)
            total = now.halted + tf.sigmoid(tf.cast(logit, wide))
            done = total > self._threshold
            if self._max_steps:
                done |= steps >= self._max_steps
            halted = tf.where(done, tf.ones_like(total), total)
            weights = halted - now.halted
            remainder = tf.where(done, now.remainder, 1 - total)
            mean_output = now.mean_output + _weighted(weights, output)
            mean_state = [
                mean + _weighted(weights, leaf)
                for mean, leaf in zip(now.mean_state, flat_state, strict=True)
            ]
            return [_Pondering(halted, steps, remainder, flat_state, mean_output, mean_state)]

        capped = not self._max_steps and tf_graphs.in_xla_context()
        (end,) = tf.while_loop(
            lambda now: tf.reduce_any(now.halted < 1),
            ponder,
            [start],
            parallel_iterations=1,  # Each step needs the last, and the core may use `set_state`.
            maximum_iterations=_XLA_STEP_LIMIT if capped else self._max_steps or None,
        )
        results = [end.mean_output, end.steps, end.remainder, *end.mean_state]
        if capped:  # XLA ignores assertions, and a truncated mean must not pass for an answer.
            validity = tf.where(end.halted < 1, zeros + float("nan"), zeros + 1)
            results = [_weighted(validity, result) for result in results]
        mean_output, steps, remainder, *state = results

        self._batch_size, self._dtype = x.shape.as_list()[0], x.dtype
        cost = tf.cast(steps, x.dtype), tf.cast(remainder, x.dtype)
        output = self._output_linear(mean_output)
        return (output, cost), tf.nest.pack_sequence_as(next_structure, state)

    def _halting_logit(self, state: State) -> tf.Tensor:
        features = tf.convert_to_tensor(self._get_state_for_halting(state))
        if (features.shape.rank or 0) > 2:
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: get_state_for_halting must give a [batch, features] matrix, "
                f"but gave shape {features.shape}. Flatten it with snt.BatchFlatten()."
            )
        return self._halting_linear(features)

    def zero_state(self, batch_size: Size, dtype: tf.DType) -> State:
        """Returns the wrapped core's `zero_state`."""
        return self._core.zero_state(batch_size, dtype)

    @property
    def output_size(self) -> tuple[tf.TensorShape, tuple[tf.TensorShape, tf.TensorShape]]:
        """The shapes of one example's output, number of steps and remainder."""
        return tf.TensorShape([self._output_size]), (tf.TensorShape([1]), tf.TensorShape([1]))

    @property
    def batch_size(self) -> int | None:
        """The batch size of the last call, if it was static."""
        self._ensure_is_connected()
        return self._batch_size

    @property
    def dtype(self) -> tf.DType:
        """The type of the last call's inputs."""
        self._ensure_is_connected()
        return self._dtype
