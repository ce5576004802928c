import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import sestet as snt
from tests.support import in_modes

v1 = tf.compat.v1
EYE = np.eye(4, dtype=np.float32)
W = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def normalised(w, collection=None, **sn_kwargs):
    wrapped = snt.wrap_with_spectral_norm(snt.Linear, sn_kwargs, collection)
    return wrapped(w.shape[1], use_bias=False, initializers={"w": v1.constant_initializer(w)})


def top(matrix):
    return np.linalg.svd(np.asarray(matrix, np.float64), compute_uv=False)[0]


@pytest.mark.parametrize("scale", [10.0**power for power in range(-6, 7, 2)])
def test_agrees_with_svd_at_any_scale(scale):
    for w in (scale * W, scale * EYE):
        np.testing.assert_allclose(normalised(w, num_iters=60)(EYE), w / top(w), rtol=1e-4)


@pytest.mark.slow
@hypothesis.settings(max_examples=20)
@hypothesis.given(
    st.lists(st.integers(1, 4), min_size=1, max_size=4), st.integers(-6, 6), st.integers(0, 99)
)
def test_any_shape_is_a_matrix_with_the_last_axis_as_columns(shape, power, seed):
    w = np.random.default_rng(seed).uniform(0.1, 1, shape) * 10.0**power
    result = snt.Module(snt.spectral_norm)(w, num_iters=20)
    sigma = top(w.reshape(-1, shape[-1]))
    np.testing.assert_allclose(result["sigma"], sigma, rtol=1e-6)
    np.testing.assert_allclose(result["w_bar"], w / sigma, rtol=1e-6)


def test_one_iteration_a_call_converges(mode):
    step = mode.compile(normalised(W))
    for _ in range(40):
        result = step(EYE)
    np.testing.assert_allclose(result, W / top(W), rtol=1e-4)


def test_zeros_stay_zeros_and_the_vector_recovers():
    layer = normalised(0 * W, num_iters=60)
    with tf.GradientTape() as tape:
        outputs = layer(EYE)
    np.testing.assert_array_equal(outputs, 0 * W)
    assert np.isfinite(tape.gradient(outputs, layer.trainable_variables)).all()
    layer.trainable_variables[0].assign(W)
    layer.non_trainable_variables[0].assign(np.zeros((1, 3)))
    np.testing.assert_allclose(layer(EYE), W / top(W), rtol=1e-4)


def test_the_gradient_flows_through_sigma():
    module = snt.Module(lambda w: snt.spectral_norm(w, num_iters=10)["w_bar"])
    for _ in range(10):  # The vector carries over, so the many calls below need few iterations.
        module(tf.constant(W, tf.float64))
    exact, numeric = tf.test.compute_gradient(module, [tf.constant(W, tf.float64)])
    np.testing.assert_allclose(exact, numeric, atol=1e-5)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float64])
def test_float_types(dtype):
    outputs = normalised(300 * W, num_iters=60)(tf.cast(EYE, dtype))
    assert outputs.dtype == dtype
    np.testing.assert_allclose(tf.cast(outputs, tf.float32), W / top(W), atol=0.01)


@pytest.mark.parametrize("collection", [None, "power"])
def test_without_power_iteration_the_vector_does_not_move(mode, collection):
    layer = normalised(W, collection)
    step = mode.compile(lambda x: layer(x, enable_power_iteration=False))
    first, (before,) = step(EYE), mode.evaluate(layer.non_trainable_variables)
    np.testing.assert_array_equal(step(EYE), first)
    np.testing.assert_array_equal(mode.evaluate(layer.non_trainable_variables[0]), before)
    deferred = v1.get_collection("power")
    assert len(deferred) == (mode.name == "graph" and collection is not None)
    if deferred:
        mode.evaluate(deferred)
        u = before @ W.T @ W
        after = mode.evaluate(layer.non_trainable_variables[0])
        np.testing.assert_allclose(after, u / np.linalg.norm(u), rtol=1e-4)


def after_60_calls(mode, layer):
    """XLA takes many seconds to compile as many iterations in one call."""
    step = mode.compile(layer)
    return [step(EYE) for _ in range(60)][-1]


def two_weights(x):
    return (
        x @ v1.get_variable("first", initializer=5 * EYE) @ v1.get_variable("second", initializer=W)
    )


def test_each_selected_weight_has_its_own_vector(mode):
    wrap = snt.wrap_with_spectral_norm(snt.Module, pattern="first|second")
    layer = wrap(two_weights, name=None)
    np.testing.assert_allclose(after_60_calls(mode, layer), W / top(W), rtol=1e-4)
    assert [v.name for v in layer.non_trainable_variables] == [
        "sn_wrapper/two_weights/first_u0:0",
        "sn_wrapper/two_weights/second_u0:0",
    ]


@in_modes("graph", "eager")
def test_nothing_to_normalise(mode):
    layer = snt.wrap_with_spectral_norm(snt.Module)(two_weights)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"two_weights/first.*two_weights/second.*pattern="):
            mode.run(layer, EYE)


def test_it_composes_with_getters_inside_and_around_it(mode):
    with v1.variable_scope("s", custom_getter=snt.custom_getters.stop_gradient):
        layer = snt.wrap_with_spectral_norm(snt.Linear)(
            3,
            initializers={"w": v1.constant_initializer(W)},
            custom_getter=lambda getter, **kwargs: 2 * getter(**kwargs),
        )
    np.testing.assert_allclose(after_60_calls(mode, layer), 2 * W / top(W), rtol=1e-4)


def test_a_getter_that_leaves_no_vector_to_update():
    def renamed(getter, name, **kwargs):
        return 1.0 * getter(name + "/a", **kwargs)

    with v1.variable_scope("s", custom_getter=renamed):
        layer = normalised(W)
    with pytest.raises(ValueError, match="u0' has to be updated"):
        layer(EYE)


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda: normalised(W, num_iters=0), ValueError),
        (lambda: normalised(W, eps=-1.0), ValueError),
        (lambda: normalised(W, update_collection="c"), TypeError),
        (lambda: snt.wrap_with_spectral_norm(snt.Linear(1))(), TypeError),
        (lambda: snt.spectral_norm(tf.constant([1, 2])), ValueError),
        (lambda: normalised(W).state_size, AttributeError),
        (lambda: normalised(W).nope, AttributeError),
    ],
)
def test_misuse(misuse, error):
    with pytest.raises(error):
        misuse()
