"""`remat`, held to the same model without it."""

import copy
import functools
import gc
import pickle
import weakref

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.xla.service import hlo_pb2

import sestet as snt
from sestet.transforms import heap
from tests.support import in_modes

v1 = tf.compat.v1
getters = snt.custom_getters
bbb = getters.bayes_by_backprop
X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def plain(f):
    return f


def close(actual, expected):
    tf.nest.assert_same_structure(actual, expected)
    for a, b in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5)


def gradients(f, x, sources=tuple):
    """The output, and the gradients of `x` and of what `sources` gives after the call."""
    if not tf.executing_eagerly() and not tf.inside_function():
        y = f(x)
        found = tf.gradients(tf.sin(y), [x, *sources()], unconnected_gradients="zero")
    else:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
            loss = tf.sin(y)
        found = tape.gradient(loss, [x, *sources()], unconnected_gradients="zero")
    return y, [tf.convert_to_tensor(each) for each in found]


def block(x):
    x = snt.wrap_with_spectral_norm(snt.Linear)(8)(x)
    x = snt.BatchNormV2(decay_rate=0.5, scale=True)(x, is_training=True)
    return snt.nets.MLP([8, 3], tf.tanh, use_dropout=True)(x, is_training=True)


def assert_same_as_plain(mode, build, recompute=snt.remat):
    """`build(wrap, x)` gives the same outputs, gradients and state under both wrappers."""
    results = []
    for wrap in (plain, recompute):
        model = snt.Module(lambda x, wrap=wrap: build(wrap, x), name="model")

        def step(x, model=model):
            with snt.use_seed(3):
                return gradients(model, x, lambda: model.trainable_variables)

        run = mode.compile(step)
        run(X)
        by_path, rng = snt.variables_by_path(model), np.random.default_rng(1)
        for variable in by_path.values():
            value = rng.uniform(0.1, 0.9, variable.shape) * rng.choice([1, -1], variable.shape)
            value = value if variable.trainable else abs(value)
            mode.assign(variable, value.astype(variable.dtype.as_numpy_dtype))
        results.append(([run(X) for _ in range(2)], mode.evaluate(by_path)))
    close(*results)
    assert np.any(results[0][0][0][1][0])


@pytest.mark.slow
def test_batch_norm_spectral_norm_and_dropout(mode):
    assert_same_as_plain(mode, lambda wrap, x: wrap(block)(wrap(block)(x)))


def shared_twice(wrap, x):
    shared = snt.Module(block)
    return wrap(lambda h: shared(shared(h)))(wrap(shared)(x))


@pytest.mark.slow
@in_modes("eager", "function")
def test_state_that_moves_several_times_before_the_gradient(mode):
    assert_same_as_plain(mode, shared_twice)


def closure(wrap, x):
    gate = tf.tanh(snt.Linear(3)(x))
    return wrap(lambda h: snt.Linear(3)(h * gate) + gate)(x)


def nested(wrap, x):
    return wrap(lambda h: wrap(block)(snt.Linear(3)(h)) * h)(x)


def with_getters(wrap, x):
    chained = getters.chain(getters.lora(2), getters.weight_norm())
    halves = {"w": v1.fixed_size_partitioner(2)}
    with snt.use_getter(
        lambda get, *a, **k: tf.multiply(2.0, w) if (w := get(*a, **k)).shape.rank else w
    ):
        x = wrap(snt.Linear(3, custom_getter=chained))(x)
        return wrap(snt.Linear(3, partitioners=halves))(x)


def old_style(wrap, x):
    def layer(h):
        with v1.variable_scope(None, "layer"):
            return tf.tanh(h @ v1.get_variable("w", [3, 3]))

    return wrap(layer)(wrap(layer)(x))


def structures(wrap, x):
    def f(pair, *, scale, label):
        return {"y": snt.Linear(3)(pair[0] * pair[1]) * scale, "n": tf.size(x), "label": label}

    return wrap(f)([x, x], scale=tf.reduce_mean(x), label="a")["y"]


