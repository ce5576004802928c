"""ConvNet2D, AlexNet and Dilation, where the recorded answers do not reach."""

import copy
import functools

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

IMAGE = np.random.default_rng(0).uniform(size=(2, 7, 6, 3)).astype(np.float32)
SMALL = np.random.default_rng(0).uniform(size=(2, 17, 17, 1)).astype(np.float32)
convnet = functools.partial(snt.nets.ConvNet2D, [4, 2], [3], [2, 1], [snt.SAME])


def zeroed(getter, *args, **kwargs):
    return 0 * getter(*args, **kwargs)


def test_convnet_properties():
    net = convnet(use_bias=[True, False], use_batch_norm=True, batch_norm_config={"scale": True})
    back = net.transpose()
    net(IMAGE, is_training=True)
    assert (net.input_shape, net.output_channels, net.rates) == (IMAGE.shape, (4, 2), (1, 1))
    assert [layer.module_name for layer in net.layers] == ["conv_2d_0", "conv_2d_1"]
    assert (back.output_channels, back.output_shapes) == ((4, 3), ((4, 3), (7, 6)))
    assert (back.kernel_shapes, back.strides, back.paddings) == ((3, 3), (1, 2), ("SAME",) * 2)
    assert (back.use_bias, back.activation) == ((False, True), tf.nn.relu)
    assert (back.activate_final, back.normalize_final) == (False, False)
    assert (back.use_batch_norm, back.normalization_ctor) == (True, snt.BatchNorm)
    assert back.batch_norm_config == back.normalization_kwargs == {"scale": True}


def test_transpose_keeps_the_getter():
    back = (net := convnet(custom_getter=zeroed)).transpose()
    np.testing.assert_array_equal(back(net(IMAGE) + 1), np.zeros_like(IMAGE))


def test_transpose_into_the_other_layout():
    back = (net := convnet()).transpose(data_format="NCHW")
    assert back(tf.transpose(net(IMAGE), [0, 3, 1, 2])).shape == (2, 3, 7, 6)


def test_channels_first_gives_the_same_numbers():
    last, first = convnet(), convnet(data_format="NCHW")
    wanted, x = last(IMAGE), np.moveaxis(IMAGE, -1, 1)
    first(x)
    for source, target in zip(last.variables, first.variables, strict=True):
        target.assign(source)
    np.testing.assert_allclose(np.moveaxis(first(x), 1, -1), wanted, atol=1e-6)


def test_a_copy_of_a_network_and_its_transpose():
    net = convnet(normalization_ctor=snt.LayerNorm, normalization_kwargs={"axis": [1, 2]})
    back = net.transpose()
    wanted = back(net(IMAGE))
    net_copy, back_copy = copy.deepcopy((net, back))
    net(IMAGE[:, :3])
    np.testing.assert_array_equal(back_copy(net_copy(IMAGE[:, :7])), wanted)


NETWORKS = {
    "convnet": (convnet, IMAGE, [4, 3, 2]),
    "alexnet": (snt.nets.AlexNetMini, SMALL, [1024]),
    "dilation": (functools.partial(snt.nets.Dilation, 1, model_size="large"), IMAGE, [7, 6, 1]),
}


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
@pytest.mark.parametrize("kind", NETWORKS)
def test_float_types_and_an_unknown_batch(kind, dtype):
    make, x, shape = NETWORKS[kind]
    net, spec = make(), tf.TensorSpec([None, *x.shape[1:]], dtype)
    traced = tf.function(lambda x: net(x), autograph=False).get_concrete_function(spec)
    assert traced.structured_outputs.shape.as_list() == [None, *shape]
    y = traced(tf.cast(x, dtype))
    assert y.dtype == dtype
    assert 0 < np.abs(tf.cast(y, tf.float32)).max() < np.inf


@in_modes("graph", "eager")
def test_alexnet_drops_units_in_training_only(mode):
    ones = {"w": tf.zeros_initializer(), "b": tf.ones_initializer()}
    net = snt.nets.AlexNetMini(initializers=ones)
    run = mode.compile(net)
    values, counts = np.unique(run(SMALL, 0.25, True), return_counts=True)
    assert values.tolist() == [0, 4]
    assert counts[1] / counts.sum() == pytest.approx(0.25, abs=0.06)
    np.testing.assert_array_equal(run(SMALL, 1.0, False), 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="keep_prob must be None or 1"):
        run(SMALL, 0.25, False)
    assert (len(net.conv_modules), len(net.linear_modules)) == (5, 2)


@pytest.mark.parametrize("size", ["basic", "large"])
def test_dilation_starts_close_to_the_identity(size):
    net = snt.nets.Dilation(3, model_size=size)
    np.testing.assert_allclose(net(IMAGE), IMAGE, atol=1e-4)
    assert [each.layers[0].rate[0] for each in net.conv_modules] == [1, 1, 2, 4, 8, 16, 1, 1]


def test_noise_surrounds_the_noisy_identity():
    w = snt.nets.noisy_identity_kernel_initializer(2, stddev=0.01)([3, 3, 20, 40]).numpy()
    own_group = np.zeros(w.shape, bool)
    own_group[1, 1, :10, :20] = own_group[1, 1, 10:, 20:] = True
    np.testing.assert_allclose(w[own_group], 2 / 40)
    assert w[~own_group].std() == pytest.approx(0.0088, rel=0.1)


@in_modes("graph")
def test_a_partitioned_identity(mode):
    conv = snt.Conv2D(
        3,
        kernel_shape=3,
        initializers={"w": snt.nets.identity_kernel_initializer},
        partitioners={"w": tf.compat.v1.fixed_size_partitioner(2)},
    )
    np.testing.assert_allclose(mode.run(conv, IMAGE), IMAGE)
