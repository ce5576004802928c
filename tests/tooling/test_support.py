"""The helpers and set-up that the other tests rely on."""

import numpy as np
import pytest
import tensorflow as tf

from tests.processes import own_lines
from tests.support import Mode, in_modes


def test_run_returns_numpy_in_the_structure_of_the_outputs(mode):
    outputs = mode.run(lambda x, pair: {"y": x * pair[0], "none": None}, 2.0, (np.float32(3), 1))
    assert outputs == {"y": 6.0, "none": None}
    assert outputs["y"].dtype == np.float32


def test_each_mode_is_what_it_says(mode):
    seen = []

    def look(x):
        seen.append((tf.executing_eagerly(), tf.inside_function()))
        return x + 1

    mode.run(look, 1)
    expected = {"graph": (False, False), "eager": (True, False)}
    assert seen[0] == expected.get(mode.name, (False, True))


@in_modes("xla")
def test_xla_mode_compiles(mode):
    with pytest.raises(tf.errors.InvalidArgumentError, match="XLA"):
        mode.run(tf.strings.as_string, 1)


def test_variables_keep_their_values_between_steps(mode):
    total = tf.Variable(1.0)
    step = mode.compile(total.assign_add)
    assert [step(2.0), step(3.0)] == [3.0, 6.0]
    mode.assign(total, -1.0)
    later = tf.Variable(5.0)
    assert mode.evaluate([total, later]) == [-1.0, 5.0]


@in_modes("graph", "function", "xla")
def test_unknown_batch_builds_once_for_every_batch_size(mode):
    shapes = []

    def total(x):
        shapes.append(x.shape.as_list())
        return tf.reduce_sum(x)

    step = mode.compile(total, unknown_batch=True)
    assert [step(np.ones((2, 3))), step(np.ones((4, 3)))] == [6, 12]
    assert shapes == [[None, 3]]


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match="jit"):
        Mode("jit")


@pytest.mark.parametrize("repeat", range(2))
def test_scope_names_start_afresh(repeat):
    with tf.compat.v1.variable_scope(None, default_name="linear") as scope:
        assert scope.name == "linear"


def test_there_are_four_devices():
    assert len(tf.config.list_logical_devices("CPU")) == 4


def test_only_tensorflows_notices_are_left_out_of_stderr():
    notices = [
        "WARNING: All log messages before absl::InitializeLog() is called are written to STDERR",
        "I0000 00:00:1700000000.346671    2728 port.cc:153] oneDNN custom operations are on.",
        "2024-03-01 10:00:00.123456: I tensorflow/core/util/port.cc:113] oneDNN is on.",
    ]
    own = ["Traceback (most recent call last):", "error: no such file"]
    assert own_lines("\n".join([*notices, *own])) == own
