"""Small old programs, whose variables and outputs `record.py` takes down on the old stack."""

import pathlib
import zlib

import numpy as np
import sonnet as snt
import tensorflow as tf
from sonnet.python.modules import base, basic, batch_norm, block_matrix, conv, util
from sonnet.python.modules import spectral_normalization as spectral
from tensorflow.contrib import framework, layers, rnn

ANSWERS = pathlib.Path(__file__).with_name("answers.json")
nest = framework.nest


def values(*shape, seed=0):
    return np.random.RandomState(seed).uniform(0.1, 0.6, shape).astype(np.float32)


def data(*shape, seed=0):
    return tf.constant(values(*shape, seed=seed) - 0.3)


def twice(build, *inputs):
    module = snt.Module(build, name="outer")
    return [module(*inputs), module(*[2 * each for each in inputs])]


def regularizers():
    w = data(2, 3)
    penalties = [
        layers.l1_regularizer(0.5),
        layers.l2_regularizer(0.5),
        layers.l2_regularizer(tf.constant(0.25)),
        layers.l1_l2_regularizer(0.5, 2.0),
        layers.l1_l2_regularizer(0.0, 2.0),
        layers.sum_regularizer([None, layers.l1_regularizer(1.0), tf.reduce_max]),
    ]
    assert layers.l2_regularizer(0.0)(w) is layers.l1_l2_regularizer(0.0, 0.0)(w) is None
    assert layers.sum_regularizer([None]) is None
    tf.add_to_collection(tf.GraphKeys.WEIGHTS, w)
    layers.apply_regularization(penalties[1])
    layers.apply_regularization(layers.l1_regularizer(0.0), [w])
    return [[each(w) for each in penalties], tf.losses.get_regularization_losses()]


def initializers():
    made = [layers.xavier_initializer(seed=1), layers.xavier_initializer_conv2d(False, seed=2)]
    for mode in ["FAN_IN", "FAN_OUT", "FAN_AVG"]:
        made.append(layers.variance_scaling_initializer(3.0, mode, mode == "FAN_IN", seed=3))
    return [each(shape) for each in made for shape in [[], [3], [2, 3], [2, 1, 3]]]


def sonnet_helpers():
    made = [
        batch_norm.create_beta_initializer(),
        batch_norm.create_gamma_initializer(),
        batch_norm.create_mean_initializer(),
        batch_norm.create_variance_initializer(),
        basic.create_bias_initializer([2]),
    ]
    scales = [basic.create_linear_initializer(5), conv.create_weight_initializer([2, 3])]
    new, depths = [], []

    def inner(x):
        depths.append([each.module_name for each in base.get_module_stack()])
        depths.append(list(base.get_connection_stack()))
        return snt.Linear(1)(x)

    with util.notify_about_new_variables(new.append), snt.observe_connections(id):
        snt.Module(lambda x: snt.Module(inner)(x), name="outer")(data(1, 2))
    assert depths == [["outer", "inner"], [id]]
    assert base.get_module_stack() == []
    assert [v.op.name[-1] for v in [*new, *util.sort_by_name(new)]] == list("wbbw")
    matrix = block_matrix.BlockDiagonalMatrix((1, 2), 2)(data(1, 4))
    return [[each([2]) for each in made], [tf.constant(each.stddev) for each in scales], matrix]


def spectral_norm():
    x = data(2, 3)
    return [
        snt.wrap_with_spectral_norm(snt.Linear)(2, name="a")(x),
        snt.wrap_with_spectral_norm(snt.Linear, {"eps": 0.5})(2, name="b")(x),
        spectral.SpectralNormWrapper(snt.Linear, {}, None, 2, name="c")(x),
        snt.Module(lambda: spectral.spectral_norm(0.01 * tf.eye(2))["w_bar"], name="d")(),
    ]


def cells():
    def build(x):
        stack = [
            rnn.LSTMBlockCell(3),
            rnn.LSTMBlockCell(2, forget_bias=0.5, cell_clip=0.2, use_peephole=True),
            rnn.DropoutWrapper(rnn.GRUBlockCellV2(2)),
            rnn.BasicLSTMCell(2),
        ]
        return tf.nn.dynamic_rnn(rnn.MultiRNNCell(stack), x, dtype=tf.float32)

    return twice(build, data(2, 3, 2))


