"""Finding the nearest code, and the quantizer whose codes are learned by gradient."""

import abc
import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from ..._core import meshes, runtime_checks
from ..._core.hints import CustomGetter, DTypeLike, Flag, Scalar, TensorLike, Weight
from ..._core.private_tf import tf_ops
from ...base import AbstractModule
from ...initializers import PartitionInfo
from ...layers import checks, keras_masks


class Match(NamedTuple):
    """Vectors and their nearest codes, with a row for each vector."""

    vectors: tf.Tensor
    codes: tf.Tensor
    indices: tf.Tensor
    encodings: tf.Tensor  # The indices as one-hot rows.


class Quantizer(AbstractModule):
    """What both quantizers share. They differ in how the codebook starts and how it learns."""

    _mixes_examples = True

    def __init__(
        self,
        embedding_dim: int,
        num_embeddings: int,
        commitment_cost: Scalar,
        name: str | None,
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        self._embedding_dim = checks.as_size(embedding_dim, "embedding_dim", self)
        self._num_embeddings = checks.as_size(num_embeddings, "num_embeddings", self)
        if not (self._embedding_dim and self._num_embeddings):
            raise ValueError(
                f"{self.scope_name}: embedding_dim and num_embeddings must be at least 1, but "
                f"got {embedding_dim} and {num_embeddings}."
            )
        self._commitment_cost = commitment_cost
        self._codebook()

    @abc.abstractmethod
    def _codebook(self) -> Weight:
        """The variable `embedding`, through the getters."""

    def _after_update(self, match: Match, is_training: Flag) -> Match:
        """Returns `match`, once a codebook that needs no optimizer has learned from it."""
        return match

    def _total_loss(self, commitment: tf.Tensor, match: Match, is_training: Flag) -> tf.Tensor:
        """Returns the `commitment` loss, with any loss from which the codebook learns."""
        return commitment

    def _build(self, inputs: tf.Tensor, is_training: Flag) -> dict[str, tf.Tensor]:
        """Replaces each vector on the last axis of `inputs` with the nearest code.

        Args:
            inputs: Floats of shape `[..., embedding_dim]`.
            is_training: Whether moving averages are updated, if there are any. May be a tensor.

        Returns:
            A dict. `quantize` has the codes in the shape of `inputs`, to which it passes its
            gradient unchanged. `loss` is to be added to the training loss. `encoding_indices` has
            the number of each code, and `encodings` the same as one-hot rows. `perplexity` is the
            effective number of codes that the batch uses.
        """
        keras_masks.refuse(self, inputs, "its loss and its codebook would count the padding")
        inputs = self._checked(checks.as_tensor(inputs))
        codebook = meshes.replicated(tf.convert_to_tensor(self._codebook()))
        # In 16 bits, squared distances overflow and similar distances round to the same value.
        wide = tf.float64 if tf.float64 in (inputs.dtype, codebook.dtype) else tf.float32
        codebook = tf_ops.cast(codebook, wide)
        vectors = tf.reshape(tf_ops.cast(inputs, wide), [-1, self._embedding_dim])

        # A vector's own squared norm is the same for all codes, so it plays no part.
        closeness = 2 * tf.matmul(vectors, codebook) - tf.reduce_sum(tf.square(codebook), 0)
        indices = tf.argmax(closeness, 1)
        codes = tf.gather(tf.transpose(codebook), indices)
        encodings = tf.one_hot(indices, self._num_embeddings, dtype=wide)
        match = self._after_update(Match(vectors, codes, indices, encodings), is_training)
        vectors, codes, indices, encodings = match
        usage = tf.reduce_mean(encodings, 0)
        entropy = -tf.reduce_sum(usage * tf.math.log(usage + 1e-10))

        commitment = tf.reduce_mean(tf.square(vectors - tf.stop_gradient(codes)))
        loss = like(self._commitment_cost, commitment) * commitment
        straight_through = vectors + tf.stop_gradient(codes - vectors)
        shape = tf.shape(inputs)
        results = {
            "quantize": meshes.ensure_shape(tf.reshape(straight_through, shape), inputs.shape),
            "loss": self._total_loss(loss, match, is_training),
            "perplexity": tf.exp(entropy),
            "encodings": encodings,
        }
        return {
            **{key: tf_ops.cast(value, inputs.dtype) for key, value in results.items()},
            "encoding_indices": meshes.ensure_shape(
                tf.reshape(indices, shape[:-1]), inputs.shape[:-1]
            ),
        }

    def _checked(self, inputs: tf.Tensor) -> tf.Tensor:
        if not inputs.dtype.is_floating:
            raise TypeError(
                f"{self.scope_name} takes floats, but got {inputs.dtype.name}. To look up codes "
                "by their numbers, use its method quantize."
            )
        expected = f"{self.scope_name} takes inputs of shape [..., {self._embedding_dim}]"
        sizes = [None] if inputs.shape.rank is None else inputs.shape.as_list()
        if sizes[-1:] == [self._embedding_dim]:
            return inputs
        if sizes[-1:] != [None]:
            raise ValueError(
                f"{expected}, but got {tuple(sizes)}. Project them to embedding_dim first."
            )
        width = tf.shape(inputs)[-1]
        return runtime_checks.of_size(inputs, width, self._embedding_dim, f"{expected}.")

    @property
    def embeddings(self) -> Weight:
        """The codebook, of shape `[embedding_dim, num_embeddings]`. It exists before any call."""
        return self._codebook()

    def quantize(self, encoding_indices: TensorLike) -> tf.Tensor:
        """The codes with these numbers, on a new last axis.

        A number that no code has is an error, or under XLA gives NaN.
        """
        indices = checks.as_tensor(encoding_indices)
        codes = tf.gather(tf.transpose(self._codebook()), indices)
        wide = tf.cast(indices, tf.int64)
        is_known = (wide >= 0) & (wide < self._num_embeddings)
        problem = f"{self.scope_name} has the codes 0 to {self._num_embeddings - 1}, but got"
        return runtime_checks.checked(codes, is_known, problem, indices)


class VectorQuantizer(Quantizer):
    """Snaps vectors to the nearest of a set of codes, which the optimizer learns from the loss.

    The codebook is the variable `embedding`. The constructor makes it, so it is float32 whatever
    the inputs are, unless the variable scope has another type.

    Args:
        embedding_dim: The size of a vector.
        num_embeddings: The number of codes.
        commitment_cost: The weight of the part of the loss that draws inputs to their codes.

    >>> quantizer = snt.nets.VectorQuantizer(3, 16, commitment_cost=0.25)
    >>> results = quantizer(tf.ones([2, 5, 3]), is_training=True)
    >>> results["quantize"].shape, results["encoding_indices"].shape
    (TensorShape([2, 5, 3]), TensorShape([2, 5]))
    """

    def __init__(
        self,
        embedding_dim: int,
        num_embeddings: int,
        commitment_cost: Scalar,
        name: str | None = "vq_layer",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(
            embedding_dim, num_embeddings, commitment_cost, name, custom_getter=custom_getter
        )

    def _codebook(self) -> Weight:
        limit = math.sqrt(3 / self._embedding_dim)

        def uniform(
            shape: Sequence[int], dtype: DTypeLike, partition_info: PartitionInfo | None = None
        ) -> tf.Tensor:
            return tf.random.uniform(shape, -limit, limit, dtype)

        shape = self._embedding_dim, self._num_embeddings
        return self.add_variable("embedding", shape, initializer=uniform, role="embedding")

    def _total_loss(self, commitment: tf.Tensor, match: Match, is_training: Flag) -> tf.Tensor:
        return commitment + tf.reduce_mean(tf.square(match.codes - tf.stop_gradient(match.vectors)))


def like(number: Scalar, tensor: tf.Tensor) -> tf.Tensor:
    """A Python number or a tensor, in the type of `tensor` and with no detour through float32."""
    return tf_ops.cast(tf.convert_to_tensor(number, dtype_hint=tensor.dtype), tensor.dtype)
