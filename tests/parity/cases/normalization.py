"""The options of the normalisation layers, and their misuses."""

import numpy as np
import tensorflow.compat.v1 as tf

from tests.parity.pieces import IMAGE, SIGNAL, STEPS, VOLUME

ROWS = (6, 4)
PLAIN = ["graph", "eager"]
YES, NO = np.array(True), np.array(False)


def training(norm, x):
    return norm(x, is_training=True)


def frozen(norm, x):
    return norm(x, is_training=False, test_local_stats=False)


def fed_flags(norm, x, *flags):
    """Hides the flags' values, which a graph would otherwise know while it is built."""
    if not tf.executing_eagerly():
        flags = [tf.placeholder_with_default(flag, []) for flag in flags]
    return norm(x, *flags)


def typed(shape, dtype):
    return np.random.RandomState(0).normal(size=shape).astype(dtype)


def weight_options(*keys):
    return {
        "initializers": {key: tf.constant_initializer(2.0 + i) for i, key in enumerate(keys)},
        "partitioners": {"gamma": tf.fixed_size_partitioner(1)},
        "regularizers": {"beta": tf.nn.l2_loss},
    }


def define(snt, case):
    def add(name, cls, options, inputs, call=lambda m, x: m(x), modes=PLAIN):
        case(name, lambda: cls(**options), inputs, call, modes=modes)

    layer = snt.LayerNorm
    add("layer_last_axis", layer, {"axis": -1, "eps": 0.5, "name": "ln"}, [STEPS])
    add("layer_no_scale", layer, {"axis": (1,), "scale": False}, [STEPS])
    add("layer_weights", layer, weight_options("gamma", "beta"), [ROWS])
    for dtype in ("float16", "float64"):
        add("layer_" + dtype, layer, {}, [typed(ROWS, dtype)])

    every_key = weight_options("gamma", "beta", "moving_mean", "moving_variance")
    for prefix, cls in (("v1_", snt.BatchNorm), ("v2_", snt.BatchNormV2)):

        def both(name, options, *rest, prefix=prefix, cls=cls, **more):
            add(prefix + name, cls, dict({"decay_rate": 0.6}, **options), *rest, **more)

        both("weights", dict(every_key, scale=True, name="bn"), [ROWS], training)
        both("bare", {"offset": False, "eps": 0.3, "fused": False}, [SIGNAL], training)
        both("fused_bare", {"offset": False, "eps": 0.0, "fused": True}, [IMAGE], training)
        both("fused_frozen", {"scale": True, "fused": True}, [IMAGE], frozen)
        both("updates_at_once", {"update_ops_collection": None}, [ROWS], training)
        both("updates_later", {"update_ops_collection": "update_ops"}, [ROWS], training)
        both("float64", {"fused": False}, [typed(ROWS, "float64")], training)
        # Not in training, where Sonnet 1.36 took these statistics in float16.
        both("float16", {"fused": False, "scale": True}, [typed(ROWS, "float16")], frozen)
        both("fused_float16", {"fused": True}, [typed(IMAGE, "float16")], training)
        both("fed_training", {}, [ROWS, YES, NO], fed_flags, modes=["graph", "xla"])
        both("fed_local_stats", {}, [ROWS, NO, YES], fed_flags, modes=["graph", "eager"])
        both("fed_frozen", {}, [ROWS, NO, NO], fed_flags, modes=["graph", "function"])

    add("v1_axis", snt.BatchNorm, {"axis": [0, 2], "decay_rate": 0.6}, [IMAGE], training)
    add("v1_vector", snt.BatchNorm, {"decay_rate": 0.6}, [(4,)], frozen)
    for name, shape in (("NC", ROWS), ("NWC", SIGNAL), ("NDHWC", VOLUME)):
        add(
            "v2_" + name,
            snt.BatchNormV2,
            {"data_format": name, "decay_rate": 0.6},
            [shape],
            training,
        )
    for name, shape in (("NCHW", IMAGE), ("NCDHW", VOLUME)):
        options = {"data_format": name, "decay_rate": 0.6, "fused": False}
        add("v2_" + name, snt.BatchNormV2, options, [shape], training)
    add("average_local", snt.MovingAverage, {"decay": 0.3, "local": True, "name": "m"}, [STEPS])


def define_misuses(snt, misuse):
    def x(*shape):
        return tf.placeholder(tf.float32, shape)

    def unknown():
        return tf.placeholder(tf.float32)

    def integers():
        return tf.zeros([2, 3], tf.int32)

    def called(module, *inputs, **flags):
        for each in inputs:
            module(each, **flags)
        return module

    layer = snt.LayerNorm
    misuse("layer_vector", lambda: layer()(x(3)))
    misuse("layer_unknown_rank", lambda: layer()(unknown()))
    misuse("layer_unknown_size", lambda: layer()(x(2, None)))
    misuse("layer_integers", lambda: layer()(integers()))
    misuse("layer_float_axis", lambda: layer(axis=[1.0]))
    misuse("layer_axis_too_large", lambda: layer(axis=2)(x(2, 3)))
    misuse("layer_key", lambda: layer(initializers={"w": tf.zeros_initializer()}))
    misuse("layer_other_size", lambda: called(layer(), x(2, 3), x(2, 4)))
    misuse("layer_gamma_early", lambda: layer().gamma)

    for prefix, cls in (("v1_", snt.BatchNorm), ("v2_", snt.BatchNormV2)):

        def both(name, snippet, prefix=prefix, cls=cls):
            misuse(prefix + name, lambda: snippet(cls))

        both("unknown_rank", lambda cls: cls()(unknown(), True))
        both("unknown_channels", lambda cls: cls()(x(2, None), True))
        both("integers", lambda cls: cls()(integers(), True))
        both("no_flag", lambda cls: cls()(x(2, 3)))
        both("flag_none", lambda cls: cls()(x(2, 3), None))
        both("flag_float", lambda cls: cls()(x(2, 3), x()))
        both("other_size", lambda cls: called(cls(), x(2, 3), x(2, 4), is_training=True))
        both("other_rank", lambda cls: called(cls(), x(2, 3), x(2, 4, 3), is_training=True))
        both("regularized_mean", lambda cls: cls(regularizers={"moving_mean": tf.nn.l2_loss}))
        both("partitioned_mean", lambda cls: cls(partitioners={"moving_mean": len}))
        both("initializer_value", lambda cls: cls(initializers={"beta": 0.0}))
        both("mean_early", lambda cls: cls().moving_mean)
        both("no_gamma", lambda cls: called(cls(fused=False), x(2, 3), is_training=True).gamma)

    for name, axis in (("number", 0), ("empty", []), ("negative", [-1]), ("too_large", [2])):
        misuse("v1_axis_" + name, lambda axis=axis: snt.BatchNorm(axis)(x(2, 3), True))
    misuse("v1_fused_rank", lambda: snt.BatchNorm(fused=True)(x(2, 3), True))
    misuse("v1_fused_axis", lambda: snt.BatchNorm([0], fused=True)(x(*IMAGE), True))
    misuse("v2_format", lambda: snt.BatchNormV2("CHW"))
    misuse("v2_format_rank", lambda: snt.BatchNormV2("NCHW")(x(2, 3), True))
    misuse("v2_vector", lambda: snt.BatchNormV2()(x(3), True))

    misuse("average_decay", lambda: snt.MovingAverage(1.5))
    misuse("average_unknown_size", lambda: snt.MovingAverage()(x(None)))
    misuse("average_integers", lambda: snt.MovingAverage()(integers()))
    misuse("average_other_size", lambda: called(snt.MovingAverage(), x(2), x(3)))
