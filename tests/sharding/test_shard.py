"""Where `shard` puts a module's variables, and what it refuses."""

import copy
import functools
import pickle

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.python.eager import context as eager

import sestet as snt
from sestet._core import meshes
from sestet._core.placement import SMALLEST_SPLIT, Placement
from tests.meshes import dtensor, gathered, make_mesh, on_mesh, spec_of

shard = snt.custom_getters.shard
X = np.random.default_rng(0).normal(size=(4, 128)).astype(np.float32)


def specs(model):
    return {path: spec_of(each) for path, each in snt.variables_by_path(model).items()}


def values(model):
    return {path: gathered(each) for path, each in snt.variables_by_path(model).items()}


def called(model, x=X):
    model(x)
    return model


def test_by_default_large_weights_are_split_and_small_ones_replicated(mesh):
    model = called(snt.nets.MLP([256, 4], custom_getter=shard(mesh)))
    assert specs(model) == {
        "linear_0/b": [None],
        "linear_0/w": ["model", "batch"],
        "linear_1/b": [None],
        "linear_1/w": [None, None],
    }
    assert all(isinstance(each, dtensor.DVariable) for each in model.variables)
    assert [x.shape for x in dtensor.unpack(model.layers[0].w.read_value())] == [(64, 128)] * 4


@given(
    shape=st.lists(st.sampled_from([1, 3, 6, 64, 127, 128]), min_size=1, max_size=4),
    sizes=st.sampled_from([{"a": 4}, {"a": 2, "b": 2}, {"a": 1, "b": 3}]),
)
def test_the_default_uses_each_dimension_that_divides_a_free_axis(shape, sizes):
    spec = Placement(make_mesh(**sizes)).layout(shape).sharding_specs
    free = [size for size, each in zip(shape, spec, strict=True) if each == dtensor.UNSHARDED]
    if np.prod(shape) < SMALLEST_SPLIT:
        assert free == shape
        return
    for name, count in sizes.items():
        if name in spec:
            assert shape[spec.index(name)] % count == 0
        else:
            assert count == 1 or all(size % count for size in free)


def test_specs_are_routed_and_the_rest_is_replicated(mesh):
    routes = {"linear_0/w": shard(mesh, [None, "model"]), "linear_0/b": shard(mesh, ["model"])}
    model = called(snt.nets.MLP([128, 128], custom_getter=routes))
    assert list(specs(model).values()) == [["model"], [None, "model"], [None], [None, None]]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (["model"], "one entry for each axis"),
        ([None, "model"], "2 devices of 'model' do not divide 3"),
        (["rows", None], "no dimension 'rows'"),
        (["model", "model"], "only one axis"),
    ],
)
def test_a_spec_that_does_not_fit_names_the_weight(mesh, spec, reason):
    routes = {"w": shard(mesh, spec)}
    with pytest.raises(ValueError, match=f"'linear/w', of shape \\[128, 3\\]: .*{reason}"):
        snt.Linear(3, custom_getter=routes)(X)
    plain = called(snt.Linear(3, name="plain"))
    with pytest.raises(ValueError, match=f"'plain/w', of shape \\[128, 3\\]: .*{reason}"):
        snt.adapt(plain, routes)
    assert not dtensor.is_dtensor(plain(X))


def test_bad_arguments_are_refused(mesh):
    with pytest.raises(TypeError, match="create_mesh"):
        shard({"model": 2})
    with pytest.raises(TypeError, match="an entry for each axis"):
        shard(mesh, "model")
    with pytest.raises(ValueError, match="more than one mesh"):
        snt.Linear(4, custom_getter={"w": shard(mesh), "b": shard(make_mesh(x=2))})
    with tf.Graph().as_default(), pytest.raises(snt.NotSupportedError, match="graph mode"):
        snt.Linear(4, custom_getter=shard(mesh))(tf.ones([1, 3]))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
