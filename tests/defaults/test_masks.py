"""Masks hide what they say, or are refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet import sonnet1
from tests.defaults.support import normal, text_model
from tests.support import in_modes

PADDED, SHORT = np.array([[5, 7, 3, 0, 0, 0]]), np.array([[5, 7, 3]])
TABLE = normal(9, 4)


def embedding():
    start = keras.initializers.Constant(TABLE)
    layer = keras.layers.Embedding(9, 4, start, mask_zero=True)
    layer.build()
    return layer


def masked(values, is_real):
    tensor = tf.identity(values)
    tensor._keras_mask = tf.convert_to_tensor(is_real)
    return tensor


@pytest.mark.parametrize(
    "wrap", [lambda x: x, snt.Residual, snt.remat], ids=["bare", "skip", "remat"]
)
def test_attention_leaves_out_what_keras_has_masked(mode, wrap):
    attention = wrap(snt.MultiHeadAttention(2, 2))

    def both(steps, is_real):
        net = snt.Sequential([snt.LayerNorm(-1, scale=False, offset=False), attention])
        return net(masked(steps, is_real))[:, :3], net(steps[:, :3])

    assert_allclose(*mode.run(both, TABLE[PADDED], PADDED != 0), atol=1e-5)


def test_attention_hands_a_keras_mask_on_and_joins_it_with_its_own():
    first, second = snt.MultiHeadAttention(2, 2), snt.MultiHeadAttention(2, 2)
    own = (np.arange(6) != 1)[None, None, None]
    outputs = second(first(embedding()(PADDED)), own)
    assert_allclose(outputs[:, :3], second(first(TABLE[SHORT]), own[..., :3]), atol=1e-5)


def test_attention_obeys_the_keras_mask_of_a_memory_in_a_keras_model():
    attention, x = snt.MultiHeadAttention(2, 2), normal(1, 2, 4)
    queries, ids = keras.Input([2, 4]), keras.Input([None], dtype="int32")
    outputs = snt.as_keras_layer(attention)(queries, memory=embedding()(ids))
    predicted = keras.Model([queries, ids], outputs).predict_on_batch([x, PADDED])
    assert_allclose(predicted, attention(x, memory=TABLE[SHORT]), atol=1e-5)


def test_a_cache_is_refused_a_keras_mask_that_it_would_forget():
    attention = snt.MultiHeadAttention(2, 2)
    with pytest.raises(snt.NotSupportedError, match="does not remember padding"):
        attention(embedding()(PADDED), cache=attention.initial_cache(1, 6))


@pytest.mark.parametrize(
    ("shape", "cure"), [((2, 2, 2), r"mask\[:, None\]"), ((2, 2), "None, None")]
)
def test_a_mask_whose_first_axis_may_be_the_batch_is_refused(shape, cure):
    with pytest.raises(snt.IncompatibleShapeError, match=cure):
        snt.MultiHeadAttention(2, 2)(normal(2, 2, 4), np.ones(shape, bool))


def test_a_mask_by_query_and_key_is_taken_where_it_cannot_be_by_example():
    attention, x, past = snt.MultiHeadAttention(2, 2), normal(2, 3, 4), np.tri(3, dtype=bool)
    assert_allclose(attention(x, past)[:, :2], attention(x[:, :2], past[None, None, :2, :2]), 1e-5)


def test_one_position_is_not_stretched_over_all_queries():
    with pytest.raises(ValueError, match="an entry for each query"):
        snt.MultiHeadAttention(2, 2, rotary=True)(normal(2, 3, 4), positions=[[4], [5]])


def test_rotary_frequencies_must_be_finite():
    with pytest.raises(ValueError, match="finite"):
        snt.MultiHeadAttention(2, 4, rotary=[1.0, np.inf])


@in_modes("eager", "xla")
@pytest.mark.parametrize("kind", ["memory", "self", "read"])
def test_nan_in_a_hidden_step_reaches_neither_outputs_nor_gradients(mode, kind):
    module = snt.AttentiveRead(snt.Linear(1)) if kind == "read" else snt.MultiHeadAttention(2, 2)

    def results(steps):
        mask = np.arange(steps.shape[1])[None] < 3
        with tf.GradientTape() as tape:
            if kind == "read":
                y = module(steps, tf.ones([1, 2]), mask).read
            elif kind == "self":
                y = module(steps, mask[:, None, None])[:, :3]
            else:
                y = module(normal(1, 2, 4), mask[:, None, None], steps)
        return [y, *tape.gradient(y, module.trainable_variables)]

    steps = TABLE[PADDED]
    steps[0, 3], steps[0, 4] = np.nan, np.inf
    expected = results(TABLE[SHORT])
    for actual, wanted in zip(mode.run(results, steps), expected, strict=True):
        assert_allclose(actual, wanted, atol=1e-5)


def test_nan_in_a_hidden_slot_of_a_cache_stays_there():
    attention, steps = snt.MultiHeadAttention(2, 2), TABLE[PADDED]
    steps[0, 4] = np.nan
    outputs, _ = attention(steps, (PADDED != 0)[:, None, None], cache=attention.initial_cache(1, 6))
    assert_allclose(outputs[:, :3], attention(TABLE[SHORT]), atol=1e-5)


def test_attentive_read_obeys_a_keras_mask():
    attend = snt.AttentiveRead(snt.Linear(1))
    net = snt.Sequential([embedding(), lambda x: (x, tf.ones([1, 2])), attend])
    assert_allclose(net(PADDED).read, attend(TABLE[SHORT], tf.ones([1, 2])).read, atol=1e-6)


def test_only_sonnet1_stretches_one_column_of_a_mask_over_a_memory():
    arguments = normal(1, 3, 2), normal(1, 2), [[True]]
    with pytest.raises(ValueError, match="a column for each slot"):
        snt.AttentiveRead(snt.Linear(1))(*arguments)
    attend = sonnet1.AttentiveRead(snt.Linear(1))
    assert_array_equal(attend(*arguments).read, attend(*arguments[:2]).read)


@settings(max_examples=40)
@given(st.data())
def test_pooling_a_masked_sequence_is_pooling_the_sequence_without_its_padding(data):
    window, stride = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 3))
    # How SAME shares its margins between the two ends depends on the length, if there is a stride.
    paddings = [snt.VALID, *range(window), *[snt.SAME] * (stride == 1 or window <= 2)]
    kind = data.draw(st.sampled_from([snt.MaxPool, snt.AvgPool]))
    pool = kind(window, stride, data.draw(st.sampled_from(paddings)))
    x, length = (
        normal(1, 8, *data.draw(st.sampled_from([[2], [3, 2]]))),
        data.draw(st.integers(3, 8)),
    )
    x[:, length:] = np.nan
    outputs, expected = pool(masked(x, [np.arange(8) < length])), pool(x[:, :length])
    count = expected.shape[1]
    assert_array_equal(outputs._keras_mask[0], np.arange(outputs.shape[1]) < count)
    assert_allclose(outputs[:, :count], expected, atol=1e-6)
    assert np.isfinite(outputs).all()


@pytest.mark.parametrize(("steps", "jit_compile"), [(None, False), (6, True)])
def test_the_mask_of_pooled_steps_reaches_later_keras_layers(steps, jit_compile):
    layers = [
        embedding(),
        snt.as_keras_layer(snt.AvgPool(2, 1)),
        keras.layers.GlobalAveragePooling1D(),
    ]
    model = keras.Sequential([keras.Input([steps], dtype="int32"), *layers])
    model.compile(jit_compile=jit_compile)
    expected = (TABLE[5] + 2 * TABLE[7] + TABLE[3]) / 4
    assert_allclose(model.predict_on_batch(PADDED)[0], expected, atol=1e-6)


def mean_of_steps(x):
    return tf.reduce_mean(x, 1)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_a_keras_mask_is_only_dropped_on_request():
    with pytest.raises(snt.NotSupportedError, match=r"Lambda\(tf.identity\)"):
        snt.Sequential([embedding(), mean_of_steps])(PADDED)
    ended = snt.Sequential([embedding(), keras.layers.Lambda(tf.identity), mean_of_steps])
    for net in ended, sonnet1.Sequential([embedding(), mean_of_steps]):
        assert_allclose(net(PADDED), TABLE[PADDED].mean(1), atol=1e-6)


def test_sonnet1_treats_what_keras_has_masked_as_data():
    for layer in sonnet1.MultiHeadAttention(2, 2), sonnet1.MaxPool(2), sonnet1.AvgPool(2):
        assert_array_equal(layer(embedding()(PADDED)), layer(TABLE[PADDED]))


@pytest.fixture(scope="module", params=[snt.nets.BERT, snt.nets.GPT2, snt.nets.Llama])
def model(request):
    return text_model(request.param)


def test_a_model_takes_booleans_ones_and_zeros_or_a_keras_mask(model):
    ids, is_real = np.array([[0, 3, 4]]), np.array([[False, True, True]])
    expected = model([[9, 3, 4]], is_real)[:, 1:]
    assert not np.allclose(model(ids)[:, 1:], expected, atol=1e-3)
    for mask in is_real, is_real.astype(np.int64), is_real.astype(np.float32):
        assert_allclose(model(ids, mask)[:, 1:], expected, atol=1e-5)
    assert_allclose(model(masked(ids, is_real))[:, 1:], expected, atol=1e-5)


@pytest.mark.parametrize("mask", [[0.0, 0.0, -1e4], [0.0, 0.0, 0.0], [1, 2, 2], [1.0, 0.5, 0.0]])
def test_a_model_refuses_a_mask_of_other_numbers(model, mask):
    with pytest.raises(tf.errors.InvalidArgumentError, match="pass mask == 0"):
        model([[3, 4, 0]], [mask])


def test_a_model_refuses_a_mask_of_one_column(model):
    with pytest.raises(ValueError, match="a column for each token"):
        model([[3, 0, 0]], [[1]])


def test_with_a_cache_the_mask_of_the_new_token_alone_is_refused():
    model = text_model()
    _, cache = model([[2]], cache=model.initial_cache(1, 4))
    with pytest.raises(tf.errors.InvalidArgumentError, match="each slot of the cache"):
        model([[3]], [[1]], cache=cache)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: snt.Sequential([tf.identity, x])])
def test_a_batch_norm_in_batch_apply_leaves_the_padding_out(mode, wrap):
    net = snt.BatchApply(wrap(snt.BatchNorm(offset=False, eps=0.0)))
    steps, is_real = normal(2, 3, 4), np.array([[True, True, False], [True, False, False]])
    outputs = mode.run(lambda x, mask: net(masked(x, mask), is_training=True), steps, is_real)
    real = steps[is_real]
    assert_allclose(outputs[is_real], (real - real.mean(0)) / real.std(0), atol=1e-4)


def test_batch_apply_keeps_the_mask_of_inner_steps():
    net, steps = snt.BatchApply(snt.MultiHeadAttention(2, 2)), normal(2, 3, 5, 4)
    is_real = np.broadcast_to(np.arange(5) < 2, (2, 3, 5))
    assert_allclose(net(masked(steps, is_real))[:, :, :2], net(steps[:, :, :2]), atol=1e-5)


def test_batch_apply_takes_masked_frames_to_a_network_that_keeps_them_apart():
    net, frames = snt.BatchApply(snt.nets.ConvNet2D([2], [1], [1], ["SAME"])), normal(1, 2, 3, 3, 1)
    assert_array_equal(net(masked(frames, [[True, False]])), net(frames))


@pytest.mark.parametrize(
    "call",
    [
        lambda snt, x: snt.nets.VectorQuantizer(4, 3, 0.25)(x, True),
        lambda snt, x: snt.nets.VectorQuantizerEMA(4, 3, 0.25, 0.9)(x, True),
        lambda snt, x: snt.RelationalMemory(2, 2)(x, tf.ones([1, 2, 2]), True),
        lambda snt, x: snt.MovingAverage()(x),
        lambda snt, x: snt.BatchApply(snt.MovingAverage())(x),
        lambda snt, x: snt.as_keras_layer(snt.BatchFlatten())(x),
        lambda snt, x: snt.static_unroll(snt.ResidualCore(snt.GRU(4)), x, tf.ones([2, 4])),
        lambda snt, x: snt.static_unroll(snt.lstm_with_zoneout(4)[1], x, (tf.ones([2, 4]),) * 2),
    ],
)
def test_only_sonnet1_counts_the_padding_where_it_cannot_be_left_out(call):
    steps = masked(normal(1, 2, 4), [[True, False]])
    with pytest.raises(snt.NotSupportedError, match="Keras mask"):
        call(snt, steps)
    assert all(np.isfinite(each).all() for each in tf.nest.flatten(call(sonnet1, steps)))