def looked_up(wrap, x):
    return wrap(lambda h: h * snt.Embed(5, 3)(tf.constant([1, 1, 4, 0])))(x)


def core_of(x):
    mlp = snt.nets.MLP([8, 3], tf.tanh, use_dropout=True)
    return snt.Module(lambda h, state: (mlp(h + state, is_training=True),) * 2), tf.stack(
        [x, 2 * x, -x]
    )


def around_a_loop(wrap, x):
    core, sequence = core_of(x)
    return wrap(lambda s: snt.dynamic_unroll(core, s, x)[0])(sequence)


def inside_a_loop(wrap, x):
    core, sequence = core_of(x)
    return snt.dynamic_unroll(wrap(core), sequence, x)[0]


def inside_a_users_loop(wrap, x):
    mlp, gate = snt.nets.MLP([8, 3], tf.tanh, use_dropout=True), tf.tanh(x)
    body = wrap(lambda h: mlp(h, is_training=True) * gate)
    return tf.while_loop(lambda *_: True, lambda h: [body(h)], [x], maximum_iterations=3)[0]


def in_a_branch(wrap, x):
    linear = snt.Linear(3)
    return tf.cond(x[0, 0] < 9, lambda: wrap(linear)(x), lambda: x)


def bayesian(wrap, x):
    fresh = snt.Linear(3, custom_getter=bbb.bayes_by_backprop_getter())
    getter = bbb.bayes_by_backprop_getter(fresh_noise_per_connection=False)
    once = snt.Linear(3, custom_getter=getter)
    y = wrap(lambda h: once(fresh(once(fresh(h)))))(x)
    return y + 1e-6 * bbb.get_total_kl_cost(filter_by_name_substring=f"{once.scope_name}/")


def quantized(wrap, x):
    return wrap(lambda h: snt.MovingAverage(0.5)(h) ** 2)(x) + wrap(
        lambda h: snt.nets.VectorQuantizerEMA(3, 4, 0.25, 0.5)(h, True)["loss"]
    )(x)


BUILDS = [closure, nested, with_getters, old_style, structures, looked_up, around_a_loop]
BUILDS += [inside_a_loop, inside_a_users_loop, in_a_branch, bayesian, quantized]


@pytest.mark.slow
@in_modes("graph", "eager", "function")
@pytest.mark.parametrize("build", BUILDS)
def test_other_functions(mode, build):
    assert_same_as_plain(mode, build)


@in_modes("xla")
@pytest.mark.parametrize("build", [closure, inside_a_loop])
def test_other_functions_compiled(mode, build):
    assert_same_as_plain(mode, build)


@pytest.mark.slow
@in_modes("graph")
def test_reference_variables_and_old_control_flow(mode):
    v1.disable_control_flow_v2()
    try:
        with v1.variable_scope("old", use_resource=False):
            assert_same_as_plain(mode, lambda wrap, x: wrap(block)(around_a_loop(wrap, x)[-1]))
            with pytest.raises(snt.NotSupportedError, match="enable_control_flow_v2"):
                inside_a_loop(snt.remat, tf.constant(X))
    finally:
        v1.enable_control_flow_v2()


@in_modes("graph")
def test_update_collections_get_each_update_once(mode):
    norm = snt.BatchNorm(decay_rate=0.5, update_ops_collection=v1.GraphKeys.UPDATE_OPS)
    mode.run(lambda x: gradients(lambda h: snt.remat(norm)(h, is_training=True), x), X)
    assert len(v1.get_collection(v1.GraphKeys.UPDATE_OPS)) == 2
    assert not mode.evaluate(norm.moving_mean).any()
    assert len(norm.connected_subgraphs) == 1