@pytest.mark.parametrize("initializer", [None, tf.keras.initializers.Orthogonal])
def test_a_seed_gives_the_weights_of_one_device_on_any_mesh(mesh, wrap, initializer):
    def start(mesh):
        tf.keras.utils.set_random_seed(3)
        initializers = initializer and {"w": initializer()}
        model = snt.nets.MLP(
            [128] * 2, initializers=initializers, custom_getter=mesh and shard(mesh)
        )
        wrap(model)(X if mesh is None else on_mesh(X, mesh))
        return values(model)

    expected = start(None)
    assert not np.array_equal(expected["linear_0/w"], expected["linear_1/w"])
    np.testing.assert_equal(start(mesh), expected)
    np.testing.assert_equal(start(make_mesh(x=4)), expected)


class Gated(snt.AbstractModule):
    """Uses ops that DTensor cannot run on a split axis."""

    def _build(self, x):
        gate, value = tf.split(x @ self.add_variable("w", [128, 256]), 2, -1)
        mixing = self.add_variable("mixing", [128, 128])
        return tf.einsum("bi,ij->bj", tf.sigmoid(gate) * value, mixing[:, 3:10])


@pytest.mark.parametrize("batch", [None, "batch"])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_with_the_default_a_users_module_runs_unchanged(mesh, wrap, batch):
    def gradients(model, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_mean(model(x) ** 2)
        return loss, *tape.gradient(loss, [x, *model.variables])

    plain = called(Gated())
    model = snt.adapt(plain, shard(mesh))
    with dtensor.default_mesh(mesh):
        found = wrap(functools.partial(gradients, model))(on_mesh(X, mesh, batch))
    for ours, expected in zip(found, gradients(plain, tf.constant(X)), strict=True):
        np.testing.assert_allclose(gathered(ours), expected, atol=1e-6)


def test_the_default_split_does_not_come_back_through_a_gradient(mesh):
    def build(x):
        w = tf.compat.v1.get_variable("w", [4, 128, 32])
        return tf.matmul(tf.tile(tf.expand_dims(x, 0), [4, 1, 1]), w)

    def step(model, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x) ** 2)
        (w,) = model.variables
        w.assign_sub(0.01 * tape.gradient(loss, w))

    plain = called(snt.Module(build))
    model = snt.adapt(plain, shard(mesh))
    step(plain, X)
    with dtensor.default_mesh(mesh):
        tf.function(step)(model, on_mesh(X, mesh, "batch"))
    np.testing.assert_allclose(model.variables[0].numpy(), plain.variables[0], atol=1e-6)


def test_a_layer_on_one_device_after_a_sharded_one_gets_advice(mesh):
    def make():
        return snt.Sequential([snt.Linear(128, custom_getter=shard(mesh)), snt.Dropout(0.5)])

    with pytest.raises(tf.errors.OpError, match="Give shard to the outermost module"):
        snt.Linear(3)(make()(X, is_training=False))
    with dtensor.default_mesh(mesh):
        assert snt.Linear(3)(make()(X, is_training=True)).shape == [4, 3]


def test_a_step_with_the_default_gathers_no_matrix():
    mesh = make_mesh(x=4)
    model = called(snt.nets.MLP([128, 128], custom_getter=shard(mesh)))
    context = eager.context()
    before = context.list_function_names()

    @tf.function
    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x))
        return tape.gradient(loss, model.variables)

    with dtensor.default_mesh(mesh):
        assert spec_of(gradients(on_mesh(X, mesh, "x"))[1]) == ["x", None]
    sent = [
        tf.TensorShape(node.attr["_output_shapes"].list.shape[0]).num_elements()
        for name in context.list_function_names() - before
        for node in context.get_function_def(name).node_def
        if node.op.startswith(("CollectiveReduce", "CollectiveGather", "CollectiveAllToAll"))
    ]
    assert max(sent) == X.size


