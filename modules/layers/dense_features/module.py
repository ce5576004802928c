"""`DenseFeatures`."""

from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from ... import errors
from ..._core import meshes
from ..._core.hints import Argument, CustomGetter, Partitioner, Weight
from ...base import AbstractModule
from . import _tf_columns
from .columns import Columns, scope_name
from .inputs import Inputs
from .state import State


class DenseFeatures(AbstractModule):
    """Turns a dict of features into one `[batch, total]` tensor, as feature columns describe.

    The columns stand side by side in order of name. Features that no column reads are ignored.
    Keras 3 has no such layer. TensorFlow logs that the columns are deprecated when you make them.

    **Features.** Numeric and bucketized columns read dense numbers. Indicator, embedding and shared
    embedding columns read the feature of the hashed, identity, vocabulary, crossed or weighted
    column inside them, which may be dense, sparse or ragged. Pad a dense categorical feature with
    `""` or `-1`. An example without ids gets zeros. Each weight of a weighted column belongs to the
    id in the same place, so dense weights may hold zeros. A `DenseColumn` of your own works too,
    and its `create_state` runs in the module's first call.

    **Variables.** A column's variables are in `<module>/<column name>/`, where each character of
    the name other than an ASCII letter, a digit, `_`, `.` or `-` becomes `_`. They pass through the
    custom getters once in each call. A column's `trainable=False` freezes its table, and `max_norm`
    clips each row as it is read. Its `ckpt_to_load_from`, a checkpoint's prefix or folder, gives
    the table's initial value.

    **Shared tables.** The columns from one call of `shared_embeddings`, or of TensorFlow 1's
    `shared_embedding_columns`, have one table in `<module>/<shared name>/`. Each module owns its
    tables, so two modules with the same columns have one each. TensorFlow only makes these columns
    inside a graph, but they then work in every mode.

    **Vocabularies.** The first call builds a look-up table for each vocabulary, which lasts as long
    as the module or a function traced from it. In graph mode, run
    `tf.compat.v1.tables_initializer()` along with the variables' initializer. A SavedModel includes
    the tables and their files. A checkpoint does not, so restore it into a module that has the same
    words in the same order.

    **XLA** cannot compile most categorical columns, so call the module outside `jit_compile=True`.
    Numeric and bucketized columns compile. So does the indicator of an identity column, for which
    an id out of range then gives NaN.

    Args:
        feature_columns: Numeric, bucketized, indicator and embedding columns.
        partitioner: Splits each of the columns' variables. Parts that are runs of rows are read
            without being joined.
        trainable: If false, no variable is trainable, whatever its column says.

    Raises:
        ValueError: A column is a sequence column, or a categorical one that is not wrapped, or two
            columns have the same name or scope. A call raises it if a feature is missing, or is
            sparse where a numeric column reads it.
        NotSupportedError: The columns of a shared table are spread over two modules.
        IncompatibleShapeError: In a call, a feature's static width or batch size is wrong.
        tf.errors.InvalidArgumentError: In a call, an id of an identity column is out of range and
            there is no `default_value`, or sparse weights are not in the places of their ids.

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
        meshes.refuse(
            self.scope_name,
            "DTensor has none of the sparse ops and tables that feature columns use",
            "Turn the features into numbers and ids beforehand, and look ids up with snt.Embed.",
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
