"""Combined constraints and grids with three axes, in `sestet` and in `sonnet1`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sestet as snt
from sestet import sonnet1
from tests.defaults.support import normal

IDENTITY = np.eye(3, 4, dtype=np.float32).reshape(1, 12)
SHAPE = (2, 3, 4)
MASKS = st.lists(st.booleans(), min_size=6, max_size=6).map(lambda x: np.reshape(x, (2, 3)))


@settings(max_examples=25)
@given(MASKS, MASKS)
def test_combined_constraints_fix_what_either_does(first, second):
    values = np.array([[1, 0, 0], [0, 2, 0.5]])
    a, b = (snt.AffineWarpConstraints(np.where(x, values, None)) for x in (first, second))
    expected = tuple(map(tuple, np.where(first | second, values, None)))
    assert (a & b).constraints == b.combine_with(a).constraints == expected


def test_the_old_constraints_free_the_zeros_on_the_left():
    fix = sonnet1.AffineWarpConstraints
    assert (fix.no_shear_2d() & fix.scale_2d(1, 1)).num_free_params == 4
    assert (fix.scale_2d(1, 1) & fix.no_shear_2d()).num_free_params == 2
    assert (fix.scale_2d(1, 1) & fix.no_shear_2d() & fix.translation_2d(1)).num_free_params == 3
    assert type(sonnet1.AffineGridWarper((2, 2), (2, 2)).constraints) is fix


def test_a_volume_asks_for_its_order():
    with pytest.raises(ValueError, match=r"grid_order='zyx'.*grid_order='yxz'"):
        snt.AffineGridWarper(SHAPE, SHAPE)
    with pytest.raises(ValueError, match="must be 'zyx' or 'yxz'"):
        snt.AffineGridWarper(SHAPE, SHAPE, grid_order="xyz")


def test_a_warped_volume_is_indexed_by_z_y_and_x(mode):
    matrix, last = normal(3, 4), np.array(SHAPE[::-1]) - 1
    points = 2 * np.stack(np.indices(SHAPE)[::-1], -1) / last - 1
    expected = (points @ matrix[:, :3].T + matrix[:, 3] + 1) * last / 2
    warper = snt.AffineGridWarper(SHAPE, SHAPE, grid_order="zyx")
    assert_allclose(mode.run(warper, matrix.reshape(1, 12))[0], expected, atol=1e-5)


@pytest.mark.parametrize(("library", "options"), [(snt, {"grid_order": "yxz"}), (sonnet1, {})])
def test_the_other_order_has_y_slowest_and_z_fastest(library, options):
    grid = library.AffineGridWarper(SHAPE, SHAPE, **options)(IDENTITY)
    expected = [(x, y, z) for y in range(3) for x in range(4) for z in range(2)]
    assert_allclose(np.reshape(grid, (-1, 3)), expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 4), (1, 3, 4)])
def test_one_plane_of_a_volume_needs_no_order(shape):
    grid = snt.AffineGridWarper(SHAPE, shape)(IDENTITY)
    expected = [(x, y) for y in range(3) for x in range(4)]
    assert_allclose(np.reshape(grid, (-1, 3))[:, :2], expected, atol=1e-6)
