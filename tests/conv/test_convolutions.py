"""The convolutions in every mode and type, their properties, clones and transposes."""

import copy
import functools

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.layers.conv import engine
from tests.support import assert_alike, in_modes

LAYERS = {
    "conv1d": (1, functools.partial(snt.Conv1D, 2, 3, rate=2, padding_value="REFLECT")),
    "conv2d": (2, functools.partial(snt.Conv2D, 2, 3, stride=2, mask=np.tri(3))),
    "dilated2d": (2, functools.partial(snt.Conv2D, 2, 2, rate=2)),
    "conv3d": (3, functools.partial(snt.Conv3D, 2, 2, padding="FULL")),
    "sparse3d": (3, functools.partial(snt.Conv3D, 2, (1, 3, 1), stride=(4, 2, 5))),
    "causal": (1, functools.partial(snt.CausalConv1D, 2, 3)),
    "depthwise": (2, functools.partial(snt.DepthwiseConv2D, 2, 3, stride=(2, 3))),
    "in_plane": (2, functools.partial(snt.InPlaneConv2D, 3)),
    "separable1d": (1, functools.partial(snt.SeparableConv1D, 2, 2, 3, stride=2)),
    "separable2d": (2, functools.partial(snt.SeparableConv2D, 2, 2, 2, rate=2)),
    "transpose1d": (1, functools.partial(snt.Conv1DTranspose, 2, None, 3, 2)),
    "transpose2d": (2, functools.partial(snt.Conv2DTranspose, 2, None, 3, 2, "VALID")),
    "transpose3d": (3, functools.partial(snt.Conv3DTranspose, 2, None, 2, 2)),
    "sparse_transpose3d": (
        3,
        functools.partial(snt.Conv3DTranspose, 2, None, (1, 3, 1), (3, 1, 1)),
    ),
}
FORWARD = [kind for kind in LAYERS if "transpose" not in kind]
IMAGE = np.random.default_rng(0).normal(size=(2, 6, 5, 3)).astype(np.float32)


def example(rank):
    return np.random.default_rng(0).normal(size=(2, *(4, 6, 5)[-rank:], 3)).astype(np.float32)


def waves(shape, dtype, partition_info=None):
    return tf.cast(np.cos(np.arange(np.prod(shape))).reshape(shape) / 4, dtype)


def with_fixed_weights(kind, **options):
    make = LAYERS[kind][1]
    keys = make.func.get_possible_initializer_keys()
    return make(initializers=dict.fromkeys(keys, waves), **options)


def with_gradients(module, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = module(x)
    return [y, *tape.gradient(y, [x, *module.trainable_variables], y)]


@functools.cache
def expected(kind):
    """The results for channels-last float32, which other tests compare with NumPy."""
    x = tf.constant(example(LAYERS[kind][0]))
    return [each.numpy() for each in with_gradients(with_fixed_weights(kind), x)]


@pytest.fixture(params=LAYERS)
def kind(request):
    return request.param


@pytest.fixture
def wanted(kind):
    """Comes before `mode` among a test's arguments, so that it is computed eagerly."""
    return expected(kind)


def assert_close(results, wanted, tolerance):
    for result, value in zip(results, wanted, strict=True):
        error = tolerance * np.abs(value).max()
        assert_alike(np.asarray(result, np.float32), value, atol=error)


def doubled(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


@in_modes("graph", "xla")
def test_channels_first_with_an_unknown_batch(kind, wanted, mode):
    rank = LAYERS[kind][0]
    module = with_fixed_weights(kind, data_format="NC" + "DHW"[-rank:])
    x = np.moveaxis(example(rank), -1, 1)
    y, by_x, *rest = mode.run(functools.partial(with_gradients, module), x, unknown_batch=True)
    assert_close([np.moveaxis(y, 1, -1), np.moveaxis(by_x, 1, -1), *rest], wanted, 1e-5)


def test_unknown_sizes(kind, wanted):
    module, x = with_fixed_weights(kind), example(LAYERS[kind][0])
    spec = tf.TensorSpec([None] * (x.ndim - 1) + [3])
    function = tf.function(lambda x: with_gradients(module, x), autograph=False)
    traced = function.get_concrete_function(spec)
    assert traced.structured_outputs[0].shape[-1] == module.output_channels
    assert_close(traced(tf.constant(x)), wanted, 1e-5)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(tf.float16, 1e-2), (tf.bfloat16, 6e-2), (tf.float64, 1e-5)]
)
def test_float_types(kind, wanted, dtype, tolerance):
    results = with_gradients(with_fixed_weights(kind), tf.cast(example(LAYERS[kind][0]), dtype))
    assert {each.dtype for each in results} == {dtype}
    assert_close(results, wanted, tolerance)


