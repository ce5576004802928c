"""`snt.LayerStack` against as many separate layers."""

import copy
import functools
import pickle

import numpy as np
import pytest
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
from tests.transforms.test_pure import assert_like_the_module

DEPTH = 3
ELSEWHERE = snt.Module(abs)
quiet_block = functools.partial(Block, dropout=False)


def unrolled(stack, make_layer, *args, x=X):
    """What `step` should give for `stack`, worked out with a module for each layer."""
    layers = [snt.Module(lambda x: make_layer()(x, *args)) for _ in range(stack.num_layers)]
    for index, layer in enumerate(layers):
        snt.build(layer, x)
        assign(layer, {path: rows[index] for path, rows in values_of(stack).items()})
    chain = snt.Sequential(layers)
    snt.build(chain, x)
    outputs, gradients, after = step(chain, chain, x)

    def stacked(found):
        paths = [path for path in values_of(stack) if f"layers/0/{path}" in found]
        return {p: tf.stack([found[f"layers/{i}/{p}"] for i in range(len(layers))]) for p in paths}

    return outputs, {**stacked(gradients), "x": gradients["x"]}, stacked(after)


def assert_like_separate_layers(make_layer, mode, *args, x=X, **options):
    stack = snt.LayerStack(make_layer, DEPTH, **options)
    snt.build(stack, x, *args)
    for variable in stack.trainable_variables:  # LoRA starts from zeros, which hide gradients.
        variable.assign_add(tf.random.normal(variable.shape, stddev=0.1, dtype=x.dtype))
    expected = unrolled(stack, make_layer, *args, x=x)
    found = mode(lambda: step(stack, lambda x: stack(x, *args), x))()
    assert_close(found, expected, 2e-4 if x.dtype == np.float32 else 1e-9)
    return stack


