"""`snt.transform` against the module that it stands for."""

import gc
import random
import weakref

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import sestet as snt
from tests.transforms.network import (
    MODES,
    Block,
    X,
    assert_close,
    assign,
    in_a_session,
    step,
    v1,
    values_of,
)


def network(x, is_training=True):
    return Block()(Block()(x, is_training), is_training)


def plain(f, params, state, *inputs):
    module = snt.Module(f)
    snt.build(module, *(inputs or [X]))
    assign(module, {**params, **state})
    return module


def pure_step(model, params, state, seed, x):
    with tf.GradientTape() as tape:
        tape.watch([params, x])
        outputs, state = model.apply(params, state, seed, x)
        loss = tf.reduce_sum(tf.sin(outputs))
    return outputs, tape.gradient(loss, {**params, "x": x}), {**params, **state}


def assert_like_the_module(f, mode):
    model = snt.transform(f)
    params, state = model.init(0, X)
    module = plain(f, params, state)
    with snt.use_seed(7):
        expected = step(module, module)
    actual = mode(lambda *args: pure_step(model, *args))(params, state, 7, tf.constant(X))
    assert_close(actual, expected)
    return params, state


@pytest.mark.parametrize("mode", [*MODES, in_a_session])
def test_apply_gives_the_outputs_gradients_and_state_of_the_module(mode):
    _, state = assert_like_the_module(network, mode)
    assert sorted(state)[:3] == [
        *("block/batch_norm/moving_mean", "block/batch_norm/moving_variance"),
        "block/linear/u0",
    ]


@pytest.mark.parametrize("mode", MODES[:2])
def test_with_remat_and_getters(mode):
    lora = snt.custom_getters.lora(2)
    params, state = assert_like_the_module(
        lambda x: snt.remat(Block(custom_getter={"mlp": lora}))(x), mode
    )
    assert "block/mlp/linear_0/w" in state
    assert "block/mlp/linear_0/w_lora_a" in params


def test_the_keys_are_those_of_a_weight_file(tmp_path):
    def f(x):
        core, quantizer = snt.GRU(4), snt.nets.VectorQuantizerEMA(4, 3, 0.5, 0.9)
        partitioners = {"w": v1.fixed_size_partitioner(2)}
        x, _ = core(
            snt.Linear(4, partitioners=partitioners)(x), core.initial_state(6, trainable=True)
        )
        return quantizer(x, is_training=True)["quantize"]

    module = snt.Module(f)
    module(X)
    params, state = snt.transform(f).init(0, X)
    saved = safetensors.numpy.load_file(snt.save_weights(module, tmp_path / "model.safetensors"))
    shapes = {key: tuple(each.shape) for key, each in {**params, **state}.items()}
    assert shapes == {key: each.shape for key, each in saved.items()}
    assert "VectorQuantizerEMA/embedding" in state
    _, moved = snt.transform(f).apply(params, state, None, X)  # This one has to find the keys.
    assert not np.allclose(*(each["VectorQuantizerEMA/embedding"] for each in (state, moved)))


def test_evaluation_may_use_less_than_init_made():
    def f(x, is_training):
        return snt.nets.VectorQuantizerEMA(4, 3, 0.5, 0.9)(x, is_training)["quantize"]

    model = snt.transform(f)
    params, state = model.init(0, X, True)
    assert_close(model.apply(params, state, None, X, False)[1], state, 0)


def every_kind_of_start(x):
    x = network(x)
    for index, initializer in enumerate(
        [
            *(None, v1.orthogonal_initializer(), tf.random_normal_initializer()),
            *(tf.keras.initializers.HeNormal(), tf.keras.initializers.GlorotUniform),
        ]
    ):
        x @= v1.get_variable(f"w{index}", [4, 4], initializer=initializer)
    x += v1.get_variable("value", initializer=tf.random.uniform([4]))
    return tf.keras.layers.Dense(2, use_bias=False)(x)


@pytest.mark.parametrize("mode", [*MODES, in_a_session])
def test_init_is_a_function_of_the_seed(mode):
    model = snt.transform(every_kind_of_start)
    first, other = model.init(1, X), model.init(2, X)
    assert_close(mode(model.init)(tf.constant(1), X), first)
    drawn = [key for key, each in first[0].items() if np.unique(each).size > 1]
    assert len(drawn) == 15
    assert not any(np.allclose(first[0][key], other[0][key]) for key in drawn)
    assert not np.allclose(first[0]["block/gain"], first[0]["block_1/gain"])


def test_initial_values_have_the_distribution_that_was_asked_for():
    def f():
        v1.get_variable("normal", [20000], initializer=tf.random_normal_initializer(1, 2))
        v1.get_variable("cut", [20000], initializer=v1.truncated_normal_initializer())
        v1.get_variable("half", [20000], tf.bfloat16, tf.random_uniform_initializer(0, 1))

    params = {k: tf.cast(x, tf.float32).numpy() for k, x in snt.transform(f).init(0)[0].items()}
    moments = [[params[key].mean(), params[key].std()] for key in ("normal", "cut", "half")]
    np.testing.assert_allclose(moments, [[1, 2], [0, 0.8796], [0.5, 12**-0.5]], atol=0.04)
    assert 1.95 < np.abs(params["cut"]).max() <= 2
    assert params["half"].max() < 1