def cell_held_by_a_core():
    class Agent(snt.RNNCore):
        def __init__(self):
            super().__init__(name="agent")
            with self._enter_variable_scope():
                self._cell = rnn.LSTMBlockCell(2)

        def _build(self, x):
            return self.unroll(x)

        @snt.reuse_variables
        def unroll(self, x):
            return self._cell(snt.Linear(2)(x), tf.nn.rnn_cell.LSTMStateTuple(x, x))

    agent = Agent()
    return [agent(data(1, 2)), agent.unroll(data(1, 2, seed=1))]


def structures_and_branches():
    flag = tf.placeholder_with_default(False, [])
    assert nest.is_sequence([]) and framework.is_tensor(flag) and not framework.is_tensor(1)  # noqa: PT018
    with tf.name_scope("here"):
        assert framework.get_name_scope() == "here"
    return [
        nest.map_structure_up_to([0, 0], tf.add_n, [[data(1), data(1)], [data(2)]]),
        [framework.smart_cond(c, lambda: data(1), lambda: data(1, seed=1)) for c in [True, flag]],
        tf.contrib.resampler.resampler(data(1, 3, 3, 1), 8 * data(1, 4, 2)),
    ]


def distributions():
    tfd, loc, scale = tf.contrib.distributions, data(2, 3), values(2, 3)
    a, b = tfd.MultivariateNormalDiag(loc, scale), tfd.MultivariateNormalDiag(loc=loc[0])
    c = tfd.MultivariateNormalDiag(scale_diag=scale)
    assert a.sample(4).shape == [4, 2, 3]
    return [
        [a.log_prob(scale), a.entropy(), a.mean(), a.stddev(), a.variance(), a.covariance()],
        [tf.constant(a.batch_shape.as_list() + a.event_shape.as_list())],
        [a.batch_shape_tensor(), a.event_shape_tensor(), tfd.kl_divergence(a, b), c.prob(loc)],
        tfd.kl_divergence(tfd.Normal(loc, scale), tfd.Normal(0.0, 1.0)),
        tfd.kl_divergence(tfd.Categorical(logits=loc), tfd.Categorical(logits=scale)),
        [tfd.Categorical(logits=loc).probs, tfd.Bernoulli(probs=scale).logits],
    ]


def tf_layers():
    def build(x):
        x = tf.layers.batch_normalization(tf.layers.conv2d(x, 2, 2), training=True)
        return tf.layers.dense(tf.layers.dense(tf.layers.flatten(x), 3, tf.tanh), 2)

    return [twice(build, data(2, 3, 3, 1)), tf.keras.layers.Dense(1, name="keras")(data(1, 2))]


def rnn_cell():
    first = snt.RNNCellWrapper(tf.nn.rnn_cell.GRUCell, 3)
    stack = tf.nn.rnn_cell.MultiRNNCell([first, tf.nn.rnn_cell.LSTMCell(2), snt.LSTM(2)])
    return tf.nn.dynamic_rnn(stack, data(2, 3, 2), dtype=tf.float32)


def slim():
    def build(x):
        with framework.arg_scope([layers.conv2d], normalizer_fn=layers.batch_norm):
            x = layers.conv2d(x, 2, 2, weights_regularizer=layers.l2_regularizer(0.1))
        x = layers.flatten(tf.contrib.slim.max_pool2d(x, 2))
        return layers.layer_norm(layers.fully_connected(x, 3))

    return [twice(build, data(2, 4, 4, 1)), tf.losses.get_regularization_loss()]


def probability():
    import tensorflow_probability as tfp

    tfd, x = tfp.distributions, data(2, 3)
    mixture = tfd.MixtureSameFamily(tfd.Categorical(x), tfd.Normal(snt.Linear(3)(x), 1.0))
    old = tf.contrib.distributions
    coins = old.Independent(old.Bernoulli(logits=x), 1)
    return [mixture.log_prob(0.5), coins.log_prob(tf.ones([3])), old.fill_triangular(x)]


