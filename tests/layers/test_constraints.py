"""Lagrange multipliers and the inequalities that use them."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes


def test_gradient_descent_finds_the_constrained_minimum():
    class Problem(snt.AbstractModule):
        def _build(self):
            x = self.add_variable("x", [], initializer=0.0)
            return (x - 3) ** 2 + snt.OptimizationConstraints().add_leq(x, 1.0)()

    problem = Problem()

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = problem()
        for v, slope in zip(problem.variables, tape.gradient(loss, problem.variables), strict=True):
            v.assign_sub(0.05 * slope)

    for _ in range(300):
        step()
    w, x = problem.variables
    # At x = 1 the slope of (x - 3) ** 2 is -4, which the multiplier must cancel.
    np.testing.assert_allclose([x, tf.nn.softplus(w) ** 2], [1, 4], atol=1e-3)


@pytest.mark.parametrize("convert", [list, np.array, tf.constant])
def test_a_multiplier_starts_at_the_given_values(convert):
    values = [1e-8, 1.0, 1e8]
    multiplier = snt.get_lagrange_multiplier([3], initializer=convert(values))
    np.testing.assert_allclose(multiplier, values, rtol=1e-5)


@in_modes("graph")
def test_the_variables_are_collected_in_graph_mode(mode):
    snt.get_lagrange_multiplier(name="dual")
    assert [v.name for v in tf.compat.v1.get_collection("Lagrange Multipliers")] == ["dual/w:0"]


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_the_penalty_has_the_type_of_the_constraints(dtype):
    x = np.array([2, 5], dtype.as_numpy_dtype)
    penalty = snt.OptimizationConstraints().add_leq(tf.constant(x), 1.0, initializer=2.0)()
    assert penalty.dtype == dtype
    assert float(penalty) == pytest.approx(10)


def test_no_constraints_cost_nothing():
    assert float(snt.OptimizationConstraints()()) == 0


def test_an_eager_comparison_is_refused_with_what_to_write():
    with pytest.raises(snt.NotSupportedError, match=r"add_leq\(x, y\)"):
        snt.OptimizationConstraints().add(tf.ones([]) <= 2)


@pytest.mark.parametrize("options", [{"initializer": -1.0}, {"valid_range": (2.0, 1.0)}])
def test_impossible_values_are_refused(options):
    with pytest.raises(ValueError, match=f"lagrange_multiplier: .*{next(iter(options))}"):
        snt.get_lagrange_multiplier(**options)
