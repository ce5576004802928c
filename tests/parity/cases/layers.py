"""Layers, convolutions and normalisation."""

import numpy as np

from tests.parity.pieces import IMAGE, SIGNAL, STEPS, VOLUME, there_and_back, with_transpose


def define(snt, case):
    def training(m, x):
        return m(x, is_training=True)

    def frozen(m, x):
        return m(x, is_training=False, test_local_stats=False)

    def attention():
        return snt.AttentiveRead(snt.Linear(1))

    ids = np.array([[0, 3, 3], [6, 1, 0]], np.int32)
    mask = np.array([[True, True, False, True], [False, True, True, False]])
    case("add_bias", snt.AddBias, [STEPS])
    case(
        "add_bias_dims",
        lambda: snt.AddBias(bias_dims=[-1]),
        [IMAGE],
        lambda m, x: m(x, multiplier=-1),
    )
    case("concat_linear", lambda: snt.ConcatLinear(4), [(3, 5), (3, 2)], lambda m, a, b: m([a, b]))
    case("batch_apply", lambda: snt.BatchApply(snt.Linear(4)), [STEPS])
    case(
        "batch_reshape",
        lambda: with_transpose(snt.BatchReshape([3, -1])),
        [IMAGE],
        lambda m, x: (m[0](x), there_and_back(m, x)),
    )
    case("flatten_trailing", lambda: snt.FlattenTrailingDimensions(2), [IMAGE])
    case("merge_dims", lambda: snt.MergeDims(1, 2), [IMAGE])
    case("slice_by_dim", lambda: snt.SliceByDim([1, 3], [2, 0], [3, 2]), [IMAGE])
    case("tile_by_dim", lambda: snt.TileByDim([0, 2], [2, 3]), [STEPS])
    case("select_input", lambda: snt.SelectInput([1, 0]), [(2, 3), (2, 4)])
    case("residual", lambda: snt.Residual(snt.Linear(5)), [(3, 5)])
    case("embed", lambda: snt.Embed(7, 16), [ids])
    case("embed_default_size", lambda: snt.Embed(100, densify_gradients=True), [ids])
    case("attentive_read", attention, [(2, 4, 3), (2, 5), mask])
    case("scale_gradient", tuple, [(3, 5)], lambda _, x: snt.scale_gradient(x, 0.25))
    case("clip_gradient", tuple, [(3, 5)], lambda _, x: snt.clip_gradient(x, -0.2, 0.3))
    case("moving_average", lambda: snt.MovingAverage(0.9), [(3,)])
    case("layer_norm", snt.LayerNorm, [STEPS])
    case("layer_norm_axis", lambda: snt.LayerNorm(axis=[1, 2], offset=False), [IMAGE])
    case(
        "batch_norm_training", lambda: snt.BatchNorm(scale=True, decay_rate=0.9), [IMAGE], training
    )
    case("batch_norm_frozen", snt.BatchNorm, [(6, 4)], frozen)
    case("batch_norm_local_stats", snt.BatchNorm, [(6, 4)], lambda m, x: m(x, is_training=False))
    case("batch_norm_fused", lambda: snt.BatchNorm(fused=True, decay_rate=0.9), [IMAGE], training)
    case(
        "batch_norm_tensor_flag",
        lambda: snt.BatchNorm(decay_rate=0.9),
        [(6, 4), np.array(True)],
        lambda m, x, flag: m(x, is_training=flag),
    )
    case(
        "batch_norm_v2_training",
        lambda: snt.BatchNormV2(scale=True, decay_rate=0.9),
        [IMAGE],
        training,
    )
    case("batch_norm_v2_frozen", snt.BatchNormV2, [SIGNAL], frozen)
    case(
        "batch_norm_v2_channels_first",
        lambda: snt.BatchNormV2("NCW", fused=False, decay_rate=0.9),
        [SIGNAL],
        training,
    )
    for padding in ("SAME", "VALID", "FULL", "CAUSAL", "REVERSE_CAUSAL"):
        case(
            "conv1d_" + padding.lower(),
            lambda p=padding: snt.Conv1D(4, 3, rate=2, padding=p),
            [SIGNAL],
        )
    case("causal_conv1d", lambda: snt.CausalConv1D(4, 2, stride=2), [SIGNAL])
    case("conv2d_strided", lambda: snt.Conv2D(4, (2, 3), stride=2, use_bias=False), [IMAGE])
    case("conv2d_mixed_padding", lambda: snt.Conv2D(4, 3, padding=("CAUSAL", "VALID")), [IMAGE])
    case("conv2d_reflect", lambda: snt.Conv2D(4, 3, padding_value="REFLECT"), [IMAGE])
    case(
        "conv2d_masked",
        lambda: snt.Conv2D(4, 3, mask=np.tril(np.ones((3, 3), np.float32))),
        [IMAGE],
    )
    case("conv3d", lambda: snt.Conv3D(3, 2, stride=(1, 2, 1)), [VOLUME])
    case("conv1d_transpose", lambda: snt.Conv1DTranspose(4, 18, 3, stride=2), [SIGNAL])
    case("conv2d_transpose", lambda: snt.Conv2DTranspose(2, kernel_shape=3, stride=2), [IMAGE])
    case(
        "conv3d_transpose",
        lambda: snt.Conv3DTranspose(2, kernel_shape=2, padding="VALID"),
        [VOLUME],
    )
    case(
        "conv2d_and_back",
        lambda: with_transpose(snt.Conv2D(4, 3, stride=2)),
        [IMAGE],
        there_and_back,
    )
    case("depthwise_conv2d", lambda: snt.DepthwiseConv2D(2, 3), [IMAGE])
    case("in_plane_conv2d", lambda: snt.InPlaneConv2D(3), [IMAGE])
    case("separable_conv1d", lambda: snt.SeparableConv1D(4, 2, 3), [SIGNAL])
    case("separable_conv2d", lambda: snt.SeparableConv2D(4, 2, 3, stride=2), [IMAGE])
    case("affine_grid_warper", lambda: snt.AffineGridWarper((7, 6), (3, 4)), [(2, 6)])
    case(
        "affine_grid_warper_no_shear",
        lambda: snt.AffineGridWarper((7, 6), (3, 4), snt.AffineWarpConstraints.no_shear_2d()),
        [(2, 4)],
    )
    case(
        "lagrange_multiplier",
        lambda: snt.Module(lambda x: x * snt.get_lagrange_multiplier([3], rate=0.5), name="dual"),
        [(3,)],
    )
