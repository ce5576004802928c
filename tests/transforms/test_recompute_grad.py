"""A bare `tf.recompute_grad` is right, or points to `remat`."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.transforms.test_remat import X, assert_same_as_plain, close, gradients, old_style, plain


def test_the_second_pass_finds_the_children_of_the_first(mode):
    def build(x):
        layer = tf.recompute_grad(lambda h: snt.Linear(1, use_bias=False)(h))
        return layer(layer(x))

    model, x = snt.Module(build), np.ones([1, 1], np.float32)
    mode.run(model, x)
    first, second = model.variables
    mode.assign(first, [[2.0]]), mode.assign(second, [[5.0]])
    y, found = mode.run(lambda x: gradients(model, x, lambda: model.variables), x)
    close(np.ravel([y, *found]), [1, *[np.cos(10)] * 3] * np.array([10, 10, 5, 2]))


def doubled(wrap, x):
    with snt.use_getter(lambda getter, *args, **kwargs: 2 * getter(*args, **kwargs)):
        return wrap(snt.Linear(3))(x)


def block_inside(wrap, x):
    return wrap(lambda h: doubled(plain, h))(x)


def switched(wrap, x):
    frozen = snt.custom_getters.Context(snt.custom_getters.stop_gradient)
    linear = snt.Linear(3, custom_getter=frozen)
    with frozen:
        return wrap(linear)(x)


def dropped(wrap, x):
    mlp = snt.nets.MLP([8, 3], use_dropout=True)
    return wrap(snt.Module(lambda h: mlp(h, is_training=True)))(x)


@pytest.mark.parametrize("mode", ["eager", "function"], indirect=True)
@pytest.mark.parametrize("build", [doubled, block_inside, switched, old_style, dropped])
def test_it_runs_under_the_same_rules(mode, build):
    assert_same_as_plain(mode, build, recompute=tf.recompute_grad)


@pytest.mark.parametrize("trace", [plain, tf.function])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: snt.BatchNormV2()(x, is_training=True),
        lambda x: snt.nets.MLP([3, 3], use_dropout=True)(x, is_training=True),
    ],
    ids=["state", "dropout"],
)
def test_state_and_unseeded_draws_are_refused(f, trace):
    model = snt.Module(lambda x: tf.recompute_grad(f)(x))
    with pytest.raises(snt.NotSupportedError, match=r"snt\.remat"):
        trace(lambda x: gradients(model, x))(tf.constant(X))


def test_tensors_of_call_with_are_refused():
    model = snt.Module(lambda x: tf.recompute_grad(snt.Linear(3))(x))
    model(tf.constant(X))
    with pytest.raises(snt.NotSupportedError, match=r"snt\.remat"):
        gradients(lambda x: snt.call_with(model, {"linear/b": x[0]}, x), tf.constant(X))
