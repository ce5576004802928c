"""More small old programs for `record.py`: of tf.contrib, and of TensorFlow Probability 0.8."""

import numpy as np
import tensorflow as tf
from models import data, values
from tensorflow.contrib import framework, legacy_seq2seq, rnn, seq2seq

LENGTHS = [3, 2]


def unroll(cell, inputs):
    return tf.nn.dynamic_rnn(cell, inputs, LENGTHS, dtype=tf.float32)


def contrib_cells():
    from tensorflow.contrib.rnn.python.ops.core_rnn_cell import _linear

    x, images = data(2, 3, 4), data(2, 3, 4, 3, 1)
    projected = rnn.InputProjectionWrapper(rnn.BasicRNNCell(3), 2, tf.tanh)
    with tf.variable_scope("other"):
        others = [
            unroll(rnn.LayerNormBasicLSTMCell(2, layer_norm=False), x),
            rnn.HighwayWrapper(rnn.GRUCell(4))(x[:, 0], data(2, 4, seed=1)),
            _linear([x[:, 0], x[:, 1]], 2, True),
        ]
    return [
        others,
        unroll(rnn.LayerNormBasicLSTMCell(3, forget_bias=0.5), x),
        unroll(rnn.GRUBlockCell(2), x),
        unroll(rnn.OutputProjectionWrapper(projected, 2), x),
        unroll(rnn.HighwayWrapper(rnn.BasicRNNCell(4), False), x),
        unroll(
            rnn.Conv2DLSTMCell(input_shape=[4, 3, 1], output_channels=1, kernel_shape=[3, 2]),
            images,
        ),
        rnn.EmbeddingWrapper(rnn.BasicRNNCell(2), 5, 3)(tf.constant([[1], [4]]), data(2, 2)),
    ]


def whole_sequences():
    x, cell = data(2, 3, 2), rnn.BasicRNNCell
    steps, options = rnn.transpose_batch_time(x), {"dtype": tf.float32, "sequence_length": LENGTHS}
    backwards = rnn.TimeReversedFusedRNN(rnn.FusedRNNCellAdaptor(cell(2)))
    fused = rnn.LSTMBlockFusedCell(2, use_peephole=True)
    return [
        fused(steps, **options),
        fused(steps, (data(2, 2), data(2, 2, seed=1))),
        len(fused.variables) * tf.ones([]),
        backwards(steps, **options),
        backwards(tf.unstack(steps), dtype=tf.float32),
        rnn.stack_bidirectional_dynamic_rnn([cell(2), cell(1)], [cell(1), cell(2)], x, **options),
        rnn.stack_bidirectional_rnn([cell(2)], [cell(1)], tf.unstack(steps), **options),
    ]


def sequence_losses():
    logits, targets = data(2, 3, 4), tf.constant([[0, 1, 2], [3, 0, 0]])
    weights = tf.constant([[1, 0.5, 0], [2, 0, 0]])
    ways = [(1, 1, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 0, 0), (0, 0, 1, 1), (0, 0, 0, 1)]
    lists = [tf.unstack(each, axis=1) for each in (logits, targets, weights)]
    return [
        [seq2seq.sequence_loss(logits, targets, weights, *map(bool, way)) for way in ways],
        legacy_seq2seq.sequence_loss(*lists),
        legacy_seq2seq.sequence_loss_by_example(*lists, average_across_timesteps=False),
        legacy_seq2seq.rnn_decoder(lists[0], data(2, 4), rnn.GRUCell(4), lambda x, i: x * i),
        seq2seq.hardmax(logits),
    ]


def decoders():
    cell, state, table, x = rnn.GRUCell(4), data(2, 4), data(4, 3) * 9, data(2, 3, 3)

    def decode(helper, **options):
        return seq2seq.dynamic_decode(seq2seq.BasicDecoder(cell, helper, state), **options)

    custom = seq2seq.CustomHelper(
        lambda: (tf.constant([False, False]), x[:, 0]),
        lambda time, outputs, state: tf.fill([2], time),
        lambda time, outputs, state, sample_ids: (sample_ids >= [0, 1], outputs[:, :3], state),
    )
    return [
        decode(seq2seq.TrainingHelper(x, LENGTHS), impute_finished=True),
        decode(seq2seq.ScheduledEmbeddingTrainingHelper(x, LENGTHS, table, 0.0)),
        decode(seq2seq.GreedyEmbeddingHelper(table, [0, 1], 2), maximum_iterations=3),
        decode(seq2seq.SampleEmbeddingHelper(table, [0, 3], 1, 1e-7), maximum_iterations=2),
        decode(custom, output_time_major=True),
    ]


def small_functions():
    x, nn = data(2, 3), tf.contrib.nn
    words = tf.contrib.lookup.index_table_from_tensor(mapping=["a", "b"])
    pairs = tf.data.Dataset.range(3).apply(tf.contrib.data.batch_and_drop_remainder(2))
    return [
        nn.scaled_softplus(x, 0.5, clip=0.4),
        nn.alpha_dropout(x, 1.0),
        nn.nth_element(x, 1),
        framework.with_same_shape(x, framework.with_shape([2, 3], x)),
        framework.reduce_sum_n([x, x[0]]),
        words.lookup(tf.constant(["b", "z"])),
        pairs.make_one_shot_iterator().get_next(),
        tf.contrib.distributions.NormalWithSoftplusScale(x, scale=x).log_prob(0.5),
    ]


