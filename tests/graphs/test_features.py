"""Single uses of the newer features in a graph."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.graphs.support import eagerly

v1, getters = tf.compat.v1, snt.custom_getters
bayes = getters.bayes_by_backprop
X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def two_seeds(seed):
    with snt.use_seed(seed):
        return [snt.next_seed(), snt.next_seed()]


@pytest.mark.parametrize(("dtype", "value"), [(tf.int32, 7), (tf.int64, [3, 4])])
def test_a_seed_from_a_placeholder(session, dtype, value):
    seed = v1.placeholder(dtype, np.shape(value))
    drawn = session.run(two_seeds(seed), {seed: value})
    np.testing.assert_array_equal(drawn, eagerly(two_seeds, value))
    with pytest.raises(ValueError, match=r"of shape \[\] or \[2\]"):
        two_seeds(v1.placeholder(dtype))


class Seeded(snt.AbstractModule):
    def __init__(self, **options):
        super().__init__(name="seeded")
        with snt.scope_of(self):
            self.linear = snt.Linear(2, custom_getter=bayes.bayes_by_backprop_getter(**options))

    def _build(self, x):
        with snt.use_seed(3):
            return self.linear(x)


def made_by(tool, **options):
    model = Seeded(**options)
    tool(model, X)
    return model


def adapted_to_bayes():
    linear = snt.Linear(2)
    linear(X)
    return snt.adapt(linear, bayes.bayes_by_backprop_getter())


BAYESIAN = {
    "build": lambda: made_by(snt.build),
    "summary": lambda: made_by(snt.report.summary),
    "one sample": lambda: made_by(snt.build, fresh_noise_per_connection=False),
    "not hoisted": lambda: made_by(snt.build, keep_control_dependencies=True),
    "seed outside": lambda: made_by(lambda model, x: snt.build(model.linear, x)).linear,
    "adapt": adapted_to_bayes,
}


@pytest.mark.parametrize("make", BAYESIAN.values(), ids=BAYESIAN)
def test_making_bayesian_variables_is_not_their_first_use(session, make):
    def outputs_and_cost(model):
        with snt.use_seed(5):
            return model(X), bayes.get_total_kl_cost()

    def in_eager_mode():
        twin = make()
        snt.load_weights(twin, weights)
        return outputs_and_cost(twin)

    model = make()
    results = outputs_and_cost(model)
    session.run(v1.global_variables_initializer())
    weights = session.run(snt.variables_by_path(model))
    for ours, eager in zip(session.run(results), eagerly(in_eager_mode), strict=True):
        np.testing.assert_allclose(ours, eager, rtol=1e-4)


def test_a_bayesian_layer_under_a_seed_in_a_function(session):
    model = Seeded(kl_builder=bayes.analytic_kl_builder)
    traced = tf.function(model)(X), bayes.get_total_kl_cost()
    plain = model(X), bayes.get_total_kl_cost()
    session.run(v1.global_variables_initializer())
    for ours, expected in zip(*session.run([traced, plain]), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-5)
    with pytest.raises(snt.NotSupportedError, match="around the function's call"):
        tf.function(Seeded(fresh_noise_per_connection=False))(X)


def test_moving_codes_under_a_partitioner(session):
    def quantizer(partitioner):
        with v1.variable_scope(None, "scope", partitioner=partitioner):
            module = snt.nets.VectorQuantizerEMA(4, 6, commitment_cost=0.25, decay=0.9)
        return module, module(X, is_training=True)["loss"]

    (whole, whole_loss), (parts, parts_loss) = map(quantizer, [None, v1.fixed_size_partitioner(2)])
    codes = [tf.convert_to_tensor(each.embeddings) for each in (whole, parts)]
    session.run(v1.global_variables_initializer())
    snt.load_weights(parts, {"embedding": session.run(codes[0])}, strict=False)
    for _ in range(3):
        np.testing.assert_allclose(*session.run([parts_loss, whole_loss]), rtol=1e-5)
    np.testing.assert_allclose(*session.run(codes), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("has_cache", [True, False])
def test_generate_follows_training(session, has_cache):
    llama = snt.nets.Llama(vocab_size=8, hidden_size=16, num_layers=1, num_heads=2)
    model = llama if has_cache else snt.Module(lambda ids: llama(ids))
    model.vocab_size = 8
    text, ids = np.array([[1, 5, 2, 7, 3, 6]]), v1.placeholder(tf.int32, [None, None])
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], model(ids[:, :-1]))
    train = v1.train.AdamOptimizer(0.01).minimize(tf.reduce_mean(losses))
    new = snt.nets.generate(model, ids, 4)
    session.run(v1.global_variables_initializer())
    assert session.run(new, {ids: text[:, :2]}).tolist() != text[:, 2:].tolist()
    for _ in range(150):
        session.run(train, {ids: text})
    assert session.run(new, {ids: text[:, :2]}).tolist() == text[:, 2:].tolist()
    with pytest.raises(tf.errors.InvalidArgumentError, match="only the ids 0 to 7"):
        session.run(new, {ids: [[9]]})


def test_remat_lists_a_summary_and_a_loss_once(session):
    def layer(x):
        y = snt.Linear(2)(x)
        v1.summary.histogram("outputs", y)
        v1.losses.add_loss(tf.reduce_sum(y))
        return y

    model = snt.remat(snt.Module(layer))
    gradients = tf.gradients(model(tf.constant(X)), model.trainable_variables)
    assert len(v1.get_collection(v1.GraphKeys.SUMMARIES)) == len(v1.losses.get_losses()) == 1
    session.run(v1.global_variables_initializer())
    np.testing.assert_allclose(session.run(gradients)[0], [len(X)] * 2)
