"""State moves once a step, and to the same value, under every strategy of one machine."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

CPUS = ["CPU:0", "CPU:1"]
STRATEGIES = {
    "mirrored": lambda: tf.distribute.MirroredStrategy(CPUS),
    "central": lambda: tf.distribute.experimental.CentralStorageStrategy(CPUS),
    "one_device": lambda: tf.distribute.OneDeviceStrategy("CPU:1"),
    # Without a cluster it starts no server.
    "one_worker": lambda: tf.distribute.MultiWorkerMirroredStrategy(
        tf.distribute.cluster_resolver.SimpleClusterResolver(tf.train.ClusterSpec({}))
    ),
}
STEPS = np.random.default_rng(0).normal(size=(2, 2, 5, 3)).astype(np.float32)  # Step, replica.
STEPS[:, 1] += 2


@functools.cache
def strategy_of(name):
    return STRATEGIES[name]()


class Tally(snt.AbstractModule):
    def __init__(self, **options):
        super().__init__(name="tally")
        self._options = options

    def _build(self, x):
        total = self.add_variable("total", [], role="state", **self._options)
        count = self.add_variable("count", [], tf.int32, role="state")
        y = x * (1 + total)
        snt.set_state("total", total + tf.reduce_sum(x))
        snt.set_state("count", count + 1)
        return y


class Everything(snt.AbstractModule):
    """Gives the same input to each kind of module with state."""

    def __init__(self):
        super().__init__(name="all")
        with self._enter_variable_scope():
            self._norms = [
                snt.BatchNorm(decay_rate=0.5, name="plain"),
                snt.BatchNormV2(decay_rate=0.5, name="fused"),
            ]
            self._others = [
                snt.wrap_with_spectral_norm(snt.Linear)(3, name="a"),
                snt.Linear(3, custom_getter=snt.custom_getters.spectral_norm(), name="b"),
                snt.MovingAverage(0.5),
                Tally(),
            ]
            self._quantizer = snt.nets.VectorQuantizerEMA(3, 2, 0.25, 0.5, name="vq")

    def _build(self, x):
        ys = [norm(x, True) for norm in self._norms] + [other(x) for other in self._others]
        noise = tf.random.stateless_uniform([5, 3], snt.next_seed())
        return tf.reduce_sum(noise * tf.add_n(ys)) + self._quantizer(x, True)["loss"]


def spread(strategy, shards):
    return strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(shards[context.replica_id_in_sync_group])
    )


def expected_after(start, steps):
    """The state after `steps`, by NumPy."""
    want = {"tally/count": len(steps), "tally/total": steps.sum((0, 2, 3)).mean()}
    want["moving_average/moving_average"] = steps.mean((0, 1))
    for name, ddof in ("plain", 0), ("fused", 1):
        want[f"{name}/moving_mean"] = [0.25, 0.5] @ steps.mean((1, 2))
        want[f"{name}/moving_variance"] = 0.25 + [0.25, 0.5] @ steps.var(2, ddof=ddof).mean(1)
    for name in "a_wrapper/a", "b":
        w = start[f"{name}/w"]
        u = start[f"{name}/u0"] @ np.linalg.matrix_power(w.T @ w, len(steps))
        want[f"{name}/u0"] = u / np.linalg.norm(u)
    codes, counts, sums = start["vq/embedding"], 0, 0
    for step, batch in enumerate(steps.reshape(len(steps), -1, 3), 1):
        chosen = np.eye(2)[((batch[:, :, None] - codes) ** 2).sum(1).argmin(1)]
        counts, sums = (counts + chosen.sum(0)) / 2, (sums + batch.T @ chosen) / 2
        sizes = counts / (1 - 0.5**step)
        codes = sums / (1 - 0.5**step) / ((sizes + 1e-5) / (sizes.sum() + 2e-5) * sizes.sum())
    return {**want, "vq/embedding": codes, "vq/ema_cluster_size": sizes}


@pytest.mark.parametrize(
    ("name", "how"),
    [(name, "eager") for name in STRATEGIES]
    + [("central", "traced"), ("central", "remat")]
    + [("central", "traced remat"), ("mirrored", "traced remat")],
)
def test_state_moves_once_a_step(name, how):
    strategy, start = strategy_of(name), {}

    def noting(create, **options):
        variable = create(**options)
        with tf.init_scope():
            start[variable.name[len("all/") : -2]] = variable.numpy()
        return variable

    def replica(x):
        with tf.GradientTape() as tape, tf.variable_creator_scope(noting):
            tape.watch(x)
            loss = (snt.remat(net) if "remat" in how else net)(x)
        return tape.gradient(loss, x)

    def step(x):
        with snt.use_seed(3):
            return strategy.run(replica, (x,))

    with strategy.scope(), tf.variable_creator_scope(noting):
        net = Everything()
    run = tf.function(step, autograph=False) if "traced" in how else step
    for shards in STEPS:
        run(spread(strategy, shards))
    variables = {v.name[len("all/") : -2]: v for v in net.variables}
    for key, want in expected_after(start, STEPS[:, : strategy.num_replicas_in_sync]).items():
        for copy in strategy.experimental_local_results(variables[key]):
            np.testing.assert_allclose(
                np.ravel(copy.numpy()), np.ravel(want), rtol=1e-4, atol=1e-5, err_msg=key
            )


@pytest.mark.parametrize("name", ["mirrored", "central"])
def test_every_replica_computes_with_the_state_from_before_the_step(name):
    strategy = strategy_of(name)
    with strategy.scope():
        tally = snt.remat(Tally())

    def replica(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tally(x)
        return y / x, tape.gradient(y, x)

    run = tf.function(lambda x: strategy.run(replica, (x,)), autograph=False)
    for factor in 1.0, 3.0:
        results = strategy.experimental_local_results(run(spread(strategy, [1.0, 3.0])))
        np.testing.assert_allclose(results, np.full([2, 2], factor))


@pytest.mark.parametrize("name", ["mirrored", "central"])
@pytest.mark.parametrize("traced", [False, True], ids=["eager", "function"])
def test_remat_changes_no_gradient_and_minds_only_its_own_replica(name, traced):
    strategy = strategy_of(name)

    def gradients(wrap):
        with strategy.scope():
            linear = snt.Linear(3, initializers={"w": tf.constant_initializer(STEPS[0, 0, :3])})
            net = snt.Sequential([linear, snt.BatchNormV2(), tf.tanh])

        def replica(x):
            with tf.GradientTape() as tape:
                y = wrap(net)(x, is_training=True)
            tf.nn.dropout(x, 0.5)  # The other replica is still waiting inside remat.
            return tape.gradient(y, linear.w)

        def step(x):
            return strategy.experimental_local_results(strategy.run(replica, (x,)))

        return (tf.function(step, autograph=False) if traced else step)(spread(strategy, STEPS[1]))

    np.testing.assert_allclose(gradients(snt.remat), gradients(lambda f: f), atol=1e-6)


def test_state_from_outside_the_scope_moves_once():
    strategy, norm = strategy_of("mirrored"), snt.BatchNormV2(decay_rate=0.5)
    norm(STEPS[0, 0], is_training=False, test_local_stats=True)
    strategy.run(norm, (spread(strategy, STEPS[0]), True))
    np.testing.assert_allclose(norm.moving_mean[0], STEPS[0].mean((0, 1)) / 2, rtol=1e-5)


@pytest.mark.parametrize("name", ["mirrored", "central"])
def test_a_variable_that_sums_its_writes(name):
    strategy = strategy_of(name)
    with strategy.scope():
        tally = Tally(
            aggregation=tf.VariableAggregation.SUM,
            synchronization=tf.VariableSynchronization.ON_WRITE,
        )
    strategy.run(tally, (spread(strategy, [1.0, 3.0]),))
    assert snt.variables_by_path(tally)["total"].numpy() == 4


def test_central_storage_refuses_a_sum_of_the_replicas_own_values():
    strategy = strategy_of("central")
    with strategy.scope():
        tally = Tally(aggregation=tf.VariableAggregation.SUM)
    with pytest.raises(snt.NotSupportedError, match=r"tally/total.*SUM.*MirroredStrategy"):
        strategy.run(tally, (1.0,))


def test_central_storage_refuses_a_write_in_a_branch():
    strategy = strategy_of("central")
    with strategy.scope():
        tally = Tally()

    def replica(x):
        return tf.cond(x > 0, lambda: tally(x), lambda: x)

    with pytest.raises(snt.NotSupportedError, match=r"tally/total.*branch.*MirroredStrategy"):
        tf.function(lambda x: strategy.run(replica, (x,)), autograph=False)(tf.constant(1.0))


def test_the_quantizer_refuses_to_train_in_a_branch():
    strategy = strategy_of("mirrored")
    with strategy.scope():
        quantizer = snt.nets.VectorQuantizerEMA(3, 2, 0.25, 0.5, name="vq")

    def replica(x):
        return tf.cond(x[0, 0] > 0, lambda: quantizer(x, True)["loss"], lambda: 0.0)

    with pytest.raises(snt.NotSupportedError, match=r"vq.* averages over all replicas"):
        tf.function(lambda x: strategy.run(replica, (x,)), autograph=False)(STEPS[0, 0])


def test_central_storage_in_a_graph():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        strategy = STRATEGIES["central"]()
        with strategy.scope():
            tally = Tally()
        outputs = strategy.run(tally, (spread(strategy, [1.0, 3.0]),))
        session.run(tf.compat.v1.global_variables_initializer())
        fetches = strategy.experimental_local_results(outputs)
        assert [session.run(fetches) for _ in range(2)] == [(1, 3), (3, 9)]
        assert session.run([v.read_value() for v in tally.variables]) in ([4, 2], [2, 4])