def test_masks_repeat_with_no_seed_in_force(mode):
    ones = {"w": tf.initializers.identity()}
    mlp = snt.nets.MLP([64], tf.identity, True, ones, use_dropout=True)
    drop = snt.remat(snt.Module(lambda x: mlp(x, is_training=True)))
    run = mode.compile(lambda x: gradients(drop, x))
    (y, (slope,)), (other, _) = run(np.ones((1, 64), np.float32)), run(np.ones((1, 64), np.float32))
    close(slope, y * np.cos(y))
    assert not np.array_equal(y, other)


def test_a_tape_around_a_traced_function():
    model = snt.Module(lambda x: closure(snt.remat, x))
    x, sources = tf.constant(X), lambda: model.trainable_variables
    close(gradients(tf.function(model), x, sources), gradients(model, x, sources))


def test_modules_made_outside_any_module():
    made = []

    def f(x):
        made.append(snt.Linear(3))
        return made[-1](x)

    y, found = gradients(snt.remat(f), tf.constant(X), lambda: made[0].variables)
    assert [each.scope_name for each in made] == ["linear"] * 2
    close((y, found), gradients(made[0], tf.constant(X), lambda: made[0].variables))


def test_a_child_that_is_kept_after_the_first_pass():
    class Lazy(snt.AbstractModule):
        kept = None

        def inner(self, x):
            self.kept = self.kept or snt.Linear(3)
            return snt.Linear(3)(tf.tanh(self.kept(x)))

        def _build(self, x, wrap=plain):
            return wrap(self.inner)(x)

    net, x = Lazy(), tf.constant(X)
    first = gradients(lambda x: net(x, snt.remat), x, lambda: net.variables)
    close(first, gradients(net, x, lambda: net.variables))


def test_keras_layers_kept_variables_and_inner_functions():
    dense, gain, linear = tf.keras.layers.Dense(3), tf.Variable(2.0), snt.Linear(3)
    inner = tf.function(linear)
    concrete = tf.function(lambda x: x * gain).get_concrete_function(X)

    def f(x):
        return concrete(inner(dense(x)))

    def sources():
        return [dense.kernel.value, gain, linear.w]

    x = tf.constant(X)
    close(gradients(snt.remat(f), x, sources), gradients(f, x, sources))


def test_weights_that_change_between_the_passes():
    linear, results = snt.Linear(3), []
    linear(X)
    for wrap in (plain, snt.remat):
        linear.w.assign(tf.eye(3))
        with tf.GradientTape() as tape:
            y = wrap(lambda x: tf.tanh(linear(x)))(X)
        linear.w.assign(tf.zeros([3, 3]))
        results.append(tape.gradient(y, linear.w))
        assert linear.w is linear.variables[1]
    close(*results)


@in_modes("eager", "function")
def test_higher_derivatives_jacobians_and_forward_mode(mode):
    mlp = snt.nets.MLP([4, 2], tf.tanh)
    mlp(X)

    def derivatives(wrap, x):
        f, w = wrap(mlp), mlp.variables[1]
        with tf.GradientTape() as outer:
            outer.watch(x)
            _, first = gradients(f, x, lambda: [w])
            norm = tf.linalg.global_norm(first)
        with tf.GradientTape() as tape:
            y = f(x)
        with tf.autodiff.ForwardAccumulator([x, w], [x, tf.ones_like(w)]) as forward:
            z = f(x)
        mapped = gradients(lambda x: tf.vectorized_map(f, x[:, None]), x, lambda: [w])
        return outer.gradient(norm, [x, w]), tape.jacobian(y, w), forward.jvp(z), mapped

    close(*(mode.run(lambda x, wrap=wrap: derivatives(wrap, x), X) for wrap in (snt.remat, plain)))


def test_call_with_inside_and_outside(mode):
    linear = snt.Linear(3)
    mode.run(linear, X)

    def run(wrap, x):
        outside = snt.call_with(wrap(linear), {"w": x[:3]}, x)
        return wrap(lambda h: snt.call_with(linear, {"b": h[0] * x[1]}, h))(outside)

    def step(wrap):
        return mode.run(lambda x: gradients(lambda x: run(wrap, x), x, lambda: linear.variables), X)

    close(step(snt.remat), step(plain))


