"""A key selects what it names and nothing more, and a key or getter that misses is an error."""

import pickle
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sestet as snt
from sestet import custom_getters as getters
from sestet import sonnet1
from tests.defaults.support import ONES, normal

X = tf.ones([1, 2])


def doubled(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


def frozen_layers(model):
    return {v.name.split("/")[1] for v in model.non_trainable_variables}


def deep(library=snt, **options):
    model = library.nets.MLP([2] * 12, **options)
    model(X)
    return model


@pytest.mark.parametrize(
    ("key", "numbers"),
    [
        ("linear_1", [1]),
        ("linear_1|linear_11", [1, 11]),
        (r"linear_1\d*", [1, 10, 11]),
        ("(?i)LINEAR_1", [1]),
        (re.compile("linear_1  # The second.", re.VERBOSE), [1]),
        (snt.select("1/"), [1]),
    ],
    ids=repr,
)
def test_a_key_does_not_cut_a_number_in_two(key, numbers):
    model = deep(custom_getter={key: getters.non_trainable})
    assert frozen_layers(model) == {f"linear_{number}" for number in numbers}


@given(st.integers(0, 120), st.integers(0, 120))
def test_a_numbered_key_picks_its_own_number_only(in_key, in_name):
    assert snt.select(f"block_{in_key}").picks(f"net/block_{in_name}/w") == (in_key == in_name)


def test_all_users_of_keys_stop_at_the_end_of_a_number(tmp_path):
    model = deep()
    assert frozen_layers(snt.adapt(model, {"linear_1": getters.non_trainable})) == {"linear_1"}

    with tf.GradientTape() as tape, snt.use_getter({"linear_1": getters.stop_gradient}):
        outputs = model(X)
    gradients = tape.gradient(outputs, snt.variables_by_path(model))
    assert {path for path, each in gradients.items() if each is None} == {
        "linear_1/b",
        "linear_1/w",
    }

    file = snt.save_weights(model, tmp_path / "part.npz", select="linear_1")
    assert len(snt.load_weights(deep(), file, strict=False)) == 22


def test_sonnet1_matches_any_prefix_and_lets_a_key_miss():
    routes = {"linear_1": getters.non_trainable, "liner": doubled}
    model = deep(sonnet1, custom_getter=routes)
    assert frozen_layers(model) == {"linear_1", "linear_10", "linear_11"}

    twin = pickle.loads(pickle.dumps(model)).clone()
    twin(X)
    assert frozen_layers(twin) == frozen_layers(model)


def test_a_misspelt_key_is_an_error_at_every_try(mode):
    model = snt.nets.MLP([2, 2], custom_getter={"liner_0/": getters.non_trainable})
    for _ in range(2):
        with pytest.raises(ValueError, match=r"liner_0.*linear_0/"):
            mode.run(model, normal(1, 2))
    assert not model.is_connected


@pytest.mark.parametrize("wrap", [lambda call: call, tf.function], ids=["eager", "function"])
def test_use_getter_refuses_a_misspelt_key(wrap):
    call = wrap(deep())
    for _ in range(2):
        with pytest.raises(ValueError, match=r"liner_0.*linear_0/"):  # noqa: SIM117
            with snt.use_getter({"liner_0/": doubled}):
                call(X)


def test_use_getter_counts_what_a_kept_trace_has_matched():
    first, second = snt.Linear(1, False, ONES), snt.Linear(1, True, {"b": tf.ones_initializer()})
    traced = tf.function(second)
    first(X), traced(X)
    for _ in range(2):
        with snt.use_getter({"b": doubled}):
            outputs = first(X), traced(0 * X)
        assert_allclose(np.ravel(outputs), [2, 2])


class Coder(snt.AbstractModule):
    @snt.reuse_variables
    def encode(self, x):
        return snt.Linear(2, False, ONES, name="encoder")(x)

    def _build(self, x):
        return snt.Linear(1, False, ONES, name="decoder")(self.encode(x))


def test_a_key_may_be_for_a_method_that_is_called_later():
    routes = {"decoder/": doubled}
    assert Coder(custom_getter=routes)(X) == 8

    coder = Coder(custom_getter=routes)
    with pytest.warns(UserWarning, match="unless _build makes one"):
        coder.encode(X)
    assert coder(X) == 8

    with snt.use_getter(routes):
        assert_allclose(coder.encode(X), [[2, 2]])


def test_a_misspelt_key_is_an_error_once_all_methods_have_been_called():
    coder = Coder(custom_getter={"decodr/": doubled})
    with pytest.warns(UserWarning, match="decodr"):
        coder.encode(X)
    with pytest.raises(ValueError, match="decodr"):
        coder(X)


class WithSpareHead(snt.AbstractModule):
    def __init__(self, custom_getter):
        super().__init__(custom_getter=custom_getter)
        with self._enter_variable_scope():
            self.body, self.head = (
                snt.Linear(2, name="body"),
                snt.Linear(1, False, ONES, name="head"),
            )

    def _build(self, x):
        return self.body(x)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_key_may_be_for_a_child_that_is_called_later():
    model = WithSpareHead({"head/w": doubled})
    model(X)
    assert model.head(X) == 4
    with pytest.raises(ValueError, match="haed"):
        WithSpareHead({"haed/w": doubled})(X)


def test_a_getter_that_cannot_reach_a_weight_is_refused_until_it_is_narrowed():
    def network(custom_getter):
        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        return snt.Module(lambda x: dense(snt.Linear(2, False, ONES)(x)), custom_getter)

    with pytest.raises(ValueError, match=r"does not reach .*kernel"):
        network(doubled)(X)
    assert network({"linear/": doubled})(X) == 8


def keras_kernel():
    return keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")


class BareKernel(snt.AbstractModule):
    def __init__(self):
        super().__init__(name="bare")
        self.kernel = tf.Variable(tf.ones([2, 1]), name="kernel")

    def _build(self, x):
        return x @ self.kernel


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
@pytest.mark.parametrize("make_head", [keras_kernel, BareKernel])
def test_use_getter_is_refused_on_a_weight_out_of_reach_until_it_is_narrowed(make_head, wrap):
    network = wrap(snt.Sequential([snt.Linear(2, False, ONES), make_head()]))
    assert network(X) == 4
    for missing in (doubled, doubled, {...: doubled}, {".*(w|kernel)$": doubled}):
        with pytest.raises(ValueError, match=r"does not reach .*kernel"), snt.use_getter(missing):
            network(X)
    with snt.use_getter({snt.AbstractModule: doubled}):
        assert network(X) == 8


def test_use_getter_is_refused_on_keras_layers_alone_unless_they_are_frozen():
    head = keras_kernel()
    network = snt.Sequential([head])
    with pytest.raises(ValueError, match="does not reach"), snt.use_getter(getters.stop_gradient):
        network(X)
    head.trainable = False
    with snt.use_getter(getters.stop_gradient):
        assert network(X) == 2


def test_spectral_norm_is_refused_around_a_keras_kernel_only():
    def wrapped(layer, **options):
        wrapper = snt.wrap_with_spectral_norm(snt.Module, **options)
        return wrapper(lambda x: layer(snt.Linear(2)(x)))

    with pytest.raises(ValueError, match=r"does not reach .*kernel"):
        wrapped(keras.layers.Dense(2))(X)
    assert wrapped(keras.layers.Dense(2), pattern="linear/w")(X).shape == (1, 2)
    assert wrapped(keras.layers.LayerNormalization())(X).shape == (1, 2)


def twins():
    """Each child's name is the other's path."""
    pair = snt.Module(lambda x: [pair.twin_a(x), pair.twin_b(x)])
    pair.twin_a = snt.Linear(1, False, ONES, name="twin_b")
    pair.twin_b = snt.Linear(1, False, ONES, name="twin_a")
    pair(X)
    return pair


def test_call_with_goes_by_path():
    assert_allclose(np.ravel(snt.call_with(twins(), {"twin_a/w": [[3.0], [4.0]]}, X)), [7, 2])


def test_call_with_refuses_two_keys_for_one_variable():
    net = snt.Sequential([snt.Linear(1, False)])
    net(X)
    with pytest.raises(KeyError, match="same variable"):
        snt.call_with(net, dict.fromkeys(["linear/w", "layers/0/w"], tf.ones([2, 1])), X)


def test_a_key_for_weights_of_training_alone_needs_a_training_call_first():
    class Net(snt.AbstractModule):
        def _build(self, x, is_training):
            x = snt.Linear(1, name="main")(x)
            return snt.Linear(1, name="extra")(x) if is_training else x

    model = Net(custom_getter={"extra": getters.non_trainable}, name="net")
    with pytest.raises(ValueError, match="is_training=True, make one of these calls first"):
        model(X, is_training=False)
    model(X, is_training=True)
    model(X, is_training=False)
    assert {v.name for v in model.trainable_variables} == {"net/main/w:0", "net/main/b:0"}
