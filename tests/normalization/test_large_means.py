"""A small variance survives beside a large mean, in outputs, gradients and moving statistics."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

NOISE, UPSTREAM = np.random.default_rng(0).normal(size=(2, 32, 16, 16, 3)).astype(np.float32)
X = NOISE + np.float32(1e4)
AXES = (0, 1, 2)
ROUNDING = 1e-3  # The spacing of float32 at the mean.


def by_numpy(axes):
    """The outputs, and the gradients for the inputs and gamma."""
    x = X.astype(np.float64)
    deviation = np.sqrt(x.var(axes, keepdims=True) + 1e-3)
    y = (x - x.mean(axes, keepdims=True)) / deviation
    along = (UPSTREAM * y).mean(axes, keepdims=True)
    dx = (UPSTREAM - UPSTREAM.mean(axes, keepdims=True) - y * along) / deviation
    return y, dx, (UPSTREAM * y).sum(AXES)


def with_gradients(call, norm, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = call(x)
    (gamma,) = [v for v in norm.trainable_variables if "gamma" in v.name]
    dx, dgamma = tape.gradient(y, [x, gamma], tf.constant(UPSTREAM))
    return y, dx, tf.reshape(dgamma, [-1])


def assert_right(results, axes):
    y, dx, dgamma = by_numpy(axes)
    np.testing.assert_allclose(results[0], y, atol=2 * ROUNDING)
    np.testing.assert_allclose(results[1], dx, atol=2 * ROUNDING)
    np.testing.assert_allclose(results[2], dgamma, atol=ROUNDING * np.sqrt(X.size))


@in_modes("eager", "function", "xla")
@pytest.mark.parametrize(
    ("cls", "fused"), [(snt.BatchNorm, False), (snt.BatchNorm, True), (snt.BatchNormV2, True)]
)
def test_batch_norm(mode, cls, fused):
    norm = cls(scale=True, decay_rate=0.0, fused=fused)
    train = functools.partial(norm, is_training=True)
    assert_right(mode.run(functools.partial(with_gradients, train, norm), X), AXES)
    wide = X.astype(np.float64)
    np.testing.assert_allclose(np.ravel(norm.moving_mean), wide.mean(AXES), atol=ROUNDING)
    variance = wide.var(AXES, ddof=int(fused))
    np.testing.assert_allclose(np.ravel(norm.moving_variance), variance, rtol=2e-5)


def test_a_function_that_was_traced_before_xla_got_it():
    norm = snt.BatchNormV2(scale=True)
    traced = tf.function(lambda x: norm(x, True)).get_concrete_function(tf.constant(X))
    compiled = tf.function(functools.partial(with_gradients, traced, norm), jit_compile=True)
    assert_right(compiled(tf.constant(X)), AXES)


@in_modes("eager", "xla")
@pytest.mark.parametrize("axes", [(1, 2), (1, 2, 3)])
def test_layer_norm(mode, axes):
    norm = snt.LayerNorm(axes, eps=1e-3)
    assert_right(mode.run(functools.partial(with_gradients, norm, norm), X), axes)


@in_modes("xla")
def test_half_precision_with_a_tensor_flag(mode):
    x, norm = (NOISE + 1000).astype(np.float16), snt.BatchNormV2()
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(AXES)) / np.sqrt(wide.var(AXES) + 1e-3)
    np.testing.assert_allclose(mode.run(norm, x, True), expected, atol=4e-3)


@in_modes("eager", "xla")
def test_a_constant_input_gives_the_offset(mode):
    norm = snt.LayerNorm(initializers={"beta": tf.constant_initializer(0.3)})
    np.testing.assert_allclose(mode.run(norm, np.full([2, 4], 12345, np.float32)), 0.3, rtol=1e-6)
