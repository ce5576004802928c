"""Keras's optimizers on a mesh take the steps that they take on one device."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.meshes import dtensor, gathered, make_mesh, on_mesh, spec_of

shard, optimizers = snt.custom_getters.shard, keras.optimizers
IDS = np.array([[1, 5], [5, 9], [70, 1], [3, 127]], np.int32)  # Some occur twice.
DECAY = optimizers.schedules.ExponentialDecay(0.01, 1, 0.5)
OPTIMIZERS = {
    "Adam": lambda: optimizers.Adam(0.01),
    "SGD with a schedule": lambda: optimizers.SGD(DECAY),
    "momentum": lambda: optimizers.SGD(0.1, momentum=0.9),
    "AdamW with clipping": lambda: optimizers.AdamW(0.01, global_clipnorm=0.01, use_ema=True),
    "accumulation": lambda: optimizers.Adam(0.01, gradient_accumulation_steps=2),
    "loss scaling": lambda: optimizers.LossScaleOptimizer(optimizers.Adam(0.01), 1.0),
    "Adafactor": lambda: optimizers.Adafactor(0.01),
    "Adagrad": lambda: optimizers.Adagrad(0.1),
    "Lamb": lambda: optimizers.Lamb(0.01),
    "Lion": lambda: optimizers.Lion(0.01),
    "RMSprop": lambda: optimizers.RMSprop(0.01),
}


def make_model():
    model = snt.Sequential([snt.Embed(128, 64), snt.BatchFlatten(), snt.Linear(64), tf.tanh])
    model(IDS)
    return model


def losses(model, optimizer, mesh=None, wrap=tf.function, densify=False):
    @wrap
    def step(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(ids) - 0.5) ** 2)
        weights = model.trainable_variables
        gradients = tape.gradient(loss, weights)
        gradients = map(tf.convert_to_tensor, gradients) if densify else gradients
        optimizer.apply_gradients(zip(gradients, weights, strict=True))
        return loss

    with dtensor.default_mesh(mesh) if mesh else contextlib.nullcontext():
        ids = on_mesh(IDS, mesh, "batch") if mesh else tf.constant(IDS)
        return [float(step(ids)) for _ in range(4)]


@pytest.mark.parametrize(
    ("name", "wrap"), [*((name, tf.function) for name in OPTIMIZERS), ("Adam", lambda f: f)]
)
def test_the_losses_are_those_of_one_device(mesh, name, wrap):
    plain, ours, theirs = make_model(), OPTIMIZERS[name](), OPTIMIZERS[name]()
    model = snt.adapt(plain, shard(mesh))
    assert snt.shard_optimizer(ours, model) is ours
    theirs.build(plain.trainable_variables)
    is_adam = isinstance(getattr(theirs, "inner_optimizer", theirs), optimizers.Adam)
    expected = losses(plain, theirs, densify=not is_adam)
    assert expected[-1] < expected[0]
    np.testing.assert_allclose(losses(model, ours, mesh, wrap), expected, atol=1e-5)
    assert gathered(ours.iterations) == gathered(theirs.iterations)


def test_each_slot_has_the_layout_of_its_weight(mesh):
    routes = {
        "linear_0/w": shard(mesh, [None, "model"]),
        "linear_1/w": shard(mesh, ["model", None]),
    }
    model = snt.nets.MLP([4, 4], use_bias=False, custom_getter=routes)
    model(tf.ones([1, 4]))
    optimizer = snt.shard_optimizer(optimizers.Adam(), model)
    found = [spec_of(each.value) for each in optimizer.variables]
    assert found == [[], [], *[[None, "model"]] * 2, *[["model", None]] * 2]
    optimizer.learning_rate = 0.5
    assert float(optimizer.learning_rate) == 0.5


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
@pytest.mark.parametrize("kind", [optimizers.Adam, optimizers.SGD])
def test_an_optimizer_that_was_not_prepared_changes_nothing(mesh, kind, wrap):
    model = snt.adapt(make_model(), shard(mesh))
    before = [each.numpy() for each in model.variables]
    snt.shard_optimizer(kind(), model)  # That does not open the way for another.
    with pytest.raises(snt.NotSupportedError, match="shard_optimizer"):
        losses(model, kind(), mesh, wrap)
    np.testing.assert_equal([each.numpy() for each in model.variables], before)


def test_an_optimizer_of_tensorflow_1_with_slots_is_refused(mesh):
    model = snt.adapt(make_model(), shard(mesh))
    with pytest.raises(snt.NotSupportedError, match="shard_optimizer"):
        losses(model, tf.compat.v1.train.AdamOptimizer(), mesh)


def test_bad_arguments_are_refused(mesh):
    plain = make_model()
    model, other = snt.adapt(plain, shard(mesh)), snt.adapt(plain, shard(make_mesh(x=2)))
    optimizer = optimizers.Adam()
    with pytest.raises(TypeError, match="a Keras optimizer and then a model"):
        snt.shard_optimizer(model, optimizer)
    with pytest.raises(ValueError, match="'embed/embeddings:0' is not on a mesh"):
        snt.shard_optimizer(optimizer, plain)
    with pytest.raises(ValueError, match="different meshes"):
        snt.shard_optimizer(optimizer, [model, other])
    with pytest.raises((ValueError, snt.NotConnectedError), match="called"):
        snt.shard_optimizer(optimizer, snt.Linear(1, custom_getter=shard(mesh)))
    snt.shard_optimizer(optimizer, model.trainable_variables)
    with pytest.raises(ValueError, match="built already"):
        snt.shard_optimizer(optimizer, model)
