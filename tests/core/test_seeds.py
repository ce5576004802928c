"""`use_seed` and `next_seed`."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import Mode, in_modes

v1 = tf.compat.v1
bbb = snt.custom_getters.bayes_by_backprop
ONES = np.ones((2, 64), np.float32)


def dropout(keep=0.5):
    identity = {"w": tf.initializers.identity()}
    mlp = snt.nets.MLP([64], tf.identity, True, identity, use_dropout=True)
    return snt.Module(lambda x: mlp(x, is_training=True, dropout_keep_prob=keep))


def all_differ(arrays):
    return len({np.asarray(each).tobytes() for each in arrays}) == len(arrays)


def draws(seed, count=3):
    with snt.use_seed(seed):
        return [snt.next_seed() for _ in range(count)]


def test_draws_are_a_function_of_the_seed_in_every_mode(mode):
    with tf.init_scope(), tf.__internal__.eager_context.eager_mode():
        expected = np.array(draws(7))
    found = mode.run(lambda seed: [draws(7), draws(seed), draws(seed + 1)], 7)
    np.testing.assert_array_equal(found[:2], [expected] * 2)
    assert all_differ([*found[0], *found[2]])
    assert (expected.shape, expected.dtype) == ((3, 2), np.int32)


def test_the_draws_of_a_seed_do_not_change_between_releases():
    assert np.array(draws(0, 2)).tolist() == [[1541666606, 302210105], [828390917, 1166495]]


@hypothesis.settings(max_examples=25)
@hypothesis.given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=2, max_size=2, unique=True))
def test_an_integer_and_its_tensor_agree_and_other_seeds_differ(seeds):
    first, second = seeds
    np.testing.assert_array_equal(draws(first), draws(tf.constant(first, tf.int64)))
    assert all_differ([*draws(first), *draws(second)])


def test_kinds_of_seed():
    pair = draws([1, 2])
    for same in (np.array([1, 2]), tf.constant([1, 2]), tf.Variable([1, 2], dtype=tf.int64)):
        np.testing.assert_array_equal(draws(same), pair)
    assert all_differ([pair, draws([1, 2 + 2**32])])
    for bad, error in [(1.5, TypeError), (None, TypeError), (True, TypeError), ([1], ValueError)]:
        with pytest.raises(error, match="use_seed takes an integer"):
            draws(bad)


def test_without_a_seed_each_draw_and_each_run_is_fresh(mode):
    run = mode.compile(lambda: [snt.next_seed(), snt.next_seed()])
    assert all_differ([*run(), *run()])


def test_an_inner_block_leaves_the_outer_one_as_it_was():
    with snt.use_seed(1):
        found = [snt.next_seed(), draws(2), snt.next_seed()]
    np.testing.assert_array_equal(found[::2], draws(1, 2))


def recurrent(make):
    def build(x):
        core = make()[0]
        return snt.dynamic_unroll(core, tf.stack([x] * 3), core.initial_state(2))[0]

    return build


def pondering(x):
    core = snt.ACTCore(snt.lstm_with_zoneout(8)[0], 4, 0.99, lambda state: state.hidden, 3)
    return core(x, core.initial_state(2))[0][0]


BUILT_IN = {
    "mlp": lambda x: snt.nets.MLP([8, 8], use_dropout=True)(x, tf.reduce_all(x > 0)),
    "transformer": lambda x: snt.nets.TransformerTower(2, 2, 1, mlp_hidden_sizes=[4])(
        tf.reshape(x, [2, 16, 4]), is_training=True
    )[0],
    "zoneout": recurrent(lambda: snt.lstm_with_zoneout(8)),
    "recurrent dropout": recurrent(lambda: snt.lstm_with_recurrent_dropout(8)),
    "pondering": pondering,
    "bayes": lambda x: snt.Linear(4, custom_getter=bbb.bayes_by_backprop_getter())(x),
}


def seeded_results(mode, build):
    module = snt.Module(build, name="m")

    def twice(x, seed):
        with snt.use_seed(seed):
            return module(x), module(x)

    run, rng = mode.compile(twice), np.random.default_rng(0)
    run(ONES, 0)
    for variable in snt.variables_by_path(module).values():
        mode.assign(variable, rng.normal(0, 0.2, variable.shape).astype(np.float32))
    return [*run(ONES, 1), *run(ONES, 2)]


@pytest.mark.slow
@pytest.mark.parametrize("build", BUILT_IN.values(), ids=BUILT_IN)
def test_built_in_randomness_is_the_same_in_every_mode(build):
    expected = seeded_results(Mode("eager"), build)
    assert all_differ(expected)
    for name in ("graph", "function", "xla"):
        with Mode(name) as mode:
            np.testing.assert_allclose(seeded_results(mode, build), expected, atol=1e-4)


def test_seeded_dropout_has_the_rate_and_the_scale():
    with snt.use_seed(0):
        outputs = dropout(0.75)(tf.ones([500, 64])).numpy()
        with pytest.raises(ValueError, match="rate"):
            dropout(0.0)(ONES)
    np.testing.assert_allclose(np.unique(outputs), [0, 4 / 3])
    assert np.mean(outputs == 0) == pytest.approx(0.25, abs=0.01)


def test_both_unrolls_have_the_same_masks_and_another_in_each_step(mode):
    drop = dropout()
    core = snt.Module(lambda x, state: (drop(x), state))

    def run(x):
        results = []
        for unroll in (snt.dynamic_unroll, snt.static_unroll):
            with snt.use_seed(1):
                results.append([*tf.unstack(unroll(core, tf.stack([x] * 4), x)[0]), drop(x)])
        return results

    dynamic, static = mode.run(run, ONES)
    np.testing.assert_array_equal(dynamic, static)
    assert all_differ(dynamic)


@pytest.mark.slow
@pytest.mark.parametrize("loop", [tf.map_fn, tf.vectorized_map])
def test_each_step_of_a_users_loop_has_its_own_draws(mode, loop):
    if mode.name == "xla" and loop is tf.vectorized_map:
        loop = tf.map_fn  # XLA cannot compile the loop that `vectorized_map` falls back on.
    inner = tf.function(lambda _: snt.next_seed())

    def run(x):
        with snt.use_seed(1):
            grid = loop(lambda row: tf.map_fn(inner, row), x)
            return [*tf.unstack(tf.reshape(grid, [9, 2])), snt.next_seed()]

    found = mode.run(run, np.zeros((3, 3), np.int32))
    assert all_differ(found)
    np.testing.assert_array_equal(found, mode.run(run, np.zeros((3, 3), np.int32)))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_function_takes_the_seed_of_each_call_without_a_new_trace(jit_compile):
    traces = []

    @tf.function(jit_compile=jit_compile)
    def two():
        traces.append(1)
        return [snt.next_seed(), snt.next_seed()]

    assert all_differ([two(), two()])
    for seed in (1, 2, tf.constant(3)):
        with snt.use_seed(seed):
            found = [snt.next_seed(), *two(), *tf.function(lambda: two())(), snt.next_seed()]
        np.testing.assert_array_equal(found, draws(seed, 6))
    assert len(traces) == 2
    assert all_differ([two(), two()])


@in_modes("graph", "eager", "function")
@pytest.mark.parametrize("inside", [False, True])
def test_each_replica_has_its_own_draws(mode, inside):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    def run():
        with snt.use_seed(1):
            found = strategy.run((lambda: draws(1, 1)[0]) if inside else snt.next_seed)
        return strategy.experimental_local_results(found)

    first = mode.run(run)
    assert all_differ(first)
    np.testing.assert_array_equal(mode.run(run), first)


@pytest.mark.parametrize("trace", [lambda f: f, tf.function])
def test_replicas_that_take_turns_draw_as_they_would_alone(trace):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    def step():
        first = snt.next_seed()
        tf.distribute.get_replica_context().merge_call(lambda _: None)
        return [first, snt.next_seed()]

    with snt.use_seed(1):
        outside = trace(lambda: strategy.run(step))()
        after = snt.next_seed()
    inside = strategy.run(lambda: draws(1, 2))
    np.testing.assert_array_equal(*map(strategy.experimental_local_results, (outside, inside)))
    np.testing.assert_array_equal(after, draws(1)[2])


def test_old_programs_build_the_graphs_that_they_did():
    with tf.Graph().as_default() as graph:
        for build in BUILT_IN.values():
            snt.Module(build, name="m")(tf.constant(ONES))
    kinds = {op.type for op in graph.get_operations()}
    assert "RandomUniform" in kinds
    assert not any(kind.startswith("StatelessRandom") for kind in kinds)


def test_where_steps_cannot_be_told_apart_it_is_refused():
    with snt.use_seed(1), pytest.raises(snt.NotSupportedError, match="every element"):
        tf.data.Dataset.range(2).map(lambda _: snt.next_seed())
    v1.disable_control_flow_v2()
    try:
        refusal = pytest.raises(snt.NotSupportedError, match="dynamic_unroll")
        with tf.Graph().as_default(), snt.use_seed(1), refusal:
            tf.map_fn(lambda _: snt.next_seed(), tf.range(2))
    finally:
        v1.enable_control_flow_v2()
