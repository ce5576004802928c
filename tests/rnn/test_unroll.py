import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet import sonnet1
from tests.support import Mode, assert_alike, in_modes

tf1 = tf.compat.v1
both_unrolls = pytest.mark.parametrize("unroll", [snt.dynamic_unroll, snt.static_unroll])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def nested_core(inputs, state, gain):
    """Has nested inputs, outputs and state of several ranks and types, and also runs on NumPy."""
    grid, count = state
    grid = gain * grid + inputs["grid"] * inputs["scale"][:, None, None]
    return (grid[:, 0] - 1, {"count": count + 1}), (grid, count + 1)


def one_sequence_at_a_time(sequence, state, lengths, gain):
    steps, batch = sequence["scale"].shape
    rows = np.zeros((steps, batch, sequence["grid"].shape[-1]), np.float32)
    counts = np.zeros((steps, batch), np.int32)
    final = []
    for example, length in enumerate(lengths):
        own = slice(example, example + 1)
        carried = state[0][own], state[1][own]
        for time in range(min(length, steps)):
            inputs = {key: value[time, own] for key, value in sequence.items()}
            (rows[time, own], extra), carried = nested_core(inputs, carried, gain)
            counts[time, own] = extra["count"]
        final.append(carried)
    return (rows, {"count": counts}), tuple(map(np.concatenate, zip(*final, strict=True)))


@both_unrolls
@pytest.mark.parametrize("mode_name", ["eager", "graph"])
@hypothesis.settings(max_examples=12)
@hypothesis.given(
    steps=st.integers(1, 4),
    width=st.integers(1, 3),
    lengths=st.lists(st.integers(0, 5), min_size=1, max_size=3),
    masked=st.booleans(),
    seed=st.integers(0, 99),
)
def test_agrees_with_a_python_loop(unroll, mode_name, steps, width, lengths, masked, seed):
    batch = len(lengths)
    sequence = {"grid": normal(steps, batch, 2, width, seed=seed), "scale": normal(steps, batch)}
    state = normal(batch, 2, width), np.arange(batch, dtype=np.int32)
    with Mode(mode_name) as mode:
        got = mode.run(
            lambda xs, start: unroll(nested_core, xs, start, lengths if masked else None, gain=0.5),
            sequence,
            state,
        )
    want = one_sequence_at_a_time(sequence, state, lengths if masked else [steps] * batch, 0.5)
    tf.nest.map_structure(lambda a, b: assert_alike(a, b, atol=1e-5), got, want)


def test_gradients_are_those_of_a_python_loop(mode):
    core = snt.LSTM(3)
    mask = np.float32([[1, 1], [1, 0], [1, 0]])[..., None]

    def by_hand(xs):
        state, outputs = core.initial_state(2), []
        for x in tf.unstack(xs):
            output, state = core(x, state)
            outputs.append(output)
        return tf.stack(outputs) * mask

    def unrolled(xs):
        return snt.dynamic_unroll(core, xs, core.initial_state(2), [3, 1])[0]

    def gradients(xs, run):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            loss = tf.reduce_sum(tf.sin(run(xs)))
        return tape.gradient(loss, [xs, *core.variables])

    got, want = mode.run(
        lambda xs: (gradients(xs, unrolled), gradients(xs, by_hand)), normal(3, 2, 4)
    )
    for actual, expected in zip(got, want, strict=True):
        assert_allclose(actual, expected, atol=1e-5)


@both_unrolls
def test_nan_and_infinity_in_the_padding_reach_no_output_or_gradient(unroll, mode):
    clean = {"rows": normal(3, 2, 2), "each": normal(3, 2), "shared": normal(3)}
    dirty = {key: value.copy() for key, value in clean.items()}
    dirty["rows"][1:, 1], dirty["each"][2:], dirty["shared"][2:] = np.nan, np.inf, np.nan

    def step(inputs, state):
        state = tf.sin(state * inputs["rows"] * inputs["each"][:, None] * inputs["shared"] + 1)
        return state, state

    def results(sequence, start):
        with tf.GradientTape() as tape:
            tape.watch([sequence, start])
            outputs = unroll(step, sequence, start, [2, 1])
        return outputs, tape.gradient(outputs, [sequence, start])

    run, start = mode.compile(results), normal(2, 2)
    for got, want in zip(*(tf.nest.flatten(run(x, start)) for x in (dirty, clean)), strict=True):
        assert_allclose(got, want, equal_nan=False)


@both_unrolls
@pytest.mark.parametrize("dtype", [np.float16, np.complex64])
def test_the_core_sees_finite_padding_and_nan_within_a_sequence(unroll, dtype):
    seen, xs = [], np.array([[np.nan, 1], [2, 3], [4, np.inf]], dtype)
    unroll(lambda x, state: seen.append(x) or (x, state), xs, (), [3, 1])
    assert_array_equal(seen, [[np.nan, 1], [2, 3], [4, 0]])


@in_modes("graph", "function", "xla")
def test_steps_and_batch_may_be_unknown(mode):
    def running_sum(xs, lengths):
        xs = xs[:, : tf.size(lengths)]
        start = tf.zeros_like(xs[0])
        return snt.dynamic_unroll(lambda x, total: (total + x,) * 2, xs, start, lengths)

    run = mode.compile(running_sum, unknown_batch=True)
    for steps, batch in [(1, 2), (4, 3)]:
        xs = normal(steps, 3, 2)
        outputs, total = run(xs, np.full(batch, steps))
        assert_allclose(outputs, xs[:, :batch].cumsum(0), atol=1e-6)
        assert_allclose(total, outputs[-1])


