"""Transforms of a model on a mesh, against the same model on one device."""

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.mesh_twins import (
    INPUTS,
    WIDTH,
    Gated,
    assert_close,
    assert_train_alike,
    called,
    running_on,
    seeded_call,
)
from tests.meshes import gathered, on_mesh, spec_of

shard = snt.custom_getters.shard


class Block(snt.AbstractModule):
    """It draws, and has state. A large epsilon keeps four examples from magnifying rounding."""

    def __init__(self, custom_getter=None):
        super().__init__(custom_getter=custom_getter, name="block")

    def _build(self, inputs):
        dropped = snt.Dropout(0.3)(Gated()(inputs), is_training=True)
        return snt.BatchNormV2(eps=0.5)(dropped, is_training=True)


def twins(make, mesh):
    return [called(lambda on=on: make(on)) for on in (shard(mesh), None)]


@pytest.mark.slow
@pytest.mark.parametrize("traced", [False, True])
def test_remat_repeats_dropout_and_moves_statistics_once(mesh, traced):
    call = lambda model, x: seeded_call(snt.remat(model), x)  # noqa: E731
    assert_train_alike(*twins(Block, mesh), mesh, traced, call=call)


@pytest.mark.parametrize("trace", [lambda f: f, tf.function], ids=["eager", "function"])
def test_remat_repeats_dropout_without_a_seed(mesh, trace):
    dropout = snt.remat(snt.Dropout(0.5))

    def outputs_and_gradient(ones):
        with tf.GradientTape() as tape:
            tape.watch(ones)
            outputs = dropout(ones, is_training=True)
        return outputs, tape.gradient(outputs, ones)

    ones = on_mesh(np.ones_like(INPUTS), mesh, "batch")
    with running_on(mesh):
        outputs, gradient = trace(outputs_and_gradient)(ones)
    assert set(gathered(outputs).ravel()) == {0, 2}
    assert_close(gradient, outputs)


@pytest.mark.slow
@pytest.mark.parametrize(("traced", "remat"), [(False, False), (True, True)])
def test_layer_stack_keeps_its_leading_axis_whole(mesh, traced, remat):
    sharded, plain = twins(lambda on: snt.LayerStack(Block, 3, remat, custom_getter=on), mesh)
    weight = snt.variables_by_path(sharded)["block/gated/linear/w"]
    assert spec_of(weight) == [None, "model", "batch"]
    assert_train_alike(sharded, plain, mesh, traced)


def with_other_values(model, inputs):
    doubled = 2 * snt.variables_by_path(model)["linear/w"]
    bias = np.ones(2 * WIDTH, np.float32)
    return snt.call_with(model, {"linear/w": doubled, "linear/b": bias}, inputs)


def with_a_getter_read_once(model, inputs):
    halved = snt.use_getter(lambda getter, *args, **kwargs: getter(*args, **kwargs) / 2)
    with halved, snt.read_once():
        return model(model(inputs))


def with_changed_gradients(model, inputs):
    return snt.scale_gradient(snt.clip_gradient(model(inputs), -0.002, 0.002), 0.5)


def intercepted(model, inputs):
    with snt.intercept(lambda call, module, *args, **kwargs: call(*args, **kwargs) / 2):
        return model(inputs)


@pytest.mark.parametrize(
    "call", [with_other_values, with_a_getter_read_once, with_changed_gradients, intercepted]
)
def test_a_transformed_call(mesh, call):
    assert_train_alike(*twins(Gated, mesh), mesh, traced=call is not with_other_values, call=call)


def test_regularization_losses_cover_the_whole_weight(mesh):
    penalties = {"w": keras.regularizers.L2(1.0)}
    linear = called(lambda: snt.Linear(WIDTH, regularizers=penalties, custom_getter=shard(mesh)))
    assert_close(snt.regularization_losses(linear)[0], np.sum(linear.w.numpy() ** 2))


def test_a_deep_copy_has_its_own_variables_in_the_same_layouts(mesh):
    model = called(lambda: Gated(shard(mesh)))
    twin, expected = copy.deepcopy(model), model(INPUTS)
    for old, new in zip(model.variables, twin.variables, strict=True):
        assert spec_of(new) == spec_of(old)
        old.assign(np.zeros(old.shape, np.float32))
    assert_close(twin(INPUTS), expected)


def test_transform_takes_a_sharded_module_but_makes_none(mesh):
    with pytest.raises(snt.NotSupportedError, match="call it once outside the function"):
        snt.transform(lambda x: Gated(shard(mesh))(x)).init(0, INPUTS)
    sharded, plain = twins(Gated, mesh)
    pure = snt.transform(sharded)
    params, state = pure.init(0, INPUTS)
    assert ["model", "batch"] in map(spec_of, params.values())
    assert_close(pure.apply(params, state, None, INPUTS)[0], plain(INPUTS))


class WithKeras(snt.AbstractModule):
    def __init__(self, custom_getter=None):
        super().__init__(custom_getter=custom_getter, name="with_keras")
        self.norm = keras.layers.BatchNormalization(epsilon=0.5, name="norm")

    def _build(self, inputs):
        return self.norm(Gated()(inputs), training=True)


def test_a_keras_layer_in_a_module_is_replicated(mesh):
    assert_train_alike(*twins(lambda on: WithKeras(on and {"gated": on}), mesh), mesh)


def test_a_keras_layer_that_was_built_on_one_device_is_refused_until_it_is_moved(mesh):
    model = WithKeras({"gated": shard(mesh)})
    model.norm.build([None, WIDTH])
    inputs = on_mesh(INPUTS, mesh)
    with running_on(mesh), pytest.raises(snt.NotSupportedError, match="made on one device"):
        tf.function(model)(inputs)
    plain = called(WithKeras)
    assert_close(snt.adapt(plain, {"gated": shard(mesh)})(inputs), plain(INPUTS))


def test_a_module_on_a_mesh_is_refused_as_a_keras_layer(mesh):
    with pytest.raises(snt.NotSupportedError, match=r"gated\w* is on a mesh.*shard_optimizer"):
        snt.as_keras_layer(Gated(shard(mesh)))(INPUTS)