def test_numpy_inputs_a_second_call_and_a_copy(kind, wanted):
    module, x = with_fixed_weights(kind), example(LAYERS[kind][0])
    assert_close([module(x), module(x)], [wanted[0]] * 2, 1e-5)
    twin = copy.deepcopy(module)
    module.b.assign_add(tf.ones_like(module.b))
    assert_close([twin(x), module(x)], [wanted[0], wanted[0] + 1], 1e-5)


@pytest.mark.parametrize("kind", FORWARD)
def test_clone_keeps_every_argument(kind):
    x = example(LAYERS[kind][0])
    options = {"custom_getter": doubled, "padding_value": "SYMMETRIC", "name": "original"}
    module = with_fixed_weights(kind, **options)
    clone = module.clone()
    np.testing.assert_array_equal(clone(x), module(x))
    assert (type(clone), clone.module_name) == (type(module), "original_clone")
    assert not {id(v) for v in clone.variables} & {id(v) for v in module.variables}
    assert module.clone(name="other").module_name == "other"


def test_clone_of_arguments_that_can_be_read_once():
    clone = snt.Conv2D(2, iter([3, 2]), padding=iter(["SAME", "FULL"])).clone()
    assert (clone.kernel_shape, clone.paddings) == ((3, 2), ("SAME", "FULL"))


@pytest.mark.parametrize("make", [snt.Conv2D, snt.Conv2DTranspose])
def test_transpose_keeps_every_argument(make):
    dicts = {"initializers": {"w": waves}, "regularizers": {"w": tf.reduce_sum}}
    module = make(
        4,
        kernel_shape=(3, 2),
        stride=(1, 2),
        padding="VALID",
        use_bias=False,
        data_format="NCHW",
        custom_getter=doubled,
        **dicts,
    )
    back = module.transpose()
    x = np.moveaxis(IMAGE, -1, 1)
    assert back(module(x)).shape == x.shape
    np.testing.assert_array_equal(back.w, 2 * waves(back.w.shape, tf.float32))
    assert (back.stride, back.padding, back.has_bias) == ((1, 1, 1, 2), "VALID", False)
    assert back.regularizers == dicts["regularizers"]


def test_a_transpose_follows_the_size_of_the_last_input():
    conv = snt.Conv2D(4, 3, stride=2)
    back = conv.transpose()
    for x in (IMAGE, IMAGE[:, :3, :4]):
        assert back(conv(x)).shape == x.shape


def test_the_transpose_of_unknown_sizes_takes_the_default():
    conv = snt.Conv2D(4, 3, stride=2)
    back = conv.transpose()
    function = tf.function(
        lambda x: back(conv(x)), input_signature=[tf.TensorSpec([None, None, 5, 3])]
    )
    assert function(IMAGE).shape == IMAGE.shape
    assert back.output_shape == (None, 5)


def test_a_copied_pair_does_not_follow_the_original():
    conv = snt.Conv2D(4, 3, stride=2)
    conv_copy, back_copy = copy.deepcopy((conv, conv.transpose()))
    assert back_copy(conv_copy(IMAGE)).shape == IMAGE.shape
    assert not conv.is_connected


