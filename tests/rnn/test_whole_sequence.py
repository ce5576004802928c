"""`dynamic_unroll` takes some cores through a whole sequence at once. That changes no answer."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.rnn import recurrence

X = tf.constant(np.random.default_rng(0).normal(size=(9, 3, 2)))
LENGTHS = [9, 4, 0]
HALVES = {"w_gates": tf.compat.v1.fixed_size_partitioner(2)}
CORES = {
    "lstm": lambda: snt.LSTM(4, forget_bias=0.5, partitioners=HALVES),
    "gru": lambda: snt.GRU(4),
    "skip": lambda: snt.DeepRNN([snt.LSTM(4), snt.GRU(4)]),
    "stack": lambda: snt.DeepRNN([snt.GRU(4), tf.tanh, snt.Linear(2)], skip_connections=False),
}


def start(core, batch=3):
    zeros = core.initial_state(batch, tf.float64)
    return tf.nest.map_structure(lambda z: z + tf.cos(tf.range(4, dtype=tf.float64)), zeros)


def derivatives(unroll, core, x, lengths, order, state=None):
    """The outputs and state, then the gradient of a function of those, then of those, and so on."""
    state = start(core) if state is None else state
    if order == 0:
        return tf.nest.flatten(unroll(core, x, state, lengths))
    with tf.GradientTape() as tape:
        tape.watch([x, state])
        lower = derivatives(unroll, core, x, lengths, order - 1, state)
        loss = sum(tf.reduce_sum(tf.sin(each + 1)) for each in lower)
    return lower + tape.gradient(loss, [x, *tf.nest.flatten(state), *core.trainable_variables])


def assert_same(actual, expected):
    for ours, plain in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("lengths", [None, LENGTHS], ids=["full", "ragged"])
@pytest.mark.parametrize("make", CORES.values(), ids=CORES)
def test_values_and_gradients(make, lengths, runs):
    core = make()
    fast = derivatives(snt.dynamic_unroll, core, X, lengths, 1)
    assert runs
    assert_same(fast, derivatives(snt.static_unroll, core, X, lengths, 1))


@pytest.mark.parametrize("steps", [16, 17, 32])
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_sequences_that_end_at_and_cross_the_edge_of_a_block(name, steps):
    core, lengths = CORES[name](), [steps, 16, 15]
    x = tf.constant(np.random.default_rng(0).normal(size=(steps, 3, 2)))
    fast = derivatives(snt.dynamic_unroll, core, x, lengths, 1)
    assert_same(fast, derivatives(snt.static_unroll, core, x, lengths, 1))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "traced"), [("lstm", False), ("gru", False), ("lstm", True)])
def test_second_order_gradients(name, traced, runs):
    core = CORES[name]()
    expected = derivatives(snt.static_unroll, core, X, LENGTHS, 2)
    step = tf.function(derivatives, autograph=False) if traced else derivatives
    assert_same(step(snt.dynamic_unroll, core, X, LENGTHS, 2), expected)
    assert runs


@pytest.mark.slow
@pytest.mark.parametrize("xla", [False, True])
def test_first_call_in_a_function_of_unknown_length_and_batch(xla, runs):
    core = snt.LSTM(4)

    @tf.function(input_signature=[tf.TensorSpec([None, None, 2], tf.float64)], jit_compile=xla)
    def step(x):
        return derivatives(snt.dynamic_unroll, core, x, None, 1, start(core, 1))

    actual = step(X)
    expected = derivatives(snt.static_unroll, core, X, None, 1)
    expected[4:6] = [tf.reduce_sum(each, 0, keepdims=True) for each in expected[4:6]]
    assert_same(actual, expected)
    assert runs


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, 2])
def test_gradient_tapes_around_a_traced_function(order):
    core = snt.GRU(4)
    traced = tf.function(snt.dynamic_unroll, autograph=False)
    expected = derivatives(snt.static_unroll, core, X, None, order)
    assert_same(derivatives(traced, core, X, None, order), expected)


@pytest.mark.slow
def test_jacobians_and_forward_mode():
    core, results = snt.GRU(4), []
    for unroll, vectorised in [(snt.dynamic_unroll, True), (snt.static_unroll, False)]:
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(X)
            row = unroll(core, X, start(core))[1][0]
        with tf.autodiff.ForwardAccumulator(X, tf.ones_like(X)) as forward:
            outputs = unroll(core, X, start(core))[0]
        jacobian = tape.jacobian(row, X, experimental_use_pfor=vectorised)
        results.append([jacobian, forward.jvp(outputs)])
    assert_same(*results)


@pytest.mark.slow
@pytest.mark.parametrize("traced_before", [False, True])
def test_saved_model_keeps_values_and_gradients(tmp_path, traced_before):
    core = snt.LSTM(4)
    serve = tf.function(
        lambda x: snt.dynamic_unroll(core, x, start(core))[0],
        input_signature=[tf.TensorSpec([None, 3, 2], tf.float64)],
    )
    core(X[0], start(core))
    core.serve = serve.get_concrete_function() if traced_before else serve
    tf.saved_model.save(core, str(tmp_path))
    results = []
    for module in (core, tf.saved_model.load(str(tmp_path))):
        with tf.GradientTape() as tape:
            tape.watch(X)
            outputs = module.serve(X)
        results.append([outputs, tape.gradient(outputs, X)])
    assert_same(*results)


def test_lengths_share_the_shapes_that_xla_compiles_for(monkeypatch):
    core, shapes, compiled = snt.GRU(4), set(), recurrence._compiled

    def spy(*key):
        forward, backward = compiled(*key)
        return lambda n, x, *rest: shapes.add(len(x)) or forward(n, x, *rest), backward

    monkeypatch.setattr(recurrence, "_compiled", spy)
    for steps in range(8, 65):
        outputs, _ = snt.dynamic_unroll(core, tf.ones([steps, 3, 2], tf.float64), start(core))
        assert outputs.shape == (steps, 3, 4)
    assert shapes == {32, 64}


class Halved(snt.LSTM):
    def _build(self, inputs, prev_state):
        return super()._build(inputs / 2, prev_state)


def noisy(getter, *args, **kwargs):
    return getter(*args, **kwargs) + tf.random.normal([], dtype=tf.float64)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Halved(4),
        lambda: snt.LSTM(4, custom_getter=noisy),
        lambda: snt.LSTM(4, use_peepholes=True, output_peephole="gate"),
        lambda: snt.LSTM(4, use_layer_norm=True),
        lambda: snt.LSTM(4, projection_size=4),
        lambda: snt.LSTM(4, cell_clip_value=0.0),
        lambda: snt.DeepRNN([snt.GRU(4), Halved(4)]),
        lambda: snt.DeepRNN([snt.GRU(4), lambda x: x - tf.reduce_mean(x)], skip_connections=False),
    ],
)
def test_cores_that_go_step_by_step(make, runs):
    core, results = make(), []
    core(X[0], start(core))
    for unroll in (snt.dynamic_unroll, snt.static_unroll):
        tf.random.set_seed(0)
        results.append(derivatives(unroll, core, X, None, 0))
    tf.random.set_seed(None)
    assert_same(*results)
    assert not runs


def test_a_build_that_was_patched_into_the_class_runs(monkeypatch):
    core = snt.GRU(4)
    monkeypatch.setattr(snt.GRU, "_build", lambda self, inputs, state: (-inputs, state))
    assert_same([snt.dynamic_unroll(core, X, start(core))[0]], [-X])


def test_observers_and_call_time_getters_see_every_step():
    core, calls, reads = snt.GRU(4), [], []
    with snt.observe_connections(calls.append):
        snt.dynamic_unroll(core, X, start(core))
    with snt.use_getter({"bz": lambda getter, *a, **k: reads.append(1) or getter(*a, **k)}):
        snt.dynamic_unroll(core, X, start(core))
    assert len(calls) == len(reads) == 9


def test_a_block_with_a_steady_getter_keeps_the_whole_sequence(runs):
    core = snt.GRU(4)
    plain = snt.static_unroll(core, X, start(core))
    with snt.use_getter(snt.custom_getters.stop_gradient):
        fast = snt.dynamic_unroll(core, X, start(core))
    assert runs
    assert_same(fast, plain)


@pytest.mark.parametrize("name", ["lstm", "skip"])
def test_padding_of_any_value_changes_nothing(name, runs):
    core, padded = CORES[name](), X.numpy()
    padded[4:, 1], padded[:4, 2], padded[4:, 2] = np.nan, np.inf, 1e308
    fast = derivatives(snt.dynamic_unroll, core, tf.constant(padded), LENGTHS, 1)
    assert_same(fast, derivatives(snt.static_unroll, core, X, LENGTHS, 1))
    assert runs


def test_bad_states_get_the_same_errors():
    core = snt.LSTM(4)
    with pytest.raises(ValueError, match=r"must have shape \[3, 4\]"):
        snt.dynamic_unroll(core, X, start(core, 2))
    with pytest.raises(TypeError, match="inputs are float64"):
        snt.dynamic_unroll(core, X, core.initial_state(3))
