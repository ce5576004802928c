"""The loop that runs a decoder, and the decoder that follows a helper."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from ...._core.hints import Nest, TensorLike
from ..rnn import transpose_batch_time
from .helpers import Helper

_v1 = tf.compat.v1
_map = tf.nest.map_structure
Step = tuple[Nest, Nest, Nest, tf.Tensor]  # Outputs, state, next inputs, and which have finished.


class Decoder(abc.ABC):
    """The interface. A decoder also has a `batch_size`, `output_size` and `output_dtype`."""

    batch_size: tf.Tensor
    output_size: Nest
    output_dtype: Nest
    tracks_own_finished = False  # Otherwise a sequence that has finished stays so.

    @abc.abstractmethod
    def initialize(self, name: str | None = None) -> tuple[tf.Tensor, Nest, Nest]:
        """Returns which sequences have finished, the first inputs and the first state."""

    @abc.abstractmethod
    def step(self, time: tf.Tensor, inputs: Nest, state: Nest, name: str | None = None) -> Step:
        """Returns the outputs, the next state and inputs, and which sequences have finished."""

    def finalize(self, outputs: Nest, final_state: Nest, sequence_lengths: tf.Tensor) -> Nest:
        """May change the time-major outputs and the last state, and returns the two."""
        return outputs, final_state


class BasicDecoderOutput(NamedTuple):
    """What a `BasicDecoder` gives at each step."""

    rnn_output: Nest
    sample_id: Nest


class BasicDecoder(Decoder):
    """Steps a cell, and then `output_layer`, on the inputs that a helper chooses."""

    def __init__(
        self, cell: Any, helper: Helper, initial_state: Nest, output_layer: Any = None
    ) -> None:
        if not isinstance(helper, Helper):
            raise TypeError(f"BasicDecoder needs a Helper, but got {helper!r}.")
        self._cell, self._helper, self._initial_state = cell, helper, initial_state
        self._output_layer = output_layer

    @property
    def batch_size(self) -> tf.Tensor:
        """That of the helper."""
        return self._helper.batch_size

    @property
    def output_size(self) -> BasicDecoderOutput:
        """The shapes of one step's outputs, without the batch."""
        size = size_after(self._output_layer, self._cell.output_size)
        return BasicDecoderOutput(size, self._helper.sample_ids_shape)

    @property
    def output_dtype(self) -> BasicDecoderOutput:
        """Their types."""
        dtype = tf.nest.flatten(self._initial_state)[0].dtype
        dtypes = _map(lambda _: dtype, self.output_size.rnn_output)
        return BasicDecoderOutput(dtypes, self._helper.sample_ids_dtype)

    def initialize(self, name: str | None = None) -> tuple[tf.Tensor, Nest, Nest]:
        return *self._helper.initialize(), self._initial_state

    def step(self, time: tf.Tensor, inputs: Nest, state: Nest, name: str | None = None) -> Step:
        outputs, state = self._cell(inputs, state)
        if self._output_layer is not None:
            outputs = self._output_layer(outputs)
        ids = self._helper.sample(time=time, outputs=outputs, state=state)
        finished, inputs, state = self._helper.next_inputs(
            time=time, outputs=outputs, state=state, sample_ids=ids
        )
        return BasicDecoderOutput(outputs, ids), state, inputs, finished


def size_after(layer: Any, size: Nest) -> Nest:
    """The shape of an example of `size` after a layer, if there is one."""
    if layer is None:
        return size
    batched = _map(lambda each: tf.TensorShape([None]).concatenate(each), size)
    return _map(lambda shape: shape[1:], layer.compute_output_shape(batched))


def _hold(finished: tf.Tensor) -> Callable[[Nest, Nest], Nest]:
    """A function of an old and a new state, which keeps the old one where a sequence has ended."""

    def choose(old: Nest, new: Nest) -> Nest:
        is_shared = isinstance(new, tf.TensorArray) or new.shape.rank == 0
        return new if is_shared else _v1.where(finished, old, new)

    return choose


def dynamic_decode(
    decoder: Decoder,
    output_time_major: bool = False,
    impute_finished: bool = False,
    maximum_iterations: TensorLike = None,
    parallel_iterations: int = 32,
    swap_memory: bool = False,
    scope: object = None,
) -> tuple[Nest, Nest, tf.Tensor]:
    """Steps a decoder until all sequences have finished.

    Returns:
        The outputs, the last state and the lengths. With `impute_finished`, outputs past the end
        of a sequence are zeros, and its state stays as it was.
    """
    if not isinstance(decoder, Decoder):
        raise TypeError(f"dynamic_decode needs a Decoder, but got {decoder!r}.")

    def step(
        time: tf.Tensor, arrays: Nest, state: Nest, inputs: Nest, finished: Nest, lengths: Nest
    ) -> Nest:
        outputs, next_state, inputs, now_finished = decoder.step(time, inputs, state)
        if not decoder.tracks_own_finished:
            now_finished = tf.logical_or(now_finished, finished)
        lengths = tf.where(finished, lengths, time + 1)
        if impute_finished:
            outputs = _map(lambda x: _v1.where(finished, tf.zeros_like(x), x), outputs)
            next_state = _map(_hold(finished), state, next_state)
        arrays = _map(lambda array, x: array.write(time, x), arrays, outputs)
        return time + 1, arrays, next_state, inputs, now_finished, lengths

    with _v1.variable_scope(scope, "decoder"):
        finished, inputs, state = decoder.initialize()
        batch_size = tf.get_static_value(tf.convert_to_tensor(decoder.batch_size))

        def new_array(size: Nest, dtype: tf.DType) -> tf.TensorArray:
            shape = None if tf.is_tensor(size) else tf.TensorShape([batch_size]).concatenate(size)
            return tf.TensorArray(dtype, 0, dynamic_size=True, element_shape=shape)

        arrays = _map(new_array, decoder.output_size, decoder.output_dtype)
        _, arrays, state, _, _, lengths = _v1.while_loop(
            lambda *values: ~tf.reduce_all(values[4]),
            step,
            (tf.constant(0), arrays, state, inputs, finished, tf.zeros_like(finished, tf.int32)),
            parallel_iterations=parallel_iterations,
            maximum_iterations=maximum_iterations,
            swap_memory=swap_memory,
        )
        outputs, state = decoder.finalize(_map(lambda array: array.stack(), arrays), state, lengths)
        return outputs if output_time_major else _map(transpose_batch_time, outputs), state, lengths
