"""Biases, `ConcatLinear`, embeddings, attention and block matrices."""

import copy

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

ONES = tf.ones_initializer()
X = np.array([[1, 2, 3], [4, 5, 7]], np.float32)
MASK = np.array([[True, False, True], [False, True, False]])


def biased():
    return snt.AddBias(initializers={"b": ONES})


def summed():
    layer = snt.ConcatLinear(1, initializers={"w": ONES, "b": ONES})
    return lambda x: layer([x, x[:, :1]])


def attended():
    attend = snt.AttentiveRead(lambda slots: 0 * slots[:, :1])
    return lambda x: attend(x[:, :, None], x, MASK).read


CASES = [
    (biased, X + 1),
    (summed, [[8], [21]]),
    (attended, [[2], [5]]),
    (lambda: snt.BlockTriangularMatrix((1, 1), 2), [[[1, 0], [2, 3]], [[4, 0], [5, 7]]]),
]


def test_unknown_batch_size(mode):
    modules, embed = [make() for make, _ in CASES], snt.Embed(existing_vocab=X)
    *outputs, rows = mode.run(
        lambda x, ids: [*(module(x) for module in modules), embed(ids)],
        X,
        np.array([1, 0, 1]),
        unknown_batch=True,
    )
    np.testing.assert_array_equal(rows, X[[1, 0, 1]])
    for output, (_, expected) in zip(outputs, CASES, strict=True):
        np.testing.assert_allclose(output, expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_arrays_of_every_float_type(dtype):
    x = X.astype(dtype.as_numpy_dtype)
    results = [(make()(x), expected) for make, expected in CASES]
    results.append((snt.Embed(existing_vocab=tf.constant(x))(np.array([1])), X[1:]))
    for output, expected in results:
        assert output.dtype == dtype
        np.testing.assert_allclose(tf.cast(output, tf.float32), expected, rtol=1e-6)


def test_a_bias_for_each_channel_takes_sequences_of_any_length():
    bias = snt.AddBias([None, None, 3], bias_dims=[-1], initializers={"b": ONES})
    bias(X[None])
    np.testing.assert_array_equal(bias(X[None, :1], multiplier=-1), X[None, :1] - 1)
    assert (bias.input_shape, bias.b.shape) == ((1, 1, 3), [3])


def test_concat_linear_refuses_a_lone_tensor():
    with pytest.raises(TypeError, match="concat_linear takes a list of tensors"):
        snt.ConcatLinear(2)(X[None])


@pytest.mark.parametrize("dense", [False, True])
@in_modes("eager", "function")
def test_the_gradient_of_an_embedding_is_sparse_unless_densified(mode, dense):
    embed = snt.Embed(3, 1, densify_gradients=dense)

    def gradient(ids):
        with tf.GradientTape() as tape:
            rows = embed(ids)
        found = tape.gradient(rows, embed.embeddings)
        assert isinstance(found, tf.Tensor if dense else tf.IndexedSlices)
        return tf.convert_to_tensor(found)

    assert mode.run(gradient, np.array([2, 0, 2])).tolist() == [[1], [0], [2]]


def test_an_embedding_keeps_its_own_copy_of_the_table():
    table = X.copy()
    embed = snt.Embed(existing_vocab=table)
    table[:] = 0
    assert (embed.vocab_size, embed.embed_dim) == (2, 3)
    assert embed(tf.ragged.constant([[1], []])).to_list() == [[[4, 5, 7]], []]


@in_modes("graph")
def test_an_embedding_starts_from_a_table_that_a_session_computes(mode):
    embed = snt.Embed(existing_vocab=tf.compat.v1.placeholder_with_default(X, X.shape))
    np.testing.assert_array_equal(mode.evaluate(embed([1])), X[1:])


@pytest.mark.parametrize("bad", [-1, 3])
def test_an_id_outside_the_table_is_an_error(bad):
    with pytest.raises(tf.errors.InvalidArgumentError):
        snt.Embed(3)([bad])


@in_modes("graph", "eager", "function")
def test_attention_refuses_a_row_with_nothing_to_read(mode):
    attend = snt.AttentiveRead(snt.Linear(1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="nothing to read"):
        mode.run(attend, X[:, :, None], X, MASK & MASK[:1])


def test_masked_slots_get_the_lowest_finite_logit():
    attend = snt.AttentiveRead(lambda slots: slots[:, :1])
    logits = attend(X[:, :, None], X, MASK).weight_logits
    np.testing.assert_array_equal(logits, np.where(MASK, X, np.finfo(np.float32).min))


def test_the_sizes_of_a_block_matrix():
    matrix = snt.BlockTriangularMatrix([2, 3], 4, include_diagonal=False)
    assert (matrix.block_shape, matrix.block_size, matrix.num_blocks) == ((2, 3), 6, 6)
    assert (matrix.input_size, matrix.output_shape) == (36, (8, 12))
    with pytest.raises(ValueError, match=r"block_shape must be \(height, width\)"):
        snt.BlockDiagonalMatrix([2], 4)


def test_a_copy_of_a_transposed_bias_follows_the_copy_of_its_parent():
    bias = snt.AddBias()
    pair = bias, bias.transpose()
    parent, child = copy.deepcopy(pair)
    assert child(parent(X)).shape == X.shape
    with pytest.raises(snt.ParentNotBuiltError):
        pair[1](X)