def test_numpy_follows_a_known_seed_and_is_left_as_it_was():
    model = snt.transform(lambda: v1.get_variable("w", initializer=np.random.rand(3)))
    before = random.getstate(), np.random.get_state()[1].tolist()
    first, again, other = (model.init(seed)[0]["w"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())
    with pytest.raises(snt.NotSupportedError, match="drawn with NumPy"):
        tf.function(model.init)(tf.constant(1))


def test_no_variable_is_made_and_no_name_is_used_up():
    model, made = snt.transform(network), []
    with tf.Graph().as_default() as graph:
        model.apply(*model.init(0, X), 1, X)
        assert not [op for op in graph.get_operations() if "Var" in op.type]
        assert Block().scope_name == "block"
    with tf.variable_creator_scope(lambda create, **options: made.append(options)):
        model.apply(*model.init(0, X), 1, X)
    assert not made


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_second_derivatives(mode):
    model = snt.transform(network)
    params, state = model.init(0, X)
    module = plain(network, params, state)

    def curvature(call, weights):
        with tf.GradientTape() as outer:
            outer.watch(weights)
            with tf.GradientTape() as inner:
                inner.watch(weights)
                loss = tf.reduce_sum(tf.sin(call()))
            size = tf.linalg.global_norm(list(inner.gradient(loss, weights).values()))
        return outer.gradient(size, weights)

    with snt.use_seed(3):
        expected = curvature(
            lambda: module(X), {k: snt.variables_by_path(module)[k] for k in params}
        )
    actual = mode(lambda p: curvature(lambda: model.apply(p, state, 3, X)[0], p))(params)
    assert_close(actual, expected, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_map_over_stacked_parameters(mode):
    model, seeds = snt.transform(lambda x: Block()(x)), tf.range(3)

    def member(seed):
        return pure_step(model, *model.init(seed, X), seed, tf.constant(X))

    expected = tf.nest.map_structure(lambda *each: tf.stack(each), *map(member, seeds))
    assert_close(mode(lambda seeds: tf.vectorized_map(member, seeds))(seeds), expected)


def test_on_replicas(strategy):
    model = snt.transform(lambda x: Block(dropout=False)(x))
    params, state = model.init(0, X)
    expected = model.apply(params, state, None, X)
    run = tf.function(lambda: strategy.run(lambda: model.apply(*model.init(0, X), None, X)))
    for each in strategy.experimental_local_results(run()):
        assert_close(each, expected)


@pytest.mark.parametrize("mode", MODES)
def test_state_moves_through_an_unroll(mode):
    def f(x):
        core = snt.LSTM(3, custom_getter={"w": snt.custom_getters.spectral_norm()})
        return snt.dynamic_unroll(core, tf.stack([x, -x, x]), core.initial_state(6))[0]

    assert_like_the_module(f, mode)


def old_code(x):
    count = v1.get_variable("count", [], initializer=v1.zeros_initializer(), trainable=False)
    with tf.control_dependencies([v1.assign_add(count, 1.0)]):
        return tf.nn.dropout(x * v1.get_variable("gain", initializer=2.0), 0.5)


@pytest.mark.parametrize("mode", MODES)
def test_old_code_that_assigns_and_draws_is_pure_too(mode):
    model = snt.transform(old_code)
    params, state = model.init(0, X)
    outputs, moved = mode(model.apply)(params, state, tf.constant(1), X)
    assert (state["count"], moved["count"]) == (0, 1)
    assert set(np.round(outputs / X).flat) == {0, 4}
    assert_close(model.apply(params, state, 1, X)[0], outputs)
    assert not np.allclose(model.apply(params, state, 2, X)[0], outputs)


def test_remat_repeats_the_draws_of_old_code():
    def f(x):
        return tf.nn.dropout(snt.Linear(4)(x), 0.5)

    params, state = snt.transform(f).init(0, X)
    both = [
        pure_step(snt.transform(g), params, state, 1, tf.constant(X)) for g in (f, snt.remat(f))
    ]
    assert_close(*both)


@pytest.mark.parametrize("is_connected", [False, True])
def test_a_module_from_outside_is_left_as_it_was(is_connected):
    block = Block()
    if is_connected:
        block(X)
    before = values_of(block) if is_connected else None
    model = snt.transform(block)
    params, state = model.init(0, X)
    params = {key: each + 0.1 for key, each in params.items()}
    actual = pure_step(model, params, state, 7, tf.constant(X))
    assert block.is_connected == is_connected
    if is_connected:
        assert_close(values_of(block), before, 0)
    module = plain(block, params, state)
    with snt.use_seed(7):
        assert_close(actual, step(module, module))


def test_inside_a_module_and_inside_itself():
    inner = snt.transform(lambda x: snt.Linear(4, use_bias=False)(x))

    def hypernetwork(x):
        weights = snt.Linear(4, use_bias=False)(tf.eye(4))
        return inner.apply({"linear/w": weights}, {}, None, x)[0]

    params, _ = assert_like_the_module(hypernetwork, tf.function)
    assert_close(snt.transform(hypernetwork).apply(params, {}, None, X)[0], X @ params["linear/w"])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda p, s: p.pop("block/gain"), KeyError, "'block/gain' is missing"),
        (lambda p, s: s.clear(), KeyError, "'block/linear/u0' is missing"),
        (lambda p, s: p.update(extra=1.0), KeyError, "'extra' belongs to no variable"),
        (lambda p, s: s.update(p), KeyError, "in both"),
        (
            lambda p, s: p.update({"block/gain": [1.0]}),
            ValueError,
            r"'block/gain' has shape \(4,\)",
        ),
        (lambda p, s: p.update({"block/gain": tf.range(4)}), ValueError, "'block/gain' has dtype"),
        (
            lambda p, s: p.update({"block/linear/u0": s.pop("block/linear/u0")}),
            ValueError,
            r"assigns to \['block/linear/u0'\]",
        ),
    ],
)
def test_wrong_dicts_are_named(change, error, message):
    model = snt.transform(lambda x: Block()(x))
    params, state = model.init(0, X)
    change(params, state)
    with pytest.raises(error, match=message):
        model.apply(params, state, 0, X)