@pytest.mark.parametrize("size", [10, 13])
def test_an_output_shape_that_cannot_fit(size):
    deconv = snt.Conv2DTranspose(2, (size, 10), 3, stride=2)
    with pytest.raises(tf.errors.InvalidArgumentError, match="from 11 to 12"):
        deconv(IMAGE)
    assert deconv(np.zeros((1, (size + 1) // 2, 5, 3), np.float32)).shape == (1, size, 10, 2)


def test_a_3d_stride_longer_than_the_kernel_starts_at_the_first_entry():
    options = {"kernel_shape": 1, "stride": 3, "initializers": {"w": tf.ones_initializer()}}
    x = tf.reshape(tf.range(6.0), [1, 1, 1, 6, 1])
    assert snt.Conv3D(1, **options)(x).numpy().ravel().tolist() == [0, 3]
    with tf.GradientTape() as tape:
        tape.watch(y := tf.ones([1, 1, 1, 2, 1]))
        back = snt.Conv3DTranspose(1, (1, 1, 6), **options)(y)
    assert tape.gradient(back, y, x).numpy().ravel().tolist() == [0, 3]


def test_properties():
    conv = snt.SeparableConv2D(4, 2, (3, 2), rate=2, padding="CAUSAL", data_format="NCHW")
    conv(IMAGE)
    assert (conv.input_shape, conv.input_channels, conv.output_channels) == (IMAGE.shape, 6, 4)
    assert (conv.kernel_shape, conv.stride, conv.rate) == ((3, 2), (1, 1, 1, 1), (2, 2))
    assert (conv.padding, conv.conv_op_padding, conv.mask) == ("CAUSAL", "VALID", None)
    assert (conv.w_dw.shape, conv.w_pw.shape) == ((3, 2, 6, conv.channel_multiplier), (1, 1, 12, 4))

    deconv = snt.Conv2DTranspose(1, kernel_shape=3, stride=2, padding="VALID")
    deconv(IMAGE)
    assert deconv.output_shape == (14, 12)
    assert snt.Conv2DTranspose(1, 7, 3).output_shape == (7, 7)
    assert snt.CausalConv1D(1, 2, padding=["CAUSAL"]).padding == "CAUSAL"


@pytest.mark.parametrize(
    "kernel",
    [
        np.array([3, 2]),
        tf.TensorShape([3, 2]),
        [6 / 2, np.int64(2)],
        [tf.compat.v1.Dimension(3), 2],
    ],
)
def test_sizes_of_any_integer_kind(kernel):
    assert snt.Conv2D(1, kernel).kernel_shape == (3, 2)


@pytest.mark.parametrize("stride", [(2, 3), (1, 1, 2, 3), (1, 2, 3, 1)])
def test_channels_first_strides(stride):
    assert snt.Conv2D(1, 3, stride, data_format="NCHW").stride == (1, 1, 2, 3)


def test_a_mask_of_tensors_and_the_stored_weight():
    one = tf.constant(1.0)
    conv = snt.Conv1D(1, 2, padding="VALID", mask=[one, 0 * one], initializers={"w": waves})
    np.testing.assert_allclose(conv(tf.constant([[[4.0], [8.0]]])), [[[1.0]]])
    assert np.all(conv.w.numpy() != 0)


def test_a_mask_made_outside_the_graph():
    conv = snt.Conv2D(1, 3, mask=np.tri(3))
    with tf.Graph().as_default():
        assert conv(IMAGE).shape == (2, 6, 5, 1)


@pytest.mark.parametrize(
    "options",
    [{"kernel_shape": 6, "padding": "VALID"}, {"kernel_shape": 11, "padding_value": "REFLECT"}],
)
def test_an_input_that_is_too_small_leaves_the_module_usable(options):
    conv = snt.Conv2D(1, name="wide", **options)
    with pytest.raises(ValueError, match=r"wide: an input of size \[6, 5\] is too small"):
        conv(IMAGE)
    assert conv(np.zeros((1, 6, 6, 4), np.float32)).shape[-1] == 1


def test_the_default_initializers_by_their_old_names():
    w = engine.create_weight_initializer([5, 5, 4])([10_000])
    assert np.abs(w).max() == pytest.approx(0.2, abs=0.005)
    np.testing.assert_array_equal(engine.create_bias_initializer([3])([3]), np.zeros(3))
