"""Keras's masks, into modules and across them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet.nets.transformer.attention import MultiheadAttention

IDS = np.array([[1, 2, 0, 0], [2, 0, 0, 0], [1, 1, 2, 0]])
TABLE = np.array([[100.0], [1.0], [4.0]], np.float32)
MEANS = np.array([[2.5], [4.0], [2.0]])  # Of the steps that are not padding.


def embedding():
    table = keras.initializers.Constant(TABLE)
    return keras.layers.Embedding(3, 1, mask_zero=True, embeddings_initializer=table)


def masked_mean(x, mask, scale=1):
    weights = tf.cast(mask, x.dtype)[..., None]
    return scale * tf.reduce_sum(x * weights, 1) / tf.reduce_sum(weights, 1)


def double(x):
    return 2 * x


def as_layer(function):
    return snt.as_keras_layer(snt.Module(function))


def eagerly(layers):
    value = IDS
    for layer in layers:
        value = layer(value)
    return value


def in_a_model(layers, steps=None, jit_compile=False):
    model = keras.Sequential([keras.Input([steps], dtype="int32"), *layers])
    model.compile(jit_compile=jit_compile)
    return model.predict_on_batch(IDS)


def traced_with_any_shape(layers):
    net = snt.Sequential(layers)
    net(IDS)
    return tf.function(net, input_signature=[tf.TensorSpec([None, None], tf.int64)])(IDS)


runs = pytest.mark.parametrize(
    "run", [eagerly, in_a_model, lambda x: in_a_model(x, 4, True), traced_with_any_shape]
)


@runs
def test_a_mask_crosses_one_module_and_reaches_the_next(run):
    assert_allclose(run([embedding(), as_layer(double), as_layer(masked_mean)]), 2 * MEANS)


@runs
def test_a_mask_reaches_a_later_keras_layer(run):
    pool = keras.layers.GlobalAveragePooling1D()
    assert_allclose(run([embedding(), as_layer(double), pool]), 2 * MEANS)


@runs
@pytest.mark.parametrize("pool", [keras.layers.GlobalAveragePooling1D, lambda: masked_mean])
def test_a_mask_travels_along_a_sequential(run, pool):
    # `Softmax` takes a mask too, but comes after the axis of steps has gone.
    net = snt.Sequential(
        [double, pool(), lambda x: tf.concat([x, 0 * x], 1), keras.layers.Softmax()]
    )
    outputs = run([embedding(), snt.as_keras_layer(net)])
    assert_allclose(outputs[:, :1], 1 / (1 + np.exp(-2 * MEANS)), rtol=1e-6)


@runs
def test_a_mask_is_not_dropped_where_the_number_of_steps_changes(run):
    layers = [embedding(), as_layer(lambda x: x[:, ::2]), keras.layers.GlobalAveragePooling1D()]
    with pytest.raises(snt.NotSupportedError, match="fits none of its outputs"):
        run(layers)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_nor_if_that_only_shows_when_the_ops_run(jit_compile):
    table, net = embedding(), snt.Sequential([lambda x: x[:, ::2]])
    table.build()
    signature = [tf.TensorSpec([None, None], tf.int64)]
    run = tf.function(lambda ids: net(table(ids)), signature, jit_compile=jit_compile)
    assert_allclose(run(IDS[:, :1]), TABLE[IDS[:, :1]])
    if jit_compile:
        assert np.isnan(run(IDS)).all()
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match="fits none of its outputs"):
            run(IDS)


@runs
def test_a_mask_that_is_taken_ends_where_the_number_of_steps_changes(run):
    halve = as_layer(lambda x, mask: x[:, ::2])
    outputs = run([embedding(), halve, keras.layers.GlobalAveragePooling1D()])
    assert_allclose(outputs, TABLE[IDS][:, ::2].mean(1))


def test_a_layer_can_decline_to_pass_a_mask_on():
    layer = as_layer(lambda x: x[:, ::-1])
    layer.supports_masking = False
    with pytest.warns(UserWarning, match="does not support masking"):
        outputs = eagerly([embedding(), layer, keras.layers.GlobalAveragePooling1D()])
    assert_allclose(outputs, TABLE[IDS].mean(1))


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_a_keras_layer_in_a_sequential_can_end_a_mask():
    net = snt.Sequential([keras.layers.Lambda(lambda x: x[:, ::-1])])
    outputs = eagerly([embedding(), snt.as_keras_layer(net), keras.layers.GlobalAveragePooling1D()])
    assert_allclose(outputs, TABLE[IDS].mean(1))


def test_each_output_that_keeps_the_steps_gets_the_mask():
    outputs = as_layer(lambda x: {"steps": 2 * x, "first": x[:, 0]})(embedding()(IDS))
    assert_array_equal(outputs["steps"]._keras_mask, IDS != 0)
    assert not hasattr(outputs["first"], "_keras_mask")


def test_the_arguments_of_the_caller_come_first():
    x, everything = embedding()(IDS), tf.ones([3, 4], tf.bool)
    assert_allclose(as_layer(masked_mean)(x, scale=3), 3 * MEANS)
    assert_allclose(as_layer(masked_mean)(x, mask=everything), TABLE[IDS].mean(1))
    assert_allclose(as_layer(masked_mean)(x, everything), TABLE[IDS].mean(1))


def test_the_built_in_attention_does_not_take_it_for_its_own_mask():
    attention = MultiheadAttention(2, 2, 1)
    outputs, _ = snt.as_keras_layer(attention)(embedding()(IDS))
    assert_allclose(outputs, attention(TABLE[IDS])[0], rtol=1e-5)


def test_an_explicit_mask_skips_the_keras_layers_that_take_none():
    net = snt.Sequential([keras.layers.ReLU(), keras.layers.GlobalAveragePooling1D()])
    assert_allclose(net(TABLE[IDS], mask=tf.constant(IDS != 0)), MEANS)


@pytest.mark.parametrize("mode", [lambda f: f, tf.function])
def test_remat_keeps_the_masks_of_its_inputs_and_outputs(mode):
    net = snt.Sequential([double, keras.layers.GlobalAveragePooling1D()])
    layer = embedding()
    layer.build()

    def loss_and_gradient(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(snt.remat(net)(snt.remat(snt.Module(layer))(ids)))
        return loss, tf.convert_to_tensor(tape.gradient(loss, layer.embeddings))

    loss, gradient = mode(loss_and_gradient)(tf.constant(IDS))
    assert_allclose(loss, 2 * MEANS.sum())
    assert_allclose(gradient[:, 0], [0, 2 * (1 / 2 + 2 / 3), 2 * (1 / 2 + 1 + 1 / 3)], rtol=1e-6)
