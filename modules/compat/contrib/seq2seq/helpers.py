"""Helpers, which tell a decoder what it has sampled, what it reads next and when to stop."""

import abc
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from ...._core.hints import DTypeLike, Nest, ShapeLike, TensorLike
from ..rnn import transpose_batch_time

Embedding: TypeAlias = Callable[[tf.Tensor], tf.Tensor] | tf.Tensor | tf.Variable
Start = tuple[tf.Tensor, Nest]  # Which sequences have finished, and the first inputs.
Next = tuple[tf.Tensor, Nest, Nest]  # The same for a later step, and the state.


def embedding_function(embedding: Embedding) -> Callable[[tf.Tensor], tf.Tensor]:
    """An embedding, given as a function or a table, as a function."""
    return embedding if callable(embedding) else lambda ids: tf.nn.embedding_lookup(embedding, ids)


def _vector(values: TensorLike, name: str) -> tf.Tensor:
    vector = tf.convert_to_tensor(values, name=name)
    if vector.shape.rank not in (1, None):
        raise ValueError(f"{name} must be a vector, but has shape {vector.shape}.")
    return tf.cast(vector, tf.int32)


def _draw(logits: tf.Tensor, seed: int | None) -> tf.Tensor:
    return tf.random.categorical(logits, 1, tf.int32, seed)[:, 0]


class Helper(abc.ABC):
    """The interface. A helper also has a `batch_size`."""

    batch_size: tf.Tensor
    sample_ids_shape = tf.TensorShape([])
    sample_ids_dtype = tf.int32

    @abc.abstractmethod
    def initialize(self, name: str | None = None) -> Start:
        """Returns which sequences have finished, and the first inputs."""

    @abc.abstractmethod
    def sample(self, time: tf.Tensor, outputs: Nest, state: Nest) -> tf.Tensor:
        """Returns the ids that stand for the outputs."""

    @abc.abstractmethod
    def next_inputs(self, time: tf.Tensor, outputs: Nest, state: Nest, sample_ids: Nest) -> Next:
        """Returns which sequences have finished, the next inputs and the next state."""


class CustomHelper(Helper):
    """A helper made of three functions."""

    def __init__(
        self,
        initialize_fn: Callable[[], Start],
        sample_fn: Callable[..., tf.Tensor],
        next_inputs_fn: Callable[..., Next],
        sample_ids_shape: ShapeLike | None = None,
        sample_ids_dtype: DTypeLike | None = None,
    ) -> None:
        self._initialize, self._sample, self._next = initialize_fn, sample_fn, next_inputs_fn
        self.sample_ids_shape = tf.TensorShape(sample_ids_shape or [])
        self.sample_ids_dtype = sample_ids_dtype or tf.int32

    def initialize(self, name: str | None = None) -> Start:
        finished, inputs = self._initialize()
        self.batch_size = tf.size(finished)
        return finished, inputs

    def sample(self, time: tf.Tensor, outputs: Nest, state: Nest) -> tf.Tensor:
        return self._sample(time=time, outputs=outputs, state=state)

    def next_inputs(self, time: tf.Tensor, outputs: Nest, state: Nest, sample_ids: Nest) -> Next:
        return self._next(time=time, outputs=outputs, state=state, sample_ids=sample_ids)


class TrainingHelper(Helper):
    """Reads given inputs, whatever the outputs are."""

    def __init__(
        self,
        inputs: Nest,
        sequence_length: TensorLike,
        time_major: bool = False,
        name: str | None = None,
    ) -> None:
        is_array = isinstance(inputs, list) and not any(map(tf.is_tensor, tf.nest.flatten(inputs)))
        self.inputs = tf.nest.map_structure(
            tf.convert_to_tensor, tf.constant(inputs) if is_array else inputs
        )
        self.sequence_length = _vector(sequence_length, "sequence_length")
        self.batch_size = tf.size(self.sequence_length)
        steps = (
            self.inputs if time_major else tf.nest.map_structure(transpose_batch_time, self.inputs)
        )
        self._zeros = tf.nest.map_structure(lambda x: tf.zeros_like(tf.reduce_sum(x[:0], 0)), steps)
        self._arrays = tf.nest.map_structure(
            lambda x: tf.TensorArray(x.dtype, tf.shape(x)[0], element_shape=x.shape[1:]).unstack(x),
            steps,
        )

    def _read(self, time: TensorLike) -> Start:
        finished = time >= self.sequence_length
        return finished, tf.cond(
            tf.reduce_all(finished),
            lambda: self._zeros,
            lambda: tf.nest.map_structure(lambda array: array.read(time), self._arrays),
        )

    def initialize(self, name: str | None = None) -> Start:
        return self._read(0)

    def sample(self, time: tf.Tensor, outputs: Nest, state: Nest = None) -> tf.Tensor:
        return tf.argmax(outputs, -1, tf.int32)

    def next_inputs(self, time: tf.Tensor, outputs: Nest, state: Nest, sample_ids: Nest) -> Next:
        return *self._read(time + 1), state


