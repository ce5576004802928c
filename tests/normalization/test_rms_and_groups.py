"""RMS, group and instance norm, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt

RANDOM = dict.fromkeys(["gamma", "beta"], tf.random_normal_initializer(1, 0.5))


def by_groups(x, groups, eps=1e-5):
    axes = tuple(range(1, x.ndim))
    parts = np.split(x.astype(np.float64), groups, -1)
    parts = [p - p.mean(axes, keepdims=True) for p in parts]
    return np.concatenate([p / np.sqrt(p.var(axes, keepdims=True) + eps) for p in parts], -1)


def by_rms(x, eps=1e-6):
    return x / np.sqrt(np.mean(x.astype(np.float64) ** 2, -1, keepdims=True) + eps)


@settings(max_examples=20)
@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.integers(1, 3), st.integers(1, 3))
def test_they_agree_with_numpy(leading, groups, width):
    x = np.random.default_rng(0).normal(1, 2, (*leading, groups * width))
    cases = [
        (snt.GroupNorm(groups, eps=0.1, initializers=RANDOM), by_groups(x, groups, 0.1)),
        (snt.GroupNorm(groups, offset=False, scale=False), by_groups(x, groups)),
        (snt.RMSNorm(eps=0.1, initializers={"gamma": RANDOM["gamma"]}), by_rms(x, 0.1)),
        (snt.RMSNorm(scale=False), by_rms(x)),
        (snt.InstanceNorm(initializers=RANDOM), by_groups(x, groups * width)),
    ]
    for norm, standard in cases if x.ndim > 2 else cases[:-1]:
        outputs, weights = norm(x), snt.variables_by_path(norm)
        expected = standard * weights.get("gamma", 1) + weights.get("beta", 0)
        np.testing.assert_allclose(outputs, expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_half_precision_has_float32_statistics(dtype):
    x = tf.cast(np.random.default_rng(0).normal(500, 300, (2, 900, 4)), dtype)
    wide = tf.cast(x, tf.float64).numpy()
    for norm, expected in [
        (snt.RMSNorm(), by_rms(wide)),
        (snt.GroupNorm(2), by_groups(wide, 2)),
        (snt.InstanceNorm(), by_groups(wide, 4)),
    ]:
        outputs = norm(x)
        assert (outputs.dtype, norm.variables[0].dtype) == (dtype, tf.float32)
        np.testing.assert_allclose(tf.cast(outputs, tf.float64), expected, rtol=2**-8, atol=1e-4)


def test_a_large_mean_over_many_positions_does_not_drift(mode):
    x = np.random.default_rng(0).normal(1e4, 1, (1, 200, 200, 2)).astype(np.float32)
    np.testing.assert_allclose(mode.run(snt.InstanceNorm(), x), by_groups(x, 2), atol=2e-3)


def test_one_trace_serves_images_of_any_size():
    norm = tf.function(snt.GroupNorm(2), input_signature=[tf.TensorSpec([None, None, None, 4])])
    x = np.random.default_rng(0).normal(size=(2, 3, 5, 4)).astype(np.float32)
    np.testing.assert_allclose(norm(x), by_groups(x, 2), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: snt.GroupNorm(0), "groups must be"),
        (lambda: snt.GroupNorm(3)(tf.ones([2, 4])), "4 channels"),
        (lambda: snt.InstanceNorm()(tf.ones([2, 4])), "rank 3 or more"),
        (lambda: snt.RMSNorm(512), "size comes from the input"),
        (lambda: snt.RMSNorm()(1.0), "last axis"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((snt.Error, TypeError, ValueError), match=message):
        call()
