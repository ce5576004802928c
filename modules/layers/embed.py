"""A table of learned vectors, looked up by id."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from .._core import meshes, naming, runtime_checks
from .._core.dtensors import whole
from .._core.hints import CustomGetter, DTypeLike, TensorLike, Weight
from .._core.private_tf import tf_ops, tf_variables
from .._core.store import StoredVariable
from ..initializers import PartitionInfo
from ..transforms import gradients
from . import checks
from .tied_weights import WeightAttribute
from .weighted import ByKey, WeightedModule


def _standard_normal(
    shape: Sequence[int], dtype: DTypeLike = tf.float32, partition_info: PartitionInfo | None = None
) -> tf.Tensor:
    return tf.random.normal(shape, dtype=dtype)


def _rows(table: Weight, numbers: tf.Tensor) -> tf.Tensor:
    """Some rows of a table, which may be in parts."""
    if not isinstance(table, tf_variables.PartitionedVariable):
        return tf_ops.look_up(table, numbers)
    has_whole_rows = next(iter(table)).shape[1:] == table.shape[1:]
    return tf.nn.embedding_lookup(table if has_whole_rows else tf.convert_to_tensor(table), numbers)


class Embed(WeightedModule):
    """Gives each integer id a learned vector.

    The table is `embeddings`, by default standard normal values in float32. An id outside the
    table is an error. XLA cannot raise one, so there the id's vector is NaN.

    Args:
        vocab_size: The number of ids.
        embed_dim: The size of a vector; by default `round(6 * vocab_size ** 0.25)`.
        existing_vocab: A `[vocab_size, embed_dim]` table to start from, in place of the sizes,
            initializers and partitioners. A floating-point tensor keeps its type.
        densify_gradients: Whether the table's gradient is a dense tensor rather than
            `tf.IndexedSlices`. That is quicker when a batch has more ids than the table has rows.
        trainable: Whether the table is trained.
        dtype: The table's floating-point type, if it is not to be float32 or `existing_vocab`'s.
        partition_strategy: Which ids each part of a partitioned table holds. With "div" it holds a
            run of them, so row `i` of `embeddings` and of a weight file belongs to id `i`. With
            "mod" the ids are dealt to the parts in turn, and the weights only suit a table with as
            many parts. Stored weights do not say which they are, so a partitioned table needs this
            argument, unless `densify_gradients` implies "div". Use "div" for a new model, and "mod"
            for weights that `sestet.sonnet1.Embed` has trained without `densify_gradients`.

    >>> embed = snt.Embed(existing_vocab=[[0.0, 1.0], [2.0, 3.0]])
    >>> embed([1, 1, 0]).numpy().tolist()
    [[2.0, 3.0], [2.0, 3.0], [0.0, 1.0]]

    `save_weights` records that a table is "mod", and `load_weights` refuses to load it into a table
    whose rows have another order. A `tf.train.Checkpoint` has no such record. To convert a "mod"
    table into a "div" or unpartitioned one, look up every id:

    >>> halves = {"embeddings": tf.compat.v1.fixed_size_partitioner(2)}
    >>> old, new = snt.Embed(6, 4, partitioners=halves, partition_strategy="mod"), snt.Embed(6, 4)
    >>> _ = new([0])
    >>> _ = snt.load_weights(new, {"embeddings": old(tf.range(6)).numpy()})
    >>> np.array_equal(new([1, 4]), old([1, 4]))
    True
    """

    EMBEDDINGS = "embeddings"
    POSSIBLE_INITIALIZER_KEYS = frozenset({EMBEDDINGS})

    _embeddings = WeightAttribute(EMBEDDINGS)
    _partition_strategy: str | None = None
    _has_plain_look_up = False  # If so, and no strategy is given, TensorFlow's look-up decides.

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
        partition_strategy: str | None = None,
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            custom_getter=custom_getter,
            name=name,
        )
        if partition_strategy not in (None, "div", "mod"):
            raise ValueError(
                f'{self.scope_name}: partition_strategy must be "div" or "mod", but is '
                f"{partition_strategy!r}."
            )
        self._partition_strategy = partition_strategy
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
        self._embed_dim = self._chosen_dim(embed_dim)
        self._densify_gradients = densify_gradients
        self._trainable = trainable

    def _chosen_dim(self, embed_dim: int | None) -> int:
        if embed_dim is None:
            return round(6 * math.pow(self._vocab_size, 0.25))
        return checks.as_count(checks.as_size(embed_dim, "embed_dim", self), "embed_dim", self)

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
        table = self._weight(
            self.EMBEDDINGS, "embedding", shape, self._dtype, start, trainable=self._trainable
        )
        if self._densify_gradients:
            table = gradients.convert_gradient_to_tensor(table)
        if self._has_plain_look_up and self._partition_strategy is None:
            if isinstance(table, tf_variables.PartitionedVariable):
                self._note_dealing(table)
            return tf_ops.look_up(table, ids)
        if isinstance(ids, tf.RaggedTensor):
            return ids.with_flat_values(self._vectors(table, ids.flat_values))
        return meshes.whole_examples(self._vectors(table, ids))

    def _vectors(self, table: Weight, ids: tf.Tensor) -> tf.Tensor:
        """The vector of each id, after a check that the table has it."""
        size = self._vocab_size
        # NumPy is far quicker at this than TensorFlow's ops. Unsigned, a negative id is too large.
        if tf.executing_eagerly() and whole(ids).numpy().astype(np.uint64).max(initial=0) < size:
            return _rows(table, self._row_numbers(table, ids))
        is_valid = (ids >= 0) & (ids < size)
        problem = (
            f"{self.scope_name}: ids must lie in [0, {size}). Raise vocab_size, or pad with an id "
            "that the table has. Their range:"
        )
        extremes = tf.reduce_min(ids), "to", tf.reduce_max(ids)
        # LiteRT and ONNX drop the checks, but their look-ups refuse an id past the table's end.
        ids = runtime_checks.checked(tf.where(is_valid, ids, size), is_valid, problem, *extremes)
        vectors = _rows(table, self._row_numbers(table, ids))
        # XLA refuses nothing, and needs floats for its NaN.
        return runtime_checks.checked(vectors, tf.expand_dims(is_valid, -1), problem, *extremes)

    def _row_numbers(self, table: Weight, ids: tf.Tensor) -> tf.Tensor:
        """Where the ids lie in the whole table, whose parts are joined in order."""
        strategy = self._partition_strategy or ("div" if self._densify_gradients else None)
        if strategy == "div" or (count := self._count_parts(table)) == 1:
            return ids
        if strategy is None:
            raise ValueError(
                f"{self.scope_name} has a table in {count} parts, and has to be told which ids "
                'each holds. Pass partition_strategy="div" for a new model: row i is then id i, as '
                'in a whole table. Pass partition_strategy="mod" for weights that were trained '
                "with the ids dealt to the parts in turn, as sestet.sonnet1.Embed deals them."
            )
        self._note_dealing(table)
        least, longer = divmod(self._vocab_size, count)  # The first parts have one row more.
        part = ids % count
        return part * least + tf.minimum(part, longer) + ids // count

    def _count_parts(self, table: Weight) -> int:
        """Into how many runs of rows the stored table is split, whatever the getters make of it."""
        whole = table if (stored := self._stored()) is None else stored.value
        if not isinstance(whole, tf_variables.PartitionedVariable):
            return 1
        return len({tf_variables.slice_of(part)[1][-2].start for part in whole})

    def _note_dealing(self, table: Weight) -> None:
        """Lets weight files record that the table's rows are not in the order of the ids."""
        if (stored := self._stored()) is not None:
            stored.dealt_parts = self._count_parts(table)

    def _stored(self) -> StoredVariable | None:
        scope = self._initialized_scope()
        return scope.record.store.variables.get(naming.join(scope.name, self.EMBEDDINGS))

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
        return self._present_weight(self.EMBEDDINGS)
