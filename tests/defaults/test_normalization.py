"""What batch norm and layer norm give with default arguments, and with those of `sonnet1`."""

import functools
import importlib
import pathlib
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet import sonnet1
from tests.defaults.support import normal
from tests.support import in_modes

v1 = tf.compat.v1
ROWS = 5 + 2 * normal(64, 3)
STEPS = normal(2, 6, 8) + np.arange(6, dtype=np.float32)[:, None]
each_batch_norm = pytest.mark.parametrize("name", ["BatchNorm", "BatchNormV2"])


def standardized(x, axis, eps):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


@each_batch_norm
def test_one_example_is_evaluated_with_the_statistics_that_training_left(mode, name):
    norm = getattr(snt, name)(fused=False)
    train = mode.compile(lambda x: norm(x, is_training=True))
    for _ in range(3):
        train(ROWS)
    start = 0.9**3
    mean, variance = (1 - start) * ROWS.mean(0), start + (1 - start) * ROWS.var(0)
    alone = mode.run(lambda x: norm(x, is_training=False), ROWS[:1])
    assert_allclose(alone, (ROWS[:1] - mean) / np.sqrt(variance + 1e-3), rtol=1e-5)


@each_batch_norm
def test_the_statistics_soon_forget_their_start(name):
    norm = getattr(snt, name)()
    for batch in 5 + 2 * normal(50, 256, 1):
        norm(batch, is_training=True)
    y = norm(5 + 2 * normal(4096, 1, seed=1), is_training=False).numpy()
    assert_allclose([y.mean(), y.std()], [0, 1], atol=0.05)


@each_batch_norm
@in_modes("graph")
def test_a_program_that_also_runs_the_update_ops_updates_once(mode, name):
    norm = getattr(snt, name)()
    loss = tf.reduce_sum(norm(ROWS, is_training=True) ** 2)
    updates = v1.get_collection(v1.GraphKeys.UPDATE_OPS)
    with tf.control_dependencies(updates):
        step = v1.train.GradientDescentOptimizer(0.1).minimize(loss)
    mode.evaluate(step)
    mode.evaluate(tf.group(updates))
    assert_allclose(mode.evaluate(norm.moving_mean)[0], 0.1 * ROWS.mean(0), rtol=1e-5)


def test_keras_predicts_the_same_for_any_batch_size():
    norm = snt.BatchNorm(decay_rate=0.0)
    model = keras.Sequential([keras.Input([3]), snt.as_keras_layer(norm)])
    model(ROWS, training=True)
    alone = model.predict(ROWS[:4], batch_size=1, verbose=0)
    assert_allclose(alone, standardized(ROWS, 0, 1e-3)[:4], atol=1e-5)


@pytest.mark.slow
@each_batch_norm
@in_modes("graph", "eager")
def test_a_convnet_of_200_steps_classifies_digits_one_at_a_time(mode, name):
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    images, labels = np.float32(digits.images[..., None] / 16), digits.target
    held_out = np.arange(len(labels)) % 4 == 0
    torso = snt.nets.ConvNet2D(
        [8, 16], [3], [2], [snt.SAME], activate_final=True, normalization_ctor=getattr(snt, name)
    )
    net = snt.Sequential([torso, snt.BatchFlatten(), snt.Linear(10)])

    def step(x, y):
        with tf.GradientTape() as tape:
            logits = net(x, is_training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))
        weights = tape.watched_variables()
        gradients = tape.gradient(loss, weights)
        updates = [w.assign_sub(0.1 * g) for w, g in zip(weights, gradients, strict=True)]
        return tf.group(updates)

    train = mode.compile(step)
    for batch in np.random.default_rng(0).choice(np.flatnonzero(~held_out), (200, 64)):
        train(images[batch], labels[batch])
    images, labels = images[held_out], labels[held_out]
    together = mode.run(lambda x: net(x, is_training=False, test_local_stats=True), images)
    evaluate = mode.compile(lambda x: net(x, is_training=False))
    alone = np.concatenate([evaluate(image[None]) for image in images])
    accuracy = [np.mean(logits.argmax(1) == labels) for logits in (together, alone)]
    assert accuracy[0] > 0.8
    assert accuracy[1] == pytest.approx(accuracy[0], abs=0.02)


