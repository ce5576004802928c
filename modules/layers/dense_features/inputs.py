"""The features of one call, and what the columns have made of them so far."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from ..._core import runtime_checks
from . import _tf_columns
from .columns import scope_name


class Inputs(_tf_columns.TransformationCache):
    """TensorFlow's cache, with checks where its columns would give wrong numbers in silence."""

    def __init__(self, features: Mapping[Any, Any], owner: str) -> None:
        super().__init__(
            {
                key: value.to_sparse() if isinstance(value, tf.RaggedTensor) else value
                for key, value in features.items()
            }
        )
        self._keys = features.keys()
        self._owner = owner
        self._transformed: dict[Any, Any] = {}
        self._checks: list[tuple[tf.Tensor, str]] = []

    def get(
        self,
        key: str | _tf_columns.FeatureColumn,
        state_manager: _tf_columns.StateManager,
        training: bool | None = None,
    ) -> Any:
        """The feature called `key`, or the transformed feature of the column `key`."""
        if isinstance(key, str) and key not in self._keys:
            raise ValueError(
                f"{self._owner}: the feature {key!r} is missing. Add it to the dict of features, "
                f"which has {sorted(map(str, self._keys))}."
            )
        if type(key) not in _TRANSFORMS:
            return super().get(key, state_manager, training)
        if key not in self._transformed:
            self._transformed[key] = _TRANSFORMS[type(key)](self, key, state_manager)
        return self._transformed[key]

    def unless_invalid(self, outputs: tf.Tensor) -> tf.Tensor:
        """`outputs`, after the checks so far. XLA drops those on ids, which cannot become NaN."""
        for is_valid, problem in self._checks:
            outputs = runtime_checks.checked(outputs, is_valid, problem)
        return outputs

    def _checked(
        self, values: tf.Tensor, is_valid: tf.Tensor, problem: str, *details: tf.Tensor
    ) -> tf.Tensor:
        is_valid = tf.reduce_all(is_valid)
        self._checks.append((is_valid, problem))
        return runtime_checks.checked(values, is_valid, problem, *details)

    def _looked_up(
        self, column: _tf_columns.FeatureColumn, state_manager: _tf_columns.StateManager
    ) -> tf.SparseTensor:
        # The column names its table's ops after its key, which a scope may not allow.
        renamed = column._replace(key=scope_name(column.key))
        cache = _tf_columns.TransformationCache({renamed.key: self.get(column.key, state_manager)})
        with _tf_columns.owned_tables():
            return renamed.transform_feature(cache, state_manager)

    def _weighted(
        self, column: _tf_columns.WeightedColumn, state_manager: _tf_columns.StateManager
    ) -> tuple[tf.SparseTensor, tf.SparseTensor]:
        """Pairs ids and weights by position.

        TensorFlow drops the padding among dense ids and the zeros among dense weights, and pairs
        what is left in order.
        """
        ids = column.categorical_column.get_sparse_tensors(self, state_manager).id_tensor
        weights = self.get(column.weight_feature_key, state_manager)
        problem = f"{self._owner}: `{column.name}` needs one weight in the place of each id"
        if isinstance(weights, tf.SparseTensor):
            sizes = tf.shape(ids.indices), tf.shape(weights.indices)
            places = self._checked(ids.indices, tf.equal(*sizes), problem)
            values = self._checked(weights.values, tf.equal(places, weights.indices), problem)
        else:
            is_valid = tf.equal(tf.shape(ids)[0], tf.shape(weights)[0])
            values = tf.gather_nd(weights, self._checked(ids.indices, is_valid, problem))
        return ids, ids.with_values(tf.cast(values, tf.float32))

    def _in_range(
        self, column: _tf_columns.IdentityColumn, state_manager: _tf_columns.StateManager
    ) -> tf.SparseTensor:
        ids = column.transform_feature(self, state_manager)
        if column.default_value is not None:
            return ids
        problem = (
            f"{self._owner}: the feature `{column.key}` has ids outside [0, {column.num_buckets}). "
            "Pad with -1, and raise num_buckets or give the column a default_value. Ids:"
        )
        outside = (ids.values < -1) | (ids.values >= column.num_buckets)
        strays = tf.gather_nd(ids.values, tf.where(outside))
        return ids.with_values(self._checked(ids.values, ~outside, problem, strays))


_TRANSFORMS: dict[type, Callable[..., Any]] = {
    _tf_columns.IdentityColumn: Inputs._in_range,
    _tf_columns.VocabularyFileColumn: Inputs._looked_up,
    _tf_columns.VocabularyListColumn: Inputs._looked_up,
    _tf_columns.WeightedColumn: Inputs._weighted,
}
