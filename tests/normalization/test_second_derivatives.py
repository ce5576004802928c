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
