import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import sestet as snt
from sestet import sonnet1
from tests.support import in_modes

tf1 = tf.compat.v1


def test_batch_and_state_sizes_may_be_tensors_or_dimensions():
    core = snt.GRU(3)
    for batch_size in (tf.constant(2, tf.int64), tf.constant([2]), tf1.Dimension(2), np.int64(2)):
        assert core.initial_state(batch_size).shape == [2, 3]

    class Measured(snt.GRU):
        state_size = tf.constant([4, 1])

    assert Measured(3).initial_state(2).shape == [2, 4, 1]


def test_an_unknown_state_size_is_refused():
    with pytest.raises(ValueError, match="known state_size"):
        snt.trainable_initial_state(2, tf.TensorShape([None]), tf.float32)


@in_modes("eager", "function")
def test_a_training_loop_trains_one_initial_state(mode):
    core = snt.GRU(2)

    def step(x):
        with tf.GradientTape() as tape:
            start = core.initial_state(3, trainable=True)
            core(x, start)
        (row,) = (v for v in core.trainable_variables if "initial_state" in v.name)
        row.assign_add(tape.gradient(start, row))
        return start

    run = mode.compile(step)
    assert [run(np.ones((3, 1), np.float32))[0, 0] for _ in range(3)] == [0, 3, 6]


def test_a_core_keeps_a_state_for_each_name_and_checkpoints_them(tmp_path):
    core, twin = snt.GRU(2), snt.GRU(2)
    core.initial_state(1, trainable=True, trainable_initializers=tf.ones_initializer())
    assert not np.any(core.initial_state(1, trainable=True, name="other"))
    with pytest.raises(ValueError, match="another name"):
        core.initial_state(1, tf.float64, trainable=True)
    tf.train.Checkpoint(twin).read(tf.train.Checkpoint(core).write(tmp_path / "core"))
    assert_array_equal(twin.initial_state(2, trainable=True), np.ones((2, 2)))


@in_modes("graph")
def test_each_call_in_a_graph_makes_new_variables(mode):
    core = snt.GRU(2)
    for _ in range(2):
        core.initial_state(1, trainable=True, trainable_regularizers=tf.nn.l2_loss)
    names = [v.op.name for v in tf1.trainable_variables()]
    assert names == ["gru_initial_state_0/w", "gru_initial_state_0_1/w"]
    assert len(tf1.get_collection(tf1.GraphKeys.REGULARIZATION_LOSSES)) == 2


def test_a_bound_core_takes_a_name_by_position():
    core = snt.BatchNormLSTM(2).with_batch_norm_control(True)
    start = snt.Module(lambda: core.initial_state(1, tf.float32, True, None, None, "s"), name="m")
    start()
    assert [v.name for v in start.variables] == ["m/s_0/w:0", "m/s_1/w:0"]


def test_a_state_made_inside_a_module_becomes_trainable(mode):
    model = snt.Module(lambda: snt.TrainableInitialState(tf.fill([2, 3], 4.0))())
    assert_array_equal(mode.run(model), np.full((2, 3), 4))
    assert [v.shape for v in model.trainable_variables] == [[1, 3]]


@in_modes("graph")
def test_a_learned_state_follows_the_batch_size(mode):
    batch_size = tf1.placeholder_with_default(1, [])
    state = snt.TrainableInitialState(snt.GRU(3).initial_state(batch_size))()
    assert mode.evaluate(state).shape == (1, 3)
    assert mode.session.run(state, {batch_size: 4}).shape == (4, 3)


@in_modes("graph", "eager")
def test_rows_that_differ_are_refused(mode):
    with pytest.raises(tf.errors.InvalidArgumentError, match="same state for every example"):
        mode.run(lambda: snt.TrainableInitialState(np.eye(2, dtype=np.float32))())


def test_a_batch_size_may_be_a_shape_of_one_axis():
    for batch_size in ([2], tf.TensorShape([2]), (tf.constant(2),)):
        assert snt.GRU(3).initial_state(batch_size).shape == [2, 3]


def test_a_subclass_may_name_its_attributes_after_its_state():
    class Named(snt.GRU):
        def __init__(self):
            super().__init__(3)
            self._state_name, self._learned_state = "hidden", True

    assert Named().initial_state(2, trainable=True).shape == [2, 3]


@pytest.mark.parametrize(("library", "value"), [(snt, 1), (sonnet1, 0)], ids=["sestet", "sonnet1"])
def test_zero_state_of_a_stack_or_of_act(library, value):
    class Warm(snt.GRU):
        def zero_state(self, batch_size, dtype):
            return tf.ones([batch_size, 3], dtype)

    for core in (library.DeepRNN([Warm(3)]), library.ACTCore(Warm(3), 2, 0.9, tf.identity)):
        assert_array_equal(np.squeeze(core.zero_state(2, tf.float32)), np.full([2, 3], value))
        assert_array_equal(np.squeeze(core.initial_state(2)), np.ones([2, 3]))


@in_modes("graph", "eager")
def test_a_learned_state_does_not_take_the_regularizer_of_its_scope(mode):
    def start():
        with tf1.variable_scope("decayed", regularizer=tf.nn.l2_loss):
            return snt.GRU(2).initial_state(1, trainable=True), snt.TrainableVariable([2])()

    module = snt.Module(start)
    module()
    assert len(snt.regularization_losses(module)) == 1
