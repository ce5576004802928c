"""Gradient penalties and meta-learning differentiate a normalisation twice."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt


@pytest.mark.parametrize(
    "make",
    [
        snt.LayerNorm,
        lambda: functools.partial(snt.BatchNorm(), is_training=True),
        lambda: functools.partial(snt.BatchNormV2(), is_training=True),
    ],
    ids=["layer", "batch", "fused"],
)
def test_they_match_finite_differences(make):
    norm = make()
    x, weights, direction = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32)

    def gradient(x):
        x = tf.convert_to_tensor(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(weights * tf.tanh(norm(x)))
        return tape.gradient(loss, x)

    point = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(point)
        slope = tf.reduce_sum(gradient(point) * direction)
    numeric = (gradient(x + 1e-3 * direction) - gradient(x - 1e-3 * direction)) / 2e-3
    np.testing.assert_allclose(tape.gradient(slope, point), numeric, atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data_format", "shape", "is_training"),
    [("NCHW", (3, 2, 2, 4), True), ("NCHW", (3, 2, 2, 4), False)],
)
def test_the_fused_kernel_in_both_directions_matches_the_formula(data_format, shape, is_training):
    x, weights, direction = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    norm = snt.BatchNormV2(data_format, scale=True, decay_rate=0.5)
    norm(2 * x + 1, is_training=True)
    gamma = snt.variables_by_path(norm)["gamma"]
    moving, axes = (norm.moving_mean, norm.moving_variance), [0, *range(2, len(shape))]

    def formula(x):
        of_batch = tf.reduce_mean(x, axes, True), tf.math.reduce_variance(x, axes, True)
        mean, variance = of_batch if is_training else moving
        return (x - mean) / tf.sqrt(variance + 1e-3) * norm.gamma

    def derivatives(f):
        point = tf.constant(x)
        with tf.GradientTape() as outer:
            outer.watch(point)
            with tf.autodiff.ForwardAccumulator(point, tf.constant(direction)) as forward:
                with tf.GradientTape() as inner:
                    inner.watch(point)
                    y = f(point)
                    loss = tf.reduce_sum(weights * tf.tanh(y))
                first = inner.gradient(loss, [point, gamma])
            penalty = tf.add_n([tf.reduce_sum(each**2) for each in first])
        return [*first, *outer.gradient(penalty, [point, gamma]), *forward.jvp([y, *first])]

    fused = functools.partial(norm, is_training=is_training)
    for actual, expected in zip(derivatives(fused), derivatives(formula), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
