"""The outputs of `DenseFeatures`, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

fc, tf1 = tf.feature_column, tf.compat.v1
without_xla = in_modes("graph", "eager", "function")
IDS = np.array([[4, 1], [2, -1], [-1, -1]])
WORDS = np.array([["b", "a"], ["?", ""], ["c", "c"]])


def sparse(dense, padding):
    present = dense != padding
    return tf.SparseTensor(np.argwhere(present), dense[present], dense.shape)


def counts(ids, size):
    return (np.asarray(ids)[..., None] == np.arange(size)).sum(axis=1)


def table(mode, module, name):
    parts = [v for v in module.variables if v.name.startswith(f"{module.scope_name}/{name}/")]
    return np.concatenate(mode.evaluate(parts))


def identity(key="ids", **options):
    return fc.categorical_column_with_identity(key, 5, **options)


@without_xla
@pytest.mark.parametrize(("parts", "as_sparse"), [(1, False), (3, True)])
def test_every_kind_of_column(mode, run, parts, as_sparse):
    hashed = tf.strings.to_hash_bucket_fast(WORDS, 7)
    crossed = tf.sparse.cross_hashed([tf.constant([["x"], ["y"], ["z"]])] * 2, 6).values
    hashed, crossed = mode.evaluate((hashed, crossed))
    size = fc.numeric_column("size", [2], normalizer_fn=lambda x: x / 2)
    vocabulary = fc.categorical_column_with_vocabulary_list("words", ["a", "b", "c"])
    columns = [
        fc.indicator_column(vocabulary),
        fc.embedding_column(vocabulary, 2, combiner="sqrtn"),
        size,
        fc.bucketized_column(size, [1.0, 2.0]),
        fc.embedding_column(identity(), 3),
        fc.embedding_column(fc.categorical_column_with_hash_bucket("hash", 7), 2, combiner="sum"),
        fc.indicator_column(fc.crossed_column(["p", "q"], 6)),
    ]
    partitioner = tf1.fixed_size_partitioner(parts) if parts > 1 else None
    module = snt.DenseFeatures(columns, partitioner)
    sizes = np.arange(6.0).reshape(3, 2)

    def features():
        words, ids = (sparse(WORDS, ""), sparse(IDS, -1)) if as_sparse else (WORDS, IDS)
        letters = ["x", "y", "z"]
        return {
            "size": sizes,
            "words": words,
            "hash": words,
            "ids": ids,
            "p": letters,
            "q": letters,
        }

    outputs = run(module, features)
    word_counts = counts([[1, 0], [-1, -1], [2, 2]], 3)
    expected = [
        counts(np.where(WORDS == "", -1, hashed), 7) @ table(mode, module, "hash_embedding"),
        counts(IDS, 5) @ table(mode, module, "ids_embedding") / [[2], [1], [1]],
        np.eye(6)[crossed],
        sizes / 2,
        np.eye(3)[np.digitize(sizes / 2, [1, 2])].reshape(3, 6),
        word_counts @ table(mode, module, "words_embedding") / np.sqrt(2),
        word_counts,
    ]
    np.testing.assert_allclose(outputs, np.hstack(expected), atol=1e-6)
    assert outputs.dtype == np.float32
    assert len(module.trainable_variables) == 3 * parts


def test_numbers_with_an_unknown_batch(mode):
    x = fc.numeric_column("x")
    module = snt.DenseFeatures(iter([fc.bucketized_column(x, [0.0]), x]))

    def call(x):
        outputs = module({"x": x})
        assert outputs.shape[1] == 3
        return outputs

    outputs = mode.run(call, np.array([-2, 3], np.int32), unknown_batch=True)
    assert outputs.tolist() == [[-2, 1, 0], [3, 0, 1]]


@in_modes("graph", "eager")
def test_a_table_split_by_columns_and_max_norm(mode, run):
    column = fc.embedding_column(
        identity(), 4, "sum", tf1.random_normal_initializer(), max_norm=0.1
    )
    module = snt.DenseFeatures(column, tf1.fixed_size_partitioner(2, axis=1))
    outputs = run(module, {"ids": IDS})
    rows = np.hstack(mode.evaluate(module.variables))
    rows *= np.minimum(1, 0.1 / np.linalg.norm(rows, axis=1, keepdims=True))
    np.testing.assert_allclose(outputs, counts(IDS, 5) @ rows, atol=1e-6)


@in_modes("graph", "eager")
@pytest.mark.parametrize("as_sparse", [False, True])
def test_each_weight_goes_with_the_id_in_its_place(mode, run, as_sparse):
    vocabulary = fc.categorical_column_with_vocabulary_list("words", ["a", "b", "c"])
    weighted = fc.weighted_categorical_column(vocabulary, "weights")
    module = snt.DenseFeatures([fc.embedding_column(weighted, 2), fc.indicator_column(weighted)])
    weights = np.array([[0, 2], [3, 9], [4, 5]], np.float32)  # A zero, and a weight on padding.
    outputs = run(
        module, lambda: {"words": WORDS, "weights": sparse(weights, 9) if as_sparse else weights}
    )
    rows = mode.evaluate(module.variables[0])
    np.testing.assert_allclose(outputs[:, :2], [rows[0], [0, 0], rows[2]], atol=1e-6)
    assert outputs[:, 2:].tolist() == [[2, 0, 0], [0, 0, 0], [0, 0, 9]]


@without_xla
def test_the_unchecked_look_up_keeps_empty_examples(mode, run):
    column = fc.embedding_column(identity(), 2, "sum", use_safe_embedding_lookup=False)
    module = snt.DenseFeatures(column, tf1.fixed_size_partitioner(2))
    outputs = run(module, lambda: {"ids": tf.ragged.constant([[4, 1], [2], []])})
    expected = counts(IDS, 5) @ table(mode, module, "ids_embedding")
    np.testing.assert_allclose(outputs, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "share"),
    [
        ("graph", tf1.feature_column.shared_embedding_columns),
        ("eager", tf1.feature_column.shared_embedding_columns),
        ("function", fc.shared_embeddings),
    ],
    indirect=["mode"],
)
def test_shared_embeddings_have_one_table(mode, run, share):
    with tf.Graph().as_default():  # TensorFlow refuses to make these eagerly.
        columns = share([identity("b"), identity("a")], 2, combiner="sum")
    module = snt.DenseFeatures(columns)
    run(module, {"a": IDS, "b": IDS})
    outputs = run(module, {"a": IDS, "b": [0, 1, 3]})
    (variable,) = module.variables
    assert variable.name == "dense_features/a_b_shared_embedding/embedding_weights:0"
    rows = mode.evaluate(variable)
    expected = np.hstack([counts(IDS, 5) @ rows, rows[[0, 1, 3]]])
    np.testing.assert_allclose(outputs, expected, atol=1e-6)


@pytest.fixture
def pretrained(tmp_path):
    rows = np.arange(10, dtype=np.float32).reshape(5, 2)
    with tf.Graph().as_default(), tf1.Session() as session:
        session.run(tf1.get_variable("old/rows", initializer=rows).initializer)
        return rows, tf1.train.Saver().save(session, str(tmp_path / "model"))


@pytest.mark.parametrize(
    ("mode", "parts"), [("graph", 2), ("eager", 1), ("function", 2)], indirect=["mode"]
)
def test_a_pretrained_table_is_loaded_once(mode, run, pretrained, tmp_path, parts):
    rows, prefix = pretrained
    path = prefix if parts == 1 else str(tmp_path)
    column = fc.embedding_column(
        identity(), 2, ckpt_to_load_from=path, tensor_name_in_ckpt="old/rows"
    )
    module = snt.DenseFeatures(column, tf1.fixed_size_partitioner(parts))
    np.testing.assert_array_equal(run(module, {"ids": [4, 0]}), rows[[4, 0]])
    for variable in module.variables:
        mode.assign(variable, np.ones(variable.shape, np.float32))
    np.testing.assert_array_equal(run(module, {"ids": [4, 0]}), np.ones((2, 2)))


@pytest.mark.parametrize(
    ("suffix", "key", "dimension", "message"),
    [
        ("?", "old/rows", 2, "cannot be read"),
        ("", "rows", 2, "no tensor 'rows'.*old/rows"),
        ("", "old/rows", 1, r"of shape \[5, 1\]"),
    ],
)
def test_a_pretrained_table_that_does_not_fit(pretrained, suffix, key, dimension, message):
    column = fc.embedding_column(
        identity(), dimension, ckpt_to_load_from=pretrained[1] + suffix, tensor_name_in_ckpt=key
    )
    with pytest.raises(ValueError, match=message):
        snt.DenseFeatures(column)({"ids": IDS})


def test_gradients_reach_only_the_rows_that_were_used():
    module = snt.DenseFeatures(fc.embedding_column(identity(default_value=0), 2))
    with tf.GradientTape() as tape:
        outputs = module({"ids": [[4, 1], [99, -1]]})
    (gradient,) = tape.gradient(outputs, module.trainable_variables)
    assert isinstance(gradient, tf.IndexedSlices)
    assert tf.convert_to_tensor(gradient)[:, 0].numpy().tolist() == [1, 0.5, 0, 0, 0.5]
