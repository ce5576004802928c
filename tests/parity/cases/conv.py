"""Every option of the convolutions, and their misuses."""

import functools

import numpy as np
import tensorflow.compat.v1 as tf

from tests.parity.pieces import IMAGE, SIGNAL, VOLUME, there_and_back, with_transpose


def doubled(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


def mask(*shape):
    return (np.arange(np.prod(shape)) % 3).reshape(shape).astype(np.float32)


def layers(snt):
    """For each class: a constructor that needs no further argument, and an input."""
    return {
        "conv1d": (functools.partial(snt.Conv1D, 2, 3), SIGNAL),
        "conv2d": (functools.partial(snt.Conv2D, 2, (3, 2)), IMAGE),
        "conv3d": (functools.partial(snt.Conv3D, 2, (2, 3, 2)), VOLUME),
        "causal": (functools.partial(snt.CausalConv1D, 2, 3), SIGNAL),
        "depthwise": (functools.partial(snt.DepthwiseConv2D, 2, (3, 2)), IMAGE),
        "in_plane": (functools.partial(snt.InPlaneConv2D, (3, 2)), IMAGE),
        "separable1d": (functools.partial(snt.SeparableConv1D, 2, 2, 3), SIGNAL),
        "separable2d": (functools.partial(snt.SeparableConv2D, 2, 2, (3, 2)), IMAGE),
        "transpose1d": (functools.partial(snt.Conv1DTranspose, 2, None, 3), SIGNAL),
        "transpose2d": (functools.partial(snt.Conv2DTranspose, 2, None, (3, 2)), IMAGE),
        "transpose3d": (functools.partial(snt.Conv3DTranspose, 2, None, (2, 3, 2)), VOLUME),
    }


def define(snt, case):
    case = functools.partial(case, modes=["graph", "eager"])
    table = layers(snt)

    def variant(kind, label, call=lambda m, x: m(x), **options):
        make, shape = table[kind]
        case(kind + "_" + label, lambda: make(**options), [shape], call)

    def with_penalties(module, x):
        keys = sorted(module.get_possible_initializer_keys(use_bias=False))
        return module(x), [module.regularizers[key](module.variables[0]) for key in keys]

    for kind, (make, _) in table.items():
        keys = make.func.get_possible_initializer_keys(use_bias=False)
        padding = {"padding": "VALID"}
        if "transpose" not in kind:
            padding = {"padding": "FULL", "padding_value": "SYMMETRIC"}
        variant(
            kind,
            "options",
            with_penalties,
            stride=1 if kind == "separable1d" else 2,  # 1.36 cannot run that one with a stride.
            use_bias=False,
            initializers={key: tf.constant_initializer(0.25) for key in keys},
            regularizers=dict.fromkeys(keys, tf.nn.l2_loss),
            custom_getter=doubled,
            name="named",
            **padding,
        )
        partitioners = {"b": tf.fixed_size_partitioner(2)}
        case(
            kind + "_partitioned",
            functools.partial(make, partitioners=partitioners),
            [table[kind][1]],
            modes=["graph"],
        )

    for kind in ("conv2d", "conv3d", "causal", "separable1d", "separable2d"):
        variant(kind, "dilated", rate=2)
    variant("conv2d", "dilated_unevenly", rate=(1, 3), padding=("SAME", "REVERSE_CAUSAL"))
    variant("conv2d", "same_among_others", stride=(3, 2), padding=("SAME", "VALID"))
    variant("conv2d", "reflect_strided", stride=2, padding_value="REFLECT")
    variant("conv2d", "stride_of_four", stride=(1, 2, 3, 1))
    variant("conv3d", "long_stride", stride=4)
    variant("conv3d", "mixed_padding", padding=("CAUSAL", "FULL", "VALID"))
    variant("conv1d", "masked", mask=mask(3))
    variant("causal", "masked", mask=mask(3, 3, 2))
    variant("conv2d", "masked_by_input", mask=mask(3, 2, 3))
    variant("conv3d", "masked", mask=mask(2, 3, 2).tolist())
    variant("transpose2d", "stride_of_four", stride=(1, 2, 3, 1))

    case("lazy_channels", lambda: snt.Conv2D(lambda: 2, 3), [IMAGE])
    case("lazy_shape", lambda: snt.Conv2DTranspose(lambda: 2, lambda: (13, 12), 3, 2), [IMAGE])
    case("transpose3d_shape", lambda: snt.Conv3DTranspose(1, (7, 9, 8), 2, 2), [VOLUME])
    case("clone", lambda: snt.Conv2D(2, 3, rate=2, padding="FULL", mask=mask(3)).clone(), [IMAGE])
    for kind in ("conv1d", "conv3d", "transpose1d", "transpose2d", "transpose3d"):
        make, shape = table[kind]
        case(
            kind + "_and_back",
            lambda make=make: with_transpose(make(stride=2, padding="VALID")),
            [shape],
            there_and_back,
        )
    # TensorFlow 1.15 cannot run other channels-first layers on a CPU, so NumPy checks those.


def define_misuses(snt, misuse):
    image = functools.partial(tf.zeros, IMAGE)
    zeros = tf.zeros_initializer()

    def on_input(name, make, shape, dtype=tf.float32):
        misuse(name, lambda: make()(tf.placeholder(dtype, shape)))

    for kind, (make, shape) in layers(snt).items():
        on_input(kind + "_rank", make, shape[1:])
        on_input(kind + "_integers", make, shape, tf.int32)
        on_input(kind + "_unknown_channels", make, (*shape[:-1], None))
        misuse(kind + "_format", functools.partial(make, data_format="NCX"))
        misuse(kind + "_key", functools.partial(make, initializers={"v": zeros}))
        misuse(kind + "_w_too_early", lambda make=make: make().w)

    conv = functools.partial(snt.Conv2D, output_channels=2, kernel_shape=3)
    deconv = functools.partial(snt.Conv2DTranspose, output_channels=2, kernel_shape=3)
    arguments = {
        "kernel_zero": {"kernel_shape": 0},
        "kernel_float": {"kernel_shape": 3.0},
        "kernel_none": {"kernel_shape": None},
        "kernel_text": {"kernel_shape": "33"},
        "kernel_long": {"kernel_shape": (3, 3, 3)},
        "stride_zero": {"stride": 0},
        "stride_long": {"stride": (1, 2, 3)},
        "padding_lower_case": {"padding": "same"},
        "padding_short": {"padding": ("SAME",)},
        "bias_key": {"use_bias": False, "regularizers": {"b": tf.nn.l2_loss}},
        "initializer_value": {"initializers": {"w": 1}},
    }
    for name, options in arguments.items():
        misuse(name, functools.partial(conv, **options))
        misuse("transpose_" + name, functools.partial(deconv, **options))
    misuse("rate_zero", lambda: conv(rate=0))
    misuse("rate_and_stride", lambda: conv(rate=(2, 1), stride=(1, 2)))
    misuse("padding_value", lambda: conv(padding_value="WRAP"))
    misuse("padding_of_mixed", lambda: conv(padding=("SAME", "FULL")).padding)
    misuse("channels_none", lambda: conv(output_channels=None)(image()))
    misuse("channels_negative", lambda: conv(output_channels=-1)(image()))
    misuse("mask_number", lambda: conv(mask=3))
    misuse("mask_integers", lambda: conv(mask=np.ones((3, 3), np.int32)))
    misuse("mask_shape", lambda: conv(mask=mask(3, 2))(image()))
    misuse("mask_broadcast", lambda: conv(mask=mask(3, 3, 1, 1))(image()))
    misuse("mask_rank", lambda: conv(mask=mask(3, 3, 3, 2, 1))(image()))
    misuse("input_too_small", lambda: conv(kernel_shape=8, padding="VALID")(image()))
    on_input("unknown_rank", conv, None)
    misuse("transpose_of_dilated", lambda: conv(rate=2).transpose())
    misuse("transpose_of_full", lambda: conv(padding="FULL").transpose())
    misuse("transpose_of_reflect", lambda: conv(padding_value="REFLECT").transpose())
    misuse("transpose_too_early", lambda: conv().transpose()(image()))
    misuse("transpose_full", lambda: deconv(padding="FULL"))
    misuse("transpose_batch_stride", lambda: deconv(stride=(2, 2, 2, 1)))
    misuse("transpose_shape_long", lambda: deconv(output_shape=(1, 2, 3)))
    misuse("transpose_lazy_shape_long", lambda: deconv(output_shape=lambda: (1, 2, 3))(image()))
    misuse("transpose_shape_too_early", lambda: deconv().output_shape)
    misuse("multiplier_zero", lambda: snt.DepthwiseConv2D(0, 3))
    misuse("multiplier_float", lambda: snt.SeparableConv2D(2, 1.5, 3))

    def called(module):
        module(image())
        return module

    misuse("no_bias", lambda: called(conv(use_bias=False)).b)
    misuse("other_channels", lambda: called(conv())(tf.zeros([1, 5, 5, 4])))
    misuse("other_dtype", lambda: called(conv())(image(tf.float64)))
