"""What `DenseFeatures` refuses."""

import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

fc = tf.feature_column
X, Y = fc.numeric_column("x"), fc.numeric_column("y")
IDS, MORE_IDS = (fc.categorical_column_with_identity(key, 3) for key in ("ids", "more"))
SEQUENCE = fc.sequence_categorical_column_with_identity("steps", 3)


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ([X, IDS], ValueError, "'ids' has no dense values. Wrap it"),
        ([X, X], ValueError, "duplicate column name: 'x' and 'x'"),
        (map(fc.numeric_column, ["a b", "a:b"]), ValueError, "'a b' and 'a:b'.*'a_b'"),
        ([], ValueError, "is empty"),
        ({"x": X}, TypeError, "list of columns"),
        (None, TypeError, "list of columns"),
        (["x"], TypeError, "'x' is not a feature column"),
        ([fc.embedding_column(SEQUENCE, 2)], ValueError, "is a sequence column"),
        ([fc.indicator_column(SEQUENCE)], ValueError, "is a sequence column"),
        ([fc.sequence_numeric_column("steps")], ValueError, "is a sequence column"),
    ],
)
def test_bad_columns(columns, error, message):
    with pytest.raises(error, match=f"dense_features: .*{message}"):
        snt.DenseFeatures(columns)


def test_a_bad_partitioner():
    with pytest.raises(TypeError, match="partitioner must be callable"):
        snt.DenseFeatures([X], partitioner=2)


@pytest.mark.parametrize(
    ("features", "error", "message"),
    [
        ({"ids": [0], "x": [1]}, ValueError, r"'y' is missing.*\['ids', 'x'\]"),
        ([[1.0], [2.0]], TypeError, "takes a dict"),
        ({"ids": [0], "x": [[1, 2]]}, snt.IncompatibleShapeError, r"'x' has 1 .*\(1, 2\)"),
        ({"ids": [0], "x": [1, 2], "y": [1]}, snt.IncompatibleShapeError, "one batch size"),
    ],
)
@in_modes("graph", "eager")
def test_bad_features_leave_the_module_usable(run, features, error, message):
    module = snt.DenseFeatures([X, Y, fc.embedding_column(IDS, 2)])
    with pytest.raises(error, match=f"dense_features.*{message}"):
        run(module, features)
    assert run(module, {"x": [1.0], "y": [2.0], "ids": [0]})[:, 2:].tolist() == [[1, 2]]


@in_modes("graph", "eager", "function")
@pytest.mark.parametrize("bad", [3, -2])
def test_an_id_out_of_range(run, bad):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"`ids` has ids outside \[0, 3\)"):
        run(snt.DenseFeatures(fc.indicator_column(IDS)), {"ids": [0, bad]})


@in_modes("graph", "eager")
@pytest.mark.parametrize(
    "weights",
    [
        lambda: tf.sparse.from_dense([[1.0, 0.0], [1.0, 1.0]]),
        lambda: tf.sparse.from_dense([[1.0, 0.0], [1.0, 0.0]]),
        lambda: tf.ones([3, 2]),
    ],
)
def test_weights_that_do_not_match_their_ids(run, weights):
    module = snt.DenseFeatures(fc.indicator_column(fc.weighted_categorical_column(IDS, "w")))
    with pytest.raises(tf.errors.InvalidArgumentError, match="one weight in the place of each id"):
        run(module, lambda: {"ids": [[0, 1], [2, -1]], "w": weights()})


@in_modes("graph")
@pytest.mark.parametrize(
    "share", [fc.shared_embeddings, tf.compat.v1.feature_column.shared_embedding_columns]
)
def test_a_shared_table_cannot_be_spread_over_modules(mode, share):
    first, second = share([IDS, MORE_IDS], 2)
    snt.DenseFeatures([first])
    snt.DenseFeatures([first])
    with pytest.raises(snt.NotSupportedError, match=r"more_shared.*share a table with.*ids_shared"):
        snt.DenseFeatures([second])


@in_modes("graph")
def test_two_shared_tables_with_one_name(mode):
    columns = [
        fc.shared_embeddings([ids], 2, shared_embedding_collection_name="table")[0]
        for ids in (IDS, MORE_IDS)
    ]
    with pytest.raises(ValueError, match="duplicate column name: 'table' and 'table'"):
        snt.DenseFeatures(columns)