def test_the_old_batch_norm_evaluates_with_the_batch():
    outputs = sonnet1.BatchNorm()(ROWS, is_training=False)
    assert_allclose(outputs, standardized(ROWS, 0, 1e-3), atol=1e-5)


@each_batch_norm
def test_the_old_statistics_move_slowly(name):
    norm = getattr(sonnet1, name)()
    norm(ROWS, is_training=True)
    assert_allclose(norm.moving_mean[0], 0.001 * ROWS.mean(0), rtol=1e-5)


@in_modes("graph")
def test_the_old_updates_wait_in_their_collection(mode):
    norm = sonnet1.BatchNorm(decay_rate=0.0)
    mode.evaluate(norm(ROWS, is_training=True))
    assert_array_equal(mode.evaluate(norm.moving_mean), 0)
    mode.evaluate(v1.get_collection(v1.GraphKeys.UPDATE_OPS))
    assert_allclose(mode.evaluate(norm.moving_mean)[0], ROWS.mean(0), rtol=1e-5)


def test_layer_norm_asks_for_the_axis_of_a_sequence(mode):
    norm = snt.LayerNorm()
    with pytest.raises(ValueError, match=r"(?s)layer_norm needs.*axis=-1.*axis=\[1, 2\]"):
        mode.run(norm, STEPS)
    assert_allclose(mode.run(norm, STEPS[0]), standardized(STEPS[0], 1, 1e-5), atol=1e-5)


@pytest.mark.parametrize(
    ("make", "axis"),
    [
        (lambda: snt.LayerNorm(-1), 2),
        (lambda: snt.LayerNorm([1, 2]), (1, 2)),
        (lambda: snt.LayerNorm(slice(1, None)), (1, 2)),
        (sonnet1.LayerNorm, (1, 2)),
    ],
)
def test_each_meaning_of_layer_norm(make, axis):
    assert_allclose(make()(STEPS), standardized(STEPS, axis, 1e-5), atol=1e-5)


def test_a_slice_without_axes_is_refused():
    with pytest.raises(ValueError, match="takes no axis"):
        snt.LayerNorm(slice(2, None))(ROWS)


@pytest.mark.parametrize(
    ("name", "options", "cure"),
    [
        ("BatchNorm", {"initializers": {"gamma": tf.zeros_initializer()}}, "scale"),
        ("BatchNormV2", {"fused": False, "regularizers": {"gamma": tf.nn.l2_loss}}, "scale"),
        ("LayerNorm", {"offset": False, "initializers": {"beta": tf.ones}}, "offset"),
        ("GroupNorm", {"groups": 1, "scale": False, "initializers": {"gamma": tf.ones}}, "scale"),
        ("InstanceNorm", {"offset": False, "regularizers": {"beta": tf.nn.l2_loss}}, "offset"),
        ("RMSNorm", {"scale": False, "initializers": {"gamma": tf.ones}}, "scale"),
    ],
)
def test_options_for_an_absent_weight_are_refused(name, options, cure):
    with pytest.raises(ValueError, match=f"no such weight. Pass {cure}=True"):
        getattr(snt, name)(**options)
    getattr(snt, name)(**options | {cure: True})
    getattr(sonnet1, name)(**options)


def test_files_of_version_0_1_compute_what_they_did():
    """Both hold a stack of batch norms, layer norms, convnets with each, and a warped volume."""
    importlib.import_module("sestet.keras")
    path, x = pathlib.Path(__file__).with_name("norms_0_1"), normal(4, 3, 3, 3)
    stored = pickle.loads(path.with_suffix(".pickle").read_bytes())
    assert_allclose(stored["module"](x, is_training=False), stored["of_module"], atol=1e-4)
    assert stored["module"].layers[0].transpose().normalization_ctor is sonnet1.LayerNorm
    model = keras.saving.load_model(path.with_suffix(".keras"))
    assert_allclose(model(x), stored["of_keras"], atol=1e-4)


