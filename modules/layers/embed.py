"""A table of learned vectors, looked up by id."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from .._core.hints import CustomGetter, DTypeLike, TensorLike, Weight
from .._core.private_tf import tf_ops
from ..initializers import PartitionInfo
from ..transforms import gradients
from . import checks
from .weighted import ByKey, WeightedModule


def _standard_normal(
    shape: Sequence[int], dtype: DTypeLike = tf.float32, partition_info: PartitionInfo | None = None
) -> tf.Tensor:
    return tf.random.normal(shape, dtype=dtype)


class Embed(WeightedModule):
    """Gives each integer id a learned vector.

    The table is `embeddings`, by default standard normal values in float32. An id outside the
    table is an error on a CPU. TensorFlow does not check it on a GPU or under XLA.

    Args:
        vocab_size: The number of ids.
        embed_dim: The size of a vector; by default `round(6 * vocab_size ** 0.25)`.
        existing_vocab: A `[vocab_size, embed_dim]` table to start from, in place of the sizes,
            initializers and partitioners. A floating-point tensor keeps its type.
        densify_gradients: Whether the table's gradient is a dense tensor rather than
            `tf.IndexedSlices`. That is quicker when a batch has more ids than the table has rows.
        trainable: Whether the table is trained.
        dtype: The table's floating-point type, if it is not to be float32 or `existing_vocab`'s.

    >>> embed = snt.Embed(existing_vocab=[[0.0, 1.0], [2.0, 3.0]])
    >>> embed([1, 1, 0]).numpy().tolist()
    [[2.0, 3.0], [2.0, 3.0], [0.0, 1.0]]
    """

    EMBEDDINGS = "embeddings"
    POSSIBLE_INITIALIZER_KEYS = frozenset({EMBEDDINGS})

    def __init__(
        self,
        vocab_size: int | None = None,
        embed_dim: int | None = None,
        existing_vocab: TensorLike = None,
        densify_gradients: bool = False,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        trainable: bool = True,
        custom_getter: CustomGetter = None,
        name: str = "embed",
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            custom_getter=custom_getter,
            name=name,
        )
        self._existing_vocab = None
        self._dtype = tf.as_dtype(tf.float32 if dtype is None else dtype)
        if not self._dtype.is_floating:
            raise TypeError(
                f"{self.scope_name}: dtype must be floating-point, but is {self._dtype.name}."
            )
        if existing_vocab is not None:
            if any(
                each is not None for each in (vocab_size, embed_dim, initializers, partitioners)
            ):
                raise ValueError(
                    f"{self.scope_name}: existing_vocab takes the place of vocab_size, embed_dim, "
                    "initializers and partitioners. Leave those out."
                )
            self._existing_vocab = table = self._as_table(existing_vocab, dtype is None)
            self._dtype = tf.as_dtype(table.dtype)
            vocab_size, embed_dim = tf.TensorShape(table.shape).as_list()
        if not vocab_size:
            raise ValueError(
                f"{self.scope_name} needs a vocab_size of 1 or more, or an existing_vocab, but "
                f"vocab_size is {vocab_size!r}."
            )
        self._vocab_size = checks.as_size(vocab_size, "vocab_size", self)
        default_dim = round(6 * self._vocab_size**0.25)
        self._embed_dim = checks.as_size(embed_dim or default_dim, "embed_dim", self)
        self._densify_gradients = densify_gradients
        self._trainable = trainable
        self._embeddings: Weight | None = None

    def _as_table(self, values: TensorLike, keeps_type: bool) -> tf.Tensor | np.ndarray:
        """`values` as an array, which suits any graph, unless only a session can compute them."""
        if tf.is_tensor(values):
            table = tf.convert_to_tensor(values)
            table = table if keeps_type and table.dtype.is_floating else tf.cast(table, self._dtype)
            known = tf.get_static_value(table)
            table = table if known is None else known
        else:
            table = np.array(values, self._dtype.as_numpy_dtype)
        shape = tf.TensorShape(table.shape)
        if shape.rank != 2 or not shape.is_fully_defined():
            raise ValueError(
                f"{self.scope_name}: existing_vocab must have a known shape "
                f"[vocab_size, embed_dim], but has {shape}."
            )
        return table

    def _build(self, ids: TensorLike | tf.RaggedTensor) -> tf.Tensor:
        """Looks up int32 or int64 `ids` of any shape, and adds an axis of size `embed_dim`."""
        ids = ids if isinstance(ids, tf.RaggedTensor) else checks.as_tensor(ids)
        if ids.dtype.base_dtype not in (tf.int32, tf.int64):
            raise TypeError(
                f"{self.scope_name}: ids must be int32 or int64, but are {ids.dtype.name}. "
                "Cast them, as in tf.cast(ids, tf.int32)."
            )
        start = _standard_normal if self._existing_vocab is None else self._existing_vocab
        shape = self._vocab_size, self._embed_dim
        table = self._embeddings = self._weight(
            self.EMBEDDINGS, "embedding", shape, self._dtype, start, trainable=self._trainable
        )
        if self._densify_gradients:
            table = gradients.convert_gradient_to_tensor(table)
        return tf_ops.look_up(table, ids)

    @property
    def vocab_size(self) -> int:
        """The number of ids."""
        return self._vocab_size

    @property
    def embed_dim(self) -> int:
        """The size of each vector."""
        return self._embed_dim

    @property
    def embeddings(self) -> Weight:
        """The table, as the getters give it."""
        return self._present_weight(self.EMBEDDINGS, self._embeddings)
