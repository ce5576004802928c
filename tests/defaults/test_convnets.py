"""What convolutions and their networks do with default arguments, and with those of `sonnet1`."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import sestet as snt
from sestet import sonnet1
from tests.defaults.support import filled, normal

IMAGES = normal(4, 5, 5, 2)
SMALL = normal(2, 17, 17, 1)
SQUARE = normal(4, 3, 2, 3) + np.float32([0, 5, 10])[:, None, None]  # 3 channels and 3 columns.


def convnet(library=snt, **options):
    return library.nets.ConvNet2D([3, 3], [1], [1], [snt.SAME], **options)


def only_norm(library=snt, **options):
    """A channels-first network whose convolution passes its three channels through."""
    return library.nets.ConvNet2D(
        *([3], [1], [1], [snt.SAME]),
        initializers={"w": snt.nets.identity_kernel_initializer},
        normalize_final=True,
        data_format="NCHW",
        **options,
    )


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-3)


@pytest.mark.parametrize(
    ("make", "x"),
    [(convnet, IMAGES), (lambda library, **x: library.nets.AlexNetMini(**x), SMALL)],
    ids=["ConvNet2D", "AlexNet"],
)
@pytest.mark.parametrize(("library", "is_alone"), [(snt, True), (sonnet1, False)])
def test_evaluation_of_an_image_depends_on_the_others_only_in_sonnet1(make, x, library, is_alone):
    net = make(library, use_batch_norm=True)
    together, alone = net(x, is_training=False), net(x[:1], is_training=False)
    assert np.allclose(together[:1], alone, atol=1e-5) == is_alone


@pytest.mark.parametrize("norm", [snt.BatchNorm, snt.BatchNormV2])
def test_a_channels_first_net_normalises_channels(mode, norm):
    net, x = only_norm(normalization_ctor=norm), SQUARE[..., :2]
    outputs = mode.run(lambda x: net(x, is_training=True), x, unknown_batch=True)
    assert_allclose(outputs, standardized(x, (0, 2, 3)), atol=1e-4)


@pytest.mark.parametrize(
    "norm",
    [
        snt.InstanceNorm,
        snt.RMSNorm,
        functools.partial(snt.GroupNorm, 3),
        lambda name: snt.BatchNorm(scale=True, name=name),
        keras.layers.BatchNormalization,
    ],
)
def test_both_layouts_give_the_same_numbers_with_any_norm(norm):
    last, first = (convnet(normalization_ctor=norm, data_format=x) for x in ("NHWC", "NCHW"))
    x = np.moveaxis(IMAGES, -1, 1)
    last(IMAGES, is_training=False), first(x, is_training=False)
    outputs = np.moveaxis(filled(first)(x, is_training=True), 1, -1)
    assert_allclose(outputs, filled(last)(IMAGES, is_training=True), atol=1e-5)


@pytest.mark.parametrize(
    ("norm", "x"),
    [
        (snt.BatchNorm, SQUARE),
        (snt.BatchNormV2, SQUARE),
        (functools.partial(snt.InstanceNorm, offset=False, scale=False), SQUARE[..., :2]),
    ],
)
def test_it_asks_if_weights_trained_by_column_would_load(norm, x):
    with pytest.raises(ValueError, match=r"normalize_by='channel'.*normalize_by='column'"):
        only_norm(normalization_ctor=norm)(x, is_training=True)


def test_it_does_not_ask_if_one_layer_tells_channels_from_columns():
    options = {"use_batch_norm": True, "normalize_final": True, "data_format": "NCHW"}
    net = snt.nets.ConvNet2D([3, 4], [1], [1], [snt.SAME], **options)
    assert_allclose(np.mean(net(SQUARE, is_training=True), (0, 2, 3)), 0, atol=1e-5)


@pytest.mark.parametrize(
    ("library", "options", "axis"),
    [
        (snt, {"normalize_by": "channel"}, (0, 2, 3)),
        (snt, {"normalize_by": "column"}, (0, 1, 2)),
        (snt, {"batch_norm_config": {"axis": [0, 2, 3]}}, (0, 2, 3)),
        (sonnet1, {}, (0, 1, 2)),
    ],
)
def test_each_meaning_of_channels_first(library, options, axis):
    net = only_norm(library, use_batch_norm=True, **options)
    assert_allclose(net(SQUARE, is_training=True), standardized(SQUARE, axis), atol=1e-4)


def test_a_keras_norm_is_told_that_it_trains():
    net = only_norm(normalization_ctor=keras.layers.BatchNormalization, normalize_by="channel")
    assert_allclose(net(SQUARE, is_training=True), standardized(SQUARE, (0, 2, 3)), atol=1e-4)


def test_a_norm_by_name_is_of_the_networks_family():
    assert convnet(normalization_ctor="LayerNorm").normalization_ctor is snt.LayerNorm
    assert convnet(sonnet1, normalization_ctor="LayerNorm").normalization_ctor is sonnet1.LayerNorm


def test_a_subclass_of_batch_norm_may_default_its_flag():
    class Frozen(snt.BatchNorm):
        def _build(self, x, is_training=False):
            return super()._build(x, is_training)

    outputs = only_norm(normalization_ctor=Frozen, normalize_by="channel")(SQUARE)
    assert_allclose(outputs, SQUARE / np.sqrt(1.001), atol=1e-5)
    with pytest.raises(ValueError, match="is_training=True"):
        convnet(normalization_ctor=functools.partial(snt.BatchNormV2))(IMAGES)


@pytest.mark.parametrize(("library", "linear"), [(snt, [1024, 1024]), (sonnet1, [])])
def test_the_layers_that_alexnet_regularizes(library, linear):
    net = library.nets.AlexNetMini(regularizers={"b": lambda b: tf.size(b, tf.int32)})
    net(SMALL)
    assert sorted(map(int, snt.regularization_losses(net))) == [48, 128, 128, 192, 192, *linear]


SCALED = {"use_batch_norm": True, "batch_norm_config": {"scale": True}}
BY_LAYER = {"normalization_ctor": "LayerNorm", "normalization_kwargs": {"axis": -1}}
OF_BATCH_NORM = {"beta", "moving_mean", "moving_variance"}


@pytest.mark.parametrize(
    ("library", "forward", "backward", "weights"),
    [
        (snt, {}, {"use_batch_norm": True}, OF_BATCH_NORM),
        (snt, {}, SCALED, {"gamma", *OF_BATCH_NORM}),
        (snt, SCALED, {"use_batch_norm": True}, {"gamma", *OF_BATCH_NORM}),
        (snt, SCALED, {"batch_norm_config": {}}, OF_BATCH_NORM),
        (snt, SCALED, {"use_batch_norm": False}, set()),
        (snt, {"normalization_ctor": "BatchNormV2"}, {"use_batch_norm": False}, set()),
        (snt, BY_LAYER, {"use_batch_norm": True}, OF_BATCH_NORM),
        (snt, BY_LAYER, {"use_batch_norm": False}, {"gamma", "beta"}),
        (sonnet1, {}, SCALED, set()),
        (sonnet1, SCALED, {"use_batch_norm": False}, {"gamma", *OF_BATCH_NORM}),
    ],
)
def test_the_normalization_of_a_transpose(library, forward, backward, weights):
    net = convnet(library, **forward)
    back = net.transpose(**backward)
    back(net(IMAGES, is_training=True), is_training=True)
    assert type(back) is library.nets.ConvNet2DTranspose
    assert {path.split("/")[1] for path in snt.variables_by_path(back)} == {"w", "b", *weights}


@pytest.mark.parametrize("library", [snt, sonnet1])
@pytest.mark.parametrize("name", ["Conv1D", "Conv2D", "Conv3D"])
def test_a_transposed_convolution_stays_in_its_family(library, name):
    back = getattr(library, name)(1, 1).transpose()
    assert type(back) is getattr(library, f"{name}Transpose")
    assert type(back.transpose()) is getattr(library, name)


WITHOUT_EFFECT = {
    "'is_trainng'": lambda x: convnet(x)(IMAGES, is_trainng=True),
    "'test_local_stat'": lambda x: convnet(x, **SCALED)(
        IMAGES, is_training=False, test_local_stat=1
    ),
    "always CAUSAL": lambda x: x.CausalConv1D(1, 3, padding=snt.VALID),
    "must be 1 for N and C": lambda x: x.Conv2D(1, 3, stride=[2, 2, 1, 1]),
    "3 flags for 2 layers": lambda x: convnet(x, use_bias=[True, True, False]),
    "go in normalization_kwargs": lambda x: convnet(x, **BY_LAYER, batch_norm_config={"eps": 1}),
    "needs a normalization_ctor": lambda x: convnet(x, normalization_kwargs={"axis": -1}),
    "needs use_batch_norm": lambda x: convnet(x).transpose(batch_norm_config={"eps": 1}),
    "alex_net_mini: batch_norm_config": lambda x: x.nets.AlexNetMini(batch_norm_config={"eps": 1}),
}


@pytest.mark.parametrize("complaint", WITHOUT_EFFECT)
def test_an_argument_without_an_effect_is_refused_except_in_sonnet1(complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        WITHOUT_EFFECT[complaint](snt)
    WITHOUT_EFFECT[complaint](sonnet1)


def test_a_stack_keeps_other_layers_keywords_from_the_network():
    net = convnet()
    stack = snt.Sequential([net, lambda x, factor: factor * x])
    assert_allclose(stack(IMAGES, factor=2.0, is_training=True), 2 * net(IMAGES))
    assert snt.supports_kwargs(convnet(sonnet1), "factor") == "maybe_supported"


def test_a_channels_first_net_under_transform():
    x = SQUARE[..., :2]
    pure = snt.transform(lambda x: only_norm(use_batch_norm=True)(x, is_training=True))
    outputs, _ = pure.apply(*pure.init(0, x), 0, x)
    assert_allclose(outputs, standardized(x, (0, 2, 3)), atol=1e-4)