def divergences_across_packages():
    packages = tf.distributions, tf.contrib.distributions
    x, y = values(2, 3) ** 2 + 0.5, values(2, 3, seed=1) ** 2 + 0.5
    pairs = [
        (lambda p: p.Bernoulli(logits=x), lambda p: p.Bernoulli(probs=y / (1 + y))),
        (lambda p: p.Beta(x, y), lambda p: p.Beta(y, x)),
        (lambda p: p.Categorical(x), lambda p: p.Categorical(probs=[0.2, 0.3, 0.5])),
        (lambda p: p.Dirichlet(x), lambda p: p.Dirichlet(y)),
        (lambda p: p.Exponential(x), lambda p: p.Gamma(x, y)),
        (lambda p: p.Normal(x, y), lambda p: p.Normal(y, x)),
    ]
    outputs = []
    for first, second in pairs:
        for one, other in (packages, packages[::-1]):
            a, b = first(one), second(other)
            outputs += [one.kl_divergence(a, b), other.kl_divergence(a, second(one))]
            outputs += [other.kl_divergence(a, b), a.kl_divergence(b), a.cross_entropy(b)]
    a, b = (packages[1].MultivariateNormalDiag(*each) for each in [(x, y), (y, x)])
    is_same = a.reparameterization_type == packages[0].FULLY_REPARAMETERIZED
    sums = tf.stack([tf.reduce_sum(each) for each in outputs])
    return [sums, packages[0].kl_divergence(a, b), tf.constant(is_same)]


def registered_divergences():
    """A divergence that a program registers with one package holds for the other's classes too."""
    packages, outputs = (tf.distributions, tf.contrib.distributions), []
    for one, other in (packages, packages[::-1]):

        class Mine(one.Normal):
            pass

        one.RegisterKL(one.Normal, Mine)(lambda a, b, name=None: a.loc + b.loc)
        mine, plain = Mine(2.0, 1.0), other.Normal(5.0, 1.0)
        outputs += [p.kl_divergence(plain, mine) for p in packages]
        outputs += [p.kl_divergence(mine, plain) for p in packages]
    return outputs


def distributions_inside_others():
    core, tfd, x = tf.distributions, tf.contrib.distributions, values(2, 3)
    normal, choice, y = core.Normal(x, 2.0), core.Categorical(x), [1.0, 2.0]
    singles = [core.Laplace(x, 2.0), core.StudentT(3.0, x, 1.0), core.Uniform(x - 9, 9.0)]
    counts = [core.Multinomial(3.0, x), core.DirichletMultinomial(3.0, x * x + 1)]
    joint = tfd.Independent(normal, 1)
    return [
        core.kl_divergence(joint, tfd.Independent(tfd.Normal(2 * x, 1.0), 1)),
        [tfd.Independent(each, 1).log_prob(tf.ones([3])) for each in singles + counts],
        tfd.TransformedDistribution(normal, tfd.bijectors.Exp()).log_prob(2.0),
        tfd.Mixture(choice, [core.Normal(y, scale) for scale in (1.0, 2.0, 3.0)]).log_prob(y),
        tfd.MixtureSameFamily(choice, components_distribution=normal).log_prob(y),
        tfd.QuantizedDistribution(normal).prob(1.0),
        tfd.BatchReshape(normal, [6]).prob(tf.ones([6])),
    ]


MODELS = [
    regularizers,
    initializers,
    sonnet_helpers,
    spectral_norm,
    cells,
    cell_held_by_a_core,
    structures_and_branches,
    distributions,
]
MODELS_OF_THE_EXTRA = [tf_layers, rnn_cell, slim, probability]
MODELS_OF_THE_EXTRA += [divergences_across_packages, registered_divergences]
MODELS_OF_THE_EXTRA += [distributions_inside_others]


def run(model):
    """The shapes of a model's variables, and its outputs for values that follow from names."""
    with tf.Graph().as_default(), tf.Session() as session:
        outputs = nest.flatten(model())
        shapes = {v.op.name: v.shape.as_list() for v in tf.global_variables()}
        for v in tf.global_variables():
            v.load(values(*shapes[v.op.name], seed=zlib.crc32(v.op.name.encode())), session)
        session.run([tf.local_variables_initializer(), tf.tables_initializer()])
        results = session.run(outputs)
    return {
        "variables": shapes,
        "outputs": [
            np.round(r * 1.0 if r.dtype == bool else r.tolist(), 6).tolist() for r in results
        ],
    }
