"""Embedding columns, plain and shared, in one form.

TensorFlow's own look-ups cannot be used: they load `ckpt_to_load_from` again on each eager call,
and make shared tables behind the module's back, once for each traced function.
"""

import dataclasses
import os
import weakref
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ... import errors
from ..._core.hints import DTypeLike, Initializer, Weight
from ..._core.pickling import Picklable
from ..._core.private_tf import tf_graphs, tf_variables
from ...initializers import PartitionInfo, restore_initializer
from . import _tf_columns

# The names of the columns that use each shared table, keyed by the two parts of `table_identity`.
_sharers: weakref.WeakKeyDictionary[Any, dict[str, list[str]]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, eq=False)
class Embedding:
    """A stand-in for an embedding column, with the methods that `DenseFeatures` calls."""

    name: str
    table_name: str
    categorical_column: _tf_columns.FeatureColumn
    dimension: int
    combiner: str
    initializer: Initializer
    max_norm: float | None
    trainable: bool
    use_safe_embedding_lookup: bool

    @property
    def variable_shape(self) -> tf.TensorShape:
        """The shape of one example's output."""
        return tf.TensorShape([self.dimension])

    def create_state(self, state_manager: _tf_columns.StateManager) -> None:
        """Does nothing: the table is asked for where it is used."""

    def get_dense_tensor(
        self,
        transformation_cache: _tf_columns.TransformationCache,
        state_manager: _tf_columns.StateManager,
    ) -> tf.Tensor:
        """Each example's rows of the table, combined."""
        ids, weights = self.categorical_column.get_sparse_tensors(
            transformation_cache, state_manager
        )
        table = state_manager.read(
            self.table_name,
            "embedding_weights",
            shape=(self.categorical_column.num_buckets, self.dimension),
            dtype=tf.float32,
            initializer=self.initializer,
            trainable=self.trainable,
        )
        options = {"combiner": self.combiner, "max_norm": self.max_norm}
        if self.use_safe_embedding_lookup or ids.shape.rank != 2:
            return tf.nn.safe_embedding_lookup_sparse(_by_rows(table), ids, weights, **options)
        rows = tf.nn.embedding_lookup_sparse(_by_rows(table), ids, weights, **options)
        left_out = tf.shape(ids)[0] - tf.shape(rows)[0]  # The last examples may have no ids.
        return tf.pad(rows, [[0, left_out], [0, 0]])


def _by_rows(table: Weight) -> Weight | list[tf.Variable]:
    """`table` as look-ups take it: whole, or in parts that are each a run of rows."""
    if isinstance(table, tf_variables.StandIn):
        return tf.convert_to_tensor(table)
    if tf.is_tensor(table):
        return table
    parts = list(table)
    return parts if parts[0].shape[1:] == table.shape[1:] else tf.convert_to_tensor(table)


def is_shared(column: object) -> bool:
    """Whether `column` comes from `shared_embeddings` or `shared_embedding_columns`."""
    return isinstance(column, (_tf_columns.SharedColumn, _tf_columns.SharedColumnV1))


def stand_in(column: _tf_columns.FeatureColumn) -> Embedding | _tf_columns.FeatureColumn:
    """An `Embedding` for one of TensorFlow's embedding columns; any other column as it is."""
    if type(column) is not _tf_columns.EmbeddingColumn and not is_shared(column):
        return column
    fields = column._asdict()
    if isinstance(column, _tf_columns.SharedColumn):
        fields.update(_tf_columns.shared_table_options(column))
    fields["name"] = column.name
    fields["table_name"] = fields.get("shared_embedding_collection_name", column.name)
    if fields["ckpt_to_load_from"] is not None:
        fields["initializer"] = _Pretrained(
            os.fspath(fields["ckpt_to_load_from"]),
            fields["tensor_name_in_ckpt"],
            [column.categorical_column.num_buckets, fields["dimension"]],
        )
    return Embedding(**{field.name: fields[field.name] for field in dataclasses.fields(Embedding)})


def table_identity(column: _tf_columns.FeatureColumn) -> tuple[Any, str]:
    """A key that is equal for exactly the columns that share one table."""
    if isinstance(column, _tf_columns.SharedColumn):
        return column.shared_embedding_column_creator, ""
    graph = tf_graphs.outermost_graph() or tf.compat.v1.get_default_graph()
    return graph, column.shared_embedding_collection_name


def check_sharing(columns: Sequence[_tf_columns.FeatureColumn], owner: str) -> None:
    """Refuses columns of one table that are spread over modules, which would not share it."""
    groups: dict[tuple[Any, str], list[str]] = {}
    for column in filter(is_shared, columns):
        groups.setdefault(table_identity(column), []).append(column.name)
    for (holder, key), names in groups.items():
        earlier = _sharers.setdefault(holder, {}).setdefault(key, names)
        if earlier != names:
            raise errors.NotSupportedError(
                f"{owner}: the columns {names} share a table with {earlier}, which another module "
                "has, but each module owns its tables. Give all of them to one DenseFeatures and "
                "split its output, or call one snt.Embed in both places."
            )


@dataclasses.dataclass
class _Pretrained(Picklable, kind="pretrained embeddings"):
    """The initializer of a table that starts from a checkpoint."""

    path: str
    key: str
    shape: list[int]

    def __call__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike | None = None,
        partition_info: PartitionInfo | None = None,
    ) -> tf.Tensor:
        prefix = tf.io.gfile.isdir(self.path) and tf.train.latest_checkpoint(self.path)
        try:
            saved = dict(tf.train.list_variables(prefix or self.path))
        except (ValueError, tf.errors.OpError) as error:
            raise ValueError(f"ckpt_to_load_from={self.path!r} cannot be read: {error}") from None
        if saved.get(self.key) != self.shape:
            raise ValueError(
                f"The checkpoint {self.path!r} has no tensor {self.key!r} of shape {self.shape}. "
                f"Set tensor_name_in_ckpt and dimension to fit one of {saved}."
            )
        read = restore_initializer(prefix or self.path, self.key, scope="")
        return read(shape, dtype, partition_info)
