"""The vector quantizers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet import sonnet1
from tests.defaults.support import ONES, filled, normal
from tests.support import in_modes

tf1 = tf.compat.v1


def one_code(library):
    """A quantizer with one code, and its results in training for the inputs 4 and 6."""
    quantizer = library.nets.VectorQuantizerEMA(1, 1, 0.25, 0.9)
    inputs = library.Linear(1, initializers=ONES)(tf.constant([[4.0], [6.0]]))
    return quantizer, quantizer(inputs, is_training=True)


@in_modes("graph")
@pytest.mark.parametrize("key", ["loss", "quantize"])
def test_a_training_step_moves_the_codebook(mode, key):
    quantizer, results = one_code(snt)
    mode.evaluate(tf1.train.GradientDescentOptimizer(0.0).minimize(tf.reduce_sum(results[key])))
    assert_allclose(mode.evaluate(quantizer.embeddings), [[5]], rtol=1e-3)


@in_modes("graph")
def test_a_run_updates_once_and_gives_the_codes_from_before(mode):
    quantizer, results = one_code(snt)
    before = mode.evaluate(quantizer.embeddings)
    assert_allclose(mode.evaluate(results)["quantize"], before.repeat(2, 0), atol=1e-6)
    for key in results:
        mode.evaluate(results[key])
    steps = [v for v in quantizer.variables if "local_step" in v.name]
    assert mode.evaluate(steps) == [1 + len(results)] * 2


@in_modes("graph")
def test_sonnet1_only_moves_it_with_the_loss(mode):
    quantizer, results = one_code(sonnet1)
    before = mode.evaluate(quantizer.embeddings)
    mode.evaluate([results["quantize"], results["perplexity"]])
    assert_array_equal(mode.evaluate(quantizer.embeddings), before)
    mode.evaluate(results["loss"])
    assert_allclose(mode.evaluate(quantizer.embeddings), [[5]], rtol=1e-3)


def quantizing(library, **options):
    """A model with variables whose keys come before and after those of its quantizer."""

    def model(x):
        x = snt.BatchNormV2(name="a")(snt.Linear(2, name="b")(x), is_training=True)
        codes = library.nets.VectorQuantizerEMA(2, 2, 0.25, 0.9, name="codes")(x, True)["quantize"]
        return snt.Linear(2, name="d")(codes)

    return snt.Module(model, **options)


@in_modes("graph", "eager")
def test_its_variables_are_state(mode):
    with tf1.variable_scope("decayed", regularizer=tf.nn.l2_loss):
        quantizer = snt.nets.VectorQuantizerEMA(2, 3, 0.25, 0.9)
    mode.run(lambda x: quantizer(x, True), normal(8, 2))
    assert len(quantizer.non_trainable_variables) == len(quantizer.variables) == 7
    assert not snt.regularization_losses(quantizer)
    assert not tf1.trainable_variables()


def test_lora_leaves_it_alone():
    model = quantizing(snt, custom_getter=snt.custom_getters.lora(1))
    model(normal(4, 2))
    assert {path[0] for path in snt.variables_by_path(model) if "lora" in path} == {"b", "d"}


def test_sonnet1_counts_the_codebook_and_the_averages_as_trainable():
    quantizer = sonnet1.nets.VectorQuantizerEMA(2, 3, 0.25, 0.9, name="vq")
    quantizer(normal(8, 2), True)
    names = [v.name for v in quantizer.get_variables()]
    assert names == ["vq/embedding:0", "vq/ema_cluster_size:0", "vq/ema_dw:0"]


@pytest.mark.parametrize(
    ("writer", "getter"),
    [(snt, None), (sonnet1, None), (sonnet1, snt.custom_getters.non_trainable)],
    ids=["state", "trainable", "frozen"],
)
def test_keras_weights_load_wherever_the_file_lists_the_codebook(tmp_path, writer, getter):
    saved, loaded = (quantizing(library, custom_getter=getter) for library in (writer, snt))
    old, new = (
        keras.Sequential([keras.Input([2]), snt.as_keras_layer(m)]) for m in (saved, loaded)
    )
    expected = snt.variables_by_path(filled(saved))
    old.save_weights(tmp_path / "model.weights.h5")
    new.load_weights(tmp_path / "model.weights.h5")
    tf.nest.map_structure(assert_array_equal, snt.variables_by_path(loaded), expected)


def test_a_number_without_a_code_is_not_given_the_nearest_one(mode):
    quantizer = snt.nets.VectorQuantizer(2, 3, 0.25)
    if mode.name != "xla":
        with pytest.raises(tf.errors.InvalidArgumentError):
            mode.run(quantizer.quantize, np.int32([2, 3, -1]))
        return
    codes = mode.run(quantizer.quantize, np.int32([2, 3, -1]))
    assert_array_equal(codes[0], quantizer.embeddings[:, 2])
    assert np.isnan(codes[1:]).all()


def test_xla_does_not_cut_vectors_of_another_width_into_pieces():
    quantizer = snt.nets.VectorQuantizer(3, 4, 0.25)

    @tf.function(input_signature=[tf.TensorSpec([2, None])], jit_compile=True)
    def loss(x):
        return quantizer(x, False)["loss"]

    assert np.isfinite(loss(normal(2, 3)))
    assert np.isnan(loss(normal(2, 6)))
