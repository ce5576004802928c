"""Recurrent cores."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet import sonnet1
from sestet.rnn import recurrence
from tests.defaults.support import filled, normal
from tests.support import in_modes

ONE_LAYER = {"value_size": 2, "num_heads": 1, "num_layers": 1, "mlp_hidden_sizes": []}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def adding():
    """A core whose outputs and state are the sum of its inputs so far."""

    class Sum(snt.RNNCore):
        state_size = output_size = tf.TensorShape([1])

        def _build(self, inputs, total):
            return total + inputs, total + inputs

    return Sum()


class TestBidirectional:
    X = np.float32([[1, 10], [2, 20], [4, 40]])[..., None]

    def test_it_asks_for_the_order(self):
        for options in ({}, {"backward_order": "reversed"}):
            with pytest.raises(ValueError, match=r'order="time".*backward_order="computation"'):
                snt.BidirectionalRNN(adding(), adding(), **options)

    @pytest.mark.parametrize(
        ("library", "options", "expected"),
        [
            (snt, {"backward_order": "time"}, [7, 6, 4]),
            (snt, {"backward_order": "computation"}, [4, 6, 7]),
            (sonnet1, {}, [4, 6, 7]),
        ],
    )
    def test_each_order(self, library, options, expected):
        rnn = library.BidirectionalRNN(adding(), adding(), **options)
        result = rnn(self.X, rnn.initial_state(2))
        for part in ("outputs", "state"):
            assert_array_equal(result[part]["forward"][:, 0, 0], [1, 3, 7])
            assert_array_equal(result[part]["backward"][:, 0, 0], expected)

    def test_the_backward_core_starts_at_the_end_of_each_sequence(self, mode):
        rnn = snt.BidirectionalRNN(adding(), adding(), backward_order="time")
        outputs = mode.run(lambda x: rnn(x, rnn.initial_state(2), [3, 2])["outputs"], self.X)
        assert_array_equal(outputs["forward"][..., 0].T, [[1, 3, 7], [10, 30, 0]])
        assert_array_equal(outputs["backward"][..., 0].T, [[7, 6, 4], [30, 20, 0]])

    def test_a_step_counter_is_reversed_too(self):
        core = snt.BatchNormLSTM(1, max_unique_stats=2)
        rnn = snt.BidirectionalRNN(adding(), core, backward_order="time")
        result = rnn(self.X, rnn.initial_state(2), [1, 2], is_training=False)
        assert_array_equal(result["state"]["backward"][2], [2, 1, 0])


def test_a_keras_mask_does_not_pass_for_lengths():
    core, x = adding(), keras.layers.Masking(-1.0)(np.float32([[[1]], [[-1]]]))
    rnn = snt.BidirectionalRNN(core, core, backward_order="time")
    start = core.initial_state(1)
    for run in (
        lambda: snt.dynamic_unroll(core, x, start),
        lambda: snt.static_unroll(core, x, start),
        lambda: rnn(x, (start, start)),
    ):
        with pytest.raises(snt.NotSupportedError, match=r"Keras mask.*sequence_length"):
            run()
    assert_array_equal(snt.dynamic_unroll(core, x, start, [1])[0], [[[1]], [[0]]])


class TestPeepholes:
    @pytest.mark.parametrize("make", [snt.LSTM, snt.BatchNormLSTM, snt.lstm_with_zoneout])
    def test_they_ask_where_the_last_one_goes(self, make):
        with pytest.raises(ValueError, match=r'output_peephole="gate".*output_peephole="cell"'):
            make(2, use_peepholes=True)

    @pytest.mark.parametrize("normalized", [False, True], ids=["LSTM", "BatchNormLSTM"])
    @pytest.mark.parametrize("place", ["gate", "cell", "sonnet1"])
    def test_each_place(self, place, normalized):
        library, options = (
            (sonnet1, {}) if place == "sonnet1" else (snt, {"output_peephole": place})
        )
        x, h, c = normal(5, 3), normal(5, 4, seed=1), normal(5, 4, seed=2)
        if normalized:
            options.update(use_batch_norm_h=False, use_batch_norm_c=True)
        make = library.BatchNormLSTM if normalized else library.LSTM
        core = make(4, use_peepholes=True, **options)
        output, _ = core(x, (h, c), *[True] * normalized)

        v = {path: each.numpy() for path, each in snt.variables_by_path(core).items()}
        i, g, f, o = np.split(np.hstack([x, h]) @ v["w_gates"] + v["b_gates"], 4, axis=1)
        c = c * sigmoid(f + 1 + v["w_f_diag"] * c) + np.tanh(g) * sigmoid(i + v["w_i_diag"] * c)
        seen = c
        if normalized:
            seen = v["gamma_c"] * (c - c.mean(0)) / np.sqrt(c.var(0) + 1e-3) + v["beta_c"]
        if place == "gate":
            expected = np.tanh(seen) * sigmoid(o + v["w_o_diag"] * c)
        else:
            expected = np.tanh(seen + v["w_o_diag"] * seen) * sigmoid(o)
        assert_allclose(output, expected, atol=1e-5)


class TestRecurrentDropout:
    @pytest.mark.parametrize(
        "wrap",
        [
            lambda core: core,
            lambda core: snt.DeepRNN([snt.ResidualCore(core)]),
            lambda core: snt.ACTCore(core, 2, 0.9, lambda state: state[0].hidden),
        ],
        ids=["alone", "stack", "act"],
    )
    def test_zero_state_draws_masks(self, wrap):
        core = wrap(snt.lstm_with_recurrent_dropout(50, keep_prob=0.8)[0])
        hidden, cell, mask = tf.nest.flatten(core.zero_state(100, tf.float32))
        assert not np.any([hidden, cell])
        assert set(np.unique(mask)) == {0, 1.25}
        assert np.mean(mask > 0) == pytest.approx(0.8, abs=0.02)

    @in_modes("graph")
    def test_dynamic_rnn_keeps_the_memory_without_an_initial_state(self, mode):
        cores = snt.highway_core_with_recurrent_dropout(2, 1, keep_prob=1.0)
        unroll = tf.compat.v1.nn.dynamic_rnn
        outputs = mode.run(
            lambda x: [unroll(c, x, dtype=x.dtype)[0] for c in cores], normal(2, 3, 1)
        )
        assert_allclose(*outputs, atol=1e-6)

    def test_sonnet1_has_masks_of_zeros(self):
        lstm, _ = sonnet1.lstm_with_recurrent_dropout(2)
        highway, _ = sonnet1.highway_core_with_recurrent_dropout(2, 1)
        for core in (lstm, highway, sonnet1.DeepRNN([lstm])):
            assert not np.any(tf.nest.flatten(core.zero_state(9, tf.float32)))


class TestBatchNormLSTM:
    def test_an_example_is_evaluated_alike_in_any_batch(self):
        core, x, state = snt.BatchNormLSTM(2), normal(3, 4), (normal(3, 2), normal(3, 2))
        core(x, state, is_training=True)
        together, _ = filled(core)(x, state, is_training=False)
        first = x[:1], tuple(each[:1] for each in state)
        assert_allclose(core(*first, is_training=False)[0], together[:1], atol=1e-6)
        assert_allclose(core.with_batch_norm_control(False)(*first)[0], together[:1], atol=1e-6)

    def test_sonnet1_evaluates_with_the_statistics_of_the_batch(self):
        core, step = sonnet1.BatchNormLSTM(2), (normal(3, 4), (normal(3, 2), normal(3, 2)))
        expected, _ = core(*step, is_training=True)
        assert_allclose(core(*step, is_training=False)[0], expected, atol=1e-6)
        assert_allclose(core.with_batch_norm_control(False)(*step)[0], expected, atol=1e-6)

    @in_modes("graph")
    @pytest.mark.parametrize("unroll", [snt.static_unroll, snt.dynamic_unroll])
    def test_a_session_updates_the_statistics_step_after_step(self, mode, unroll):
        core, xs = snt.BatchNormLSTM(1, use_batch_norm_x=True), normal(8, 4, 2) + 5
        mode.run(lambda xs: unroll(core, xs, core.initial_state(4), is_training=True)[0], xs)
        values = mode.evaluate({v.name: v for v in core.variables})
        means = (xs @ values["batch_norm_lstm/w_gates_X:0"]).mean(1)
        expected = 0.1 * 0.9 ** np.arange(8)[::-1] @ means
        assert_allclose(values["batch_norm_x/batch_norm/moving_mean:0"][0], expected, rtol=1e-4)
        assert not tf.compat.v1.get_collection("update_ops")

    @in_modes("graph")
    def test_sonnet1_leaves_the_updates_in_a_collection(self, mode):
        core = sonnet1.BatchNormLSTM(1)
        core(normal(2, 3), core.initial_state(2), is_training=True)
        assert len(tf.compat.v1.get_collection("update_ops")) == 2


def remembering(trainable):
    """A model that gives the initial states of a `RelationalMemory`, and then of a `GRU`."""

    def start(x):
        memory = snt.RelationalMemory(2, 3).initial_state(1, trainable=trainable)
        return memory, snt.GRU(2).initial_state(1, trainable=True) + x

    model = snt.Module(start)
    model(0.0)
    return model


class TestRelationalMemory:
    def test_it_learns_its_initial_state(self, mode):
        core = snt.RelationalMemory(2, 3)
        model = snt.Module(lambda: core.initial_state(4, trainable=True))

        def run():
            with tf.GradientTape() as tape:
                memory = model()
            return memory, tape.gradient(memory, model.trainable_variables)

        memory, (gradient,) = mode.run(run)
        assert_array_equal(memory, np.tile(np.eye(2, 3), (4, 1, 1)))
        assert_array_equal(gradient, np.full((1, 2, 3), 4))

    def test_it_takes_the_arguments_of_other_cores(self):
        stack = snt.DeepRNN([snt.RelationalMemory(1, 2)])
        options = {"trainable_initializers": [tf.constant_initializer(3.0)], "trainable": True}
        assert_array_equal(stack.initial_state(1, **options), [[[[3, 3]]]])
        core = snt.RelationalMemory(1, 2)
        with tf.GradientTape() as tape:
            core.initial_state(1, tf.float64, True)
        assert [v.dtype for v in tape.watched_variables()] == [tf.float64]

    def test_sonnet1_learns_nothing(self):
        with tf.GradientTape() as tape:
            memory = sonnet1.RelationalMemory(2, 3).initial_state(1, trainable=True)
        assert_array_equal(memory[0], np.eye(2, 3))
        assert not tape.watched_variables()

    def test_a_checkpoint_without_the_memory_restores_the_rest(self, tmp_path):
        saved, model = filled(remembering(False)), remembering(True)
        tf.train.Checkpoint(model).read(tf.train.Checkpoint(saved).write(tmp_path / "model"))
        tf.nest.map_structure(assert_array_equal, model(0.0), saved(0.0))

    def test_a_weight_file_without_the_memory_gives_the_outputs_that_it_gave(self, tmp_path):
        saved, model = filled(remembering(False)), filled(remembering(True), seed=1)
        snt.save_weights(saved, tmp_path / "model.npz")
        assert snt.load_weights(model, tmp_path / "model.npz") == []
        tf.nest.map_structure(assert_array_equal, model(0.0), saved(0.0))

    def test_a_memory_under_another_key_is_not_passed_over(self):
        weights = snt.variables_by_path(remembering(True))
        renamed = {path.replace("initial_memory", "start"): v for path, v in weights.items()}
        with pytest.raises(ValueError, match="initial_memory/w' is missing"):
            snt.load_weights(remembering(True), renamed)

    def test_keras_weights_without_the_memory_load(self, tmp_path):
        saved, model = filled(remembering(False)), filled(remembering(True), seed=1)
        old, new = (keras.Sequential([snt.as_keras_layer(each)]) for each in (saved, model))
        for each in (old, new):
            each(tf.zeros([1, 2]))
        old.save_weights(tmp_path / "model.weights.h5")
        new.load_weights(tmp_path / "model.weights.h5")
        tf.nest.map_structure(assert_array_equal, model(0.0), saved(0.0))


CORES = {
    "GRU": lambda s: s.GRU(2),
    "VanillaRNN": lambda s: s.VanillaRNN(2),
    "LSTMBlockCell": lambda s: s.LSTMBlockCell(2),
    "BatchNormLSTM": lambda s: s.BatchNormLSTM(2).with_batch_norm_control(True),
    "Conv1DLSTM": lambda s: s.Conv1DLSTM(input_shape=(1, 1), output_channels=1, kernel_shape=1),
    "RelationalMemory": lambda s: s.RelationalMemory(2, 2),
    "DeepRNN": lambda s: s.DeepRNN([s.LSTM(2)]),
    "ModelRNN": lambda s: s.ModelRNN(s.Linear(2)),
    "ResidualCore": lambda s: s.ResidualCore(s.HighwayCore(2, 1)),
    "RNNCellWrapper": lambda s: s.RNNCellWrapper(keras.layers.GRUCell, 2),
    "zoneout": lambda s: s.lstm_with_zoneout(2)[0],
    "dropout": lambda s: s.lstm_with_recurrent_dropout(2, 1.0)[0],
    "TransformerXL": lambda s: s.nets.TransformerXL(ONE_LAYER, 1, 1),
    "CompressiveTransformer": lambda s: s.nets.CompressiveTransformer(ONE_LAYER, 2, 2, 2),
}


@pytest.mark.parametrize("make", CORES.values(), ids=CORES)
def test_only_sonnet1_ignores_a_misspelt_keyword_of_initial_state(make):
    with pytest.raises(TypeError, match="trainble"):
        make(snt).initial_state(1, trainble=True)
    core = make(sonnet1)
    states = core.initial_state(1, trainble=True), core.initial_state(1)
    tf.nest.map_structure(assert_array_equal, *states)


def test_wrappers_pass_on_whether_they_train():
    mlp = snt.nets.MLP([8], tf.identity, activate_final=True, use_dropout=True)
    core, x = snt.ACTCore(snt.ModelRNN(mlp), 2, 0.9, tf.identity, max_steps=1), normal(3, 8)
    with pytest.raises(TypeError, match="is_training=True"):
        core(x, x)
    assert_allclose(core(x, x, is_training=False)[1], mlp(x, is_training=False), atol=1e-6)
    assert np.any(core(x, x, is_training=True)[1] == 0)
    for old in (sonnet1.ModelRNN(mlp), sonnet1.ACTCore(core._core, 2, 0.9, tf.identity)):
        assert snt.supports_kwargs(old, "is_training") == "not_supported"


def test_a_state_is_not_broadcast_over_extra_axes():
    with pytest.raises(snt.IncompatibleShapeError, match="dynamic_unroll"):
        snt.VanillaRNN(2)(normal(3, 3, 4), normal(3, 2))
    core = snt.ACTCore(snt.RelationalMemory(2, 2), 1, 0.9, tf.identity)
    with pytest.raises(snt.IncompatibleShapeError, match="get_state_for_halting"):
        core(normal(2, 3), core.initial_state(2))


def test_sonnet1_cores_take_a_whole_sequence_at_once(monkeypatch):
    calls, run = [], recurrence.run
    monkeypatch.setattr(recurrence, "run", lambda *args: calls.append(1) or run(*args))
    layers = [sonnet1.LSTM(2), sonnet1.Linear(2), sonnet1.GRU(2)]
    core, x = sonnet1.DeepRNN(layers, skip_connections=False), normal(8, 1, 2)
    outputs, _ = snt.dynamic_unroll(core, x, core.initial_state(1))
    assert len(calls) == 2
    assert_allclose(outputs, snt.static_unroll(core, x, core.initial_state(1))[0], atol=1e-5)
