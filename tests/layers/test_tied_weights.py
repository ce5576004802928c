"""A layer keeps no weight between calls: `w` and `_w` come from the running call or the getters."""

import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from tests.sonnet1 import stored_models

v1 = tf.compat.v1
X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
IMAGES = np.random.default_rng(1).normal(size=(2, 4, 4, 3)).astype(np.float32)


def double(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


def noisy(getter, *args, **kwargs):
    weight = getter(*args, **kwargs)
    return weight + tf.random.normal(weight.shape)


def in_another_thread(act):
    results = []
    thread = threading.Thread(target=lambda: results.append(act()))
    thread.start()
    thread.join()
    return results[0]


LAYERS = {
    "linear": (lambda: snt.Linear(2), (X,), "w b"),
    "bias": (snt.AddBias, (X,), "b"),
    "variable": (lambda: snt.TrainableVariable([2]), (), "w"),
    "embed": (lambda: snt.Embed(3, 2), ([0, 2],), "embeddings"),
    "conv": (lambda: snt.Conv2D(2, 3), (IMAGES,), "w b"),
    "depthwise": (lambda: snt.DepthwiseConv2D(2, 3), (IMAGES,), "w b"),
    "layer_norm": (snt.LayerNorm, (X,), "gamma beta"),
    "batch_norm": (
        lambda: snt.BatchNorm(scale=True),
        (X, False),
        "gamma beta moving_mean moving_variance",
    ),
}


@pytest.mark.parametrize(("make", "args", "keys"), LAYERS.values(), ids=LAYERS)
def test_private_attributes_are_none_at_first_and_then_follow_the_getters(make, args, keys):
    layer = make()
    assert all(getattr(layer, f"_{key}") is None for key in keys.split())
    with snt.use_getter(double):
        layer(*args)
    for key in keys.split():
        variable = snt.variables_by_path(layer)[key]
        variable.assign(variable + 1)
        assert getattr(layer, f"_{key}") is variable
        assert f"_{key}" not in vars(layer)
        with snt.use_getter(double):
            assert_array_equal(getattr(layer, f"_{key}"), 2 * variable)


def test_a_separable_convolution_has_a_pair():
    conv = snt.SeparableConv2D(2, 1, 3)
    assert conv._w is None
    conv(IMAGES)
    assert [w.name for w in conv._w] == ["separable_conv2d/w_dw:0", "separable_conv2d/w_pw:0"]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
def test_a_tied_weight_is_one_sample_within_a_call(wrap):
    embed = snt.Embed(3, 2, custom_getter=noisy)
    model = snt.Module(lambda: (embed([0, 1, 2]), snt.Module(lambda: embed.embeddings)()))
    run = wrap(lambda: model())
    first, second = run(), run()
    assert_array_equal(*first)
    assert_array_equal(*second)
    assert not np.array_equal(first[0], second[0])


def test_a_recomputed_function_gets_the_same_tied_sample():
    embed = snt.Embed(3, 3, custom_getter=noisy)

    def build(x):
        table = embed([0, 1, 2])
        return table, snt.remat(lambda x: x @ tf.stop_gradient(embed.embeddings))(x)

    model, x = snt.Module(build), tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        table, outputs = model(x)
    assert_allclose(tape.gradient(outputs, x)[0], table.numpy().sum(1), rtol=1e-5)


@pytest.mark.parametrize("own_getter", [None, noisy])
def test_a_tied_table_is_each_threads_own(own_getter):
    embed = snt.Embed(3, 2, custom_getter=own_getter)

    def build(meanwhile):
        rows = embed([0, 1, 2])
        meanwhile()
        return rows, tf.identity(embed.embeddings)

    def doubled():
        with snt.use_getter(double):
            return model(lambda: None)

    model = snt.Module(build)
    assert_array_equal(*model(lambda: assert_array_equal(*in_another_thread(doubled))))


def test_in_a_graph_a_weight_is_the_tensor_of_the_last_call():
    with tf.Graph().as_default(), v1.Session() as session:
        linear = snt.Linear(2, use_bias=False, custom_getter=noisy)
        linear(X)
        outputs = linear(X)
        session.run(v1.global_variables_initializer())
        assert linear.w is linear._w
        outputs, w = session.run([outputs, linear.w])
    assert_allclose(outputs, X @ w, atol=1e-5)


class Assigning(snt.Linear):
    """Makes its weight under another name, as a subclass written for Sonnet 1 may."""

    def _build(self, inputs):
        self._w = 2 * v1.get_variable("half", [3, 2])
        return inputs @ self._w


class Rescaling(snt.Linear):
    def __init__(self):
        super().__init__(2)
        self._w = None

    def _build(self, inputs):
        super()._build(inputs)
        self._w = 3 * self._w
        return inputs @ self._w


def test_a_subclass_may_assign_a_weight_of_its_own():
    layer = Assigning(2)
    assert_allclose(layer(X), X @ layer.w, atol=1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(layer))._w, 2 * layer.variables[0])
    outputs, w = tf.function(lambda: (layer(X), layer.w))()
    assert_allclose(outputs, X @ w, atol=1e-6)


def test_each_call_replaces_what_a_subclass_assigned():
    layer = Rescaling()
    for _ in range(2):
        assert_allclose(layer(X), 3 * X @ layer.variables[1].numpy(), atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: snt.Linear(2, custom_getter=double),
        lambda: snt.Linear(2, custom_getter=snt.custom_getters.weight_norm()),
        lambda: Assigning(2),
        Rescaling,
    ],
    ids=["getter", "weight_norm", "assigning", "rescaling"],
)
def test_a_layer_keeps_no_trace_alive(make):
    layer = make()
    layer(X)

    def trace():  # AutoGraph's `super()` makes each frame around it hold on to its locals.
        traced = tf.function(lambda x: layer(x))
        return weakref.ref(traced.get_concrete_function(tf.TensorSpec([None, 3])).graph)

    graph = trace()
    gc.collect()
    assert graph() is None


def test_the_weights_of_a_call_die_with_it():
    seen = []

    def watched(getter, *args, **kwargs):
        weight = double(getter, *args, **kwargs)
        seen.append(weakref.ref(weight))
        return weight

    linear = snt.Linear(2, custom_getter=watched)
    linear(X)
    gc.collect()
    assert [each() for each in seen] == [None, None]


def test_an_older_pickle_loses_the_weights_of_its_last_call():
    stored, _, _ = pickle.loads(stored_models.PICKLE.read_bytes())["attention"]
    assert b"_plain_weights" in stored
    linears = [x for x in pickle.loads(stored).submodules if isinstance(x, snt.Linear)]
    assert linears
    for linear in linears:
        assert linear._w is snt.variables_by_path(linear)["w"]
        assert not {"_w", "_b", "_plain_weights"} & vars(linear).keys()
