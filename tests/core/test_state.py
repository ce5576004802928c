"""`set_state`."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

import sestet as snt
from tests.support import in_modes

v1 = tf.compat.v1


class Total(snt.AbstractModule):
    """Returns the sum of its inputs before and after this one."""

    def total(self):
        return tf.identity(self.add_variable("total", [], role="state"))

    def _build(self, x):
        before = self.total()
        snt.set_state("total", before + x)
        return before, self.total()


def test_reads_and_writes_happen_in_the_programs_order(mode):
    total = Total()
    run = mode.compile(lambda x: (first := total(x), total(first[1])))
    assert run(1.0) == ((0, 1), (1, 2))
    assert run(1.0) == ((2, 3), (3, 6))
    assert total.trainable_variables == ()


def test_calls_within_one_module_follow_each_other(mode):
    total = Total()
    run = mode.compile(snt.Module(lambda x: [total(x)[0] for _ in range(4)]))
    assert [run(1.0) for _ in range(5)][-1] == [16, 17, 18, 19]


def test_in_each_step_of_a_loop(mode):
    total = Total()
    core = snt.Module(lambda x, state: (total(x + 0 * state)[0],) * 2)
    outputs = mode.run(lambda x: snt.dynamic_unroll(core, x, x[0])[0], np.ones(4, np.float32))
    assert outputs.tolist() == [0, 1, 2, 3]
    assert mode.evaluate(total.variables) == (4,)


def in_branch(total, x):
    size = total.add_variable("total", [], role="state")
    return tf.cond(x > 0, lambda: x * size, lambda: x), total(x)[1]


def in_map(total, x):
    before = tf.map_fn(lambda y: total(y)[0], tf.stack([x, x]), parallel_iterations=1)
    return before[1] - before[0] - 1, total.total() / 2


def in_unroll(total, x):
    core = snt.Module(lambda y, state: (y * total(y)[0], state))
    outputs = snt.dynamic_unroll(core, tf.stack([x, x, x]), x)[0]
    return outputs[2] - 2 * tf.stop_gradient(outputs[1]), total.total() / 3


@in_modes("graph")
@pytest.mark.parametrize(
    ("build", "is_new"),
    [(in_branch, True), (in_map, True), (in_unroll, True), (in_map, False), (in_unroll, False)],
)
def test_loops_and_branches_of_a_graph_do_not_race_with_a_write(mode, build, is_new, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", is_new)
    total, x = Total(), tf.constant(1.0)
    outputs = snt.Module(lambda x: build(total, x))(x)
    fetches = outputs, tf.gradients(outputs[0], x, unconnected_gradients="zero")
    for _ in range(30):
        mode.session.run(total.variables[0].initializer)
        assert mode.session.run(fetches)[0] == (0, 1)


@in_modes("graph")
def test_a_loop_whose_steps_overlap_is_refused(mode):
    with pytest.raises(snt.NotSupportedError, match="parallel_iterations=1"):
        tf.map_fn(lambda x: Total()(x)[0], tf.ones([2]))


@in_modes("graph")
def test_a_read_in_an_old_branch_is_refused(mode, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
    with pytest.raises(snt.NotSupportedError, match="before the branch"):
        snt.Module(lambda x: in_branch(Total(), x))(tf.constant(1.0))


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_variable_of_get_variable_behind_a_getter(mode, use_resource):
    def build():
        with v1.variable_scope("inner", use_resource=use_resource or None):
            seen = v1.get_variable("n", initializer=1, dtype=tf.int32, trainable=False)
            snt.set_state("n", seen)
        return seen

    module = snt.Module(build, lambda getter, *args, **kwargs: 2 * getter(*args, **kwargs))
    run = mode.compile(module)
    assert [run() for _ in range(3)] == [2, 4, 8]


def test_remat_writes_once_and_reads_the_same_again(mode):
    total = Total()

    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = snt.remat(lambda x: sum(total(x)) * x)(x)
        return tape.gradient(y, x)

    run = mode.compile(slope)
    assert [run(1.0) for _ in range(3)] == [1, 3, 5]


@in_modes("eager", "function")
def test_replicas_stay_equal(mode):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        total = Total()

    def step():
        total(tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.float32))

    run = mode.compile(lambda: strategy.run(step))
    run(), run()
    assert mode.evaluate(strategy.experimental_local_results(total.variables[0])) == (1, 1)


@in_modes("graph")
def test_a_call_without_outputs_leaves_an_update_op(mode):
    def build():
        v1.get_variable("n", initializer=0.0, trainable=False)
        snt.set_state("n", 3)

    module = snt.Module(build)
    module()
    mode.evaluate(v1.get_collection(v1.GraphKeys.UPDATE_OPS))
    assert mode.evaluate(module.variables) == (3,)


def writing(name, value):
    def build():
        v1.get_variable("count", [2], trainable=False)
        snt.set_state(name, value)

    return snt.Module(build, name="m")()


def test_misuse():
    with pytest.raises(ValueError, match="while its module is running"):
        snt.set_state("count", 1.0)
    with pytest.raises(ValueError, match=r"'cuont'.*m has no such variable.*\['count'\]"):
        writing("cuont", [1.0, 2.0])
    with pytest.raises(ValueError, match=r"count' has shape \(2,\), not \(\)"):
        writing("count", 1.0)
    with pytest.raises(ValueError, match="dtype float32, not int32"):
        writing("count", tf.range(2))

    def branching(flag):
        n = v1.get_variable("n", [], trainable=False)
        return tf.cond(flag, lambda: snt.set_state("n", 1.0) or n + 0, lambda: n + 1)

    with tf.Graph().as_default(), pytest.raises(snt.NotSupportedError, match=r"tf\.where"):
        snt.Module(branching)(v1.placeholder(tf.bool, []))
