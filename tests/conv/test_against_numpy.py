"""Convolutions of random shapes, strides, rates, paddings and layouts, compared with NumPy."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt
from tests.conv import reference
from tests.support import assert_alike

KINDS = [snt.SAME, snt.VALID, snt.FULL, snt.CAUSAL, snt.REVERSE_CAUSAL]
VALUES = [snt.CONSTANT_PADDING, snt.REFLECT_PADDING, snt.SYMMETRIC_PADDING]
BIAS = {"b": tf.random_normal_initializer(seed=0)}


@st.composite
def setups(draw, rank, dilated=True, plain=False):
    def each(strategy):
        return draw(st.tuples(*[strategy] * rank))

    small, ones = st.integers(1, 3), (1,) * rank
    kernel, steps = each(st.integers(1, 4 if rank < 3 else 2)), each(small)
    stride, rate = (ones, steps) if dilated and draw(st.booleans()) else (steps, ones)
    padding = (draw(st.sampled_from(KINDS[:2])),) * rank
    value = snt.CONSTANT_PADDING
    if not plain and draw(st.booleans()):
        padding, value = each(st.sampled_from(KINDS)), draw(st.sampled_from(VALUES))
    sizes = [(k - 1) * r + draw(st.integers(1, 4)) for k, r in zip(kernel, rate, strict=True)]
    generator = np.random.default_rng(draw(st.integers(0, 99)))
    first, spatial = draw(st.booleans()), "DHW"[-rank:]
    options = {
        "kernel_shape": kernel,
        "stride": stride,
        "padding": padding[0] if plain else padding,
        "data_format": f"NC{spatial}" if first else f"N{spatial}C",
        "initializers": BIAS,
    }
    options |= {} if plain else {"padding_value": value}
    options |= {"rate": rate} if dilated else {}
    return SimpleNamespace(
        options=options,
        x=generator.normal(size=(draw(st.integers(1, 2)), *sizes, draw(small))),
        generator=generator,
        convolve=functools.partial(
            reference.convolve, strides=stride, rates=rate, kinds=padding, mode=value
        ),
    )


def channels_last(module, x):
    """Calls a module of either layout on a channels-last input."""
    if module.data_format.endswith("C"):
        return module(x)
    return tf.experimental.numpy.moveaxis(module(tf.experimental.numpy.moveaxis(x, -1, 1)), 1, -1)


def check(module, setup, dense_filter):
    """The outputs are NumPy's, and so are the gradients, along one random direction each."""
    x = tf.constant(setup.x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = channels_last(module, x)
    w = [each.numpy() for each in tf.nest.flatten(module.w)]
    expected = setup.convolve(setup.x, dense_filter(*w))
    assert_alike(y, expected + module.b.numpy(), atol=1e-9)

    dy, dx, dw = (setup.generator.normal(size=each.shape) for each in (y, x, w[0]))
    by_x, by_w = tape.gradient(y, [x, tf.nest.flatten(module.w)[0]], tf.constant(dy))
    along_x = setup.convolve(dx, dense_filter(*w))
    along_w = setup.convolve(setup.x, dense_filter(dw, *w[1:]))
    assert np.vdot(by_x, dx) == pytest.approx(np.vdot(along_x, dy), abs=1e-8)
    assert np.vdot(by_w, dw) == pytest.approx(np.vdot(along_w, dy), abs=1e-8)


@pytest.mark.parametrize("rank", [1, 2, 3])
@settings(max_examples=30)
@given(data=st.data(), mask_rank=st.integers(0, 5))
def test_dense(rank, data, mask_rank):
    setup = data.draw(setups(rank))
    shape = (*setup.options["kernel_shape"], setup.x.shape[-1], 2)
    mask = setup.generator.normal(size=shape[:mask_rank]) if mask_rank else None
    module = getattr(snt, f"Conv{rank}D")(2, mask=mask, **setup.options)
    check(module, setup, lambda w: w if mask is None else (w.T * mask.T).T)


@settings(max_examples=25)
@given(setups(2, dilated=False), st.integers(1, 3))
def test_depthwise(setup, multiplier):
    check(snt.DepthwiseConv2D(multiplier, **setup.options), setup, reference.dense_filter)


@settings(max_examples=20)
@given(setups(2, dilated=False))
def test_in_plane(setup):
    check(snt.InPlaneConv2D(**setup.options), setup, lambda w: w * np.eye(setup.x.shape[-1]))


@pytest.mark.parametrize("rank", [1, 2])
@settings(max_examples=15)
@given(data=st.data())
def test_separable(rank, data):
    def dense_filter(w_dw, w_pw):
        return reference.dense_filter(w_dw[0] if rank == 1 else w_dw) @ w_pw[0, 0]

    setup = data.draw(setups(rank))
    check(getattr(snt, f"SeparableConv{rank}D")(3, 2, **setup.options), setup, dense_filter)


@pytest.mark.parametrize("rank", [1, 2, 3])
@settings(max_examples=25)
@given(data=st.data())
def test_transposed_is_the_adjoint(rank, data):
    setup = data.draw(setups(rank, dilated=False, plain=True))
    *sizes, channels = setup.x.shape[1:]
    module = getattr(snt, f"Conv{rank}DTranspose")(channels, sizes, **setup.options)
    filter_shape = (*module.kernel_shape, channels, 2)
    y_shape = setup.convolve(setup.x, np.zeros(filter_shape)).shape
    y = tf.constant(setup.generator.normal(size=y_shape))
    with tf.GradientTape() as tape:
        tape.watch(y)
        back = channels_last(module, y)
    forward = setup.convolve(setup.x, module.w.numpy().reshape(filter_shape))
    assert back.shape == setup.x.shape
    assert np.vdot(back - module.b, setup.x) == pytest.approx(np.vdot(forward, y), abs=1e-8)
    np.testing.assert_allclose(tape.gradient(back, y, tf.constant(setup.x)), forward, atol=1e-9)