def masking(x):
    """`x` with a Keras mask that hides the steps that are 99."""
    return keras.layers.Masking(99.0, name="masking")(x)


PADDED = np.where(np.arange(6)[:, None] < np.reshape([4, 2], [2, 1, 1]), STEPS, np.float32(99))
REAL_STEPS = np.concatenate([STEPS[0, :4], STEPS[1, :2]])


@pytest.mark.parametrize(("name", "ddof"), [("BatchNorm", 0), ("BatchNormV2", 1)])
def test_batch_norm_leaves_out_what_a_keras_mask_hides(mode, name, ddof):
    norm = getattr(snt, name)(decay_rate=0.0)
    train = mode.compile(lambda x: norm(masking(x), is_training=True), unknown_batch=True)
    outputs = train(PADDED)[PADDED[..., 0] != 99]
    assert_allclose(outputs, standardized(REAL_STEPS, 0, 1e-3), atol=1e-5)
    train(np.full_like(PADDED, 99))
    moving = [each.ravel() for each in mode.evaluate([norm.moving_mean, norm.moving_variance])]
    assert_allclose(moving, [REAL_STEPS.mean(0), REAL_STEPS.var(0, ddof=ddof)], atol=1e-5)


def test_replicas_leave_out_what_a_keras_mask_hides(strategy):
    with strategy.scope():
        norm = snt.BatchNormV2(decay_rate=0.0, cross_replica=True)
    parts = strategy.experimental_distribute_values_from_function(
        lambda replica: tf.constant(PADDED[replica.replica_id_in_sync_group, None])
    )
    strategy.run(lambda x: norm(masking(x), is_training=True), [parts])
    assert_allclose(norm.moving_mean[0, 0], REAL_STEPS.mean(0), atol=1e-5)
    assert_allclose(norm.moving_variance[0, 0], REAL_STEPS.var(0, ddof=1), atol=1e-5)


@in_modes("eager", "xla")
@pytest.mark.parametrize(
    "make",
    [
        lambda: snt.LayerNorm([1, 2]),
        lambda: snt.GroupNorm(2),
        snt.InstanceNorm,
        lambda: snt.Sequential(
            [snt.Conv1D(2, 3), lambda x: x + 1, snt.Conv1DTranspose(2, None, 3)]
        ),
    ],
)
def test_a_masked_sequence_gives_what_it_would_without_its_padding(mode, make):
    layer = make()

    def output_and_gradient(x, prepare):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(prepare(x))[:1, :4]
            loss = tf.reduce_sum(tf.sin(y))
        return y, tape.gradient(loss, x)[:1, :4]

    expected = output_and_gradient(tf.constant(STEPS[:1, :4]), tf.identity)
    found = mode.run(lambda x: output_and_gradient(x, masking), PADDED, unknown_batch=True)
    for each, wanted in zip(found, expected, strict=True):
        assert_allclose(each, wanted, atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        snt.MovingAverage,
        lambda: snt.Conv2D(1, 3, padding_value="REFLECT"),
        lambda: snt.nets.ConvNet2D([1], [1], [1], [snt.SAME]),
        snt.nets.AlexNetMini,
        lambda: functools.partial(snt.nets.ResNet(2, [1], [4], 2), is_training=True),
    ],
)
def test_a_keras_mask_that_cannot_be_obeyed_is_refused(make):
    with pytest.raises(snt.NotSupportedError, match="Keras mask"):
        make()(masking(normal(1, 17, 17, 1)))


def test_the_old_batch_norm_takes_padding_for_data():
    outputs = sonnet1.BatchNorm()(masking(PADDED), is_training=True)
    assert_allclose(outputs, standardized(PADDED * (PADDED != 99), (0, 1), 1e-3), atol=1e-5)
