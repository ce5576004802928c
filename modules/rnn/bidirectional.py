"""Two cores that read a sequence from opposite ends."""

import functools

import tensorflow as tf

from .._core import meshes
from .._core.hints import Argument, CustomGetter, Nest, Size, TensorLike
from ..layers import keywords
from ..layers.wrapper import Wrapper
from . import arguments
from .arguments import State
from .core import RNNCore
from .unroll import Unroll, refuse_keras_masks

_ORDERS = {
    "time": "to line the backward results up with the inputs, as is usual",
    "computation": "to list them from the last input to the first, as code and weights from "
    "Sonnet 1 or Sestet 0.1 expect",
}


def _emit_state(
    core: RNNCore, inputs: Nest, state: State, **kwargs: Argument
) -> tuple[tuple[Nest, State], State]:
    outputs, state = core(inputs, state, **kwargs)
    return (outputs, state), state


def _reversed(sequence: Nest, lengths: TensorLike) -> Nest:
    """Reverses each sequence of the batch, and leaves its padding at the end."""

    def reverse(leaf: TensorLike) -> tf.Tensor | None:
        if leaf is None:
            return None
        if meshes.current() is not None:
            return _gathered_backwards(meshes.constant(tf.convert_to_tensor(leaf)), lengths)
        if lengths is None:
            return tf.reverse(leaf, [0])
        leaf = tf.convert_to_tensor(leaf)
        ends = tf.clip_by_value(tf.cast(lengths, tf.int32), 0, tf.shape(leaf)[0])
        if leaf.shape.rank == 1:  # One value serves the whole batch, as a step counter does.
            return tf.reverse_sequence(leaf[:, None], [tf.reduce_max(ends)], 0, 1)[:, 0]
        return tf.reverse_sequence(leaf, ends, seq_axis=0, batch_axis=1)

    return tf.nest.map_structure(reverse, sequence)


def _gathered_backwards(leaf: tf.Tensor, lengths: TensorLike) -> tf.Tensor:
    """The same for one tensor on a mesh, where there are no ops that reverse."""
    steps = tf.shape(leaf)[0]
    ends = steps if lengths is None else tf.cast(meshes.replicated(lengths), tf.int32)
    is_shared = lengths is None or leaf.shape.rank == 1
    ends = tf.minimum(tf.reduce_max(ends) if is_shared else tf.expand_dims(ends, 1), steps)
    time = tf.range(steps)
    sources = tf.where(time < ends, ends - 1 - time, time)
    if is_shared:
        return tf.gather(leaf, sources)
    swap = [1, 0, *range(2, leaf.shape.rank)]
    return tf.transpose(tf.gather(tf.transpose(leaf, swap), sources, batch_dims=1), swap)


class BidirectionalRNN(Wrapper):
    """Runs one core forwards over a time-major sequence, and another backwards.

    >>> rnn = snt.BidirectionalRNN(snt.GRU(8), snt.GRU(4), backward_order="time")
    >>> result = rnn(tf.ones([3, 2, 5]), rnn.initial_state(2))
    >>> forward, backward = result["outputs"]["forward"], result["outputs"]["backward"]
    >>> tf.concat([forward, backward], axis=-1).shape
    TensorShape([3, 2, 12])

    Args:
        forward_core: Reads the sequence from its first step to its last.
        backward_core: Reads it from its last step to its first.
        backward_order: The order of the backward outputs and states. With `"time"`, entry `t`
            belongs to input `t`, so the final state is the first entry. With `"computation"`, the
            first entry belongs to the last input. The layers above depend on it, so it is required.
            Use `"time"` for a new model, and `"computation"` for weights from Sonnet 1 or
            Sestet 0.1.
    """

    def __init__(
        self,
        forward_core: RNNCore,
        backward_core: RNNCore,
        name: str = "bidir_rnn",
        custom_getter: CustomGetter = None,
        backward_order: str | None = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        for core in (forward_core, backward_core):
            if not isinstance(core, RNNCore):
                raise ValueError(
                    f"{self.scope_name} needs two snt.RNNCores, but got {core!r}. Wrap a cell in "
                    "snt.RNNCellWrapper."
                )
        self._forward_core = forward_core
        self._backward_core = backward_core
        self._backward_order = arguments.meaning(self, "backward_order", backward_order, _ORDERS)

    def _build(
        self,
        input_sequence: Nest,
        state: State,
        sequence_length: TensorLike = None,
        **kwargs: Argument,
    ) -> dict[str, dict[str, Nest]]:
        """Returns `{"outputs": ..., "state": ...}`, each with `"forward"` and `"backward"`.

        Args:
            input_sequence: A `[time, batch, ...]` tensor, or a nest of them.
            state: The initial states of the two cores.
            sequence_length: The length of each sequence in the batch. The backward core starts
                there, and past it all outputs and states are zero.
            **kwargs: Passed at every step, to each core that takes them.

        Returns:
            The outputs and the states of all steps, stacked along the first axis.
        """
        forward_state, backward_state = arguments.parts(self, state, ("forward", "backward"))
        if kwargs and keywords.supports_kwargs(self, kwargs) == keywords.NOT_SUPPORTED:
            raise TypeError(f"{self.scope_name}: its cores do not take all of {sorted(kwargs)}.")
        refuse_keras_masks(self, input_sequence, sequence_length)
        outputs, states, lengths = {}, {}, sequence_length
        outputs["forward"], states["forward"] = self._run(
            self._forward_core, input_sequence, forward_state, lengths, kwargs
        )
        reversed_sequence = _reversed(input_sequence, lengths)
        backward = self._run(
            self._backward_core, reversed_sequence, backward_state, lengths, kwargs
        )
        if self._backward_order == "time":
            backward = _reversed(backward, lengths)
        outputs["backward"], states["backward"] = backward
        return {"outputs": outputs, "state": states}

    def _forwards_to(self) -> list[RNNCore]:
        return [self._forward_core, self._backward_core]

    def _run(
        self,
        core: RNNCore,
        sequence: Nest,
        state: State,
        lengths: TensorLike,
        kwargs: dict[str, Argument],
    ) -> tuple[Nest, State]:
        options = keywords.remove_unsupported_kwargs(core, kwargs)
        step = functools.partial(_emit_state, core, **options)
        unroll = Unroll(step, sequence, lengths, self.scope_name)
        loop = unroll.in_while_loop if unroll.num_steps is None else unroll.in_python
        return loop(state)[0]

    def initial_state(
        self,
        batch_size: Size,
        dtype: tf.DType = tf.float32,
        trainable: bool = False,
        trainable_initializers: Nest = None,
        trainable_regularizers: Nest = None,
        name: str | None = None,
    ) -> tuple[State, State]:
        """Returns the initial states of both cores; each gets these arguments."""
        forward, backward = (
            core.initial_state(
                batch_size,
                dtype=dtype,
                trainable=trainable,
                trainable_initializers=trainable_initializers,
                trainable_regularizers=trainable_regularizers,
                name=f"{name or 'state'}_{direction}",
            )
            for direction, core in (
                ("forward", self._forward_core),
                ("backward", self._backward_core),
            )
        )
        return forward, backward

    @property
    def state_size(self) -> tuple[Nest, Nest]:
        """The state sizes of the forward and the backward core."""
        return self._forward_core.state_size, self._backward_core.state_size

    @property
    def output_size(self) -> tuple[Nest, Nest]:
        """The output sizes of the forward and the backward core."""
        return self._forward_core.output_size, self._backward_core.output_size
