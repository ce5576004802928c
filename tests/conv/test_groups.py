"""Groups and whole-number padding."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt
from tests.conv import reference

FORWARD = {1: snt.Conv1D, 2: snt.Conv2D, 3: snt.Conv3D}


@settings(max_examples=40)
@given(st.data())
def test_a_convolution_agrees_with_numpy_and_its_transpose_is_its_gradient(data):
    draw, small = data.draw, st.integers(1, 3)
    rank, groups, inputs, outputs = (draw(small) for _ in range(4))
    kernel, stride, padding = ([draw(small) - less for _ in range(rank)] for less in (0, 0, 1))
    rng = np.random.default_rng(0)
    x = tf.constant(rng.normal(size=(2, *(k + draw(small) for k in kernel), groups * inputs)))
    conv = FORWARD[rank](
        groups * outputs, kernel, stride, padding=padding, use_bias=False, groups=groups
    )
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = conv(x)

    padded = np.pad(x, [(0, 0), *((p, p) for p in padding), (0, 0)])
    parts = zip(np.split(padded, groups, -1), np.split(conv.w.numpy(), groups, -1), strict=True)
    expected = [reference.convolve(*part, stride, [1] * rank, ["VALID"] * rank) for part in parts]
    np.testing.assert_allclose(y, np.concatenate(expected, -1), atol=1e-9)

    back, dy = conv.transpose(), tf.constant(rng.normal(size=y.shape))
    back(dy)
    back.w.assign(tf.reshape(conv.w, back.w.shape))
    np.testing.assert_allclose(back(dy), tape.gradient(y, x, dy), atol=1e-9)
    assert back.transpose()(x).shape == conv.clone()(x).shape == y.shape


def test_a_transpose_with_whole_number_padding_gives_the_smallest_size_that_fits():
    deconv = snt.Conv2DTranspose(4, kernel_shape=(4, 3), stride=2, padding=1, groups=2)
    assert deconv(tf.ones([1, 5, 5, 2])).shape == (1, 10, 9, 4)
    assert (deconv.output_shape, deconv.padding, deconv.groups) == ((10, 9), (1, 1), 2)
    traced = tf.function(deconv, input_signature=[tf.TensorSpec([None, None, None, 2])])
    np.testing.assert_allclose(traced(tf.ones([1, 3, 4, 2])), deconv(tf.ones([1, 3, 4, 2])))


def test_a_number_mixes_with_other_kinds_and_with_mirroring():
    conv = snt.Conv2D(
        1,
        1,
        padding=(snt.VALID, 2),
        padding_value=snt.REFLECT_PADDING,
        initializers={"w": tf.ones_initializer()},
    )
    assert np.ravel(conv(tf.reshape([1.0, 2, 3], [1, 1, 3, 1]))).tolist() == [3, 2, 1, 2, 3, 2, 1]
    with pytest.raises(snt.NotSupportedError, match="has a transpose"):
        conv.transpose()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: snt.Conv1D(4, 3, groups=0), "groups must be"),
        (lambda: snt.Conv1D(3, 3, groups=2), "must divide"),
        (lambda: snt.Conv1D(3, 3, groups=3), "must divide"),
        (lambda: snt.Conv1D(4, 3, padding=-1), "padding must be"),
        (lambda: snt.Conv1D(4, 3, padding=True), "padding must be"),
        (lambda: snt.Conv1DTranspose(4, kernel_shape=1, padding=3), "leaves nothing"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((snt.Error, TypeError, ValueError), match=message):
        make()(tf.ones([1, 5, 4]))
