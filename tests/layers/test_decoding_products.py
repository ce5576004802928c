"""`Linear` on one step of a sequence, which XLA multiplies in another way."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt


@pytest.mark.parametrize("unknown_batch", [False, True])
@pytest.mark.parametrize("shape", [(1, 1, 300), (2, 3, 1, 300), (1, 1, 301)])
def test_values_and_gradients_are_numpys(mode, shape, unknown_batch):
    linear, rng = snt.Linear(256, use_bias=False), np.random.default_rng(0)
    x, dy = (rng.normal(size=(*shape[:-1], n)).astype(np.float32) for n in (shape[-1], 256))

    def run(x, dy):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = linear(x)
        return y, tape.gradient(y, [x, linear.w], dy)

    y, (dx, dw) = mode.run(run, x, dy, unknown_batch=unknown_batch)
    w = mode.evaluate(linear.w).astype(np.float64)
    np.testing.assert_allclose(y, x @ w, atol=1e-5)
    np.testing.assert_allclose(dx, dy @ w.T, atol=1e-5)
    np.testing.assert_allclose(dw, x.reshape(-1, shape[-1]).T @ dy.reshape(-1, 256), atol=1e-5)
