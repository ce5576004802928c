"""Every option of the convolutional networks, and their misuses."""

import functools

import tensorflow.compat.v1 as tf

from tests.parity.pieces import IMAGE, there_and_back, with_transpose

SMALL = (2, 17, 17, 1)


def doubled(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


def convnet(snt, **options):
    layout = {"kernel_shapes": [3, (2, 1)], "strides": [2, 1], "paddings": ["SAME", "VALID"]}
    return snt.nets.ConvNet2D(**{"output_channels": [3, 2], **layout, **options})


def deconvnet(snt, output_shapes=((13, 12), None), **options):
    return snt.nets.ConvNet2DTranspose([3, 2], output_shapes, [3], [2, 1], ["SAME"], **options)


def define(snt, case):
    case = functools.partial(case, modes=["graph", "eager"])
    weights = {
        "initializers": {"w": tf.constant_initializer(0.25), "b": tf.ones_initializer()},
        "regularizers": {"w": tf.nn.l2_loss},
    }
    partitioned = {"partitioners": {"b": tf.fixed_size_partitioner(2)}}

    def training(net, x):
        return net(x, is_training=True)

    def testing(net, x):
        return net(x, is_training=False, test_local_stats=False)

    variants = {
        "options": dict(weights, activation=tf.tanh, custom_getter=doubled, name="named"),
        "some_biases": {"use_bias": [False, True], "activate_final": True},
        "batch_norm": {
            "use_batch_norm": True,
            "batch_norm_config": {"scale": True},
            "activate_final": True,
        },
        "layer_norm": {
            "normalization_ctor": "LayerNorm",
            "normalization_kwargs": {"axis": [1, 2]},
            "normalize_final": True,
        },
        "last_not_normalized": {
            "normalization_ctor": snt.BatchNormV2,
            "activate_final": True,
            "normalize_final": False,
        },
    }
    for prefix, make in (("convnet_", convnet), ("deconvnet_", deconvnet)):
        for name, options in variants.items():
            call = testing if name == "batch_norm" else training
            case(prefix + name, functools.partial(make, snt, **options), [IMAGE], call)
        make_partitioned = functools.partial(make, snt, **partitioned)
        case(prefix + "partitioned", make_partitioned, [IMAGE], modes=["graph"])
        case(
            prefix + "and_back",
            lambda make=make: with_transpose(
                make(snt, use_bias=[False, True], use_batch_norm=True)
            ),
            [IMAGE],
            lambda pair, x: there_and_back(pair, x, is_training=True),
        )
    case("convnet_dilated", lambda: convnet(snt, rates=[1, 2]), [IMAGE])

    def changed_transpose():
        net = convnet(snt, paddings=["SAME"])
        return net, net.transpose(
            name="decoder",
            output_channels=[5, 1],
            kernel_shapes=[2],
            strides=[1, 2],
            paddings=["SAME"],
            activation=tf.tanh,
            activate_final=True,
            normalization_ctor=snt.LayerNorm,
            normalization_kwargs={"axis": [1, 2]},
            normalize_final=True,
            use_bias=True,
            data_format="NHWC",
            custom_getter=doubled,
            **weights,
        )

    case("convnet_changed_transpose", changed_transpose, [IMAGE], there_and_back)

    large = functools.partial(case, gradients=False, modes=["graph"])
    large(
        "alexnet_batch_norm",
        lambda: snt.nets.AlexNet("MINI", True, {"scale": True}, **weights, **partitioned),
        [SMALL],
        lambda net, x: net(x, keep_prob=1.0, is_training=False, test_local_stats=False),
    )
    large(
        "alexnet_mini_batch_norm",
        lambda: snt.nets.AlexNetMini(use_batch_norm=True, name="named"),
        [SMALL],
        training,
    )
    large("alexnet_getter", lambda: snt.nets.AlexNetMini(custom_getter=doubled), [SMALL])
    large("alexnet_full", snt.nets.AlexNetFull, [(1, 195, 211, 1)])
    case("dilation_large", lambda: snt.nets.Dilation(1, model_size="large"), [(1, 6, 5, 2)])
    case("dilation_options", lambda: snt.nets.Dilation(2, name="named", **weights), [IMAGE])


def define_misuses(snt, misuse):
    nets, image = snt.nets, functools.partial(tf.zeros, IMAGE)
    arguments = {
        "channels_number": {"output_channels": 4},
        "channels_empty": {"output_channels": []},
        "kernels_number": {"kernel_shapes": 3},
        "strides_long": {"strides": [1, 1, 1]},
        "paddings_text": {"paddings": "SAME"},
        "rates_number": {"rates": 2},
        "rates_and_strides": {"rates": [2]},
        "bias_number": {"use_bias": 1},
        "activation": {"activation": None},
        "format": {"data_format": "NWC"},
        "key": {"initializers": {"v": tf.zeros_initializer()}},
        "normalization_number": {"normalization_ctor": 3},
        "normalization_name": {"normalization_ctor": "Absent"},
        "two_normalizations": {"use_batch_norm": True, "normalization_ctor": snt.LayerNorm},
        "two_configs": {"use_batch_norm": True, "normalization_kwargs": {"scale": True}},
    }
    for name, options in arguments.items():
        misuse("convnet_" + name, functools.partial(convnet, snt, **options))
    misuse("convnet_no_flag", lambda: convnet(snt, normalization_ctor=snt.BatchNormV2)(image()))
    misuse("convnet_rank", lambda: convnet(snt)(tf.zeros([2, 7, 3])))
    misuse("convnet_shape_too_early", lambda: convnet(snt).input_shape)
    misuse("transpose_of_dilated", lambda: convnet(snt, rates=[1, 2]).transpose())
    misuse("transpose_channels", lambda: convnet(snt).transpose(output_channels=[1]))
    misuse("transpose_format", lambda: convnet(snt).transpose(data_format="NWC"))
    misuse("transpose_too_early", lambda: convnet(snt).transpose().output_shapes)
    misuse("deconvnet_shapes_number", lambda: deconvnet(snt, 3))
    misuse("deconvnet_shapes_long", lambda: deconvnet(snt, [3, 3, 3]))

    def mini(shape=SMALL, use_batch_norm=False, **options):
        return nets.AlexNetMini(use_batch_norm)(tf.placeholder(tf.float32, shape), **options)

    misuse("alexnet_mode", lambda: nets.AlexNet("HUGE"))
    misuse("alexnet_key", lambda: nets.AlexNetMini(regularizers={"v": tf.nn.l2_loss}))
    misuse("alexnet_small", lambda: mini((1, 64, 16, 3)))
    misuse("alexnet_rank", lambda: mini((1, 64, 3)))
    misuse("alexnet_unknown_size", lambda: mini((1, None, None, 3)))
    misuse("alexnet_dropout_no_flag", lambda: mini(keep_prob=0.5))
    misuse("alexnet_batch_norm_no_flag", lambda: mini(use_batch_norm=True))
    misuse("alexnet_keep_nothing", lambda: mini(keep_prob=0.0, is_training=True))
    misuse("alexnet_convs_too_early", lambda: nets.AlexNetMini().conv_modules)
    misuse("alexnet_linears_too_early", lambda: nets.AlexNetMini().linear_modules)

    misuse("dilation_size", lambda: nets.Dilation(3, model_size="huge")(image()))
    misuse("dilation_channels", lambda: nets.Dilation(2)(image()))
    misuse("dilation_rank", lambda: nets.Dilation(3)(tf.zeros([1, 8, 3])))
    misuse("dilation_too_early", lambda: nets.Dilation(3).conv_modules)
    noisy = nets.noisy_identity_kernel_initializer(2)
    for name, shape in {
        "rank": [3, 4, 4],
        "oblong": [3, 5, 4, 4],
        "even": [2, 2, 4, 4],
        "channels": [3, 3, 4, 3],
    }.items():
        misuse("identity_" + name, functools.partial(nets.identity_kernel_initializer, shape))
        misuse("noisy_identity_" + name, functools.partial(noisy, shape))