@pytest.mark.parametrize("trace", [plain, tf.function])
def test_replicas(trace):
    strategy, results = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), []
    with strategy.scope():
        models = [snt.Module(block), snt.Module(block)]
    for model in models:
        strategy.run(model, (X,))
    snt.copy_variables(*models)
    for wrap, model in zip((plain, snt.remat), models, strict=True):

        def step(wrap=wrap, model=model):
            with snt.use_seed(1):
                return gradients(wrap(model), tf.constant(X), lambda: model.trainable_variables)

        per_replica = trace(lambda step=step: strategy.run(step))()
        results.append([strategy.experimental_local_results(per_replica), model.variables])
    close(*tf.nest.map_structure(lambda each: each.numpy(), results))


def test_both_passes_give_back_freed_memory(monkeypatch):
    events, release = [], heap.release
    monkeypatch.setattr(heap, "_SLACK", -1)
    monkeypatch.setattr(heap, "release", lambda: events.append(release() or "release"))
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = snt.remat(lambda x: events.append("pass") or x * x)(x)
    close(tape.gradient(y, x), 2 * X)
    assert events == ["release", "pass"] * 2


def test_no_activation_is_kept():
    inner = []

    def f(x):
        hidden = tf.tanh(x)
        inner.append(weakref.ref(hidden))
        return hidden * hidden

    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = plain(f)(x) + snt.remat(f)(x)
    assert [each() is None for each in inner] == [False, True]
    close(tape.gradient(y, x), 4 * np.tanh(X) * (1 - np.tanh(X) ** 2))


def residual(x):
    return x + snt.nets.MLP([1024, 64], tf.tanh)(snt.LayerNorm()(x))


@pytest.mark.slow
def test_xla_plans_for_less_memory():
    def planned_bytes(wrap):
        model = snt.Module(lambda x: snt.Sequential([wrap(residual)] * 16)(x))
        x = tf.ones([4096, 64])
        model(x[:1])
        step = tf.function(lambda x: gradients(model, x, lambda: model.variables), jit_compile=True)
        plan = step.experimental_get_compiler_ir(x)("optimized_hlo_proto_serialized")
        buffers = hlo_pb2.HloProto.FromString(plan).buffer_assignment.buffer_allocations
        return sum(each.size for each in buffers)

    assert planned_bytes(snt.remat) < 0.5 * planned_bytes(plain)


@pytest.mark.parametrize("outer", ["map", "forward", "second"])
def test_an_xla_function_under_other_transformations(outer):
    model, x = snt.nets.MLP([4, 3], tf.tanh), tf.constant(X)
    model(x)

    def forward(f):
        def slope(x):
            with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
                y = f(x)
            return accumulator.jvp(y)

        return compiled(slope)(x)

    compiled = tf.function(jit_compile=True)
    run = {
        "map": lambda f: gradients(functools.partial(tf.vectorized_map, compiled(f)), x[None]),
        "forward": forward,
        "second": lambda f: compiled(lambda: gradients(lambda x: gradients(f, x)[1][0], x))(),
    }[outer]
    close(run(snt.remat(model)), run(model))


@pytest.mark.slow
@pytest.mark.skipif(
    tf.__version__.startswith("2.16."), reason="It keeps every graph that has a custom gradient."
)
def test_a_dropped_function_is_freed():
    model = snt.Module(lambda x: snt.remat(block)(x))
    step = tf.function(lambda x: gradients(model, x))
    graph = weakref.ref(step.get_concrete_function(tf.constant(X)).graph)
    del step
    gc.collect()
    assert graph() is None


class Wrapping(snt.AbstractModule):
    def __init__(self, wrap):
        super().__init__()
        self.torso = wrap(snt.Linear(3))
        self.method = wrap(self.finish)

    def finish(self, x):
        return snt.Linear(2)(x)

    def _build(self, x):
        return self.method(self.torso(x))