def attention():
    from tensorflow.python.layers.core import Dense

    memory, x = data(2, 3, 4, seed=1), data(2, 3, 2)

    def decode(mechanism, **options):
        cell = seq2seq.AttentionWrapper(rnn.GRUCell(4), mechanism, **options)
        state = cell.zero_state(2, tf.float32).clone(cell_state=data(2, 4))
        helper = seq2seq.TrainingHelper(x, LENGTHS)
        decoder = seq2seq.BasicDecoder(cell, helper, state, Dense(3))
        return seq2seq.dynamic_decode(decoder, impute_finished=True)

    luong = seq2seq.LuongAttention(4, memory, LENGTHS, scale=True)
    outputs, state, _ = decode(luong, attention_layer_size=3, alignment_history=True)
    both = [seq2seq.BahdanauAttention(2, memory, LENGTHS, normalize=on) for on in (True, False)]
    return [outputs, state.alignment_history.stack(), decode(both, output_attention=False)]


def beam_search():
    def decode(end_token, weight):
        memory = seq2seq.tile_batch(data(2, 3, 4, seed=1), 3)
        mechanism = seq2seq.LuongAttention(4, memory, seq2seq.tile_batch(tf.constant(LENGTHS), 3))
        cell = seq2seq.AttentionWrapper(rnn.LSTMCell(4), mechanism, output_attention=False)
        decoder = seq2seq.BeamSearchDecoder(
            cell,
            data(5, 3) * 20,
            tf.placeholder_with_default([0, 1], [None]),
            end_token,
            cell.zero_state(6, tf.float32),
            3,
            tf.layers.Dense(5, lambda logits: 3 * tf.sin(9 * logits)),
            weight,
        )
        return seq2seq.dynamic_decode(decoder, maximum_iterations=5)

    return [decode(2, 0.0), decode(4, 0.8)]


def kept_by_slim():
    from tensorflow.contrib.framework.python.ops.arg_scope import arg_scope
    from tensorflow.contrib.layers.python.layers import layers, utils
    from tensorflow.contrib.slim.nets import resnet_utils
    from tensorflow.contrib.slim.python.slim.nets import vgg

    assert vgg.vgg_16.default_image_size == 224
    x = data(2, 3)
    with arg_scope([layers.fully_connected], activation_fn=tf.tanh):
        y = tf.contrib.layers.fully_connected(x, 3)
    loss = tf.contrib.losses.mean_squared_error(x, y)
    tf.contrib.training.create_train_op(loss, tf.train.MomentumOptimizer(0.1, 0.9))
    return [
        loss,
        utils.smart_cond(True, lambda: y, lambda: x),
        resnet_utils.subsample(data(1, 2, 2, 1), 2),
        tf.contrib.metrics.streaming_mean_squared_error(x, y)[1],
        tf.contrib.metrics.confusion_matrix([0, 1], [1, 1]),
        framework.local_variable(2.0) * 1,
    ]


def probability_as_it_was():
    import tensorflow_probability as tfp

    tfd, tfb, x, positive = tfp.distributions, tfp.bijectors, data(2, 3), values(2, 3)
    tril, factor = np.tril(values(3, 3)) + np.eye(3, dtype="f"), values(3, 1)
    bijectors = [
        tfb.AffineScalar(1.0, 2.0),
        tfb.AffineScalar(log_scale=x),
        tfb.Affine(x[0]),
        tfb.Affine(x[0], 2.0),
        tfb.Affine(scale_identity_multiplier=2.0, scale_diag=positive),
        tfb.Affine(x[0], 0.5, scale_tril=tril, adjoint=True),
        tfb.Affine(scale_perturb_factor=factor),
        tfb.AffineLinearOperator(x[0], tf.linalg.LinearOperatorLowerTriangular(tril)),
        tfb.RealNVP(1, lambda first, size: (first, first * [1, 2])),
        tfb.Sigmoid(True),
        tfb.Gumbel(),
        tfb.ScaleTriL(),
    ]
    flow = tfd.TransformedDistribution(tfd.Normal(0.0, 1.0), bijectors[3], [2], event_shape=[3])
    multiplier = tf.get_variable("multiplier", [2])
    densities = [
        flow,
        tfd.MultivariateNormalDiag(x, scale_identity_multiplier=multiplier),
        tfd.MultivariateNormalDiag(x[0], positive, 2.0).copy(loc=x[1]),
        tfd.MultivariateNormalDiagPlusLowRank(x, None, 2.0, factor),
        tfd.Gamma(positive, 2.0, True),
    ]
    return [
        [
            (each.forward(x), each.forward_log_det_jacobian(x, 1) + tf.zeros([2]))
            for each in bijectors
        ],
        tfb.Ordered().inverse(x),
        tfb.Kumaraswamy(2.0, 3.0).forward(positive),
        [each.log_prob(positive) for each in densities],
        tf.gradients(tfd.kl_divergence(densities[1], densities[2]), multiplier),
        [tfd.Categorical(x).probs, tfd.Bernoulli(probs=positive).logits],
        [tfd.RelaxedOneHotCategorical(0.5, x).probs, tfd.Poisson(log_rate=x).rate],
        tfd.kl_divergence(tfd.OneHotCategorical(x), tfd.OneHotCategorical(x * 2)),
        tfd.Wishart(4.0, tril @ tril.T).mean(),
        tfd.matrix_diag_transform(tfd.fill_triangular(x), tf.exp),
        tfp.stats.percentile(x, 50.0, axis=1, keep_dims=True),
        tf.convert_to_tensor(tfp.util.DeferredTensor(tf.exp, multiplier)),
    ]


MODELS = [contrib_cells, whole_sequences, sequence_losses, decoders, small_functions]
MODELS_OF_THE_EXTRA = [attention, beam_search, kept_by_slim, probability_as_it_was]
