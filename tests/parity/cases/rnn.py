"""Recurrent cores."""

import numpy as np
import tensorflow.compat.v1 as tf

from tests.parity.pieces import STEPS, unroll


def define(snt, case):
    def dynamic(core, xs, lengths):
        return tf.nn.dynamic_rnn(
            core, xs, sequence_length=lengths, time_major=True, initial_state=core.initial_state(2)
        )

    def learned_start():
        core = snt.LSTM(4)
        return core, snt.TrainableInitialState(core.initial_state(2))

    def halting():
        return snt.ACTCore(snt.VanillaRNN(4), 3, 0.9, lambda state: state)

    def conv_lstm(cls, shape):
        return lambda: cls(input_shape=shape, output_channels=2, kernel_shape=3)

    case("vanilla", lambda: snt.VanillaRNN(4), [STEPS], unroll)
    case("lstm", lambda: snt.LSTM(4), [STEPS], unroll)
    case(
        "lstm_peepholes", lambda: snt.LSTM(4, forget_bias=0.5, use_peepholes=True), [STEPS], unroll
    )
    case("lstm_layer_norm", lambda: snt.LSTM(4, use_layer_norm=True), [STEPS], unroll)
    case(
        "lstm_projected_clipped",
        lambda: snt.LSTM(6, projection_size=3, hidden_clip_value=0.1, cell_clip_value=0.2),
        [STEPS],
        unroll,
    )
    case("lstm_block_cell", lambda: snt.LSTMBlockCell(4), [STEPS], unroll)
    case("lstm_dynamic_rnn", lambda: snt.LSTM(4), [STEPS, np.array([3, 1], np.int32)], dynamic)
    case("lstm_learned_start", learned_start, [(2, 5)], lambda m, x: m[0](x, m[1]()))
    case("lstm_zoneout_at_test_time", lambda: snt.lstm_with_zoneout(4)[1], [STEPS], unroll)
    case(
        "batch_norm_lstm",
        lambda: snt.BatchNormLSTM(4, use_batch_norm_x=True),
        [(1, 6, 5)],
        lambda m, xs: unroll(m, xs, is_training=False, test_local_stats=False),
    )
    case("gru", lambda: snt.GRU(4), [STEPS], unroll)
    case("highway", lambda: snt.HighwayCore(4, 2), [STEPS], unroll)
    case("conv1d_lstm", conv_lstm(snt.Conv1DLSTM, (6, 3)), [(2, 2, 6, 3)], unroll)
    case("conv2d_lstm", conv_lstm(snt.Conv2DLSTM, (4, 5, 3)), [(2, 2, 4, 5, 3)], unroll)
    case("deep_skip", lambda: snt.DeepRNN([snt.LSTM(4), snt.GRU(3)]), [STEPS], unroll)
    case(
        "deep_plain",
        lambda: snt.DeepRNN([snt.LSTM(4), tf.tanh, snt.Linear(3)], skip_connections=False),
        [STEPS],
        unroll,
    )
    case(
        "bidirectional",
        lambda: snt.BidirectionalRNN(snt.GRU(3), snt.LSTM(2)),
        [STEPS],
        lambda m, xs: m(xs, m.initial_state(2)),
    )
    case("model_rnn", lambda: snt.ModelRNN(snt.Linear(5)), [(2, 3), (2, 5)])
    case("residual_core", lambda: snt.ResidualCore(snt.GRU(5)), [STEPS], unroll)
    case("skip_connection_core", lambda: snt.SkipConnectionCore(snt.LSTM(3)), [STEPS], unroll)
    case("adaptive_computation", halting, [(1, 2, 5)], unroll)
    case("relational_memory", lambda: snt.RelationalMemory(3, 4, num_heads=2), [STEPS], unroll)
    case(
        "relational_memory_gated_by_slot",
        lambda: snt.RelationalMemory(2, 3, num_blocks=2, gate_style="memory", key_size=2),
        [STEPS],
        unroll,
    )
