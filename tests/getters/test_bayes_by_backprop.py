"""Bayes by backprop against SciPy's densities and the formula for two normals."""

import copy
import gc
import sys
import types
import weakref

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import sestet as snt
from sestet.custom_getters import bayes_by_backprop as bbb
from sestet.custom_getters.bayes_by_backprop.distributions import Normal
from tests.support import Mode, in_modes

EYE = np.eye(3, dtype=np.float32)  # A layer's output for this is its weight.


def unit_prior(getter, name, dtype, **kwargs):
    return Normal(tf.constant(0.5, dtype), tf.constant(2.0, dtype))


def bayesian(size=2, name="linear", **options):
    getter = bbb.bayes_by_backprop_getter(**{"prior_builder": unit_prior, **options})
    return snt.Linear(size, use_bias=False, custom_getter=getter, name=name)


def loc_and_scale(variables):
    loc, raw_scale = (np.asarray(v, np.float64) for v in variables)
    return loc, np.logaddexp(0, raw_scale)


def sampled_cost(variables, w, prior=(0.5, 2.0)):
    w = np.asarray(w, np.float64)
    return np.sum(stats.norm.logpdf(w, *loc_and_scale(variables)) - stats.norm.logpdf(w, *prior))


def exact_cost(variables):
    loc, scale = loc_and_scale(variables)
    return np.sum(np.log(2 / scale) + (scale**2 + (loc - 0.5) ** 2) / 8 - 0.5)


def close(expected):
    return pytest.approx(expected, rel=1e-4, abs=1e-4)


class Uniform:
    """A distribution from no library, whose `sample` takes no seed."""

    def __init__(self, getter, name, **kwargs):
        self.low = getter(name + "/low", **kwargs)

    def sample(self):
        return self.low + tf.random.uniform(self.low.shape, maxval=2)

    def mean(self):
        return self.low + 1

    def last_sample(self):
        return self.low + 7

    def log_prob(self, value):
        return tf.zeros_like(value) - np.log(2)

    def kl_divergence(self, other):
        return tf.fill(self.low.shape, 3.0)


def test_the_cost_and_its_gradient_are_those_of_the_sample_in_use(mode):
    linear = bayesian()

    def step(x):
        with tf.GradientTape() as tape:
            w, cost = linear(x), bbb.get_total_kl_cost()
        return w, cost, tape.gradient(cost, linear.variables[0])

    run = mode.compile(step, unknown_batch=True)
    (first, _, _), (w, cost, gradient) = run(EYE), run(EYE)
    assert not np.allclose(first, w)
    assert cost == close(sampled_cost(mode.evaluate(linear.variables), w))
    np.testing.assert_allclose(gradient, (w - 0.5) / 4, atol=1e-4)


def test_samples_have_the_posteriors_moments():
    tf.random.set_seed(0)
    linear = bayesian(5000)
    w = linear(EYE)
    loc, scale = loc_and_scale(linear.variables)
    assert stats.kstest(((w - loc) / scale).numpy().ravel(), "norm").pvalue > 0.01


@pytest.mark.parametrize("fresh", [False, True])
def test_noise_within_a_step_and_between_steps(mode, fresh):
    linear = bayesian(fresh_noise_per_connection=fresh, kl_builder=bbb.analytic_kl_builder)
    run = mode.compile(lambda x: (linear(x), linear(x), bbb.get_total_kl_cost()))
    (first, second, cost), (later, _, _) = run(EYE), run(EYE)
    assert np.allclose(first, second) != fresh
    assert not np.allclose(first, later)
    assert cost == close(exact_cost(mode.evaluate(linear.variables)))


@in_modes("graph", "function", "xla")
def test_a_loop_has_one_sample_whose_cost_is_at_hand(mode):
    linear = bayesian()

    def step(xs):
        with tf.GradientTape() as tape:
            ws = tf.map_fn(linear, xs)
        return ws, bbb.get_total_kl_cost(), tape.gradient(ws, linear.variables[0])

    ws, cost, gradient = mode.run(step, np.stack([EYE, EYE]))
    np.testing.assert_array_equal(ws[0], ws[1])
    assert cost == close(sampled_cost(mode.evaluate(linear.variables), ws[0]))
    np.testing.assert_allclose(gradient, 2)