@both_unrolls
@in_modes("graph", "eager", "function")
def test_modules_made_by_a_function_are_shared_by_all_steps(unroll, mode):
    def step(x, state):
        state = snt.Linear(2, use_bias=False)(x + state)
        return state, state

    model = snt.Module(lambda xs: unroll(step, xs, tf.zeros([1, 2]))[1], name="model")
    xs = normal(3, 1, 2)
    mode.run(model, xs)
    final = mode.run(model, xs)
    assert [v.name for v in model.variables] == ["model/unroll/linear/w:0"]
    (w,) = mode.evaluate(model.variables)
    assert_allclose(final, ((xs[0] @ w + xs[1]) @ w + xs[2]) @ w, atol=1e-5)


@in_modes("graph", "eager")
def test_none_and_scalars_pass_through(mode):
    def step(inputs, state):
        return (inputs[0], None), (None, state[1] + 1)

    outputs, state = mode.run(
        lambda xs: snt.dynamic_unroll(step, (xs, None), (None, 0), [1, 2]), normal(4, 2)
    )
    assert outputs[1] is None
    assert state == (None, 2)


@in_modes("graph")
def test_static_shapes_outlive_a_core_that_loses_them(mode):
    def step(x, state):
        return x, tf1.placeholder_with_default(state + x, [None, None]) if calls else state + x

    def counted(x, state):
        result = step(x, state)
        calls.append(x)
        return result

    calls = []
    outputs, state = snt.dynamic_unroll(counted, tf.ones([3, 2, 4]), tf.zeros([2, 4]))
    assert (outputs.shape, state.shape) == ([3, 2, 4], [2, 4])
    assert_array_equal(mode.evaluate(state), np.full((2, 4), 3))


def test_each_step_updates_its_own_statistics(mode):
    core = snt.BatchNormLSTM(1, use_batch_norm_h=False, use_batch_norm_x=True, max_unique_stats=2)
    xs = normal(3, 4, 2) + 5
    mode.run(lambda xs: snt.dynamic_unroll(core, xs, core.initial_state(4), is_training=True), xs)
    values = mode.evaluate({v.name: v for v in core.variables})
    means = (xs @ values["batch_norm_lstm/w_gates_X:0"]).mean(1, keepdims=True)
    first, later = (values[f"batch_norm_x/batch_norm{i}/moving_mean:0"] for i in ("", "_1"))
    assert_allclose(first, 0.1 * means[0], rtol=1e-3)
    assert_allclose(later, 0.1 * (0.9 * means[1] + means[2]), rtol=1e-3)


@in_modes("graph")
def test_no_update_is_left_for_later(mode):
    tf1.add_to_collection(tf1.GraphKeys.UPDATE_OPS, earlier := tf.no_op())
    core = sonnet1.BatchNormLSTM(1, use_batch_norm_h=False, use_batch_norm_x=True)
    xs = normal(2, 4, 2) + 5
    mode.run(lambda xs: snt.dynamic_unroll(core, xs, core.initial_state(4), is_training=True), xs)
    values = mode.evaluate({v.name: v for v in core.variables})
    means = (xs @ values["batch_norm_lstm/w_gates_X:0"]).mean(1, keepdims=True)
    want = 0.001 * (0.999 * means[0] + means[1])
    assert_allclose(values["batch_norm_x/batch_norm/moving_mean:0"], want, rtol=1e-3)
    assert tf1.get_collection(tf1.GraphKeys.UPDATE_OPS) == [earlier]


def identity(inputs, state):
    return inputs, state


@both_unrolls
@pytest.mark.parametrize(
    ("core", "shapes", "lengths", "error", "message"),
    [
        (None, [(3, 2)], None, TypeError, "a module or a function"),
        (identity, [], None, ValueError, "same number of steps"),
        (identity, [()], None, ValueError, "tf.stack"),
        (identity, [(0, 2)], None, ValueError, "at least one"),
        (identity, [(3, 2), (4, 2)], None, ValueError, r"\(3, 2\), \(4, 2\)"),
        (identity, [(3, 2)], [1.0, 2.0], TypeError, "integers"),
        (identity, [(3, 2)], [1, 2, 3], ValueError, "Time is the first axis"),
        (identity, [(3, 2)], 2, ValueError, r"shape \[batch\]"),
        (lambda x, state: state, [(3, 2)], None, TypeError, "must return"),
        (lambda x, state: (x, [state] * 2), [(3, 2)], None, ValueError, "returned one of 2"),
    ],
)
def test_misuse(unroll, core, shapes, lengths, error, message):
    with pytest.raises(error, match=message):
        unroll(core, [tf.zeros(shape) for shape in shapes], tf.zeros([2]), lengths)


@in_modes("graph")
def test_static_unroll_needs_a_static_length(mode):
    with pytest.raises(ValueError, match=r"Use snt\.dynamic_unroll"):
        snt.static_unroll(identity, tf1.placeholder(tf.float32, [None, 2]), ())


def test_a_global_seed_does_not_give_two_steps_of_a_traced_loop_one_mask():
    def core(inputs, state):
        return tf.nn.dropout(inputs, 0.5), state

    tf.random.set_seed(1)
    unroll = tf.function(lambda x: snt.dynamic_unroll(core, x, tf.zeros([1, 1]))[0])
    assert len(np.unique(unroll(tf.ones([4, 1, 64])), axis=0)) == 4
