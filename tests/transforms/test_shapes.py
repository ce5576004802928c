"""`snt.variable_specs` and `snt.build`, and `call_with` on a method."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.transforms.network import Block, X, assert_close, v1, values_of

SPEC = tf.TensorSpec([None, 4])


def specs_of(module):
    found = snt.variables_by_path(module).items()
    return {path: tf.TensorSpec(v.shape, v.dtype.base_dtype) for path, v in found}


MODELS = {
    "block": Block,
    "handed in": lambda: snt.Sequential([Block(), tf.keras.layers.Dense(3), snt.Linear(2)]),
    "stack": lambda: snt.LayerStack(Block, 3, remat=True),
    "getter": lambda: Block(custom_getter=snt.custom_getters.weight_norm()),
    "parts": lambda: snt.Linear(2, partitioners={"w": v1.fixed_size_partitioner(2)}),
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_specs_are_those_of_a_call_that_never_happened(make):
    module, twin, made = make(), make(), []
    with tf.variable_creator_scope(lambda create, **options: made.append(options)):
        specs = snt.variable_specs(module, SPEC)
    assert not made
    assert not module.is_connected
    twin(X), module(X)
    assert specs == specs_of(twin) == specs_of(module)
    before = values_of(module)
    assert snt.variable_specs(module, X) == specs
    assert_close(values_of(module), before, 0)


def test_the_module_can_still_take_another_size_in_a_graph_too():
    with tf.Graph().as_default(), v1.Session() as session:
        mlp = snt.nets.MLP([3, 2])
        assert snt.variable_specs(mlp, SPEC)["linear_0/w"].shape == (4, 3)
        assert not v1.global_variables()
        outputs = mlp(tf.ones([1, 7]))
        session.run(v1.global_variables_initializer())
        assert session.run(outputs).shape == (1, 2)
        assert len(mlp.connected_subgraphs) == 1


def test_a_model_of_640_gigabytes():
    def never(shape, dtype):
        raise AssertionError("An initializer ran.")

    mlp = snt.nets.MLP([100_000] * 16, use_bias=False, initializers={"w": never})
    specs = snt.variable_specs(mlp, tf.TensorSpec([None, 100_000]))
    assert sum(4 * each.shape.num_elements() for each in specs.values()) == 640 * 10**9


def test_an_early_restore_waits_for_the_real_call(tmp_path):
    trained, fresh = (snt.Sequential([Block(dropout=False), snt.Linear(2)]) for _ in range(2))
    trained(X)
    status = tf.train.Checkpoint(net=fresh).restore(
        tf.train.Checkpoint(net=trained).save(tmp_path / "net")
    )
    snt.variable_specs(fresh, SPEC)
    snt.build(fresh, SPEC)
    status.assert_consumed()
    assert_close(values_of(fresh), values_of(trained), 0)


@pytest.mark.parametrize("inputs", [SPEC, X], ids=["spec", "array"])
def test_build_makes_the_variables_and_moves_no_state(inputs):
    block = Block()
    snt.build(block, inputs, is_training=True)
    start = values_of(block)
    assert specs_of(block) == snt.variable_specs(Block(), SPEC)
    assert not start["batch_norm/moving_mean"].any()
    assert abs(np.linalg.norm(start["linear/u0"]) - 1) > 1e-4
    snt.build(block, inputs)
    assert_close(values_of(block), start, 0)
    assert block(X).shape == X.shape


@pytest.mark.parametrize("function", [snt.build, snt.variable_specs])
def test_a_function_is_refused(function):
    with pytest.raises(TypeError, match=r"Wrap a function in snt\.Module"):
        function(abs, SPEC)


class Coder(snt.AbstractModule):
    @snt.reuse_variables
    def encode(self, x):
        return snt.Linear(2, use_bias=False, name="encoder")(x)

    def twice(self, x):
        return 2 * self.encode(x)

    def _build(self, x):
        return snt.Linear(4, name="decoder")(self.encode(x))


def test_call_with_takes_other_methods():
    coder, w = Coder(), np.arange(8, dtype=np.float32).reshape(4, 2)
    coder(X)
    assert_close(snt.call_with(coder.encode, {"encoder/w": w}, X), X @ w)
    assert_close(tf.function(snt.call_with)(coder.twice, {"encoder/w": w}, X), 2 * X @ w)
    with pytest.raises(KeyError, match="did not read"):
        snt.call_with(coder.encode, {"decoder/b": tf.zeros(4)}, X)
    with pytest.raises(TypeError, match="a module or its method"):
        snt.call_with(abs, {}, X)
