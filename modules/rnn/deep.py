"""A stack of cores that is a core itself."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from .._core.hints import Argument, CustomGetter, Layer, Nest, Size
from .._core.private_tf import tf_functions
from ..layers import keywords
from ..layers.wrapper import Wrapper
from . import arguments, whole_sequence
from .arguments import State
from .core import RNNCore
from .wrappers import concatenate, concatenated_size


class DeepRNN(Wrapper, RNNCore):
    """Passes each step's input up through `cores`. The state is a tuple of their states.

    >>> core = snt.DeepRNN([snt.LSTM(8), tf.nn.relu, snt.Linear(3)], skip_connections=False)
    >>> output, state = core(tf.ones([2, 5]), core.initial_state(2))
    >>> output.shape, len(state)
    (TensorShape([2, 3]), 1)

    A keyword argument of a call goes to every layer that takes it.

    Args:
        cores: `RNNCore`s and, without skip connections, modules and functions that have no state.
        skip_connections: Whether each core above the first gets the input too, joined in front of
            the output of the core below (Graves, 2013).
        concat_final_output_if_skip: With skip connections, whether the output joins those of all
            cores, or is the last one's.
    """

    def __init__(
        self,
        cores: Iterable[Layer],
        skip_connections: bool = True,
        concat_final_output_if_skip: bool = True,
        name: str = "deep_rnn",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if not isinstance(cores, Iterable):
            raise ValueError(f"{self.scope_name} takes a list of cores, but got {cores!r}.")
        self._cores: tuple[Any, ...] = tuple(cores)
        self._skip_connections = skip_connections
        self._joins_outputs = skip_connections and concat_final_output_if_skip
        self._keywords = keywords.KeywordRouter(self._cores, self.scope_name)
        self._last_output_size: Nest = None
        for index, core in enumerate(self._cores):
            if skip_connections and not isinstance(core, RNNCore):
                raise ValueError(
                    f"{self.scope_name}: skip connections need every layer to be an snt.RNNCore, "
                    f"but layer {index} is {core!r}. Pass skip_connections=False."
                )
            if not callable(core):
                raise TypeError(
                    f"{self.scope_name}: layer {index} must be a core, a module or a function, but "
                    f"is {core!r}."
                )
        if skip_connections:
            self._check_joinable()

    def _check_joinable(self) -> None:
        sizes = [core.output_size for core in self._cores]
        for leaves in zip(*map(tf.nest.flatten, sizes), strict=False):
            first, *others = (tf.TensorShape(leaf)[:-1] for leaf in leaves)
            if not all(map(first.is_compatible_with, others)):
                raise ValueError(
                    f"{self.scope_name}: skip connections join outputs along their last axis, but "
                    f"the sizes {sizes} differ elsewhere. Pass skip_connections=False."
                )

    @property
    def _recurrent_cores(self) -> list[RNNCore]:
        return [core for core in self._cores if isinstance(core, RNNCore)]

    def _build(
        self, inputs: Nest, prev_state: State, **kwargs: Argument
    ) -> tuple[Nest, tuple[State, ...]]:
        """Takes one step; returns the output and the next state."""
        options = self._keywords.route(kwargs)

        def call(index: int, *args: Argument) -> Nest:
            return tf_functions.autographed(self._cores[index])(*args, **options[index])

        return self._climb(inputs, prev_state, call, leading_axes=1)

    def _can_unroll(self) -> bool:
        return all(
            whole_sequence.can_unroll(c) or whole_sequence.is_stepwise(c) for c in self._cores
        )

    def _unroll(
        self, inputs: tf.Tensor, state: State, lengths: tf.Tensor | None
    ) -> tuple[Nest, tuple[State, ...]]:
        def call(index: int, value: tf.Tensor, *own_state: State) -> Nest:
            if own_state:
                return whole_sequence.unroll(self._cores[index], value, own_state[0], lengths)
            return whole_sequence.to_each_step(self._cores[index], value)

        return self._climb(inputs, state, call, leading_axes=2)

    def _climb(
        self, inputs: Nest, prev_state: State, call: Layer, leading_axes: int
    ) -> tuple[Nest, tuple[State, ...]]:
        """Goes up the stack, where each layer is `call(index, value[, state])`."""
        names = [core.module_name for core in self._recurrent_cores]
        states = iter(arguments.parts(self, prev_state, names))
        value, outputs, next_states = inputs, [], []
        for index, core in enumerate(self._cores):
            if self._skip_connections and index > 0:
                value = concatenate(inputs, value)
            if isinstance(core, RNNCore):
                value, state = call(index, value, next(states))
                next_states.append(state)
            else:
                value = call(index, value)
            outputs.append(value)
        if self._joins_outputs:
            value = concatenate(*outputs)
        elif self._cores and not hasattr(self._cores[-1], "output_size"):
            self._last_output_size = tf.nest.map_structure(
                lambda leaf: tf.TensorShape(getattr(leaf, "shape", None))[leading_axes:], value
            )
        return value, tuple(next_states)

    def _forwards_to(self) -> Iterable[Layer]:
        return self._cores

    def initial_state(
        self,
        batch_size: Size,
        dtype: tf.DType = tf.float32,
        trainable: bool = False,
        trainable_initializers: Nest = None,
        trainable_regularizers: Nest = None,
        name: str | None = None,
    ) -> tuple[State, ...]:
        """Returns each core's initial state. Initializers and regularizers are lists, by core."""
        with self._initial_state_scope(name):
            return tuple(
                core.initial_state(
                    batch_size,
                    dtype=dtype,
                    trainable=trainable,
                    trainable_initializers=initializers,
                    trainable_regularizers=regularizers,
                )
                for core, initializers, regularizers in zip(
                    self._recurrent_cores,
                    self._by_core("trainable_initializers", trainable_initializers),
                    self._by_core("trainable_regularizers", trainable_regularizers),
                    strict=True,
                )
            )

    def _by_core(self, what: str, values: Sequence[Nest] | None) -> Sequence[Nest]:
        count = len(self._recurrent_cores)
        if values is not None and len(values) != count:
            raise arguments.CountError(
                f"{self.scope_name}: {what} needs an entry, or None, for each of the {count} "
                f"recurrent cores, but has {len(values)}."
            )
        return [None] * count if values is None else values

    def zero_state(self, batch_size: Size, dtype: tf.DType) -> tuple[State, ...]:
        """Returns each core's `zero_state`."""
        return tuple(core.zero_state(batch_size, dtype) for core in self._recurrent_cores)

    @property
    def state_size(self) -> tuple[Nest, ...]:
        """The state sizes of the recurrent cores."""
        return tuple(core.state_size for core in self._recurrent_cores)

    @property
    def output_size(self) -> Nest:
        """The shape of one example's output.

        Before the first call, final layers without an `output_size` are taken to keep the size.
        """
        if self._joins_outputs and self._cores:
            return concatenated_size(*(core.output_size for core in self._cores))
        if self._last_output_size is not None:
            return self._last_output_size
        for core in reversed(self._cores):
            if hasattr(core, "output_size"):
                return core.output_size
        raise arguments.CountError(
            f"{self.scope_name} has no layer with an output_size. Call it once, to measure it."
        )