class ScheduledEmbeddingTrainingHelper(TrainingHelper):
    """With some probability reads a sample of its own. Where it does not, the id is -1."""

    def __init__(
        self,
        inputs: Nest,
        sequence_length: TensorLike,
        embedding: Embedding,
        sampling_probability: TensorLike,
        time_major: bool = False,
        seed: int | None = None,
        scheduling_seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(inputs, sequence_length, time_major)
        self._embed, self._probability = embedding_function(embedding), sampling_probability
        self._seed, self._scheduling_seed = seed, scheduling_seed

    def sample(self, time: tf.Tensor, outputs: Nest, state: Nest = None) -> tf.Tensor:
        chance = tf.random.uniform([self.batch_size], seed=self._scheduling_seed)
        return tf.where(chance < self._probability, _draw(outputs, self._seed), -1)

    def next_inputs(self, time: tf.Tensor, outputs: Nest, state: Nest, sample_ids: Nest) -> Next:
        finished, given = self._read(time + 1)
        sampled = self._embed(tf.maximum(sample_ids, 0))
        return finished, tf.compat.v1.where(sample_ids >= 0, sampled, given), state


class InferenceHelper(Helper):
    """Reads its own samples, which `sample_fn` takes from the outputs."""

    def __init__(
        self,
        sample_fn: Callable[[Nest], tf.Tensor],
        sample_shape: ShapeLike,
        sample_dtype: DTypeLike,
        start_inputs: tf.Tensor,
        end_fn: Callable[[tf.Tensor], tf.Tensor],
        next_inputs_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
    ) -> None:
        self._sample, self._is_end, self._next = sample_fn, end_fn, next_inputs_fn or tf.identity
        self.sample_ids_shape, self.sample_ids_dtype = tf.TensorShape(sample_shape), sample_dtype
        self._start_inputs = tf.convert_to_tensor(start_inputs)
        self.batch_size = tf.shape(self._start_inputs)[0]

    def initialize(self, name: str | None = None) -> Start:
        return tf.fill([self.batch_size], False), self._start_inputs

    def sample(self, time: tf.Tensor, outputs: Nest, state: Nest) -> tf.Tensor:
        return self._sample(outputs)

    def next_inputs(self, time: tf.Tensor, outputs: Nest, state: Nest, sample_ids: Nest) -> Next:
        return self._is_end(sample_ids), self._next(sample_ids), state


class GreedyEmbeddingHelper(InferenceHelper):
    """Reads the embedding of the likeliest token."""

    def __init__(
        self, embedding: Embedding, start_tokens: TensorLike, end_token: TensorLike
    ) -> None:
        embed = embedding_function(embedding)
        super().__init__(
            lambda outputs: tf.argmax(outputs, -1, tf.int32),
            [],
            tf.int32,
            embed(_vector(start_tokens, "start_tokens")),
            lambda ids: tf.equal(ids, end_token),
            embed,
        )


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Reads the embedding of a token that is drawn by its probability."""

    def __init__(
        self,
        embedding: Embedding,
        start_tokens: TensorLike,
        end_token: TensorLike,
        softmax_temperature: TensorLike = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding, start_tokens, end_token)
        temperature = 1.0 if softmax_temperature is None else softmax_temperature
        self._sample = lambda outputs: _draw(outputs / temperature, seed)