@in_modes("graph", "function")
def test_a_loop_can_sample_on_every_iteration(mode):
    linear = bayesian(keep_control_dependencies=True)
    ws = mode.run(lambda xs: tf.map_fn(linear, xs), np.stack([EYE, EYE]))
    assert not np.allclose(ws[0], ws[1])


@in_modes("graph", "eager", "function")
def test_filters_match_variable_names(mode):
    getter = bbb.bayes_by_backprop_getter(
        prior_builder=unit_prior, kl_builder=bbb.analytic_kl_builder
    )
    linear = snt.Linear(2, custom_getter=getter)

    def costs(x):
        linear(x)
        return [bbb.get_total_kl_cost("kl", each) for each in ("linear/w", "linear", "conv")]

    w_only, both, none = mode.run(costs, EYE)
    variables = mode.evaluate(linear.variables)
    assert w_only == close(exact_cost(variables[2:]))
    assert both == close(exact_cost(variables[:2]) + w_only)
    assert none == 0


@pytest.mark.parametrize("where", ["python", "eager", "graph"])
def test_a_getter_made_outside_the_graph_serves_several(where):
    with Mode("graph" if where == "graph" else "eager"):
        given = "mean" if where == "python" else tf.constant("mean")
        getter = bbb.bayes_by_backprop_getter(sampling_mode_tensor=given)
    for _ in range(2):
        with Mode("graph") as mode:
            w = tf.compat.v1.get_variable("w", [3], custom_getter=getter)
            (metadata,) = bbb.get_variable_metadata()
            assert metadata.posterior_estimate is w
            assert list(metadata.posterior_vars) == ["w/posterior_loc", "w/posterior_scale"]
            np.testing.assert_array_equal(*mode.evaluate([w, metadata.posterior.mean()]))


@in_modes("graph", "function")
def test_a_variable_switches_the_mode(mode):
    switch = tf.Variable("mean")
    linear = bayesian(sampling_mode_tensor=switch, posterior_builder=Uniform)
    run = mode.compile(linear)
    mean, (low,) = run(EYE), mode.evaluate(linear.variables)
    np.testing.assert_allclose(mean, low + 1)
    mode.assign(switch, bbb.EstimatorModes.last_sample)
    np.testing.assert_allclose(run(EYE), low + 7)
    mode.assign(switch, bbb.EstimatorModes.sample)
    assert np.all(abs(run(EYE) - mean) <= 1)
    assert not np.allclose(run(EYE), run(EYE))
    mode.assign(switch, "median")
    with pytest.raises(tf.errors.InvalidArgumentError, match="median"):
        run(EYE)


def test_other_distributions():
    linear = bayesian(posterior_builder=Uniform, sampling_mode_tensor="mean")
    expected = -np.sum(np.log(2) + stats.norm.logpdf(linear(EYE), 0.5, 2))
    assert float(bbb.get_total_kl_cost()) == close(expected)
    (metadata,) = bbb.get_variable_metadata()
    assert bbb.analytic_kl_builder(metadata.posterior, metadata.prior, None) == 18
    with pytest.raises(NotImplementedError, match="stochastic_kl_builder"):
        bbb.analytic_kl_builder(metadata.prior, metadata.posterior, None)


def test_a_program_that_imported_tensorflow_probability_gets_its_normal(monkeypatch):
    package = types.SimpleNamespace(Normal=lambda loc, scale: ("theirs", float(scale)))
    monkeypatch.setitem(sys.modules, "tensorflow_probability.python.distributions", package)
    assert bbb.fixed_gaussian_prior_builder(None, "w", tf.float64) == ("theirs", 0.01)


def test_tensorflow_probability():
    tfd = pytest.importorskip("tensorflow_probability").distributions

    def laplace(getter, name, **kwargs):
        return tfd.Laplace(getter(name + "/loc", **kwargs), 0.5)

    def mixture(getter, name, **kwargs):
        return tfd.MixtureSameFamily(tfd.Categorical([0.0, 0.0]), tfd.Normal(0.0, [1.0, 3.0]))

    linear = bayesian(posterior_builder=laplace, prior_builder=mixture)
    w = linear(EYE)
    prior = (stats.norm.pdf(w, 0, 1) + stats.norm.pdf(w, 0, 3)) / 2
    expected = np.sum(stats.laplace.logpdf(w, linear.variables[0], 0.5) - np.log(prior))
    assert float(bbb.get_total_kl_cost()) == close(expected)


