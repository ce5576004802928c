"""Pooling against NumPy, and the dropout module."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt
from tests.support import assert_alike, in_modes

POOLS = [(snt.MaxPool, np.nanmax), (snt.AvgPool, np.nanmean)]


def reference(reduce, x, window, stride, padding):
    pads = []
    for size, span, step, kind in zip(x.shape[1:-1], window, stride, padding, strict=True):
        total = max((-(-size // step) - 1) * step + span - size, 0)
        pads.append(
            {"SAME": (total // 2, total - total // 2), "VALID": (0, 0)}.get(kind, (kind,) * 2)
        )
    x, rank = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=np.nan), len(window)
    windows = np.lib.stride_tricks.sliding_window_view(x, window, range(1, rank + 1))
    picked = windows[(slice(None), *(slice(None, None, step) for step in stride))]
    return reduce(picked, tuple(range(-rank, 0)))


@pytest.mark.parametrize(("cls", "reduce"), POOLS)
@settings(max_examples=40)
@given(data=st.data())
def test_pooling_agrees_with_numpy(cls, reduce, data):
    draw, rank = data.draw, data.draw(st.integers(1, 3))
    window, stride = ([draw(st.integers(1, 3)) for _ in range(rank)] for _ in range(2))
    padding = [draw(st.sampled_from([snt.SAME, snt.VALID, span // 2])) for span in window]
    shape = (2, *(span + draw(st.integers(0, 3)) for span in window), 2)
    x = np.random.default_rng(0).normal(-3, size=shape)
    x = x.astype(draw(st.sampled_from([np.float32, np.float64])))
    expected = reference(reduce, x, window, stride, padding)
    assert_alike(cls(window, stride, padding)(x), expected, atol=1e-5)


@pytest.mark.parametrize(("cls", "reduce"), POOLS)
@pytest.mark.parametrize("xla", [False, True])
def test_one_trace_pools_volumes_of_any_size(cls, reduce, xla):
    spec = tf.TensorSpec([None, None, None, None, 2])
    pool = tf.function(cls(3, 2, snt.SAME), input_signature=[spec], jit_compile=xla)
    x = np.random.default_rng(0).normal(size=(1, 4, 5, 2, 2)).astype(np.float32)
    assert_alike(pool(x), reference(reduce, x, [3] * 3, [2] * 3, ["SAME"] * 3), atol=1e-6)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_a_long_mean_is_right_in_half_precision(dtype):
    mean = snt.AvgPool(64)(tf.fill([1, 64, 64, 1], tf.constant(96, dtype)))
    assert (mean.dtype, float(tf.squeeze(mean))) == (dtype, 96)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: snt.MaxPool(0), "window_shape"),
        (lambda: snt.MaxPool(2, padding=snt.CAUSAL), "padding must be"),
        (lambda: snt.MaxPool(2, padding=2), "nothing but padding"),
        (lambda: snt.MaxPool(2)(tf.ones([2, 4])), "spatial axes"),
        (lambda: snt.MaxPool([2, 2])(tf.ones([2, 4, 1])), "window_shape"),
        (lambda: snt.AvgPool(5)(tf.ones([2, 4, 1])), "too small"),
        (lambda: snt.AvgPool(2)(tf.ones([2, 4, 1], tf.int32)), "float inputs"),
        (lambda: snt.Dropout(1.0), "share to drop"),
        (lambda: snt.Dropout(0.5)(tf.ones([2]), "no"), "is_training must be"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((snt.Error, TypeError, ValueError), match=message):
        call()


@in_modes("graph", "eager", "xla")
def test_dropout_follows_a_flag_that_is_a_tensor(mode):
    run, x = mode.compile(snt.Dropout(0.75)), np.ones(4000, np.float32)
    np.testing.assert_array_equal(run(x, False), x)
    dropped = run(x, True)
    assert np.unique(dropped).tolist() == [0, 4]
    assert np.mean(dropped == 0) == pytest.approx(0.75, abs=0.04)


def test_a_sequential_tells_dropout_whether_it_is_training():
    net, x = snt.Sequential([tf.abs, snt.Dropout(0.5)]), tf.ones([100])
    assert np.min(net(x, is_training=True)) == 0
    assert np.min(net(x, is_training=False)) == 1
