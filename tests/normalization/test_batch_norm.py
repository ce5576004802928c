"""Batch normalisation against NumPy, in the situations that the recorded cases leave out."""

import copy

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

v1 = tf.compat.v1
ROWS = np.random.default_rng(0).normal(1.0, 2.0, (6, 3)).astype(np.float32)
BOTH = pytest.mark.parametrize("cls", [snt.BatchNorm, snt.BatchNormV2])


def normalized(x, axis=0, eps=1e-3):
    x = x.astype(np.float64)
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def moving(mode, norm):
    return [each.ravel() for each in mode.evaluate([norm.moving_mean, norm.moving_variance])]


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(tf.float16, 2e-3), (tf.bfloat16, 2e-2), (tf.float32, 1e-5), (tf.float64, 1e-12)],
)
def test_large_inputs_of_every_float_type(dtype, tolerance, fused):
    x = (300 * np.sign(ROWS)).astype(dtype.as_numpy_dtype)
    norm = snt.BatchNormV2(decay_rate=0.0, fused=fused, scale=True)
    trained, tested = norm(x, is_training=True), norm(x, is_training=False)

    wide = x.astype(np.float64)
    variance = wide.var(0, ddof=int(fused))
    assert trained.dtype == tested.dtype == dtype
    assert norm.moving_mean.dtype == (tf.float64 if dtype == tf.float64 else tf.float32)
    np.testing.assert_allclose(norm.moving_variance[0], variance, rtol=1e-6)
    np.testing.assert_allclose(tf.cast(trained, tf.float64), normalized(x), atol=tolerance)
    expected = (wide - wide.mean(0)) / np.sqrt(variance + 1e-3)
    np.testing.assert_allclose(tf.cast(tested, tf.float64), expected, atol=tolerance)


def test_the_first_version_does_not_overflow_in_float16():
    x = (300 * np.sign(ROWS)).astype(np.float16)
    np.testing.assert_allclose(snt.BatchNorm()(x, True), normalized(x), atol=2e-3)


@in_modes("eager", "xla")
@pytest.mark.parametrize("data_format", ["NCW", "NCHW", "NCDHW"])
def test_fused_channels_first(mode, data_format):
    rank = len(data_format)
    x = np.random.default_rng(1).normal(size=(2, 3, 4, 2, 5)[:rank]).astype(np.float32)
    axis = (0, *range(2, rank))
    norm = snt.BatchNormV2(data_format, decay_rate=0.0)
    outputs = mode.run(lambda x: norm(x, True), x, unknown_batch=True)
    np.testing.assert_allclose(outputs, normalized(x, axis), atol=1e-5)
    assert norm.beta.shape == (1, 3, 1, 1, 1)[:rank]
    np.testing.assert_allclose(moving(mode, norm), [x.mean(axis), x.var(axis, ddof=1)], atol=1e-5)


def test_the_first_version_fuses_channels_first():
    x = ROWS.reshape(2, 3, 3, 1)
    outputs = snt.BatchNorm([0, 2, 3], fused=True)(x, True)
    np.testing.assert_allclose(outputs, normalized(x, (0, 2, 3)), atol=1e-5)


@pytest.mark.parametrize("fused", [False, True])
def test_one_model_trains_and_evaluates_by_a_tensor_flag(mode, fused):
    norm = snt.BatchNormV2(decay_rate=0.5, fused=fused)
    step = mode.compile(norm, unknown_batch=True)
    np.testing.assert_allclose(step(ROWS, True), normalized(ROWS), atol=1e-5)
    mean, variance = ROWS.mean(0) / 2, (1 + ROWS.var(0, ddof=int(fused))) / 2
    expected = (ROWS[:2] - mean) / np.sqrt(variance + 1e-3)
    np.testing.assert_allclose(step(ROWS[:2], False), expected, atol=1e-5)
    np.testing.assert_allclose(moving(mode, norm), [mean, variance], rtol=1e-5)


@BOTH
@in_modes("eager", "function")
def test_an_empty_batch_leaves_the_statistics_alone(mode, cls):
    norm = cls(decay_rate=0.5)
    assert mode.run(lambda x: norm(x, True), ROWS[:0], unknown_batch=True).shape == (0, 3)
    np.testing.assert_array_equal(moving(mode, norm), [[0, 0, 0], [1, 1, 1]])


@in_modes("graph")
def test_deferred_updates_wait_in_their_collection(mode):
    norm = snt.BatchNorm(decay_rate=0.0, update_ops_collection="later")
    mode.evaluate(norm(ROWS, True))
    np.testing.assert_array_equal(moving(mode, norm)[0], 0)
    mode.evaluate(v1.get_collection("later"))
    np.testing.assert_allclose(moving(mode, norm)[0], ROWS.mean(0), rtol=1e-5)
    assert v1.moving_average_variables() == [norm.moving_mean, norm.moving_variance]


