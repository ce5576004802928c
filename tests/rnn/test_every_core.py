"""What holds for all cores."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import sestet as snt
from tests.support import Mode

tf1 = tf.compat.v1

# How to make each core, and the shape of one example's input.
CORES = {
    "vanilla": (lambda: snt.VanillaRNN(3), [4]),
    "lstm": (
        lambda: snt.LSTM(
            3, use_peepholes=True, output_peephole="gate", cell_clip_value=2.0, projection_size=2
        ),
        [4],
    ),
    "block": (lambda: snt.LSTMBlockCell(3, cell_clip=2.0), [4]),
    "batch_norm": (lambda: snt.BatchNormLSTM(3).with_batch_norm_control(False, False), [4]),
    "conv": (
        lambda: snt.Conv1DLSTM(
            input_shape=(4, 2), output_channels=2, kernel_shape=2, use_layer_norm=True
        ),
        [4, 2],
    ),
    "highway": (lambda: snt.highway_core_with_recurrent_dropout(3, 1, 1.0)[0], [4]),
    "zoneout": (lambda: snt.lstm_with_zoneout(3)[1], [4]),
    "deep": (lambda: snt.DeepRNN([snt.ResidualCore(snt.GRU(4)), snt.RelationalMemory(2, 3)]), [4]),
    "skip": (lambda: snt.SkipConnectionCore(snt.ModelRNN(snt.Linear(2)), [4]), [4]),
    "act": (lambda: snt.ACTCore(snt.VanillaRNN(3), 2, 0.9, tf.identity, max_steps=3), [4]),
}


@pytest.fixture(params=CORES)
def example(request):
    make, shape = CORES[request.param]
    return make, np.random.default_rng(0).normal(size=(2, 3, *shape)).astype(np.float32)


@pytest.fixture
def old_graph():
    """A graph as Sonnet 1 programs have it: reference variables, old loops and `Dimension`s."""
    tf1.disable_control_flow_v2()
    tf1.disable_v2_tensorshape()
    try:
        with Mode("graph") as mode, tf1.variable_scope("old", use_resource=False):
            yield mode
    finally:
        tf1.enable_v2_tensorshape()
        tf1.enable_control_flow_v2()


def assert_all_close(got, want):
    for actual, expected in zip(tf.nest.flatten(got), tf.nest.flatten(want), strict=True):
        assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64], ids=repr)
def test_numpy_inputs_of_each_float_type_give_the_stated_sizes(example, dtype):
    make, xs = example
    core = make()
    state = tf.nest.map_structure(np.asarray, core.initial_state(3, dtype))
    results = tf.nest.flatten(core(xs[0].astype(dtype.as_numpy_dtype), state))
    sizes = tf.nest.flatten((core.output_size, core.state_size))
    for result, size in zip(results, sizes, strict=True):
        assert (result.dtype, result.shape) == (dtype, [3, *tf.TensorShape(size)])
        assert np.isfinite(tf.cast(result, tf.float32)).all()


def test_dynamic_rnn_agrees_with_dynamic_unroll_on_an_unknown_batch(example, old_graph):
    make, xs = example
    core = make()

    def both(batch_major, lengths):
        xs = tf.experimental.numpy.swapaxes(batch_major, 0, 1)
        start = core.initial_state(tf.shape(lengths)[0])
        theirs = tf1.nn.dynamic_rnn(core, xs, lengths, start, time_major=True)
        return snt.dynamic_unroll(core, xs, start, lengths), theirs

    lengths = np.int32([2, 0, 1])
    assert_all_close(*old_graph.run(both, xs.swapaxes(0, 1), lengths, unknown_batch=True))


def test_a_checkpoint_restores_before_the_first_call(example, tmp_path):
    make, xs = example
    core, twin = make(), make()
    start = tf.nest.map_structure(lambda leaf: leaf + 0.5, core.initial_state(3))
    want = core(xs[0], start)
    status = tf.train.Checkpoint(twin).read(tf.train.Checkpoint(core).write(tmp_path / "core"))
    assert_all_close(twin(xs[0], start), want)
    status.assert_consumed()
