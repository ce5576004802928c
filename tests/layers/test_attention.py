"""Multi-head attention, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt
from tests.support import in_modes

BIAS = {"b": tf.random_normal_initializer(seed=0)}
X = np.random.default_rng(0).normal(size=(2, 5, 6)).astype(np.float32)


def turned(x, positions, base):
    """Rotary positions as a product of complex numbers, for `[length, size]`."""
    half = x.shape[-1] // 2
    z = (x[:, :half] + 1j * x[:, half:]) * np.exp(
        1j * np.outer(positions, base ** (-np.arange(half) / half))
    )
    return np.concatenate([z.real, z.imag], -1)


def reference(module, x, memory, visible, heads, size, base=None, positions=None, bias=0.0):
    weights = {path: v.numpy() for path, v in snt.variables_by_path(module).items()}

    def project(name, inputs):
        return inputs @ weights[f"{name}/w"] + weights.get(f"{name}/b", 0)

    q, k, v = (
        project(name, y).reshape(*y.shape[:2], -1, size)
        for name, y in [("query", x), ("key", memory), ("value", memory)]
    )
    if "query_norm/gamma" in weights:
        q, k = (
            y / np.sqrt((y**2).mean(-1, keepdims=True) + 0.25) * weights[f"{name}_norm/gamma"]
            for name, y in [("query", q), ("key", k)]
        )
    visible = np.broadcast_to(visible, (len(x), heads, x.shape[1], memory.shape[1]))
    bias = np.broadcast_to(bias, visible.shape)
    read = np.zeros(q.shape)
    for row, head in np.ndindex(len(x), heads):
        shared = head // (heads // k.shape[2])
        queries, keys = q[row, :, head], k[row, :, shared]
        if base:
            at = np.arange(len(queries)) if positions is None else positions[row]
            queries = turned(queries, at, base)
            keys = turned(keys, at if memory is x else np.arange(len(keys)), base)
        odds = np.exp(queries @ keys.T / np.sqrt(size) + bias[row, head]) * visible[row, head]
        read[row, :, head] = (
            odds / np.maximum(odds.sum(1, keepdims=True), 1e-99) @ v[row, :, shared]
        )
    return project("output", read.reshape(*x.shape[:2], -1))


@pytest.mark.slow
@settings(max_examples=40)
@given(st.data())
def test_any_combination_of_features_agrees_with_numpy(data):
    draw, rng = data.draw, np.random.default_rng(data.draw(st.integers(0, 99)))
    key_heads, group, length = (draw(st.integers(1, 3)) for _ in range(3))
    heads, causal, base = key_heads * group, draw(st.booleans()), draw(st.sampled_from([False, 50]))
    x = rng.normal(size=(2, length, 5))
    memory = rng.normal(size=(2, 4, 3)) if draw(st.booleans()) else None
    full = (2, heads, length, length if memory is None else 4)
    shape = [draw(st.sampled_from([1, size])) for size in full[draw(st.sampled_from([0, 3])) :]]
    mask = rng.random(shape) < 0.6 if draw(st.booleans()) else None
    positions = rng.integers(0, 40, (2, length)) if base and draw(st.booleans()) else None
    bias = rng.normal(size=shape) if draw(st.booleans()) else None
    window, eps = draw(st.sampled_from([None, 1, 2])), draw(st.sampled_from([None, 0.25]))
    options = {"window": window, "head_norm_eps": eps, "output_bias": draw(st.booleans())}
    module = snt.MultiHeadAttention(
        heads, 4, num_key_heads=key_heads, causal=causal, rotary=base, initializers=BIAS, **options
    )
    module(x, mask, memory, positions)
    weights = snt.variables_by_path(module)
    assert ("output/b" in weights) == options["output_bias"]
    for name in ["query", "key"] if eps else []:
        weights[f"{name}_norm/gamma"].assign(rng.normal(size=4))
    outputs = module(x, mask, memory, positions, bias=bias)
    visible = (True if mask is None else mask) & (np.tri(*full[2:], dtype=bool) | (not causal))
    source = x if memory is None else memory
    visible &= abs(np.subtract.outer(*map(np.arange, full[2:]))) < (window or 9)
    bias = 0.0 if bias is None else bias
    expected = reference(module, x, source, visible, heads, 4, base, positions, bias)
    np.testing.assert_allclose(outputs, expected, atol=1e-9)


@in_modes("eager", "xla")
def test_a_window_and_a_bias_work_with_a_cache(mode):
    module = snt.MultiHeadAttention(2, 4, causal=True, window=2, initializers=BIAS)
    bias = np.random.default_rng(1).normal(size=(1, 2, 5, 7)).astype(np.float32)

    def in_steps(x):
        cache, parts = module.initial_cache(2, 7), []
        for steps in slice(0, 3), slice(3, 4), slice(4, 5):
            y, cache = module(x[:, steps], cache=cache, bias=bias[:, :, steps])
            parts.append(y)
        return tf.concat(parts, 1)

    outputs, band = mode.run(in_steps, X), np.tri(5) - np.tri(5, k=-2)
    expected = reference(module, X, X, band, 2, 4, bias=bias[..., :5])
    np.testing.assert_allclose(outputs, expected, atol=1e-5)


def test_a_bad_window_or_bias_is_refused():
    with pytest.raises(ValueError, match="window must be a whole number"):
        snt.MultiHeadAttention(2, 4, window=0)
    module = snt.MultiHeadAttention(2, 4)
    with pytest.raises(TypeError, match="bias must be floats"):
        module(X, bias=np.ones([1, 1, 5, 5], bool))
    with pytest.raises(snt.errors.IncompatibleShapeError, match=r"two meanings.*bias\[None\]"):
        module(X, bias=np.zeros([2, 5, 5]))
    with pytest.raises(snt.errors.IncompatibleShapeError, match=r"bias .* does not broadcast"):
        module(X, bias=np.zeros([1, 3, 5, 5]))


def test_one_fused_projection_does_what_three_do():
    apart, fused = (
        snt.MultiHeadAttention(4, 2, 3, 2, fused=flag, initializers=BIAS) for flag in (False, True)
    )
    expected, _ = apart(X), fused(X)
    parts = snt.variables_by_path(apart)
    for path, variable in snt.variables_by_path(fused).items():
        child, leaf = path.split("/")
        variable.assign(tf.concat([parts[f"{name}/{leaf}"] for name in child.split("_")], -1))
    assert expected.shape == (2, 5, 3)
    np.testing.assert_allclose(fused(X), expected, atol=1e-6)


@in_modes("eager", "xla")
@pytest.mark.parametrize("dtype", [tf.float32, tf.float16, tf.bfloat16])
def test_a_query_with_nothing_to_see_reads_zeros_and_has_finite_gradients(mode, dtype):
    module = snt.MultiHeadAttention(2, 4, causal=True)
    mask = np.array([[0, 0, 1, 1, 1], [0, 0, 0, 0, 0]], bool)[:, None, None]
    module(tf.cast(X, dtype))

    def step(x):
        x = tf.cast(x, dtype)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = module(x, mask)
        results = [y, *tape.gradient(y, [x, *module.trainable_variables])]
        return [tf.cast(each, tf.float32) for each in results]

    y, *gradients = mode.run(step, X)
    assert (np.abs(y).sum(-1) > 0).tolist() == mask[:, 0, 0].tolist()
    assert all(np.isfinite(each).all() for each in gradients)


def test_scores_beyond_the_range_of_float16_stay_finite():
    module = snt.MultiHeadAttention(1, 16)
    assert np.isfinite(module(tf.cast(600 * X, tf.float16))).all()


def test_decoding_prompts_of_different_lengths_gives_what_one_pass_does(mode):
    module = snt.MultiHeadAttention(4, 2, num_key_heads=2, causal=True, rotary=True)

    def decode(x):
        _, cache = module(x[:, :3], cache=module.initial_cache(tf.shape(x)[0], 6))
        cache, steps = cache._replace(lengths=tf.constant([3, 1])), []
        for _ in range(2):
            y, cache = module(tf.gather(x, cache.lengths[:, None], batch_dims=1), cache=cache)
            steps.append(y)
        return tf.concat(steps, 1), module(x)

    steps, whole = mode.run(decode, X, unknown_batch=True)
    np.testing.assert_allclose(steps, [whole[0, 3:5], whole[1, 1:3]], atol=1e-5)


def test_without_a_causal_mask_the_empty_slots_of_a_cache_stay_unseen():
    module = snt.MultiHeadAttention(2, 2, initializers=BIAS)
    np.testing.assert_allclose(module(X, cache=module.initial_cache(2, 9))[0], module(X), atol=1e-6)


def test_a_cache_that_is_too_small_never_gives_numbers():
    module = snt.MultiHeadAttention(2, 2)
    module(X)
    cache = module.initial_cache(2, 6)._replace(lengths=tf.constant([0, 2]))
    with pytest.raises(ValueError, match="6 slots"):
        module(X, cache=cache)
    outputs, _ = tf.function(module, jit_compile=True)(X, cache=cache)
    assert np.isfinite(outputs[0]).all()
    assert np.isnan(outputs[1]).all()


def test_dropout_applies_in_training_only_and_keeps_the_mean():
    module = snt.MultiHeadAttention(2, 2, dropout_rate=0.5)
    plain = module(X[:1])
    with snt.use_seed(0):
        noisy = module(np.repeat(X[:1], 4000, 0), is_training=True)
    np.testing.assert_array_equal(module(X[:1]), plain)
    assert np.std(noisy, 0).min() > 0.02
    np.testing.assert_allclose(np.mean(noisy, 0), plain[0], atol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_heads": 0}, "num_heads must be"),
        ({"num_key_heads": 3}, "must divide"),
        ({"key_size": 3, "rotary": True}, "even key_size"),
        ({"rotary": [1.0]}, "2 frequencies"),
        ({"dropout_rate": 1}, "dropout_rate"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        snt.MultiHeadAttention(**{"num_heads": 2, "key_size": 4} | options)


def test_bad_inputs_are_named_and_leave_the_module_usable():
    module = snt.MultiHeadAttention(2, 4)
    for options, message in [
        ({"x": X[0]}, r"\[batch, length, size\]"),
        ({"mask": np.ones((5, 5))}, "must be boolean"),
        ({"mask": np.ones((2, 1, 1, 4), bool)}, "does not broadcast"),
        ({"memory": X[:1]}, "same batch size"),
        ({"memory": X, "cache": module.initial_cache(2, 5)}, "memory excludes"),
        ({"positions": np.arange(5)}, "rotary=True"),
        ({"cache": module.initial_cache(3, 5)}, "initial_cache"),
    ]:
        with pytest.raises((snt.Error, TypeError, ValueError), match=message):
            module(**{"x": X} | options)
    assert module(X).shape == X.shape
    with pytest.raises(snt.IncompatibleShapeError, match="positions must be"):
        snt.MultiHeadAttention(2, 4, rotary=True)(X, positions=np.arange(4))
