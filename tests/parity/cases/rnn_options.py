"""The options of the recurrent cores, and their misuses."""

import numpy as np
import tensorflow.compat.v1 as tf

from tests.parity.pieces import unroll

STEPS, ONE_STEP, SIGNALS, IMAGES = (2, 2, 5), (1, 6, 5), (2, 2, 6, 3), (2, 2, 4, 5, 3)


def halved(getter, *args, **kwargs):
    return 0.5 * tf.convert_to_tensor(getter(*args, **kwargs))


def weight_options(key, partitioned):
    """Marks one weight by its initial value, and another by its parts."""
    return {
        "initializers": {key: tf.constant_initializer(3.0)},
        "partitioners": {partitioned: tf.fixed_size_partitioner(2)},
        "regularizers": {key: tf.nn.l2_loss},
    }


def signal_lstm(snt, **options):
    defaults = {"input_shape": (6, 3), "output_channels": 2, "kernel_shape": 3}
    return snt.Conv1DLSTM(**{**defaults, **options})


def define(snt, case):
    def plain(name, make, inputs=(STEPS,), call=unroll):
        case(name, make, list(inputs), call, modes=["graph", "eager"])

    for group in (simple_cores, batch_norm, convolutional, composed, learned_states):
        group(snt, plain)


def simple_cores(snt, case):
    def vanilla():
        return snt.VanillaRNN(
            4,
            tf.nn.relu,
            initializers={"in_to_hidden": {"b": tf.ones_initializer()}},
            partitioners={"hidden_to_hidden": {"w": tf.fixed_size_partitioner(2)}},
            regularizers={"in_to_hidden": {"w": tf.nn.l2_loss}},
            name="plain",
        )

    def lstm():
        options = weight_options("w_h_projection", "w_gates")
        return snt.LSTM(
            4, use_peepholes=True, use_layer_norm=True, projection_size=3, name="all", **options
        )

    def dropout_with_given_mask(made, x, hidden, mask):
        state = snt.LSTMState(hidden, -hidden) if isinstance(made[1], snt.LSTM) else hidden
        return made[0](x, (state, [mask]))

    masked = [(2, 5), (2, 4), (2, 4)]
    case("vanilla", vanilla)
    case("lstm", lstm)
    case("lstm_getter", lambda: snt.LSTM(4, use_layer_norm=True, custom_getter=halved))
    case("gru", lambda: snt.GRU(4, custom_getter=halved, name="g", **weight_options("bz", "uh")))
    case(
        "highway",
        lambda: snt.HighwayCore(
            4, 3, custom_getter=halved, name="h", **weight_options("bt1", "wh")
        ),
    )
    case(
        "block_cell",
        lambda: snt.LSTMBlockCell(4, 0.3, use_peephole=True, dtype=tf.float32, name="block"),
    )
    case("block_cell_clipped", lambda: snt.LSTMBlockCell(4, cell_clip=0.1, reuse=tf.AUTO_REUSE))
    case("zoneout_at_test_time", lambda: snt.lstm_with_zoneout(4, 0.3, 0.6, projection_size=2)[1])
    case("zoneout_keeping_all", lambda: snt.lstm_with_zoneout(4, 1.0, 1.0)[0])
    case("dropout_keeping_all", lambda: snt.lstm_with_recurrent_dropout(4, 1.0, name="kept")[0])
    case(
        "lstm_dropout", lambda: snt.lstm_with_recurrent_dropout(4), masked, dropout_with_given_mask
    )
    case(
        "highway_dropout",
        lambda: snt.highway_core_with_recurrent_dropout(4, 2, 0.8, name="road"),
        masked,
        dropout_with_given_mask,
    )
    case(
        "memory_without_gates",
        lambda: snt.RelationalMemory(4, 2, gate_style=None, attention_mlp_layers=1, name="rmc"),
    )
    case(
        "memory_of_matrices",
        lambda: snt.RelationalMemory(2, 3, 2, 2, forget_bias=0.2, input_bias=-0.4),
        [(1, 2, 3, 2, 2)],
        lambda m, xs: (unroll(m, xs, treat_input_as_matrix=True), m.input_gate, m.forget_gate),
    )
    case("memory_of_images", lambda: snt.RelationalMemory(2, 3), [(1, 2, 3, 2)])


