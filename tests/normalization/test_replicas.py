"""Moving statistics under `MirroredStrategy`."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

SHARDS = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
SHARDS[1] += 4


def spread(strategy, shards):
    return strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(shards[context.replica_id_in_sync_group])
    )


def variable(module, name):
    (found,) = [v for v in module.variables if v.name.endswith(f"/{name}:0")]
    return found


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
@pytest.mark.parametrize(("cls", "ddof"), [(snt.BatchNorm, 0), (snt.BatchNormV2, 1)])
def test_every_replica_has_the_mean_of_all_their_statistics(strategy, wrap, cls, ddof):
    with strategy.scope():
        norm = cls(decay_rate=0.5)
    step = wrap(lambda x: strategy.run(norm, (x, True)))
    step(spread(strategy, SHARDS))
    expected = {
        "moving_mean": SHARDS.mean((0, 1)) / 2,
        "moving_variance": (1 + SHARDS.var(1, ddof=ddof).mean(0)) / 2,
    }
    for name, value in expected.items():
        for copy in strategy.experimental_local_results(variable(norm, name)):
            np.testing.assert_allclose(copy.numpy().ravel(), value, rtol=1e-5)


def test_inside_a_branch_the_statistics_are_right_when_read(strategy):
    with strategy.scope():
        norm = snt.BatchNormV2(decay_rate=0.5)

    def replica(x):
        return tf.cond(tf.reduce_sum(x * x) > 0, lambda: norm(x, True), lambda: x)

    tf.function(lambda x: strategy.run(replica, (x,)))(spread(strategy, SHARDS))
    np.testing.assert_allclose(norm.moving_mean[0], SHARDS.mean((0, 1)) / 2, rtol=1e-5)


def test_a_replica_without_examples_does_not_spoil_the_statistics(strategy):
    with strategy.scope():
        norm = snt.BatchNormV2(decay_rate=0.5)
    strategy.run(norm, (spread(strategy, [SHARDS[0], SHARDS[1, :0]]), True))
    np.testing.assert_allclose(norm.moving_mean[0], SHARDS[0].mean(0) / 4, rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_a_moving_average_follows_the_mean_of_the_replicas(strategy, wrap):
    with strategy.scope():
        average = snt.MovingAverage(0.5)
    run = wrap(lambda x: strategy.run(average, (x,)))

    def step(*values):
        outputs = run(spread(strategy, values))
        return [float(each) for each in strategy.experimental_local_results(outputs)]

    assert [step(1.0, 3.0), step(4.0, 8.0)] == [[2.0, 2.0], [4.0, 4.0]]
    average.reset()
    assert step(0.0, 2.0) == [1.0, 1.0]


def training_step(norm, x, is_training=True):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = norm(x, is_training)
        loss = tf.reduce_sum(tf.sin(y + tf.range(3.0)))
    return y, *tape.gradient(loss, [x, *norm.trainable_variables])


@pytest.mark.parametrize(
    ("cls", "wrap", "split"),
    [
        (snt.BatchNorm, lambda f: f, 3),
        (snt.BatchNormV2, lambda f: f, 0),
        (snt.BatchNormV2, tf.function, 3),
    ],
)
def test_across_replicas_is_one_batch_however_it_is_split(strategy, cls, wrap, split):
    batch = SHARDS.reshape(10, 3)
    with strategy.scope():
        shared = cls(scale=True, decay_rate=0.5, cross_replica=True)
    alone = cls(scale=True, decay_rate=0.5)
    run = wrap(lambda x, flag: strategy.run(lambda x: training_step(shared, x, flag), (x,)))
    results = run(spread(strategy, np.split(batch, [split])), tf.constant(True))
    y, dx, *dw = map(strategy.experimental_local_results, results)
    actual = [np.concatenate(y), np.concatenate(dx), *map(sum, dw)]
    for ours, expected in zip(actual, training_step(alone, tf.constant(batch)), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    for name in ("moving_mean", "moving_variance"):
        for copy in strategy.experimental_local_results(variable(shared, name)):
            np.testing.assert_allclose(copy, variable(alone, name), rtol=1e-5)


def test_across_replicas_is_refused_where_they_cannot_meet(strategy):
    with strategy.scope():
        norm = snt.BatchNormV2(cross_replica=True)

    def replica(x):
        return tf.cond(tf.reduce_sum(x * x) > 0, lambda: norm(x, True), lambda: x)

    with pytest.raises(snt.NotSupportedError, match="cannot meet"):
        tf.function(lambda x: strategy.run(replica, (x,)))(spread(strategy, SHARDS))


def test_across_replicas_refuses_a_gradient_taken_outside_them(strategy):
    with strategy.scope():
        norm = snt.BatchNormV2(cross_replica=True)

    @tf.function
    def gradient(x):
        y = strategy.experimental_local_results(strategy.run(norm, (x, True)))
        return tf.gradients(y, x)

    with pytest.raises(snt.NotSupportedError, match=r"inside strategy\.run"):
        gradient(tf.constant(SHARDS[0]))