@pytest.mark.slow
@pytest.mark.parametrize("remat", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_outputs_gradients_and_state(mode, remat):
    assert_like_separate_layers(quiet_block, mode, remat=remat)


@pytest.mark.slow
@pytest.mark.parametrize("old_loops", [False, True])
def test_in_a_session(old_loops, request):
    if old_loops:
        v1.disable_control_flow_v2()
        request.addfinalizer(v1.enable_control_flow_v2)
    stack = snt.LayerStack(quiet_block, DEPTH)
    snt.build(stack, X)
    start, (outputs, gradients, after) = values_of(stack), unrolled(stack, quiet_block)
    with tf.Graph().as_default(), v1.Session() as session:
        twin = snt.LayerStack(quiet_block, DEPTH)
        y = twin(tf.constant(X))
        found = snt.variables_by_path(twin)
        slopes = {p: tf.gradients(tf.sin(y), v)[0] for p, v in found.items() if v.trainable}
        session.run(v1.global_variables_initializer())
        assert not np.allclose(*session.run(found["block/gain"])[:2])
        session.run([found[path].assign(value) for path, value in start.items()])
        del gradients["x"]
        assert_close(session.run((y, slopes)), (outputs, gradients))
        assert_close(session.run(found), after)


@pytest.mark.slow
@pytest.mark.parametrize(
    "getter", [snt.custom_getters.weight_norm(), snt.custom_getters.lora(2)], ids=repr
)
def test_getters_see_one_layer(getter):
    make_layer = functools.partial(quiet_block, custom_getter={"mlp": getter})
    assert_like_separate_layers(make_layer, tf.function, remat=True)


@pytest.mark.parametrize("mode", [MODES[0], in_a_session])
def test_a_getters_own_variables_start_from_each_layers_weight(mode):
    def first_values():
        stack = snt.LayerStack(
            lambda: snt.Linear(4), DEPTH, custom_getter=snt.custom_getters.weight_norm()
        )
        stack(X)
        return snt.variables_by_path(stack)

    found = mode(first_values)()
    assert_close(found["linear/w_length"], np.linalg.norm(found["linear/w"], axis=1))


def test_use_getter_and_call_with():
    stack, shapes = snt.LayerStack(lambda: snt.Linear(4, use_bias=False), DEPTH), []
    stack(X)

    def doubled(getter, **options):
        shapes.append(tuple(options["shape"]))
        return 2 * getter(**options)

    with snt.use_getter(doubled):
        assert_close(stack(X), 8 * X @ np.linalg.multi_dot(stack.variables[0].numpy()))
    assert shapes == [(4, 4)] * DEPTH
    weights = {"linear/w": 2 * tf.eye(4, batch_shape=[DEPTH])}
    assert_close(tf.function(lambda w: snt.call_with(stack, w, X))(weights), 8 * X)


def test_layers_start_apart_and_with_one_layers_scale():
    def layer(x):
        keras = v1.get_variable("keras", [40, 40], initializer=tf.keras.initializers.HeNormal())
        return snt.Linear(40)(x) @ v1.get_variable("default", [40, 40]) @ keras

    stack = snt.LayerStack(lambda: layer, 10)
    stack(tf.ones([1, 40]))
    found = values_of(stack)
    for path, deviation in {"linear/w": 0.88, "default": 1, "keras": 2**0.5}.items():
        rows = found[f"layer/{path}"].reshape(10, -1)
        np.testing.assert_allclose(rows.std(1), deviation / 40**0.5, rtol=0.1)
        assert np.abs(np.corrcoef(rows) - np.eye(10)).max() < 0.15


@pytest.mark.slow
def test_the_trace_does_not_grow_with_the_depth():
    def size(depth):
        stack = snt.LayerStack(Block, depth)
        stack(X)
        graph = tf.function(lambda: step(stack, stack)).get_concrete_function().graph.as_graph_def()
        return len(graph.node) + sum(len(each.node_def) for each in graph.library.function)

    assert size(3) == size(20)


def dropping(inputs):
    x, masks = inputs
    ones = {"w": tf.zeros_initializer(), "b": tf.ones_initializer()}
    mlp = snt.nets.MLP([64], initializers=ones, use_dropout=True, activate_final=True)
    kept = mlp(x, is_training=True)
    return x, tf.concat([masks[1:], kept[None]], 0)


@pytest.mark.slow
@pytest.mark.parametrize("remat", [False, True])
def test_each_layer_has_its_own_dropout_and_the_same_in_every_mode(remat):
    stack = snt.LayerStack(lambda: dropping, 4, remat)

    def masks():
        with snt.use_seed(5):
            return stack((X, tf.zeros([4, 6, 64])))[1]

    eager, *traced = (mode(masks)() for mode in MODES)
    assert len(np.unique(eager, axis=0)) == 4
    assert_close(traced, [eager, eager])
    assert len(np.unique(tf.function(lambda: stack((X, 0 * eager))[1])(), axis=0)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES[:2])
def test_remat_inside_and_around_changes_nothing(mode):
    results, start = [], None
    for inside, around in [(False, False), (True, False), (False, True)]:
        stack = snt.LayerStack(Block, DEPTH, remat=inside)
        snt.build(stack, X)
        assign(stack, start := start or values_of(stack))
        with snt.use_seed(1):
            results.append(mode(step)(stack, snt.remat(stack) if around else stack))
    assert_close(results[1:], results[:1] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_under_transform(mode):
    params, _ = assert_like_the_module(lambda x: snt.LayerStack(Block, DEPTH, remat=True)(x), mode)
    assert len(np.unique(params["layer_stack/block/gain"], axis=0)) == DEPTH


@pytest.mark.slow
def test_further_arguments_and_a_stack_of_stacks():
    def masked():
        return snt.Module(lambda x, mask: x + mask * snt.Linear(4)(x), name="masked")

    assert_like_separate_layers(masked, tf.function, np.float32([1, 0, 1, 0]))
    # Nine batch norms of six rows magnify float32's rounding past any useful tolerance.
    inner = functools.partial(snt.LayerStack, quiet_block, 3)
    stack = assert_like_separate_layers(inner, tf.function, x=np.float64(X))
    assert values_of(stack)["layer_stack/block/gain"].shape == (DEPTH, 3, 4)
    chain = snt.Sequential([snt.LayerStack(Block, 2), tf.tanh])
    assert_close(*(chain(X, is_training=False) for _ in range(2)))


def test_a_nest_goes_from_layer_to_layer():
    def layer(inputs):
        return {**inputs, "count": inputs["count"] + 1}

    outputs = tf.function(snt.LayerStack(lambda: layer, 4))({"count": 0, "cache": None})
    assert outputs == {"count": 4, "cache": None}


def test_a_summary_lists_each_variable_once():
    table = str(snt.summary(snt.LayerStack(lambda: snt.Linear(4), 4), X))
    assert table.count("w [4, 4, 4]") == 1
    assert "shared" not in table


class Keeping(snt.AbstractModule):
    """Gets its weights once, in the constructor and in the first call."""

    def __init__(self):
        super().__init__()
        self.w, self.b = self.add_variable("w", [4, 4]), None

    def _build(self, x):
        if self.b is None:
            self.b = self.add_variable("b", [4])
        count = self.add_variable("count", [], role="state")
        count.assign_add(1.0)
        return tf.tanh(x @ self.w + self.b)


@pytest.mark.parametrize("mode", MODES[:2])
def test_a_layer_may_keep_its_weights_and_assign_to_them(mode):
    stack = assert_like_separate_layers(Keeping, mode)
    holder = tf.Module()
    holder.stack = stack
    assert len(holder.variables) == len(stack.variables) == 3
    for twin in (copy.deepcopy(stack), pickle.loads(pickle.dumps(stack))):
        assert_close(twin(X), stack(X))
        twin.trainable_variables[0].assign_add(tf.ones([DEPTH, 4]))
        assert not np.allclose(twin(X), stack(X))


@pytest.mark.parametrize("mode", MODES[:2])
def test_a_module_from_outside_is_shared(mode):
    def f(x):
        shared = snt.BatchNormV2(decay_rate=0.5)
        return snt.LayerStack(lambda: lambda x: shared(snt.Linear(4)(x), True), DEPTH)(x)

    _, state = assert_like_the_module(f, mode)
    assert state["batch_norm/moving_mean"].shape == (4,)


@pytest.mark.slow
def test_on_replicas(strategy):
    single = snt.LayerStack(quiet_block, DEPTH)
    with strategy.scope():
        stack = snt.LayerStack(quiet_block, DEPTH)
        snt.build(stack, X)
    snt.build(single, X)
    assign(stack, values_of(single))
    start, results = values_of(single), []
    for x in (X, 2 * X):
        assign(single, start)
        results.append((single(x), values_of(single)))
    halves = strategy.experimental_distribute_values_from_function(
        lambda replica: tf.constant(X) * (1 + replica.replica_id_in_sync_group)
    )
    outputs = tf.function(lambda: strategy.run(stack, [halves]))()
    assert_close(outputs.values, tuple(each for each, _ in results))
    assert_close(values_of(stack), {k: (results[0][1][k] + results[1][1][k]) / 2 for k in start})


def test_regularizers_and_constraints_act_on_each_layer():
    def layer(x):
        unit = functools.partial(tf.clip_by_norm, clip_norm=0.1)
        return x * v1.get_variable("w", [4], regularizer=tf.norm, constraint=unit)

    stack = snt.LayerStack(lambda: layer, DEPTH)
    stack(X)
    (w,) = stack.variables
    assert_close(snt.regularization_losses(stack), [np.linalg.norm(w, axis=1).sum()])
    assert_close(np.linalg.norm(w.constraint(w), axis=1), np.full(DEPTH, 0.1))


def starting_from(value):
    return lambda: lambda x: x * v1.get_variable("w", initializer=value())


def test_a_fixed_start_is_every_layers():
    stack = snt.LayerStack(starting_from(lambda: tf.constant([1.0, 2, 3, 4])), 2)
    assert_close(stack(X), X * [1, 4, 9, 16])


@pytest.mark.parametrize(
    ("make_layer", "depth", "error", "message"),
    [
        (snt.Module(abs), 2, TypeError, "function that constructs a layer"),
        (lambda: 3, 2, TypeError, "must return a layer"),
        (Block, 0, ValueError, "1 or more"),
        (lambda: snt.Linear(5), 2, ValueError, r"\(6, 4\)'\] became \['float32 \(6, 5\)"),
        (lambda: ELSEWHERE, 2, ValueError, "constructed elsewhere"),
        (lambda: tf.keras.layers.Dense(4), 2, snt.NotSupportedError, "made with tf.Variable"),
        (starting_from(lambda: tf.random.normal([4])), 2, snt.NotSupportedError, "start alike"),
        (starting_from(lambda: np.random.rand(4)), 2, snt.NotSupportedError, "start alike"),
    ],
)
def test_refusals(make_layer, depth, error, message):
    with pytest.raises(error, match=message):
        snt.LayerStack(make_layer, depth)(X)