def batch_norm(snt, case):
    def everything():
        return snt.BatchNormLSTM(
            4,
            0.4,
            use_peepholes=True,
            use_batch_norm_x=True,
            use_batch_norm_c=True,
            hidden_clip_value=0.5,
            cell_clip_value=0.7,
            custom_getter=halved,
            name="everything",
            **weight_options("gamma_h", "w_gates"),
        )

    def training(m, x, hidden, cell):
        return m(x, (hidden, cell), is_training=True)

    def frozen(m, xs):
        return unroll(m.with_batch_norm_control(False, test_local_stats=False), xs)

    case("batch_norm_training", everything, [(6, 5), (6, 4), (6, 4)], training)
    case(
        "batch_norm_cell_only",
        lambda: snt.BatchNormLSTM(4, use_batch_norm_h=False, use_batch_norm_c=True),
        [(2, 6, 5)],
        lambda m, xs: unroll(m, xs, is_training=False),
    )
    case(
        "batch_norm_input_only",
        lambda: snt.BatchNormLSTM(4, use_batch_norm_h=False, use_batch_norm_x=True),
        [ONE_STEP],
        frozen,
    )
    case(
        "batch_norm_by_step",
        lambda: snt.BatchNormLSTM(
            2, use_batch_norm_h=False, use_batch_norm_x=True, max_unique_stats=2
        ),
        [(3, 2, 5)],
        lambda m, xs: unroll(m, xs, is_training=False, test_local_stats=False),
    )


def convolutional(snt, case):
    def image_lstm():
        return snt.Conv2DLSTM(
            input_shape=(4, 5, 3),
            output_channels=2,
            kernel_shape=(2, 3),
            stride=1,
            use_layer_norm=True,
            forget_bias=0.2,
            custom_getter=halved,
            name="images",
            **weight_options("b", "w"),
        )

    case("conv2d", image_lstm, [IMAGES])
    case("conv1d_causal", lambda: signal_lstm(snt, rate=2, padding="CAUSAL"), [SIGNALS])
    case("conv1d_no_bias", lambda: signal_lstm(snt, use_bias=False), [SIGNALS])
    case(
        "conv1d_one_bias",
        lambda: signal_lstm(snt, legacy_bias_behaviour=False, **weight_options("b", "w")),
        [SIGNALS],
    )


def composed(snt, case):
    def pondering():
        return snt.ACTCore(snt.LSTM(4), 3, 1.0, lambda state: state.cell, max_steps=2, name="act")

    def static(core, xs, lengths):
        return tf.nn.static_rnn(core, tf.unstack(xs), dtype=tf.float32, sequence_length=lengths)

    def batch_major(core, xs):
        return tf.nn.dynamic_rnn(core, xs, dtype=tf.float32)

    def stack(**options):
        return snt.DeepRNN([snt.GRU(2), snt.VanillaRNN(3), snt.LSTM(2)], **options)

    case("deep_last_output", lambda: stack(concat_final_output_if_skip=False, name="stack"))
    case("deep_convolutional", lambda: snt.DeepRNN([signal_lstm(snt), signal_lstm(snt)]), [SIGNALS])
    case("deep_static_rnn", stack, [STEPS, np.array([2, 1], np.int32)], static)
    case("deep_dynamic_rnn", stack, [STEPS], batch_major)
    case("act_limited", pondering)
    case(
        "skip_known_input",
        lambda: snt.SkipConnectionCore(snt.GRU(3), (5,), "skip"),
        call=batch_major,
    )
    case(
        "residual_with_flags",
        lambda: snt.ResidualCore(snt.BatchNormLSTM(5), "residual"),
        call=lambda m, xs: unroll(m, xs, is_training=False, test_local_stats=False),
    )
    case("model_named", lambda: snt.ModelRNN(snt.nets.MLP([3, 4]), "model"))