def test_it_changes_no_path_and_can_be_saved_copied_and_pickled(tmp_path):
    source, net = Wrapping(plain), Wrapping(snt.remat)
    expected = source(X)
    path = tf.train.Checkpoint(net=source).write(str(tmp_path / "c"))
    status = tf.train.Checkpoint(net=net).read(path)
    close(net(X), expected)
    status.assert_consumed()
    assert snt.variables_by_path(net).keys() == snt.variables_by_path(source).keys()
    twins = copy.deepcopy(net), pickle.loads(pickle.dumps(net))
    for variable in net.variables:
        variable.assign(0 * variable)
    close([twin(X) for twin in twins], [expected] * 2)


@pytest.mark.parametrize("inner", [plain, tf.function])
@pytest.mark.parametrize("branch", [False, True])
def test_a_saved_model_keeps_its_gradient(tmp_path, inner, branch):
    net = snt.nets.MLP([4, 3], tf.tanh)
    expected = gradients(net, tf.constant(X), lambda: net.trainable_variables)
    recomputed = inner(lambda x: snt.remat(net)(x))

    def forward(x):
        return tf.cond(x[0, 0] < 9, lambda: recomputed(x), lambda: x) if branch else recomputed(x)

    root, signature = tf.Module(), [tf.TensorSpec(X.shape)]
    root.weights = list(net.trainable_variables)
    root.forward = tf.function(forward, signature)
    root.step = tf.function(lambda x: gradients(forward, x, lambda: root.weights), signature)
    tf.saved_model.save(root, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    close(gradients(loaded.forward, tf.constant(X), lambda: loaded.weights), expected)
    close(loaded.step(X), expected)


def test_as_a_decorator_of_a_build_that_branches(mode):
    class Branching(snt.AbstractModule):
        @snt.remat
        def _build(self, x):
            y = x * self.add_variable("gain", [], initializer=2.0)
            if mode.name == "graph" or y[0, 0] < 9:
                y = y * y
            return y

    module = Branching()
    y, (slope,) = mode.run(lambda x: gradients(module, x), X)
    close(slope, 8 * X * np.cos(y))


def assigning(x):
    v1.get_variable("n", [], trainable=False).assign_add(1.0)
    return x


@in_modes("graph", "eager", "function")
@pytest.mark.parametrize(
    ("f", "cure"),
    [
        (lambda x: tf.nn.dropout(x, 0.5), "next_seed"),
        (tf.function(lambda x: x + tf.random.normal([])), "next_seed"),
        (assigning, "set_state"),
    ],
)
def test_what_cannot_be_repeated_is_refused(mode, f, cure):
    module = snt.Module(snt.remat(f), name="module")
    with pytest.raises(snt.NotSupportedError, match=cure):
        mode.run(module, X)


def test_more_refusals():
    x, kept = tf.constant(X), []
    with pytest.raises(TypeError, match="module or a function"):
        snt.remat(snt.Linear)
    with pytest.raises(snt.NotSupportedError, match="not returned"):
        gradients(lambda x: snt.remat(lambda h: kept.append(h * h) or h)(x) + kept[0], x)
    with pytest.raises(snt.NotSupportedError, match="new variable"):
        gradients(snt.remat(lambda h: tf.keras.layers.Dense(3)(h)), x)
    first, second = snt.Linear(3), snt.Linear(3)
    layers = iter([first, second])
    second(x)
    with pytest.raises(snt.NotSupportedError, match="the same both times"):
        gradients(snt.remat(lambda h: next(layers)(h)), x)
    core = snt.wrap_with_spectral_norm(snt.GRU, pattern="wz")(3)
    unroll = snt.remat(lambda x: snt.dynamic_unroll(core, tf.stack([x] * 3), x)[0])
    with pytest.raises(snt.NotSupportedError, match=r"snt\.remat\(core\)"):
        tf.function(lambda: gradients(unroll, x))()
