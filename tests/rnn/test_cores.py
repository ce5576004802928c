"""What the recorded answers cannot show: randomness, new abilities and corrected faults."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet.rnn import conv_lstm, dropout, wrappers
from tests.support import in_modes

tf1 = tf.compat.v1


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_a_core_must_state_its_sizes():
    class Sizeless(snt.RNNCore):
        def _build(self, inputs, state):
            return inputs, state

    for size in ("state_size", "output_size"):
        with pytest.raises(NotImplementedError, match=f"Sizeless must define the property {size}"):
            getattr(Sizeless(), size)


@pytest.mark.parametrize(
    ("make", "state", "error", "message"),
    [
        (snt.LSTM, np.zeros((2, 2), np.float32), TypeError, r"a tuple \(hidden, cell\)"),
        (snt.LSTM, (normal(2, 2), normal(2, 1)), ValueError, r"cell state must have shape \[2, 2"),
        (snt.LSTM, (normal(1, 2), normal(2, 2)), ValueError, "hidden state must have shape"),
        (snt.GRU, None, TypeError, "initial_state"),
        (snt.GRU, normal(3, 2), ValueError, r"gru: .* but has \[3, 2\]"),
    ],
)
def test_a_wrong_state_is_refused_eagerly_and_leaves_the_core_usable(make, state, error, message):
    core = make(2)
    with pytest.raises(error, match=message):
        core(normal(2, 5), state)
    assert core(normal(2, 3), core.initial_state(2))[0].shape == [2, 2]


@pytest.mark.parametrize("make", [snt.GRU, snt.VanillaRNN])
def test_one_state_may_serve_a_whole_batch_but_another_batch_may_not(make):
    core, x, state = make(2), normal(3, 4), normal(1, 2)
    assert_allclose(core(x, state)[0], core(x, state.repeat(3, 0))[0], atol=1e-6)
    with pytest.raises(ValueError, match="must have shape"):
        core(x, normal(2, 2))


def test_options_can_be_read():
    core = snt.LSTM(2, use_peepholes=True, output_peephole="gate")
    assert (core.use_peepholes, core.use_layer_norm) == (True, False)
    assert snt.LSTMBlockCell(2).initial_state(1, tf.float64).dtype == tf.float64
    rnn = snt.BidirectionalRNN(snt.GRU(2), core, backward_order="time")
    assert (rnn.output_size, rnn.state_size) == (([2], [2]), ([2], ([2], [2])))

    vanilla = snt.VanillaRNN(2)
    vanilla(normal(1, 3), vanilla.initial_state(1))
    assert [v.shape for v in vanilla.in_to_hidden_variables] == [[3, 2], [2]]
    assert [v.shape for v in vanilla.hidden_to_hidden_variables] == [[2, 2], [2]]


def test_a_convolutional_lstm_has_up_to_three_axes():
    core = conv_lstm.ConvLSTM(3, (2, 2, 2, 1), 4, 1)
    assert core(normal(1, 2, 2, 2, 1), core.initial_state(1))[0].shape == [1, 2, 2, 2, 4]
    assert core.convolutions["hidden"].w.shape == [1, 1, 1, 4, 16]
    assert not core.use_layer_norm
    with pytest.raises(ValueError, match="1, 2 or 3"):
        conv_lstm.ConvLSTM(4, (2, 2, 2, 2, 1), 4, 1)


def test_moving_statistics_are_those_of_all_replicas():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        core = snt.BatchNormLSTM(
            1, use_batch_norm_h=False, use_batch_norm_x=True, max_unique_stats=2
        )
    xs = normal(2, 2, 4, 3) + 5

    def step(xs):
        return snt.dynamic_unroll(core, xs, core.initial_state(4), is_training=True)

    shards = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(xs[context.replica_id_in_sync_group])
    )
    tf.function(lambda: strategy.run(step, (shards,)))()
    values = {v.name: v.numpy() for v in core.variables}
    means = (xs @ values["batch_norm_lstm/w_gates_X:0"]).mean((0, 2))
    for suffix, mean in zip(("", "_1"), means, strict=True):
        got = values[f"batch_norm_x/batch_norm{suffix}/moving_mean:0"]
        assert_allclose(got[0], 0.1 * mean, rtol=1e-3)


@in_modes("graph")
def test_dynamic_rnn_can_start_a_step_counter(mode):
    core = snt.BatchNormLSTM(2, max_unique_stats=2).with_batch_norm_control(False, False)
    _, state = mode.run(lambda xs: tf1.nn.dynamic_rnn(core, xs, dtype=tf.float32), normal(2, 3, 1))
    assert state[2] == 3


class TestNoise:
    def test_one_dropout_mask_serves_a_whole_sequence(self):
        tf.random.set_seed(0)
        train, test = snt.lstm_with_recurrent_dropout(50, keep_prob=0.8)
        xs, start = normal(2, 100, 3), train.initial_state(100)
        outputs, (state, (mask,)) = snt.dynamic_unroll(train, xs, start)
        assert_array_equal(mask, start[1][0])
        assert set(np.unique(mask)) == {0, 1.25}
        assert np.mean(mask > 0) == pytest.approx(0.8, abs=0.02)
        assert_allclose(state.hidden, outputs[-1] * mask)
        assert_allclose(outputs[0], test(xs[0], start[0])[0])
        assert np.any(mask != train.initial_state(100)[1][0])

    def test_zoneout_takes_the_old_or_the_new_value_and_the_test_core_their_mean(self):
        tf.random.set_seed(0)
        train, test = snt.lstm_with_zoneout(50, keep_prob_c=0.3, keep_prob_h=tf.constant(0.9))
        x, old = normal(100, 3), snt.LSTMState(normal(100, 50), -normal(100, 50))
        new = train._core(x, old)[1]
        parts = zip(old, new, train(x, old)[1], test(x, old)[1], (0.9, 0.3), strict=True)
        for before, after, drawn, mean, keep in parts:
            assert np.all((drawn == after) | (drawn == before))
            assert np.mean(drawn == after) == pytest.approx(keep, abs=0.02)
            assert_allclose(mean, keep * after + (1 - keep) * before, atol=1e-6)

    def test_zoneout_can_leave_a_tensor_alone(self):
        core = dropout.ZoneoutWrapper(snt.LSTM(2), snt.LSTMState(None, 0.0), is_training=True)
        output, state = core(normal(1, 3), core.initial_state(1))
        assert_array_equal(state.hidden, output)
        assert not np.any(state.cell)


class TestDeepRNN:
    def test_keywords_go_to_the_layers_that_take_them(self):
        first, last = snt.ResidualCore(snt.GRU(3)), snt.BatchNormLSTM(2)
        core = snt.DeepRNN([first, lambda x, gain: gain * x, last], skip_connections=False)
        x, state = normal(4, 3), core.zero_state(4, tf.float32)
        want = last(3 * first(x, state[0])[0], state[1], is_training=True)[0]
        for _ in range(2):
            assert_allclose(core(x, state, gain=3, is_training=True)[0], want)
        assert snt.supports_kwargs(core, "training") == "not_supported"

    def test_a_call_measures_the_output_of_a_final_function(self):
        core = snt.DeepRNN([snt.GRU(4), lambda x: x[:, :1]], skip_connections=False)
        assert core.output_size == [4]
        core(normal(2, 3), core.initial_state(2))
        assert core.output_size == [1]

    def test_skip_connections_join_different_numbers_of_channels(self):
        core = snt.DeepRNN(
            snt.Conv1DLSTM(input_shape=(5, 1), output_channels=channels, kernel_shape=1)
            for channels in (2, 4)
        )
        assert core.output_size == [5, 6]
        assert core(normal(2, 5, 1), core.initial_state(2))[0].shape == [2, 5, 6]


@in_modes("graph")
def test_bidirectional_takes_sequences_of_unknown_length_and_keywords(mode):
    rnn = snt.BidirectionalRNN(snt.GRU(2), snt.BatchNormLSTM(3), backward_order="time")

    def run(xs):
        return rnn(xs, rnn.initial_state(2), is_training=False)

    xs = normal(3, 2, 4)
    got, want = mode.run(run, xs, unknown_batch=True), mode.run(run, xs)
    tf.nest.map_structure(lambda a, b: assert_allclose(a, b, atol=1e-5), got, want)


def test_a_skip_connection_learns_its_input_shape():
    core = snt.SkipConnectionCore(snt.GRU(2))
    core(normal(1, 5), core.zero_state(1, tf.float32))
    assert core.output_size == [7]


class TestCellWrapper:
    @in_modes("graph", "eager", "function")
    def test_a_keras_cell_unrolls_and_shows_its_variables(self, mode):
        core = snt.RNNCellWrapper(tf.keras.layers.SimpleRNNCell, 2, use_bias=False, name="cell")
        xs = normal(2, 1, 3)
        outputs, _ = mode.run(
            lambda xs: snt.dynamic_unroll(core, xs, core.initial_state(1), training=False), xs
        )
        kernel, recurrent = sorted(mode.evaluate(core.trainable_variables), key=len, reverse=True)
        want = np.tanh(xs[1] @ kernel + np.tanh(xs[0] @ kernel) @ recurrent)
        assert_allclose(outputs[1], want, atol=1e-6)
        assert (core.scope_name, core.output_size) == ("cell", 2)

    def test_a_cell_class_becomes_a_core_class(self):
        core = wrappers.wrap_rnn_cell_class(tf.keras.layers.LSTMCell)(3)
        assert (core.scope_name, core.state_size) == ("lstm_cell", [3, 3])
        assert snt.supports_kwargs(core, "is_training") == "maybe_supported"
        assert snt.supports_kwargs(core, "keep_prob") == "not_supported"


class TestACT:
    @staticmethod
    def halting_at(probability, **options):
        """A core that halts with this probability at each step."""

        def fixed(getter, name, shape, dtype, **kwargs):
            logit = np.log(probability / (1 - probability))
            return tf.fill(shape, tf.constant(logit if name.endswith("/b") else 0.0, dtype))

        getter = snt.custom_getter_router({".*halting_linear": fixed}, lambda name: name)
        with tf1.variable_scope("fixed", custom_getter=getter):
            return snt.ACTCore(snt.ModelRNN(snt.Linear(2)), 1, 0.9, tf.identity, **options)

    def test_half_precision_counts_small_probabilities(self):
        core = self.halting_at(0.02)
        (_, (steps, _)), _ = core(tf.ones([1, 1], tf.bfloat16), core.zero_state(1, tf.bfloat16))
        assert float(steps[0, 0]) == pytest.approx(46, abs=1)
        assert (core.batch_size, core.dtype) == (1, tf.bfloat16)

    @in_modes("xla")
    def test_running_out_of_steps_under_xla_gives_nan(self, mode):
        core = self.halting_at(0.001)
        results = mode.run(lambda x: core(x, core.initial_state(1)), normal(1, 1))
        assert all(np.isnan(result).all() for result in tf.nest.flatten(results))

    def test_each_example_weighs_its_own_matrix_state(self):
        core = snt.ACTCore(snt.RelationalMemory(2, 3), 1, 0.9, snt.BatchFlatten(), max_steps=2)
        x = normal(2, 3)
        together, alone = core(x, core.initial_state(2))[1], core(x[1:], core.initial_state(1))[1]
        assert_allclose(together[1:], alone, atol=1e-5)


class TestRelationalMemory:
    def test_the_gates_do_not_keep_a_traced_function_alive(self):
        core = snt.RelationalMemory(2, 2, attention_mlp_layers=1)

        def step():
            core(tf.ones([1, 2]), core.initial_state(1))
            gc.collect()
            assert core.forget_gate.shape == [1, 2, 2]

        core(tf.ones([1, 2]), core.initial_state(1))
        graph = weakref.ref(tf.function(step, autograph=False).get_concrete_function().graph)
        gc.collect()
        assert graph() is None

    def test_without_gates_there_are_none_to_read(self):
        core = snt.RelationalMemory(2, 2, gate_style=None)
        core(normal(1, 2), core.initial_state(1))
        with pytest.raises(AttributeError, match="gate_style is None"):
            _ = core.input_gate

    def test_rows_need_an_axis(self):
        core = snt.RelationalMemory(2, 2)
        with pytest.raises(ValueError, match="at least 2 axes"):
            core(normal(1), core.initial_state(1), treat_input_as_matrix=True)


@in_modes("graph", "eager")
def test_the_parts_of_a_state_may_be_stacked(mode):
    core, x, stacked = snt.DeepRNN([snt.LSTM(3), snt.LSTM(3)]), normal(4, 5), normal(2, 2, 4, 3)
    expected, _ = mode.run(core, x, [tuple(layer) for layer in stacked])
    assert_allclose(mode.run(core, x, stacked)[0], expected, atol=1e-6)
    assert_allclose(mode.run(lambda x: core(x, stacked), x)[0], expected, atol=1e-6)
    with pytest.raises(TypeError, match="must be a tuple"):
        core(x, stacked[:1])


def test_a_stack_without_recurrent_layers_needs_no_state():
    outputs, state = snt.DeepRNN([tf.negative], skip_connections=False)(tf.ones([1, 1]), None)
    assert (outputs.numpy().tolist(), state) == ([[-1]], ())


def test_a_batch_norm_lstm_makes_its_weights_in_the_old_order():
    core = snt.BatchNormLSTM(
        2, use_peepholes=True, output_peephole="gate", use_batch_norm_x=True, use_batch_norm_c=True
    )
    core(normal(3, 4), core.initial_state(3), is_training=True)
    assert [v.name.split("/")[-1][:-2] for v in core.get_variables()] == [
        *("w_gates_H", "w_gates_X", "b_gates", "gamma_h", "gamma_x", "gamma_c", "beta_c"),
        *("w_f_diag", "w_i_diag", "w_o_diag"),
    ]