def test_adapt_gives_the_new_module_variables_of_its_own(mesh):
    plain = snt.Sequential([snt.Linear(128), snt.BatchNormV2()])
    plain(X, is_training=True)
    before = values(plain)
    model = snt.adapt(plain, {snt.select(role="kernel"): shard(mesh)})
    np.testing.assert_equal(values(model), before)
    assert [each.name for each in model.variables] == [each.name for each in plain.variables]
    assert len(model.trainable_variables) == len(plain.trainable_variables)
    assert [spec for spec in specs(model).values() if any(spec)] == [["model", "batch"]]

    model(on_mesh(X, mesh, "batch"), is_training=True)
    np.testing.assert_equal(values(plain), before)
    plain(X, is_training=True)
    for path, expected in values(plain).items():
        np.testing.assert_allclose(values(model)[path], expected, atol=1e-6)


def test_adapt_moves_a_sharded_module_to_another_spec_or_mesh(mesh):
    first = called(snt.Linear(128, custom_getter=shard(mesh)))
    by_column = snt.adapt(first, {"w": shard(mesh, [None, "model"])})
    elsewhere = snt.adapt(first, shard(make_mesh(x=2)))
    assert [spec_of(each.w) for each in (first, by_column, elsewhere)] == [
        ["model", "batch"],
        [None, "model"],
        ["x", None],
    ]
    for other in by_column, elsewhere:
        np.testing.assert_allclose(gathered(other(X)), gathered(first(X)), atol=1e-5)
        other.b.assign_add(np.ones(128))
    assert not first.b.numpy().any()


def test_variables_of_one_device_are_refused_on_a_mesh(mesh):
    plain = called(snt.Linear(4))
    with pytest.raises(snt.NotSupportedError, match=r"snt\.adapt"), dtensor.default_mesh(mesh):
        plain(X)
    with pytest.raises(snt.NotSupportedError, match=r"snt\.adapt"), snt.use_getter(shard(mesh)):
        plain(X)
    # DTensor still names the mesh, since an exception has left its block.
    assert meshes.current() is None
    assert not dtensor.is_dtensor(called(snt.Linear(4)).w)


def test_a_variable_is_read_assigned_and_copied_as_a_whole(mesh):
    model = called(snt.Linear(128, custom_getter=shard(mesh)))
    twin, value = copy.deepcopy(model), np.arange(128 * 128.0).reshape(128, 128)
    model.w.assign(value)
    np.testing.assert_array_equal(model.w.numpy(), value)
    assert spec_of(model.w) == spec_of(twin.w) == ["model", "batch"]
    assert np.abs(twin.w).max() < 1
    with pytest.raises(ValueError, match="shape"):
        model.w.assign(value[:64])
    with pytest.raises(snt.NotSupportedError, match="save_weights"):
        pickle.dumps(model)


def test_a_read_follows_the_assignment_before_it(mesh):
    """With its own settings, DTensor combines the two sums and returns zeros for the first."""

    class Totals(snt.AbstractModule):
        def _build(self, x):
            results = []
            for name, terms in ("first", x), ("second", x * x):
                total = self.add_variable(name, [128], role="state")
                snt.set_state(name, total + tf.reduce_sum(terms, 0))
                results.append(total * 1.0)
            return results

    with dtensor.default_mesh(mesh):
        first, _ = tf.function(Totals())(on_mesh(X, mesh, "batch"))
    np.testing.assert_allclose(gathered(first), X.sum(0), atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_dropout_gives_the_masks_of_one_device_under_a_seed_and_new_ones_without(mesh, wrap):
    dropout = snt.Dropout(0.5)
    with snt.use_seed(5):
        expected = dropout(X, is_training=True)
    run, x = wrap(lambda x: dropout(x, is_training=True)), on_mesh(X, mesh, "batch", "model")
    with dtensor.default_mesh(mesh):
        with snt.use_seed(5):
            seeded = run(x)
        first, second = gathered(run(x)) == 0, gathered(run(x)) == 0
    np.testing.assert_array_equal(gathered(seeded), expected)
    for one, other in (first, second), (first[:2], first[2:]), (first[:, :64], first[:, 64:]):
        assert 0.35 < np.mean(one == other) < 0.65
