"""What only TensorFlow's variables do: gradients, loops, unknown sizes and op names."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import Mode, in_modes

NULL, TEMPORARY, REGISTER, FULL = snt.batched.VariableAllocation
BOTH = [True, True]
VALUES = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
LENGTHS = np.array([2, 0, 3], np.int32)


def create(alloc, batch_size, shape=(), depth=4, name="x", safety_checks=True):
    backend = snt.batched.TensorFlowBackend(safety_checks)
    return backend.create_variable(name, alloc, (tf.float32, shape), depth, batch_size)


def sum_of_powers(x, lengths):
    """Pushes x, x², ... up to each example's length in one loop, and adds them up in another."""
    stack = create(FULL, tf.shape(x)[0], [2]).update(1.0, lengths >= 0)

    def push(i, stack):
        return i + 1, stack.push(i < lengths).update(stack.read() * x, i < lengths)

    def pop(i, stack, total):
        total = total.update(total.read() + stack.read(), i < lengths)
        return i + 1, stack.pop(i < lengths), total

    def go_on(i, *_):
        return i < 3

    _, stack = tf.while_loop(go_on, push, (0, stack), maximum_iterations=3)
    start = 0, stack, create(REGISTER, tf.shape(x)[0], [2])
    return tf.while_loop(go_on, pop, start, maximum_iterations=3)[2].read()


def check_sum_of_powers(mode):
    def with_gradient(x, lengths):
        if mode.name == "graph":
            total = sum_of_powers(x, lengths)
            return total, tf.gradients(total, x)[0]
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = sum_of_powers(x, lengths)
        return total, tape.gradient(total, x)

    total, gradient = mode.run(with_gradient, VALUES, LENGTHS, unknown_batch=True)
    used = {power: (power <= LENGTHS)[:, None] for power in (1, 2, 3)}
    np.testing.assert_allclose(total, sum(used[p] * VALUES**p for p in used))
    np.testing.assert_allclose(gradient, sum(used[p] * p * VALUES ** (p - 1) for p in used))


def test_gradients_pass_through_loops_with_an_unknown_batch(mode):
    check_sum_of_powers(mode)


def test_old_style_loops():
    tf.compat.v1.disable_control_flow_v2()
    try:
        with Mode("graph") as mode:
            check_sum_of_powers(mode)
    finally:
        tf.compat.v1.enable_control_flow_v2()


@in_modes("graph", "eager", "function")
def test_every_kind_is_a_loop_variable(mode):
    def run(x, mask):
        start = [create(alloc, 3, [2]) for alloc in (NULL, TEMPORARY, REGISTER, FULL)]
        _, end = tf.while_loop(
            lambda i, _: i < 2,
            lambda i, variables: (i + 1, [v.update(x, mask) for v in variables]),
            (0, start),
        )
        return [variable.read() for variable in end[1:]]

    mask = np.array([True, False, True])
    masked = VALUES * mask[:, None]
    outputs = mode.run(run, VALUES, mask, unknown_batch=True)
    np.testing.assert_array_equal(outputs, [VALUES, masked, masked])


def test_as_an_argument_of_a_function_with_python_control_flow():
    @tf.function
    def count(stack, times):
        for _ in tf.range(times):
            stack = stack.push(BOTH).update(stack.read() + 1, [True, False])
        if times > 1:
            stack = stack.pop(BOTH)
        return stack

    stack = count(count(create(FULL, 2), tf.constant(1)), tf.constant(2))
    assert stack.read().numpy().tolist() == [2, 0]
    assert count(create(FULL, 2), tf.constant(0)).read().numpy().tolist() == [0, 0]
    assert count.experimental_get_tracing_count() == 1
    assert count(create(FULL, 2, name="y"), tf.constant(0)).name == "y"


class Brackets(snt.RNNCore):
    """Pushes a positive input, and pops at a negative one."""

    output_size = state_size = tf.TensorShape([1])

    def _build(self, inputs, stack):
        opens = inputs[:, 0] > 0
        stack = stack.push(opens).update(inputs, opens).pop(inputs[:, 0] < 0)
        return stack.read(), stack


@in_modes("graph", "eager", "function")
def test_as_the_state_of_a_core(mode):
    core = Brackets()

    def run(inputs, lengths):
        start = create(FULL, tf.shape(inputs)[0], [1])
        outputs, stack = tf.compat.v1.nn.dynamic_rnn(core, inputs, lengths, start, tf.float32)
        return outputs[..., 0], stack.read()[:, 0]

    inputs = np.array([[1, 2, -1, 3], [4, 5, 6, -1]], np.float32)[..., None]
    outputs, last = mode.run(run, inputs, np.array([4, 2], np.int32), unknown_batch=True)
    assert outputs.tolist() == [[1, 2, 1, 3], [4, 5, 0, 0]]
    assert last.tolist() == [3, 5]


@in_modes("graph")
@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda n, mask: create(FULL, n, depth=1).push(mask), "had a stack overflow"),
        (lambda n, mask: create(FULL, n).pop(mask), "had a stack underflow"),
        (lambda n, mask: create(TEMPORARY, n), "is an empty"),
        (lambda n, mask: create(TEMPORARY, n).update(1, mask).push(mask), "is a TEMPORARY"),
        # The graph optimiser may infer that the sizes agree, and leave the refusal to the op.
        (lambda n, mask: create(REGISTER, n + 1).update(1, mask), "takes a mask|x_update/Select"),
        (lambda n, mask: create(TEMPORARY, n).update([1], mask), "takes a scalar"),
    ],
)
def test_mistakes_that_only_show_in_a_run(mode, misuse, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"`x` {message}"):
        mode.run(lambda n, mask: misuse(n, mask).read(), 2, np.array(BOTH))


@pytest.mark.parametrize("safety_checks", [False, True])
def test_ops_carry_the_name_and_checks_can_be_left_out(safety_checks):
    with tf.Graph().as_default() as graph:
        mask = tf.compat.v1.placeholder(tf.bool)
        x = create(FULL, 2, name="_my stack", safety_checks=safety_checks)
        assert x.push(mask).update(1, mask).pop(mask).read().shape == [2]
    ops = graph.get_operations()[1:]
    scopes = {op.name.partition("/")[0] for op in ops}
    assert scopes == {f"my_stack_{verb}" for verb in ("create", "push", "update", "pop", "read")}
    assert any("Assert" in op.name for op in ops) == safety_checks


def test_a_function_checks_a_result_that_it_drops():
    @tf.function
    def overflow(mask):
        create(FULL, 2, depth=1).push(mask)

    with pytest.raises(tf.errors.InvalidArgumentError, match="`x` had a stack overflow"):
        overflow(tf.constant(BOTH))


def test_an_unchecked_overflow_loses_only_that_examples_oldest_value():
    x = create(FULL, 2, depth=2, safety_checks=False).update(1, BOTH).push(BOTH).update(2, BOTH)
    assert x.push([True, False]).update(3, BOTH).pop(BOTH).read().numpy().tolist() == [2, 1]


def test_tensors_of_the_wrong_type():
    with pytest.raises(TypeError, match=r"`x` takes a value of type float32.*float64"):
        create(REGISTER, 2).update(tf.ones([2], tf.float64), BOTH)
    with pytest.raises(ValueError, match="batch_size must be an integer scalar"):
        create(REGISTER, tf.constant([2]))
    assert create(REGISTER, tf.constant(2, tf.int64)).read().shape == [2]
