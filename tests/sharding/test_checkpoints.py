"""`tf.train.Checkpoint`, with a model and its optimizer on a mesh."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet._core import dtensors
from tests.meshes import dtensor, gathered, make_mesh, on_mesh, spec_of
from tests.sharding.stored import assert_same

shard = snt.custom_getters.shard
INPUTS = np.linspace(-1, 1, 256, dtype=np.float32).reshape(2, 128)


def mlp(getter=None):
    model = snt.nets.MLP([128, 4], custom_getter=getter)
    model(INPUTS)
    return model


class Run:
    """A model and its optimizer, on a mesh or on one device, with no variables until `build`."""

    def __init__(self, mesh):
        self.mesh, self.optimizer = mesh, keras.optimizers.AdamW(1e-3)
        self.model = snt.nets.MLP([128, 4], custom_getter=None if mesh is None else shard(mesh))
        self.checkpoint = tf.train.Checkpoint(model=self.model, optimizer=self.optimizer)

    def build(self):
        self.model(INPUTS)
        if self.mesh is None:
            self.optimizer.build(self.model.trainable_variables)
        else:
            snt.shard_optimizer(self.optimizer, self.model)
        return self

    def train(self, steps):
        @tf.function
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((self.model(INPUTS) - 1) ** 2)
            variables = self.model.trainable_variables
            self.optimizer.apply(tape.gradient(loss, variables), variables)
            return loss

        return [float(step()) for _ in range(steps)]


@pytest.mark.slow
@pytest.mark.parametrize(("is_inside", "is_early"), [(False, False), (True, True)])
def test_training_goes_on_from_one_device_to_a_mesh_to_another_and_back(
    mesh, tmp_path, is_inside, is_early
):
    first = Run(None).build()
    first.train(2)
    tf.train.CheckpointManager(first.checkpoint, tmp_path, max_to_keep=1).save()
    losses = []
    for each in (mesh, make_mesh(rows=4), None):
        run = Run(each)
        with dtensors.on(each) if is_inside and each is not None else contextlib.nullcontext():
            manager = tf.train.CheckpointManager(run.checkpoint, tmp_path, max_to_keep=1)
            if not is_early:
                run.build()
            status = run.checkpoint.restore(manager.latest_checkpoint)
            if is_early:
                run.build()
            status.assert_consumed()
            losses += run.train(2)
            manager.save()
        if each is not None:
            assert any(spec_of(run.optimizer.variables[4].value))
    np.testing.assert_allclose(losses, first.train(6), rtol=0, atol=1e-5)
    assert len(list(tmp_path.glob("*.index"))) == 1


def test_a_checkpoint_has_the_tensors_of_one_device(mesh, tmp_path):
    plain = mlp()
    sharded = snt.adapt(plain, {"linear_0/w": shard(mesh, [None, "model"])})
    readers = [
        tf.train.load_checkpoint(tf.train.Checkpoint(model=model).write(tmp_path / name))
        for name, model in {"sharded": sharded, "plain": plain}.items()
    ]
    actual, expected = (
        {key: x.get_tensor(key) for key in x.get_variable_to_shape_map() if key[0] != "_"}
        for x in readers
    )
    np.testing.assert_equal(actual, expected)
    assert len(expected) == 4


def test_load_weights_reads_a_checkpoint_of_a_mesh(mesh, tmp_path):
    run = Run(mesh).build()
    run.checkpoint.save(tmp_path / "run")
    for model in (mlp(), mlp(shard(make_mesh(rows=4)))):
        assert snt.load_weights(model, tmp_path, "model/{}/.ATTRIBUTES/VARIABLE_VALUE".format) == []
        assert_same(model, run.model)


@pytest.mark.slow
def test_other_variables_are_saved_beside_the_model(mesh, tmp_path):
    values = np.arange(8, dtype=np.float32).reshape(4, 2)
    others = [tf.Variable(values), dtensor.DVariable(on_mesh(values, mesh, "batch"))]
    checkpoint = tf.train.Checkpoint(model=mlp(shard(mesh)), others=others)
    path = checkpoint.write(tmp_path / "all")
    for variable in others:
        variable.assign(variable * 0)
    checkpoint.read(path).assert_consumed()
    np.testing.assert_equal([gathered(each) for each in others], [values, values])


def test_a_failed_save_leaves_the_last_checkpoint_as_the_latest(mesh, tmp_path):
    model, again = mlp(shard(mesh)), mlp()
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model), tmp_path, max_to_keep=1)
    path = manager.save()
    (tmp_path / "ckpt-2.index/in the way").mkdir(parents=True)
    with pytest.raises(tf.errors.OpError, match=r"ckpt-2\.index"):
        manager.save()
    assert tf.train.latest_checkpoint(tmp_path) == path
    tf.train.Checkpoint(model=again).restore(path).assert_consumed()
    assert_same(again, model)
    assert manager.save().endswith("ckpt-3")


def test_a_checkpoint_of_another_shape_is_refused_and_the_mesh_still_works(mesh, tmp_path):
    smaller = snt.nets.MLP([64, 4])
    smaller(INPUTS)
    path = tf.train.Checkpoint(model=smaller).write(tmp_path / "smaller")
    model = mlp(shard(mesh))
    before = gathered(model(INPUTS))
    with pytest.raises(ValueError, match=r"model/linear_\d/.* of shape .*64.*variable is .*128"):
        tf.train.Checkpoint(model=model).restore(path)
    np.testing.assert_array_equal(gathered(model(INPUTS)), before)


def test_a_save_is_refused_in_a_function_and_while_functions_run_eagerly(mesh, tmp_path):
    checkpoint = tf.train.Checkpoint(model=mlp(shard(mesh)))
    with pytest.raises(snt.NotSupportedError, match="between the calls of the function"):
        tf.function(lambda: checkpoint.write(tmp_path / "model"), autograph=False)()
    tf.config.run_functions_eagerly(True)
    try:
        with pytest.raises(snt.NotSupportedError, match=r"run_functions_eagerly\(False\)"):
            checkpoint.write(tmp_path / "model")
    finally:
        tf.config.run_functions_eagerly(False)


@pytest.mark.slow
def test_a_mask_that_the_checkpoint_lacks_starts_from_the_restored_weight(mesh, tmp_path):
    path, prune = tf.train.Checkpoint(model=mlp()).write(tmp_path / "w"), snt.custom_getters.prune
    plain, sharded = mlp(prune(0.5)), mlp(snt.custom_getters.chain(shard(mesh), prune(0.5)))
    for model in (plain, sharded):
        tf.train.Checkpoint(model=model).read(path).expect_partial()
    assert_same(sharded, plain)
