"""Running a core over a time-major sequence."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from .. import base, template
from .._core import context, meshes, seeds
from .._core.hints import Argument, Nest, TensorLike
from .._core.private_tf import tf_functions, tf_tapes
from .._core.state import num_set_in_graph
from .._getters import shared_reads
from ..layers import keras_masks
from ..layers.shapes import with_new_axes
from ..transforms import virtual_variables
from . import recurrence
from . import whole_sequence as whole
from .arguments import State

Core = Callable[..., tuple[Nest, State]]


@tf_functions.hidden_from_autograph
def static_unroll(
    core: Core,
    input_sequence: Nest,
    initial_state: State,
    sequence_length: TensorLike = None,
    **kwargs: Argument,
) -> tuple[Nest, State]:
    """As `dynamic_unroll`, but with a Python loop: a graph gets a copy of the core for each step.

    The number of steps must be static.

    >>> core = snt.GRU(8)
    >>> outputs, state = snt.static_unroll(core, tf.ones([3, 2, 5]), core.initial_state(2))
    >>> outputs.shape
    TensorShape([3, 2, 8])
    """
    with tf.name_scope("static_unroll"), _on_mesh_of(core):
        step = _step_function(core, kwargs, input_sequence, sequence_length)
        unroll = Unroll(step, input_sequence, sequence_length, "static_unroll")
        if unroll.num_steps is None:
            raise ValueError(
                "static_unroll must know the number of steps, but the first axis of "
                "input_sequence has no static size. Use snt.dynamic_unroll."
            )
        with shared_reads.sharing(is_asked_for=False):
            return unroll.in_python(initial_state)


@tf_functions.hidden_from_autograph
def dynamic_unroll(
    core: Core,
    input_sequence: Nest,
    initial_state: State,
    sequence_length: TensorLike = None,
    *,
    whole_sequence: bool = True,
    **kwargs: Argument,
) -> tuple[Nest, State]:
    """Runs `core` over a sequence whose first axis is time.

    >>> core = snt.LSTM(8)
    >>> sequence, state = tf.ones([3, 2, 5]), core.initial_state(2)
    >>> outputs, state = snt.dynamic_unroll(core, sequence, state, sequence_length=[3, 1])
    >>> outputs.shape, bool(tf.reduce_all(outputs[1:, 1] == 0))
    (TensorShape([3, 2, 8]), True)

    Eagerly the loop runs in Python. In a graph or a `tf.function` it is one `tf.while_loop`, so the
    number of steps may be unknown. TensorFlow fails on such loops under `tf.vectorized_map`, in
    forward-mode differentiation and on a mesh. There, if the number of steps is static, the core's
    ops are copied for each step, as in `static_unroll`.

    **Padding.** The core still computes on the steps past `sequence_length`, so the padding counts
    in batch statistics. NaN and infinity in the padding are replaced by zeros. If the core is
    undefined at zero, pad with another finite number. Inputs that have a Keras mask are refused
    unless you give `sequence_length`.

    **Whole sequences.** For common cores there is a faster path with the same results. It processes
    the whole sequence in a forward and a backward pass that XLA compiles. XLA compiles once for
    each batch size and length, with lengths rounded up to a power of two of at least 32. Second
    derivatives use ordinary ops, and are not faster. The path is taken when all of these hold:

    - The core is a `GRU`; an `LSTM` without peepholes, layer norm, projection or clipping; or a
      `DeepRNN` of those, `Linear`s and common activations such as `tf.nn.relu`. Subclasses do not
      qualify.
    - The core gets no keyword arguments, and runs under no observer, `intercept`, `remat` or
      `call_with`. Its getters give every step the same weights: they are deterministic, or the call
      is inside `read_once`.
    - The sequence is one float32 or float64 tensor, of at least 8 steps or of unknown length.
    - The call runs eagerly or in a `tf.function`, but not on a mesh, nor under forward-mode
      differentiation, `run_functions_eagerly`, or `tf.vectorized_map` with a static number of
      steps. Graph mode always goes step by step, and so do the float32 functions that
      `tf.saved_model.save` traces, so that they can run without XLA.
    - XLA works on the current device and on those of the weights, which one trial compilation for
      each device finds out. A `tf.function` with no `tf.device` inside also needs XLA on the
      default device.

    **Gradients of whole sequences.** A function that was traced with the compiled passes can lose
    their gradient. Taking the gradient then raises an error, which `whole_sequence=False` avoids.
    That happens when you differentiate:

    - `tf.vectorized_map` of a function that was traced beforehand, or of a sequence of unknown
      length. The error is a `LookupError`. Gradients that are taken inside the map work.
    - The Jacobian of such a function or sequence. The same error comes as soon as you take the
      Jacobian while a tape is recording.
    - A concrete function that was saved with `experimental_custom_gradients=False`. The error is
      TensorFlow's own. Save the `tf.function` instead.
    - A float64 function that was saved with that option. Here `whole_sequence=False` does not help
      in versions of TensorFlow that give `tf.tanh` a custom gradient in float64.

    Args:
        core: Any callable `(inputs, state, **kwargs) -> (outputs, next_state)`. Inputs, outputs and
            states may be nests. If a plain function constructs modules, all steps share their
            variables, which lie in a new scope `unroll`. To share them between two unrolls as well,
            pass the same `snt.Module(function)` to both.
        input_sequence: A `[time, batch, ...]` tensor or a nest of them, with at least one step.
        initial_state: The state before the first step.
        sequence_length: The length of each sequence in the batch. Past it, the outputs are zero
            and the state stays. A scalar in the state moves on while any sequence lasts. A length
            below 0 counts as 0, and one above the number of steps as that number, so you can run a
            long sequence in pieces.
        whole_sequence: Whether a plain LSTM or GRU, or a stack of them, may take all steps at once
            in compiled passes. If False, every core goes step by step.
        **kwargs: Passed to `core` at every step.

    Returns:
        The outputs, stacked along a new first axis, and the final state.
    """
    with tf.name_scope("dynamic_unroll"), _on_mesh_of(core):
        step = _step_function(core, kwargs, input_sequence, sequence_length)
        unroll = Unroll(step, input_sequence, sequence_length, "dynamic_unroll")
        if whole_sequence and not kwargs and whole.applies(core, unroll.sequence):
            return unroll.at_once(core, initial_state)
        with unroll.draws.sharing(), shared_reads.sharing(is_asked_for=False):
            if tf.executing_eagerly() or _needs_copies(unroll.num_steps):
                return unroll.in_python(initial_state)
            return unroll.in_while_loop(initial_state)


def _on_mesh_of(core: Core) -> contextlib.AbstractContextManager[None]:
    """Enters the mesh that a call of `core` would, since the ops between its steps need it too."""
    scope = core._initialized_scope() if isinstance(core, base.AbstractModule) else None
    return meshes.entered(scope and scope.mesh_to_enter(context.current()))


def _needs_copies(steps: int | None) -> bool:
    """Whether a graph gets a copy of the core for each step, because a loop would fail."""
    cannot_loop = tf_tapes.in_forward_mode() or meshes.current() is not None
    return steps == 1 or (steps is not None and cannot_loop) or recurrence.is_mapped(steps)


def refuse_keras_masks(module: base.AbstractModule, sequence: Nest, lengths: TensorLike) -> None:
    """Refuses a sequence whose padding only a Keras mask tells of, which no step would see."""
    for leaf in _leaves(sequence) if lengths is None else ():
        keras_masks.refuse(module, leaf, "an unroll only skips padding if it gets sequence_length")


def _step_function(
    core: Core, kwargs: dict[str, Argument], sequence: Nest, lengths: TensorLike
) -> Core:
    """Returns a step function that uses the same variables however often it is called."""
    if not callable(core):
        raise TypeError(f"The core to unroll must be a module or a function, but is {core!r}.")
    if not isinstance(core, base.AbstractModule | template.Template):
        core = base.Module(core, name="unroll")
    if isinstance(core, base.AbstractModule):
        refuse_keras_masks(core, sequence, lengths)
    return functools.partial(core, **kwargs)


def _leaves(structure: Nest) -> list[TensorLike]:
    return [leaf for leaf in tf.nest.flatten(structure) if leaf is not None]


def _pack(structure: Nest, leaves: Sequence[TensorLike]) -> Nest:
    """The inverse of `_leaves`: None stays where `structure` has it."""
    remaining = iter(leaves)
    return tf.nest.map_structure(lambda leaf: leaf if leaf is None else next(remaining), structure)


def _unsplit(leaves: Sequence[TensorLike]) -> list[tf.Tensor]:
    """Tensors that a mesh splits by batch at most. DTensor cannot stack or select others."""
    return [meshes.whole_examples(tf.convert_to_tensor(leaf)) for leaf in leaves]


def _select(active: tf.Tensor, new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
    if meshes.current() is not None and new.shape.rank:  # DTensor cannot split the op below.
        return tf.where(with_new_axes(active, *range(1, new.shape.rank)), new, old)
    # Unlike `tf.where`, the v1 function picks whole rows, whatever their rank.
    return tf.compat.v1.where(tf.reduce_any(active) if new.shape.rank == 0 else active, new, old)


def _zero_unless(keep: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    result = tf.where(keep, values, tf.zeros([], values.dtype))
    result.set_shape(values.shape)
    return result


def _with_finite_padding(sequence: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """`sequence`, with zeros for the NaNs and infinities past `lengths`.

    Dropping a step's results is not enough: its gradient is then zero, and zero times NaN is NaN.
    Finite padding stays, since a core may count it in batch statistics, or be undefined at zero.
    """
    if sequence.dtype.is_complex:
        parts = tf.math.real(sequence), tf.math.imag(sequence)
        return tf.complex(*(_with_finite_padding(part, lengths) for part in parts))
    if not sequence.dtype.is_floating:
        return sequence
    shape = tf.shape(sequence)
    steps, rows = shape[0], tf.concat([shape, [1]], 0)[1]
    # An input without a batch axis serves all sequences, so it lasts as long as the longest.
    own = tf.pad(lengths, [[0, rows]])[:rows]
    ends = meshes.where(tf.equal(rows, tf.size(lengths)), own, tf.reduce_max(lengths))
    active = tf.range(tf.cast(steps, tf.int64))[:, None] < ends
    active = tf.reshape(active, tf.concat([shape[:2], tf.ones_like(shape[2:])], 0))
    return _zero_unless(active | tf.math.is_finite(sequence), sequence)


class Unroll:
    """A core and a checked sequence, with the ways of looping over it.

    Attributes:
        num_steps: The length of the sequence, if it is static.
        draws: The random numbers of the steps.
    """

    def __init__(self, core: Core, sequence: Nest, lengths: TensorLike, caller: str) -> None:
        self._core = core
        self._caller = caller
        self.draws = seeds.Loop()
        self._structure = sequence
        self._inputs = _leaves(_as_tensors(sequence))
        self.num_steps = self._static_steps()
        self._lengths = None if lengths is None else self._checked_lengths(lengths)

    def _static_steps(self) -> int | None:
        shapes = [leaf.shape for leaf in self._inputs]
        sizes = {shape.as_list()[0] for shape in shapes if shape.rank} - {None}
        if not shapes or any(shape.rank == 0 for shape in shapes) or len(sizes) > 1 or 0 in sizes:
            raise ValueError(
                f"{self._caller} takes [time, batch, ...] tensors with the same number of steps, "
                f"at least one, but got shapes [{', '.join(map(str, shapes))}]. Lists count as "
                "nests: join a list of steps with tf.stack."
            )
        return next(iter(sizes), None)

    def _checked_lengths(self, lengths: TensorLike) -> tf.Tensor:
        lengths = tf.convert_to_tensor(lengths)
        if not lengths.dtype.is_integer:
            raise TypeError(
                f"{self._caller}: sequence_length must hold integers, but is {lengths.dtype.name}."
            )
        shape = next((leaf.shape for leaf in self._inputs if (leaf.shape.rank or 0) > 1), None)
        if not lengths.shape.is_compatible_with([None] if shape is None else shape[1:2]):
            raise ValueError(
                f"{self._caller}: sequence_length must have shape [batch], but has "
                f"{lengths.shape} for a sequence of shape {shape}. Time is the first axis."
            )
        return tf.cast(meshes.replicated(lengths), tf.int64)

    def _step(
        self, time: int | tf.Tensor, inputs: Sequence[tf.Tensor], state: State
    ) -> tuple[Nest, State]:
        inputs = _unsplit(inputs)
        with self.draws.step(lambda: time):
            result = self._core(_pack(self._structure, inputs), state)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                f"{self._caller}: a core must return (outputs, next_state), but this one returned "
                f"{type(result).__name__}. Apply a module without state with snt.BatchApply."
            )
        outputs, next_state = result
        flat_outputs = _unsplit(_leaves(outputs))
        old, new = _leaves(state), _unsplit(_leaves(next_state))
        if len(old) != len(new):
            raise ValueError(
                f"{self._caller}: the core was given a state of {len(old)} tensor(s) but returned "
                f"one of {len(new)}. Start from core.initial_state(batch_size)."
            )
        if self._lengths is not None:
            active = tf.cast(time, tf.int64) < self._lengths
            flat_outputs = [_select(active, leaf, tf.zeros_like(leaf)) for leaf in flat_outputs]
            new = [_select(active, *pair) for pair in zip(new, old, strict=True)]
        return _pack(outputs, flat_outputs), _pack(next_state, new)

    @property
    def sequence(self) -> Nest:
        """The input sequence, as tensors."""
        return _pack(self._structure, self._inputs)

    def at_once(self, core: Any, state: State) -> tuple[Nest, State]:
        """Returns the outputs and the final state, of a core that `whole_sequence` applies to."""
        inputs, state = self.sequence, _as_tensors(state)
        if self._lengths is None:
            return whole.unroll(core, inputs, state, None)
        active = tf.range(tf.shape(inputs, tf.int64)[0])[:, None, None] < self._lengths[:, None]
        # These cores treat each row by itself, so even finite padding can go.
        outputs, state = whole.unroll(core, _zero_unless(active, inputs), state, self._lengths)
        return _zero_unless(active, outputs), state

    def _step_inputs(self) -> list[tf.Tensor]:
        if self._lengths is None:
            return self._inputs
        return [_with_finite_padding(leaf, self._lengths) for leaf in self._inputs]

    def in_python(self, state: State) -> tuple[Nest, State]:
        """Returns the outputs and the final state. Needs `num_steps`."""
        state = _as_tensors(state)
        history = []
        steps = zip(
            *(tf.unstack(leaf, self.num_steps) for leaf in self._step_inputs()), strict=True
        )
        for time, inputs in enumerate(steps):
            outputs, state = self._step(time, inputs, state)
            history.append(_leaves(outputs))
        return _pack(outputs, [tf.stack(leaves) for leaves in zip(*history, strict=True)]), state

    def in_while_loop(self, state: State) -> tuple[Nest, State]:
        """Returns the outputs and the final state. Only for graphs."""
        meshes.refuse(
            self._caller,
            "the number of steps is unknown, and DTensor cannot collect the outputs of a loop",
            "Give the first axis a static size, and pad shorter sequences to it.",
        )
        size = self.num_steps or tf.shape(self._inputs[0])[0]
        sources = [
            tf.TensorArray(leaf.dtype, size, element_shape=leaf.shape[1:]).unstack(leaf)
            for leaf in self._step_inputs()
        ]

        # The first step runs ahead of the loop, to show the structure and the types of the outputs.
        # Steps in a loop cannot defer their updates of moving statistics, so neither does this one.
        deferred = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.UPDATE_OPS)
        earlier, num_set = len(deferred), num_set_in_graph()
        first, state = self._step(0, [source.read(0) for source in sources], _as_tensors(state))
        with tf.control_dependencies(deferred[earlier:]):
            start = tf.identity(1)
            flat_state = [tf.identity(leaf) for leaf in _leaves(state)]
        del deferred[earlier:]
        sinks = [_sink(leaf, size) for leaf in _leaves(first)]

        def body(
            time: tf.Tensor, sinks: list[tf.TensorArray], old: list[tf.Tensor]
        ) -> tuple[tf.Tensor, list[tf.TensorArray], list[tf.Tensor]]:
            inputs = [source.read(time) for source in sources]
            outputs, new = self._step(time, inputs, _pack(state, old))
            sinks = [sink.write(time, y) for sink, y in zip(sinks, _leaves(outputs), strict=True)]
            return time + 1, sinks, list(map(_shaped_like, _leaves(new), old))

        _, sinks, flat_state = virtual_variables.while_loop(
            lambda time, *_: time < size,
            body,
            (start, sinks, flat_state),
            maximum_iterations=size,
            parallel_iterations=10 if num_set_in_graph() == num_set else 1,
        )
        stacked = [_stacked(*pair, size) for pair in zip(_leaves(first), sinks, strict=True)]
        for leaf, step in zip(stacked, _leaves(first), strict=True):
            leaf.set_shape(tf.TensorShape([self.num_steps]).concatenate(step.shape))
        return _pack(first, stacked), _pack(state, flat_state)


def _may_be_converted() -> bool:
    """Whether this trace could go to LiteRT or ONNX. One that `to_dot` draws, say, cannot."""
    return bool(tf.inside_function()) and not context.current().rules.policy.is_dry


def _sink(first: tf.Tensor, size: int | tf.Tensor) -> tf.TensorArray:
    """An array for one output of every step, given that of the first step.

    LiteRT's converter needs the whole shape of an element, if only at run time. tf2onnx allows no
    write before the loop, so for them the first element stays empty.
    """
    if not _may_be_converted():
        return tf.TensorArray(first.dtype, size, element_shape=first.shape).write(0, first)
    flow = tf.raw_ops.TensorListReserve(
        element_shape=tf.shape(first), num_elements=size, element_dtype=first.dtype
    )
    return tf.TensorArray(first.dtype, flow=flow)


def _stacked(first: tf.Tensor, sink: tf.TensorArray, size: int | tf.Tensor) -> tf.Tensor:
    """The outputs of all steps, from what `_sink` made and the loop has filled."""
    rows = sink.stack()
    if not _may_be_converted():
        return rows
    later = rows[tf.shape(rows)[0] - (size - 1) :]  # ONNX has no row for the empty element.
    return tf.concat([tf.expand_dims(first, 0), later], 0)


def _as_tensors(state: State) -> State:
    return _pack(state, meshes.constant([tf.convert_to_tensor(leaf) for leaf in _leaves(state)]))


def _shaped_like(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
    """A loop variable may not lose static sizes, as it does in a core that reshapes."""
    return new if new.shape.is_subtype_of(old.shape) else tf.ensure_shape(new, old.shape)
