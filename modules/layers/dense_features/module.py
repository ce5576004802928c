"""`DenseFeatures`."""

from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from ... import errors
from ..._core.hints import Argument, CustomGetter, Partitioner, Weight
from ...base import AbstractModule
from . import _tf_columns
from .columns import Columns, scope_name
from .inputs import Inputs
from .state import State


class DenseFeatures(AbstractModule):
    """Turns a dict of features into one `[batch, total]` tensor, as feature columns describe.

    The columns stand side by side in order of name. Each keeps its variables in a scope of its
    name. In graph mode, vocabularies need `tf.compat.v1.tables_initializer()`.

    Args:
        feature_columns: Numeric, bucketized, indicator and embedding columns.
        partitioner: Splits each of the columns' variables.
        trainable: If false, no variable is trainable, whatever its column says.

    >>> fc = tf.feature_column
    >>> colour = fc.categorical_column_with_vocabulary_list("colour", ["red", "blue"])
    >>> dense = snt.DenseFeatures([fc.numeric_column("size"), fc.indicator_column(colour)])
    >>> dense({"colour": ["blue", "red"], "size": [3.0, 5.0]}).numpy()
    array([[0., 1., 3.],
           [1., 0., 5.]], dtype=float32)
    """

    def __init__(
        self,
        feature_columns: _tf_columns.FeatureColumn | Iterable[_tf_columns.FeatureColumn],
        partitioner: Partitioner | None = None,
        trainable: bool = True,
        custom_getter: CustomGetter = None,
        name: str | None = "dense_features",
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        if partitioner is not None and not callable(partitioner):
            raise TypeError(
                f"{self.scope_name}: partitioner must be callable, but got {partitioner!r}."
            )
        self._columns = Columns(feature_columns, self.scope_name)
        self._partitioner = partitioner
        self._trainable = trainable

    def _build(self, features: Mapping[str, Any]) -> tf.Tensor:
        """Maps dense, sparse or ragged features, each with the batch first, to `[batch, total]`."""
        if not isinstance(features, Mapping):
            raise TypeError(
                f"{self.scope_name} takes a dict from key to feature, but got a "
                f"{type(features).__name__}."
            )
        inputs = Inputs(features, self.scope_name)
        state = State(self._columns, self._column_variable, self._initialized_scope().node)
        outputs = {}
        for column in self._columns.ordered:
            with tf.compat.v1.name_scope(scope_name(column.name)):
                if not self.is_connected:
                    column.create_state(state)
                outputs[column.name] = self._flat(column, column.get_dense_tensor(inputs, state))
        self._check_batch_sizes(outputs)
        return inputs.unless_invalid(tf.concat(list(outputs.values()), axis=1))

    def _column_variable(self, path: str, trainable: bool, **options: Argument) -> Weight:
        return self.add_variable(
            path,
            trainable=bool(trainable and self._trainable),
            partitioner=self._partitioner,
            use_resource=True,
            role="embedding" if path.endswith("/embedding_weights") else None,
            **options,
        )

    def _flat(self, column: _tf_columns.FeatureColumn, output: tf.Tensor) -> tf.Tensor:
        width = tf.TensorShape(column.variable_shape).num_elements()
        if output.shape[1:].num_elements() not in (None, width):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: the column {column.name!r} has {width} values for each "
                f"example, but its feature gave shape {output.shape}. Change the feature's shape, "
                "or the column's."
            )
        return tf.reshape(output, [tf.shape(output)[0], width])

    def _check_batch_sizes(self, outputs: Mapping[str, tf.Tensor]) -> None:
        sizes = {name: output.shape.as_list()[0] for name, output in outputs.items()}
        if len(set(sizes.values()) - {None}) > 1:
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: all features must have one batch size, but got {sizes}."
            )
