"""`Linear` and `MLP`."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import sestet as snt
from sestet import sonnet1
from tests.defaults.support import ONES, normal


def test_linear_takes_any_leading_axes(mode):
    w, x = normal(4, 3, seed=1), normal(2, 5, 4)
    linear = snt.Linear(3, initializers={"w": tf.constant_initializer(w)})
    assert_allclose(mode.run(linear, x), x @ w, atol=1e-5)


def test_sonnet1_linear_takes_matrices_only():
    with pytest.raises(snt.IncompatibleShapeError, match="allow_many_batch_dims"):
        sonnet1.Linear(3)(normal(2, 5, 4))


def test_an_mlp_with_dropout_asks_whether_it_trains():
    mlp, x = snt.nets.MLP([64, 1], initializers=ONES, use_dropout=True), np.ones([4, 1], "float32")
    with pytest.raises(TypeError, match=r"is_training=True.*is_training=False"):
        mlp(x)
    assert_allclose(mlp(x, is_training=False), np.full([4, 1], 64))
    assert np.ptp(mlp(x, is_training=True)) > 0


def test_a_sonnet1_mlp_trains_unless_it_is_told_not_to():
    mlp = sonnet1.nets.MLP([64, 1], initializers=ONES, use_dropout=True)
    assert np.ptp(mlp(tf.ones([4, 1]))) > 0
