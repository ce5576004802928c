"""The grid warpers, and `resampler` against the one that TensorFlow 1 had in contrib."""

import functools

import numpy as np
import tensorflow.compat.v1 as tf

from tests.parity.pieces import IMAGE


def resample(snt, data, warp):
    if hasattr(snt, "resampler"):
        return snt.resampler(data, warp)
    from tensorflow.contrib import resampler

    return resampler.resampler(data, warp)


def define(snt, case):
    fix = snt.AffineWarpConstraints

    def warper(name, source, output, constraints, count, inverse=False):
        def make():
            module = snt.AffineGridWarper(source, output, constraints, name="warper")
            return module.inverse() if inverse else module

        case(name, make, [(2, count)], modes=["graph", "eager", "xla"][: 2 + inverse])

    warper("line", [5], [3], None, 2)
    warper("line_in_plane", (7, 6), (4,), None, 6)
    warper("single_row", (7, 6), (1, 3), None, 6)
    warper("plane_in_volume", (3, 5, 9), (2, 3), fix.no_constraints(3), 12)
    warper("volume", (3, 5, 9), (2, 3, 4), fix.scale_3d(z=2) & fix.no_shear_3d(), 5)
    warper("translated_volume", (3, 5, 9), (2, 2, 2), fix.translation_3d(1, None, 0.5), 10)
    warper("shear", (7, 6), (3, 4), fix.shear_2d(0.5, -1).combine_with(fix.scale_2d(y=2)), 3)
    warper("fixed_row", (7, 6), (3, 4), [[2, 1, 0.5], [None] * 3], 3)
    warper("inverse", (7, 6), (3, 4), None, 6, inverse=True)
    warper("inverse_of_shift", (7, 6), (3, 4), [[2, 1, None], [0, 3, None]], 2, inverse=True)
    warper("inverse_of_linear", (7, 6), (3, 4), fix.translation_2d(0.5, 0), 4, inverse=True)

    def sampling(name, warp):
        case(name, tuple, [IMAGE, warp], lambda _, data, warp: resample(snt, data, warp))

    edges = np.float32([-1.5, -1, -0.5, 0, 2, 2.25, 5, 5.5, 6, 6.5, 7, 9])
    sampling("resampler_at_edges", np.stack([np.stack(np.meshgrid(edges, edges), -1)] * 2))
    sampling("resampler_of_one_point", np.float32([[1.5, 2.25], [4.75, 0.5]]))
    case(
        "transformer",
        lambda: snt.AffineGridWarper((7, 6), (3, 4)),
        [IMAGE, (2, 6)],
        lambda warp, data, parameters: resample(snt, data, warp(parameters / 2)),
    )


def define_misuses(snt, misuse):
    fix = snt.AffineWarpConstraints
    warper = functools.partial(snt.AffineGridWarper, (7, 6), (3, 4))
    misuse("constraints_flat", lambda: fix([1, 2]))
    misuse("constraints_square", lambda: fix([[1, 2], [1, 2]]))
    misuse("constraints_clash", lambda: fix.scale_2d(0, 3) & fix.scale_2d(1))
    misuse("constraints_number", lambda: warper(3))
    misuse("constraints_of_volume", lambda: warper(fix.no_shear_3d()))
    misuse("constraints_complete", lambda: warper([[1, 0, 0], [0, 1, 0]]))
    misuse("source_number", lambda: snt.AffineGridWarper(3, (2, 3)))
    misuse("output_of_more_axes", lambda: snt.AffineGridWarper((3, 5), (2, 3, 4)))
    misuse("input_size", lambda: warper()(tf.zeros([2, 5])))
    misuse("input_rank", lambda: warper()(tf.zeros([2, 6, 1])))
    misuse("input_integers", lambda: warper()(tf.zeros([2, 6], tf.int32)))
    misuse("inverse_of_line", lambda: snt.AffineGridWarper((3, 3), [3]).inverse()(tf.ones([1, 6])))