def test_the_cost_is_current_under_a_later_tape():
    linear = bayesian(kl_builder=bbb.analytic_kl_builder)
    linear(EYE)
    loc = linear.variables[0]
    loc.assign_add(tf.ones_like(loc))
    with tf.GradientTape() as tape:
        cost = bbb.get_total_kl_cost()
    assert float(cost) == close(exact_cost(linear.variables))
    np.testing.assert_allclose(tape.gradient(cost, loc), (loc - 0.5) / 4, atol=1e-6)


def test_the_cost_of_a_traced_model_is_not_stuck_on_one_sample():
    linear = bayesian()
    linear(EYE)
    assert bbb.get_total_kl_cost() == bbb.get_total_kl_cost()
    tf.function(linear)(EYE)
    assert bbb.get_total_kl_cost() != bbb.get_total_kl_cost()


def test_a_function_pays_for_the_weights_it_uses():
    used, idle = (bayesian(kl_builder=bbb.analytic_kl_builder) for _ in range(2))
    inner = tf.function(used)
    inner(EYE)
    idle(EYE)
    _, cost = tf.function(lambda: (inner(EYE), bbb.get_total_kl_cost()))()
    assert float(cost) == close(exact_cost(used.variables))
    everything = close(exact_cost(used.variables) + exact_cost(idle.variables))
    assert float(bbb.get_total_kl_cost()) == everything
    assert float(tf.function(bbb.get_total_kl_cost)()) == everything


def test_dropped_modules_and_functions_are_freed():
    linear = bayesian()
    step = tf.function(lambda module=linear: (module(EYE), bbb.get_total_kl_cost()))
    graph = weakref.ref(step.get_concrete_function().graph)
    linear(EYE)
    del step
    gc.collect()
    assert graph() is None
    variable = weakref.ref(linear.variables[0])
    del linear
    assert variable() is None
    assert bbb.get_variable_metadata() == []


def test_a_replaced_model_in_a_cycle_costs_nothing():
    linear = bayesian(name="old")
    linear(EYE)
    linear.cycle = linear
    linear = bayesian(name="new")
    linear(EYE)
    assert [each.raw_variable_name for each in bbb.get_variable_metadata()] == ["new/w"]


def test_a_copy_has_its_own_cost():
    linear = bayesian(kl_builder=bbb.analytic_kl_builder)
    linear(EYE)
    twin = copy.deepcopy(linear)
    twin.variables[0].assign_add(tf.ones([3, 2]))
    twin(EYE)
    expected = exact_cost(linear.variables) + exact_cost(twin.variables)
    assert float(bbb.get_total_kl_cost()) == close(expected)


@in_modes("graph", "function")
def test_each_replica_pays_for_its_own_sample(mode):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        linear = bayesian()

    def step():
        w = linear(EYE)
        tf.distribute.get_replica_context().merge_call(lambda _: None)  # Lets the other one run.
        return w, bbb.get_total_kl_cost(), [v.read_value() for v in linear.variables]

    results = mode.run(lambda: strategy.experimental_local_results(strategy.run(step)))
    assert not np.allclose(results[0][0], results[1][0])
    for w, cost, variables in results:
        assert cost == close(sampled_cost(variables, w))


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float64])
def test_float_types(dtype):
    linear = bayesian(100, prior_builder=bbb.fixed_gaussian_prior_builder)
    w = linear(EYE.astype(dtype.as_numpy_dtype))
    cost = bbb.get_total_kl_cost()  # It is far past the largest float16.
    assert (w.dtype, cost.dtype) == (dtype, tf.float64 if dtype == tf.float64 else tf.float32)
    assert float(cost) == pytest.approx(sampled_cost(linear.variables, w, (0, 0.01)), rel=0.01)