def learned_states(snt, case):
    one, two = tf.ones_initializer(), tf.constant_initializer(2.0)

    def state_case(name, make_state):
        case(name, lambda: snt.Module(make_state, name="start"), [], lambda m: m())

    def masked():
        state = (tf.fill([2, 3], 5.0), snt.LSTMState(tf.ones([2, 2, 2]), tf.fill([2, 1], 3.0)))
        return snt.TrainableInitialState(state, (False, snt.LSTMState(True, True)), "masked")

    def bidirectional():
        rnn = snt.BidirectionalRNN(snt.GRU(2), snt.GRU(3), "both")
        return rnn.initial_state(2, tf.float32, True, one, tf.nn.l2_loss, "ends")

    case("masked_state", masked, [], lambda m: m())
    state_case("bidirectional_state", bidirectional)
    state_case(
        "lstm_state",
        lambda: snt.LSTM(3).initial_state(2, tf.float64, True, snt.LSTMState(one, two)),
    )
    state_case("block_state", lambda: snt.LSTMBlockCell(3).initial_state(2, trainable=True))
    state_case(
        "deep_state",
        lambda: snt.DeepRNN([snt.GRU(2), snt.LSTM(3)]).initial_state(
            2, tf.float32, True, [two, None], [tf.nn.l2_loss, None], "unused"
        ),
    )
    state_case(
        "counting_state",
        lambda: snt.BatchNormLSTM(3, max_unique_stats=2).initial_state(
            2, trainable=True, trainable_initializers=(one, two), name="counted"
        ),
    )
    state_case(
        "controlled_state",
        lambda: snt.BatchNormLSTM(3).with_batch_norm_control(True).initial_state(2, trainable=True),
    )
    state_case(
        "nested_state",
        lambda: snt.trainable_initial_state(
            2, {"a": (1, tf.TensorShape([2, 2])), "b": 3}, tf.float32, {"a": (one, two), "b": one}
        ),
    )


