"""What `DenseFeatures` takes from outside TensorFlow's stable API.

`tf.feature_column` exports the functions that make columns, but not their classes. Importing
TensorFlow has loaded all of this already.
"""

import contextlib
from typing import Any

import tensorflow as tf
from tensorflow.python.feature_column import feature_column as old
from tensorflow.python.feature_column import feature_column_v2 as new
from tensorflow.python.framework import ops
from tensorflow.python.ops import lookup_ops

FeatureColumn = tf.__internal__.feature_column.FeatureColumn
DenseColumn = tf.__internal__.feature_column.DenseColumn
SequenceDenseColumn = tf.__internal__.feature_column.SequenceDenseColumn
TransformationCache = tf.__internal__.feature_column.FeatureTransformationCache
StateManager = new.StateManager
EmbeddingColumn = new.EmbeddingColumn
IdentityColumn = new.IdentityCategoricalColumn
SequenceCategoricalColumn = new.SequenceCategoricalColumn
SharedColumn = new.SharedEmbeddingColumn
SharedColumnV1 = old._SharedEmbeddingColumn
VocabularyFileColumn = new.VocabularyFileCategoricalColumn
VocabularyListColumn = new.VocabularyListCategoricalColumn
WeightedColumn = new.WeightedCategoricalColumn


def shared_table_options(column: new.SharedEmbeddingColumn) -> dict[str, Any]:
    """What a `SharedColumn` keeps in its creator, by the field names of `SharedColumnV1`."""
    creator = column.shared_embedding_column_creator
    return {
        "shared_embedding_collection_name": creator._name,
        "dimension": creator.dimension,
        "initializer": creator._initializer,
        "ckpt_to_load_from": creator._ckpt_to_load_from,
        "tensor_name_in_ckpt": creator._tensor_name_in_ckpt,
        "trainable": creator._trainable,
    }


class _OwnedTable(tf.compat.v1.lookup.StaticHashTable):
    """A look-up table whose memory goes with its last user.

    Eagerly, a table with a name lasts as long as the process, and a second one for the same file
    gets the first one's contents. A session needs the name, also when it serves a SavedModel.
    """

    def _create_resource(self) -> tf.Tensor:
        self._is_anonymous = tf.executing_eagerly()
        return super()._create_resource()

    def _initialize(self) -> tf.Operation | None:
        operation = super()._initialize()
        if operation is None:  # Eagerly there is no op, but TensorFlow still collects the None.
            collected = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS)
            collected[:] = [each for each in collected if each is not None]
        return operation

    def __deepcopy__(self, memo: dict[int, Any]) -> "_OwnedTable":
        return self  # The table never changes, so copies can share it.


def owned_tables() -> contextlib.AbstractContextManager[object]:
    """The context in which vocabulary columns make tables that do not leak."""
    return ops.resource_creator_scope(
        tf.compat.v1.lookup.StaticHashTable.__name__,
        lambda _, *args, **kwargs: _OwnedTable(*args, **kwargs),
    )


def part_to_save(resource: object) -> object:
    """The object for SavedModel to track. A table with buckets hides its vocabulary file."""
    return resource._table if isinstance(resource, lookup_ops.IdTableWithHashBuckets) else resource
