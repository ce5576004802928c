"""The moving average over several calls."""

import copy

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes


def test_it_starts_at_the_first_input_and_again_after_a_reset(mode):
    average = snt.MovingAverage(0.75)
    step = mode.compile(average)
    assert [step(x) for x in (4.0, 8.0, 1.0)] == [4.0, 5.0, 4.0]
    mode.evaluate(average.reset())
    assert [step(x) for x in (8.0, 0.0)] == [8.0, 6.0]


@in_modes("graph")
def test_reference_variables(mode):
    with tf.compat.v1.variable_scope("old", use_resource=False):
        step = mode.compile(snt.MovingAverage(0.75))
    assert [step(x) for x in (4.0, 8.0, 1.0)] == [4.0, 5.0, 4.0]


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_steps_too_small_for_the_input_type_still_add_up(dtype):
    average = snt.MovingAverage(0.999)
    for value in [1.0] + 20 * [1.25]:
        outputs = average(np.array([value], dtype.as_numpy_dtype))
    assert outputs.dtype == dtype
    np.testing.assert_allclose(average.variables[1], [1.25 - 0.25 * 0.999**20], rtol=1e-5)


def test_there_is_nothing_to_reset_before_the_first_call():
    with pytest.raises(snt.NotConnectedError):
        snt.MovingAverage().reset()


def test_a_copy_goes_its_own_way():
    average = snt.MovingAverage(0.5)
    average(2.0)
    twin = copy.deepcopy(average)
    assert float(twin(4.0)) == 3.0
    twin.reset()
    assert float(average(0.0)) == 1.0