def define_misuses(snt, misuse):
    def zeros(*shape):
        return tf.zeros(shape)

    def step(core, inputs=None, **kwargs):
        inputs = zeros(2, 5) if inputs is None else inputs
        return core(inputs, core.initial_state(2), **kwargs)

    def act(core, threshold=0.5):
        return snt.ACTCore(core, 2, threshold, lambda state: state)

    def two_cores():
        return snt.DeepRNN([snt.GRU(2), snt.GRU(2)])

    def wider_input():
        core = snt.LSTM(4)
        return step(core), step(core, zeros(2, 6))

    ones = tf.ones_initializer()
    dense = {
        "lstm": lambda: snt.LSTM(4),
        "gru": lambda: snt.GRU(4),
        "highway": lambda: snt.HighwayCore(4, 1),
        "vanilla": lambda: snt.VanillaRNN(4),
        "block": lambda: snt.LSTMBlockCell(4),
        "act": lambda: act(snt.GRU(4)),
    }
    for name, make in dense.items():
        misuse(name + "_rank_3", lambda make=make: step(make(), zeros(2, 5, 3)))
        misuse(name + "_rank_1", lambda make=make: step(make(), zeros(2)))
        misuse(name + "_float64", lambda make=make: step(make(), tf.zeros([2, 5], tf.float64)))
        if name != "block":  # Its kernel only objects when it runs.
            misuse(name + "_other_batch", lambda make=make: step(make(), zeros(3, 5)))
        misuse(
            name + "_unknown_width",
            lambda make=make: step(make(), tf.placeholder(tf.float32, [2, None])),
        )

    snippets = {
        "lstm_integers": lambda: snt.LSTM(4)(
            tf.zeros([2, 5], tf.int32), snt.LSTM(4).initial_state(2, tf.int32)
        ),
        "lstm_unknown_rank": lambda: step(snt.LSTM(4), tf.placeholder(tf.float32)),
        "lstm_no_state": lambda: snt.LSTM(4)(zeros(2, 5), None),
        "lstm_three_states": lambda: snt.LSTM(4)(zeros(2, 5), (zeros(2, 4),) * 3),
        "lstm_narrow_state": lambda: snt.LSTM(4)(zeros(2, 5), (zeros(2, 3),) * 2),
        "lstm_wider_input": wider_input,
        "lstm_negative_size": lambda: step(snt.LSTM(-1)),
        "lstm_hidden_clip": lambda: snt.LSTM(4, hidden_clip_value=-1),
        "lstm_cell_clip": lambda: snt.LSTM(4, cell_clip_value=-1),
        "lstm_peephole_key": lambda: snt.LSTM(4, initializers={"w_f_diag": ones}),
        "lstm_uncallable_initializer": lambda: snt.LSTM(4, initializers={"w_gates": 1}),
        "gru_narrow_state": lambda: snt.GRU(4)(zeros(2, 5), zeros(2, 3)),
        "gru_key": lambda: snt.GRU(4, regularizers={"w": tf.nn.l2_loss}),
        "highway_key": lambda: snt.HighwayCore(4, 1, initializers={"wt1": ones}),
        "vanilla_key": lambda: snt.VanillaRNN(4, initializers={"w": ones}),
        "vanilla_activation": lambda: step(snt.VanillaRNN(4, activation=None)),
        "vanilla_unconnected": lambda: snt.VanillaRNN(4).in_to_hidden_variables,
        "block_dtype": lambda: step(snt.LSTMBlockCell(4, dtype=tf.float16)),
        "block_reuse": lambda: step(snt.LSTMBlockCell(4, reuse=True)),
        "batch_norm_no_flag": lambda: step(snt.BatchNormLSTM(4)),
        "batch_norm_nowhere": lambda: snt.BatchNormLSTM(4, use_batch_norm_h=False),
        "batch_norm_no_stats": lambda: snt.BatchNormLSTM(4, max_unique_stats=0),
        "batch_norm_key": lambda: snt.BatchNormLSTM(4, initializers={"gamma_c": ones}),
        "conv_input_shape": lambda: signal_lstm(snt, input_shape=(6, 6, 3)),
        "conv_key": lambda: step(signal_lstm(snt, initializers={"x": ones}), zeros(2, 6, 3)),
        "conv_stride": lambda: step(signal_lstm(snt, stride=2), zeros(2, 6, 3)),
        "conv_other_width": lambda: step(signal_lstm(snt), zeros(2, 7, 3)),
        "conv_rank": lambda: step(signal_lstm(snt)),
        "deep_no_list": lambda: snt.DeepRNN(snt.LSTM(4)),
        "deep_skip_over_module": lambda: snt.DeepRNN([snt.LSTM(4), snt.Linear(3)]),
        "deep_skip_over_ranks": lambda: snt.DeepRNN([snt.LSTM(4), signal_lstm(snt)]),
        "deep_uncallable": lambda: step(snt.DeepRNN([3], skip_connections=False)),
        "deep_no_size": lambda: snt.DeepRNN([tf.tanh], skip_connections=False).output_size,
        "deep_short_state": lambda: two_cores()(zeros(2, 5), (zeros(2, 2),)),
        "deep_initializers": lambda: two_cores().initial_state(2, trainable_initializers=[None]),
        "deep_keyword": lambda: step(two_cores(), is_training=True),
        "model_uncallable": lambda: snt.ModelRNN(3),
        "model_no_size": lambda: snt.ModelRNN(tf.tanh),
        "bidirectional_module": lambda: snt.BidirectionalRNN(snt.Linear(3), snt.GRU(3)),
        "bidirectional_keyword": lambda: step(
            snt.BidirectionalRNN(snt.GRU(3), snt.GRU(3)), zeros(1, 2, 5), is_training=True
        ),
        "residual_size": lambda: step(snt.ResidualCore(snt.GRU(3))),
        "skip_no_size": lambda: snt.SkipConnectionCore(snt.GRU(3)).output_size,
        "act_threshold": lambda: act(snt.GRU(3), 1.5),
        "act_of_signals": lambda: act(signal_lstm(snt)),
        "act_of_nests": lambda: act(act(snt.GRU(3))),
        "act_unconnected": lambda: act(snt.GRU(3)).batch_size,
        "memory_gate_style": lambda: snt.RelationalMemory(2, 2, gate_style="slot"),
        "memory_blocks": lambda: snt.RelationalMemory(2, 2, num_blocks=0),
        "memory_layers": lambda: snt.RelationalMemory(2, 2, attention_mlp_layers=0),
        "memory_width": lambda: snt.RelationalMemory(2, 2)(zeros(2, 5), zeros(2, 2, 3)),
        "memory_unconnected": lambda: snt.RelationalMemory(2, 2).input_gate,
        "zoneout_probability": lambda: step(snt.lstm_with_zoneout(4, 2.0)[0]),
        "dropout_probability": lambda: step(snt.lstm_with_recurrent_dropout(4, 0.0)[0]),
        "state_no_batch": lambda: snt.GRU(4).initial_state(None),
        "state_unknown_size": lambda: snt.ModelRNN(snt.Linear(None)).initial_state(2),
        "state_structure": lambda: snt.LSTM(4).initial_state(2, tf.float32, True, ones),
        "state_uncallable": lambda: snt.GRU(4).initial_state(2, tf.float32, True, None, 3),
        "state_mask_type": lambda: snt.TrainableInitialState(zeros(2, 3), mask=1),
        "state_mask_structure": lambda: snt.TrainableInitialState((zeros(2, 3),) * 2, (True,)),
        "state_scalar": lambda: snt.TrainableInitialState(zeros())(),
    }
    for name, snippet in snippets.items():
        misuse(name, snippet)