def three_steps_in_a_loop(norm, x, flag=True):
    def body(step, total):
        return step + 1, total + norm(x, is_training=flag)

    start = 0, tf.zeros_like(x)
    return tf.while_loop(lambda step, _: step < 3, body, start, parallel_iterations=1)[1]


def test_updates_run_inside_a_loop(mode):
    norm = snt.BatchNorm(decay_rate=0.5)
    total = mode.run(lambda x: three_steps_in_a_loop(norm, x), ROWS)
    np.testing.assert_allclose(total, 3 * normalized(ROWS), atol=1e-5)
    np.testing.assert_allclose(moving(mode, norm)[0], ROWS.mean(0) * 7 / 8, rtol=1e-5)


@BOTH
@in_modes("graph")
def test_updates_run_inside_an_old_loop_with_reference_variables(mode, cls):
    v1.disable_control_flow_v2()
    try:
        with v1.variable_scope("old", use_resource=False):
            norm = cls(decay_rate=0.5)
        mode.run(lambda x, flag: three_steps_in_a_loop(norm, x, flag), ROWS, True)
    finally:
        v1.enable_control_flow_v2()
    assert norm.variables[0].dtype != norm.variables[0].dtype.base_dtype
    np.testing.assert_allclose(moving(mode, norm)[0], ROWS.mean(0) * 7 / 8, rtol=1e-5)


@pytest.mark.parametrize("fused", [False, True])
def test_the_rate_and_eps_may_be_tensors(fused):
    norm = snt.BatchNormV2(decay_rate=tf.Variable(0.25), eps=tf.constant(2.0), fused=fused)
    np.testing.assert_allclose(norm(ROWS, np.array(True)), normalized(ROWS, eps=2), atol=1e-5)
    np.testing.assert_allclose(norm.moving_mean[0], ROWS.mean(0) * 0.75, rtol=1e-5)


def test_statistics_move_behind_a_getter_and_a_partitioner():
    def shifted(getter, *args, **kwargs):
        return tf.convert_to_tensor(getter(*args, **kwargs)) + 10.0

    with v1.variable_scope("a", custom_getter=shifted, partitioner=v1.fixed_size_partitioner(2)):
        norm = snt.BatchNormV2(decay_rate=0.5)
    norm(ROWS, is_training=True)
    parts = [v for v in norm.variables if "moving_mean" in v.name]
    np.testing.assert_allclose(np.concatenate(parts), ROWS.mean(0) / 2, rtol=1e-5)


def test_a_subclass_sees_and_reuses_the_statistics():
    class Recording(snt.BatchNorm):
        def _build_statistics(self, input_batch, axis, use_batch_stats, stat_dtype):
            self.seen = super()._build_statistics(input_batch, axis, use_batch_stats, stat_dtype)
            return self.seen

    norm = Recording()
    outputs = norm(ROWS, is_training=True)
    again = tf.nn.batch_normalization(ROWS, *norm.seen, norm._beta, norm._gamma, norm._eps)
    np.testing.assert_allclose(again, normalized(ROWS), atol=1e-5)
    np.testing.assert_allclose(outputs, again)


def test_overridden_statistics_count_in_fused_mode():
    class Fixed(snt.BatchNormV2):
        def _build_statistics(self, input_batch, use_batch_stats, stat_dtype):
            super()._build_statistics(input_batch, use_batch_stats, stat_dtype)
            return tf.ones([3]), tf.fill([3], 3.0)

    np.testing.assert_allclose(Fixed(eps=1.0)(ROWS, True), (ROWS - 1) / 2, atol=1e-6)


def test_a_refused_input_leaves_the_module_usable():
    norm = snt.BatchNormV2()
    with pytest.raises(TypeError, match="batch_norm: is_training must be"):
        norm(ROWS[None], is_training=tf.constant([True, False]))
    np.testing.assert_allclose(norm(ROWS, True), normalized(ROWS), atol=1e-5)


@BOTH
def test_a_copy_keeps_its_own_statistics(cls):
    norm = cls(decay_rate=0.5)
    norm(ROWS, True)
    twin = copy.deepcopy(norm)
    twin(ROWS, True)
    np.testing.assert_allclose(norm.moving_mean[0], ROWS.mean(0) / 2, rtol=1e-5)
    np.testing.assert_allclose(twin.moving_mean[0], ROWS.mean(0) * 3 / 4, rtol=1e-5)
