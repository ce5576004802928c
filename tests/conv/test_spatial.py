"""The grid warpers and `resampler`."""

import copy

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt
from tests.support import in_modes

Fix = snt.AffineWarpConstraints
IMAGES = np.random.default_rng(0).normal(size=(2, 4, 5, 3))
IDENTITY = np.array([[1.0, 0, 0, 0, 1, 0]] * 2)


def tent_sum(data, warp):
    """Bilinear sampling as a sum over all pixels, each weighted by its nearness."""
    x, y = (
        np.maximum(1 - np.abs(warp[..., axis, None] - np.arange(size)), 0)
        for axis, size in enumerate(data.shape[2:0:-1])
    )
    return np.einsum("b...y,b...x,byxc->b...c", y, x, data)


@settings(max_examples=40)
@given(st.tuples(*[st.integers(1, 4)] * 4), st.lists(st.integers(1, 3), max_size=3), st.booleans())
def test_resampler_against_numpy(shape, grid, on_pixels):
    generator = np.random.default_rng([*shape, *grid])
    data, warp = generator.normal(size=shape), generator.uniform(-2, 5, (shape[0], *grid, 2))
    warp = warp.round() if on_pixels else warp
    np.testing.assert_allclose(snt.resampler(data, warp), tent_sum(data, warp), atol=1e-12)


def test_resampler_against_numeric_gradients():
    warp = np.random.default_rng(1).uniform(-1.5, 5, (2, 3, 2))
    inputs = [tf.constant(IMAGES[..., :1]), tf.constant(warp)]
    exact, numeric = tf.test.compute_gradient(snt.resampler, inputs, delta=1e-6)
    for got, wanted in zip(exact, numeric, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_points_that_are_nowhere_give_zeros():
    warp = [[[np.nan, 0], [np.inf, 0], [0, -1e30]]]
    np.testing.assert_array_equal(snt.resampler(tf.fill([1, 2, 2, 1], np.inf), warp), 0)


@pytest.mark.parametrize("shapes", [([None] * 4, [None] * 3), (None, None)])
def test_resampler_with_unknown_shapes(shapes):
    warp = np.random.default_rng(1).uniform(-1, 5, (2, 3, 2))
    specs = [tf.TensorSpec(shape, tf.float64) for shape in shapes]
    samples = tf.function(snt.resampler, input_signature=specs)(IMAGES, warp)
    np.testing.assert_allclose(samples, tent_sum(IMAGES, warp), atol=1e-12)


@pytest.mark.parametrize(
    ("data", "warp"),
    [((2, 4, 5), (2, 2)), ((2, 4, 5, 3), (2, 3)), ((2, 4, 5, 3), (3, 2)), ((2, 4, 5, 3), (2,))],
)
def test_resampler_refuses_shapes(data, warp):
    with pytest.raises(snt.IncompatibleShapeError, match="resampler takes data of shape"):
        snt.resampler(np.zeros(data), np.zeros(warp))


def test_resampler_refuses_integer_images():
    with pytest.raises(TypeError, match="uint8"):
        snt.resampler(IMAGES.astype(np.uint8), np.zeros((2, 2)))


@in_modes("graph", "function", "xla")
def test_the_identity_warp_gives_the_image_back(mode):
    warper = snt.AffineGridWarper((4, 5), (4, 5))

    def transform(images, parameters):
        samples = snt.resampler(images, warper(parameters))
        assert samples.shape.as_list() == [None, 4, 5, 3]
        return samples

    result = mode.run(transform, IMAGES, IDENTITY, unknown_batch=True)
    np.testing.assert_allclose(result, IMAGES, atol=1e-12)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_float_types(dtype):
    warper, images = snt.AffineGridWarper((4, 5), (4, 5)), tf.cast(IMAGES, dtype)
    for module in (warper, warper.inverse()):
        grid = module(tf.cast(IDENTITY, dtype))
        samples = snt.resampler(images, grid)
        assert grid.dtype == samples.dtype == dtype
        np.testing.assert_allclose(tf.cast(samples - images, tf.float32), 0, atol=1e-6)


def test_the_inverse_undoes_the_warp():
    parameters = np.array([[0.5, 0.25, 0.1, -0.2, 0.75, 0.3]])
    inverse = copy.deepcopy(snt.AffineGridWarper((3, 3), (3, 3)).inverse(name="back"))
    points = inverse(parameters).numpy()[0] - 1
    matrix = parameters.reshape(2, 3)
    regular = np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1]), axis=-1)
    np.testing.assert_allclose(points @ matrix[:, :2].T + matrix[:, 2], regular, atol=1e-12)
    with pytest.raises(snt.IncompatibleShapeError, match=r"\[batch, 6\]"):
        inverse(np.zeros((1, 7)))


def test_properties():
    warper = snt.AffineGridWarper(tf.TensorShape([3, 5]), [2, 3], Fix.no_shear_2d())
    assert (warper.source_shape, warper.output_shape, warper.n_coeff) == ((3, 5), (2, 3), 4)
    assert warper.constraints.mask == ((True, False, True), (False, True, True))
    assert warper.constraints[1] == (0, None, None)
    assert warper.psi[0].tolist() == [[-2, 0, 2, -2, 0, 2], [2] * 6]
    assert warper.psi[4:] == [2, 1]


def test_constraints_of_different_dimensions_do_not_combine():
    with pytest.raises(ValueError, match="different dimensions"):
        Fix.scale_3d(1, 1, 1) & Fix.no_shear_2d()