def test_initial_values_and_variables_that_do_not_train():
    def build():
        get = tf.compat.v1.get_variable
        return get("w", initializer=[1.0, 2.0]), get("count", [], tf.int32, trainable=False)

    getter = bbb.bayes_by_backprop_getter(
        prior_builder=bbb.adaptive_gaussian_prior_builder, sampling_mode_tensor="mean"
    )
    template = snt.make_template("t", build, custom_getter_=getter)
    w, count = template()
    np.testing.assert_array_equal(w, [1, 2])
    assert count.name == "t/count:0"
    (metadata,) = bbb.get_variable_metadata()
    assert float(metadata.prior.stddev()) == close(0.01)
    assert float(metadata.prior.variance()) == pytest.approx(1e-4, rel=1e-4)


def test_inverse_softplus_over_a_wide_range():
    scales = np.logspace(-20, 5, 26)
    np.testing.assert_allclose(np.logaddexp(0, bbb.inverse_softplus(scales)), scales, rtol=1e-12)
    with pytest.raises(ValueError, match="above 0"):
        bbb.scale_variable_initializer(0)


def test_misuse():
    discrete = types.SimpleNamespace(reparameterization_type="NOT_REPARAMETERIZED")
    with pytest.raises(ValueError, match="have no gradient"):
        bayesian(posterior_builder=lambda *args, **kwargs: discrete)(EYE)
    with pytest.raises(ValueError, match="must be one of"):
        bayesian(sampling_mode_tensor="median")
    with pytest.raises(ValueError, match="last_sample method"):
        bayesian(sampling_mode_tensor=bbb.EstimatorModes.last_sample)(EYE)
    with pytest.raises(TypeError, match="takes functions"):
        bayesian(prior_builder=None)
    with pytest.raises(snt.NotSupportedError, match="repeat the noise"):
        bayesian(posterior_builder=Uniform, fresh_noise_per_connection=False)(EYE)
    with pytest.raises(snt.NotSupportedError, match="in a module"):
        tf.compat.v1.get_variable("w", [2], custom_getter=bbb.bayes_by_backprop_getter())


@in_modes("graph", "function")
@pytest.mark.parametrize("flow", ["loop", "branch"])
def test_control_flow_does_not_get_into_the_names_of_variables(mode, flow):
    linear = bayesian()

    def model(x):
        with tf.name_scope("outer"):
            if flow == "loop":
                return tf.map_fn(linear, x[None])
            return tf.cond(x[0, 0] > 0, lambda: linear(x), lambda: -linear(x))

    mode.run(model, EYE)
    assert [v.name for v in linear.variables] == [
        f"{linear.scope_name}/w/posterior_{part}:0" for part in ("loc", "scale")
    ]


def test_the_cost_ignores_a_block_that_has_ended():
    linear = bayesian(kl_builder=bbb.analytic_kl_builder)
    linear(EYE)
    before = float(bbb.get_total_kl_cost())
    snt.call_with(linear, {"w/posterior_loc": tf.ones([3, 2])}, EYE)
    assert float(bbb.get_total_kl_cost()) == close(before)
    with snt.use_getter(lambda getter, *args, **kwargs: 2 * getter(*args, **kwargs)):
        linear(EYE)
    assert float(bbb.get_total_kl_cost()) == close(before)


@pytest.mark.parametrize("wrap", [lambda core: core, snt.remat], ids=["plain", "remat"])
def test_all_steps_of_a_dynamic_unroll_share_the_sample_that_is_charged(mode, wrap):
    linear = bayesian()
    core = wrap(snt.Module(lambda x, state: (linear(x), state)))

    def run(x):
        return snt.dynamic_unroll(core, tf.stack([x] * 4), x)[0], bbb.get_total_kl_cost()

    step = mode.compile(run)
    (weights, cost), (others, _) = step(EYE), step(EYE)
    np.testing.assert_allclose(weights, [weights[0]] * 4, rtol=1e-6)
    assert not np.allclose(weights, others)
    assert cost == close(sampled_cost(mode.evaluate(linear.variables), weights[0]))


@in_modes("graph")
def test_a_seeded_graph_draws_fresh_noise_for_each_use_of_a_switchable_weight(mode):
    linear = bayesian(sampling_mode_tensor=tf.constant("sample"))
    assert not np.allclose(*mode.run(lambda x: (linear(x), linear(x)), EYE))