def test_what_cannot_be_pure_is_refused():
    outside, dense = tf.Variable(0.0), tf.keras.layers.Dense(2)
    dense(X)

    def in_a_branch(x):
        return tf.cond(x[0, 0] > 0, lambda: old_code(x), lambda: x)

    def scattering(x):
        v1.get_variable("table", [3], trainable=False).scatter_update(None)

    for f, message in [
        (lambda x: outside.assign_add(1.0), "assigns to a variable"),
        (lambda x: tf.random.gamma([], 1.0), "draws random numbers"),
        (snt.Sequential([dense]), "cannot replace"),
        (in_a_branch, "cannot be assigned inside a loop, branch"),
        (scattering, "only be assigned whole"),
    ]:
        with pytest.raises(snt.NotSupportedError, match=message):
            tf.function(snt.transform(f).init)(0, tf.constant(X))
    model = snt.transform(network)
    with pytest.raises(ValueError, match="needs a seed"):
        model.apply(*model.init(0, X), None, X)
    with pytest.raises(TypeError, match="first two are dicts"):
        model.apply(model.init(0, X), 0, X)
    with pytest.raises(TypeError, match="takes a function"):
        snt.transform(Block)


def test_the_other_samplers_follow_the_seed():
    def f():
        integers = tf.random.uniform([50], 3, 6, tf.int32)
        return integers, tf.random.categorical([[0.0, -99, 0]], 50), tf.random.shuffle(tf.range(50))

    first, again, other = (snt.transform(f).apply({}, {}, seed)[0] for seed in (1, 1, 2))
    assert [set(np.ravel(each)) for each in first] == [{3, 4, 5}, {0, 2}, set(range(50))]
    assert all(map(np.array_equal, first, again))
    assert not any(map(np.array_equal, first, other))


@pytest.mark.parametrize("mode", [*MODES[:2], in_a_session])
def test_the_kl_cost_is_that_of_the_given_weights_alone(mode):
    bayes = snt.custom_getters.bayes_by_backprop

    def squares(posterior, prior, sample):
        return tf.reduce_sum(posterior.mean() ** 2)

    def f(x):
        getter = bayes.bayes_by_backprop_getter(kl_builder=squares)
        snt.Linear(2, use_bias=False, custom_getter=getter)(x)
        return bayes.get_total_kl_cost()

    outside, model = snt.Module(f), snt.transform(f)

    def costs(x):
        alone = outside(x)
        params, state = model.init(0, x)
        params["linear/w/posterior_loc"] = tf.fill([4, 2], 3.0)
        return model.apply(params, state, 0, x)[0], bayes.get_total_kl_cost() - alone

    assert_close(mode(costs)(X), (72, 0))


@pytest.mark.slow
def test_state_that_a_branch_chooses():
    def f(x):
        core = snt.BatchNormLSTM(3, max_unique_stats=2)
        steps, start = tf.stack([x, -x, 2 * x]), core.initial_state(6)
        return snt.dynamic_unroll(core, steps, start, is_training=True)[0]

    assert_like_the_module(f, tf.function)


def test_apply_keeps_none_of_its_arguments_alive():
    model = snt.transform(network)
    params, state = model.init(0, X)
    gc.disable()
    try:
        params = {key: each + 1 for key, each in params.items()}
        model.apply(params, state, 0, X)
        references = list(map(weakref.ref, params.values()))
        del params
        assert not any(each() is not None for each in references)
    finally:
        gc.enable()
