"""What the recorded answers cannot show: the options that fail in Sonnet 1, and the new modes."""

import copy
import gc

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import sestet as snt
from sestet.nets.transformer.compressors import ConvCompressor
from sestet.nets.transformer.positions import create_mask
from tests.support import in_modes

CONFIG = {
    "value_size": 2,
    "num_heads": 2,
    "num_layers": 1,
    "mlp_hidden_sizes": (),
    "dropout_rate": 0.0,
}


def values(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def tower(**options):
    return snt.nets.TransformerTower(**{**CONFIG, **options})


def compressive(*sizes, **options):
    return snt.nets.CompressiveTransformer(CONFIG, *sizes, **options)


def weights(module):
    return snt.get_normalized_variable_map(module)


def encode(distances):
    angles = np.multiply.outer(distances, [1, 10000**-0.5])
    return np.concatenate([np.sin(angles), np.cos(angles)], -1)


def attend(queries, keys, values):
    scores = np.exp(queries @ keys.swapaxes(-1, -2))
    return scores / scores.sum(-1, keepdims=True) @ values


def numpy_layer(w, x, relative, attention="layer_0", mlp="layer_0"):
    """One causal layer without normalisation, for one example, a query and a head at a time."""
    a = {k.split("attention/")[1]: v for k, v in w.items() if k.startswith(f"{attention}/multi")}
    placed = x if relative else x + encode(np.arange(len(x))[::-1])
    read = np.zeros_like(x)
    for step in range(len(x)):
        for head, part in enumerate([slice(0, 2), slice(2, 4)]):
            query = placed[step] @ a["query/linear/w"][:, part] / np.sqrt(2)
            keys = placed[: step + 1] @ a["key/linear/w"][:, part]
            if relative:
                far = encode(np.arange(step, -1, -1)) @ a["relative_keys/linear/w"][:, part]
                keys = np.hstack([keys, far])
                query = np.hstack([query + a[b][0, head, 0] for b in ("r_w_bias", "r_r_bias")])
            read[step, part] = attend(query, keys, x[: step + 1] @ a["value/linear/w"][:, part])
    x = x + read @ a["linear/w"] + a["linear/b"]
    return x + x @ w[f"{mlp}/mlp/linear_0/w"] + w[f"{mlp}/mlp/linear_0/b"]


def test_absolute_positions(mode):
    module, x = tower(use_relative_positions=False, layer_norm=None), values(2, 5, 4)
    outputs = mode.run(lambda x: module(x)[0], x, unknown_batch=True)
    w = mode.evaluate(weights(module))
    np.testing.assert_allclose(outputs[1], numpy_layer(w, x[1], relative=False), atol=1e-4)


def test_absolute_positions_run_on_from_the_memory():
    module, x = tower(use_relative_positions=False, layer_norm=None), values(2, 5, 4)
    np.testing.assert_allclose(module(x[:, 2:], [x[:, :2]])[0], module(x)[0][:, 2:], atol=1e-5)


@in_modes("graph", "eager")
def test_shared_attention_in_float64(mode):
    module = tower(num_layers=2, shared_attention=True, layer_norm=None)
    x = values(2, 5, 4, dtype=np.float64)
    outputs = mode.run(lambda x: module(x)[0], x)
    w = mode.evaluate(weights(module))
    expected = numpy_layer(w, numpy_layer(w, x[0], True), True, mlp="layer_1")
    np.testing.assert_allclose(outputs[0], expected, atol=1e-10)
    assert module.attention_module(1) is module.attention_module(0)
    assert not any(name.startswith("layer_1/multihead") for name in w)


def test_a_condition_is_projected_to_the_width():
    module, x, condition = tower(layer_norm=None), values(2, 5, 4), values(2, 3)
    outputs, _ = module(x, condition=condition)
    w = {name: v.numpy() for name, v in weights(module).items()}
    mixed = np.hstack([x[1], np.tile(condition[1], (5, 1))]) @ w["condition/w"] + w["condition/b"]
    np.testing.assert_allclose(outputs[1], numpy_layer(w, mixed, True), atol=1e-4)


@pytest.mark.parametrize("state", [None, [values(2, 0, 4)]], ids=["none", "empty"])
def test_same_attention_length_without_memory_sees_the_past(state):
    _, (attention,) = tower(same_attention_length=True)(values(2, 5, 4), state)
    np.testing.assert_array_equal(attention.weights[0, 0] > 0, np.tri(5))


@hypothesis.settings(max_examples=30)
@hypothesis.given(st.integers(1, 6), st.integers(0, 6), st.booleans())
def test_masks(steps, slots, equal_window):
    mask = create_mask(tf.zeros([1, steps, 2]), [tf.zeros([1, slots, 2])], equal_window)
    for step, row in enumerate(mask[0, 0].numpy()):
        first = step if equal_window and slots else 0
        assert np.flatnonzero(row == 0).tolist() == list(range(first, slots + step + 1))


def test_one_trace_serves_every_length():
    core = snt.nets.TransformerXL({**CONFIG, "same_attention_length": True}, 3, 2)
    state = [values(2, 3, 4)]
    traced = tf.function(lambda x: core(x, state)).get_concrete_function(
        tf.TensorSpec([2, None, 5])
    )
    assert traced.structured_outputs[1][0].shape == (2, 3, 4)
    for steps in (1, 4):
        x = tf.constant(values(2, steps, 5))
        for got, expected in zip(*map(tf.nest.flatten, (traced(x), core(x, state))), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-5)


@in_modes("graph", "eager")
def test_a_tensor_switches_dropout(mode):
    module, x = tower(dropout_rate=tf.constant(0.5)), values(2, 5, 4)
    run = mode.compile(lambda x, flag: module(x, is_training=flag)[0])
    np.testing.assert_array_equal(run(x, False), run(x, False))
    assert not np.allclose(run(x, True), run(x, False))


def test_dropout_drops_attention_weights():
    tf.random.set_seed(0)
    module = tower(dropout_rate=0.25, causal=False, future_positions="signed")
    _, (attention,) = module(values(4, 20, 4), is_training=True)
    assert np.mean(attention.weights == 0) == pytest.approx(0.25, abs=0.03)
    assert np.mean(np.sum(attention.weights, -1)) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(tf.float16, 0.03), (tf.bfloat16, 0.2), (tf.float64, 1e-4)]
)
def test_float_types(dtype, tolerance):
    def run(core, dtype):
        state = core.initial_state(2, dtype)
        for x in values(3, 2, 2, 3).astype(dtype.as_numpy_dtype):
            outputs, state = core(x, state)
        return outputs, state[0].compressed_memory, core.compression_loss

    tf.random.set_seed(0)
    core, reference = compressive(2, 2, 2), compressive(2, 2, 2)
    results, _ = run(core, dtype), run(reference, tf.float32)
    for target, source in zip(reference.variables, core.variables, strict=True):
        target.assign(tf.cast(source, tf.float32))
    for got, expected in zip(results, run(reference, tf.float32), strict=True):
        assert got.dtype == dtype
        np.testing.assert_allclose(tf.cast(got, tf.float32), expected, tolerance, tolerance)


def test_a_16_bit_count_does_not_stall():
    core = compressive(1, 2, 2)
    state = (
        core.initial_state(1, tf.bfloat16)[0]._replace(index=tf.constant([[256]], tf.bfloat16)),
    )
    x = tf.ones([1, 1, 3], tf.bfloat16)
    assert float(core(x, state)[1][0].index[0, 0]) % 2 == 1


@pytest.mark.parametrize("sizes", [(0, 3), (3, 0), (0, 0)])
def test_memories_of_size_zero_stay_empty(sizes):
    core = compressive(2, *sizes)
    state = core.initial_state(2)
    for x in values(3, 2, 2, 3):
        _, state = core(x, state)
    assert (state[0].episodic_memory.shape[1], state[0].compressed_memory.shape[1]) == sizes
    assert core.compression_loss > 0


def test_xl_without_memory_forgets():
    core, x = snt.nets.TransformerXL(CONFIG, 0, 2), values(2, 2, 3)
    first, state = core(x, core.initial_state(2))
    second, state = core(x, state)
    np.testing.assert_array_equal(first, second)
    assert state[0].shape == (2, 0, 4)


@in_modes("eager", "function")
def test_compression_loss_trains_only_the_compressor(mode):
    core = compressive(2, 2, 2)

    def gradients(x, memory):
        state = (core.initial_state(2)[0]._replace(episodic_memory=memory),)
        with tf.GradientTape() as tape:
            tape.watch([x, memory])
            core(x, state)
        return tape.gradient(core.compression_loss, {"x": x, "memory": memory, **weights(core)})

    found = mode.run(gradients, values(2, 2, 3), values(2, 2, 4))
    reached = [name for name, grad in found.items() if grad is not None and np.any(grad)]
    assert reached == ["conv_compressor/conv_1d/w"]


@in_modes("graph")
def test_the_collection_has_the_loss_in_training_only(mode):
    core, x = compressive(2, 2, 2), values(2, 2, 3)
    state = (core.initial_state(2)[0]._replace(episodic_memory=values(2, 2, 4)),)
    for is_training in (False, True, tf.constant(False), tf.constant(True)):
        core(x, state, is_training)
    loss, collected = mode.evaluate(
        (core.compression_loss, tf.compat.v1.get_collection("auxiliary_losses"))
    )
    assert loss > 0
    assert collected == pytest.approx([loss, 0, loss])


def test_stats_outside_graph_mode():
    core = compressive(6, 6, 6, export_stats=True)
    core(values(2, 6, 3), core.initial_state(2))
    stats = core.stats
    assert stats["compression_loss_l00"] == core.compression_loss
    shares = [stats[f"{part}_p{index}"] for part in ("cm", "em", "seq") for index in range(6)]
    assert np.sum(shares) == pytest.approx(1, abs=1e-5)
    assert not tf.compat.v1.get_collection("stats_export")


def test_a_dropped_function_is_freed():
    core = compressive(2, 2, 2)
    traced = tf.function(lambda x: core(x, core.initial_state(2))[0], autograph=False)
    assert traced.get_concrete_function(tf.TensorSpec([2, None, 3])).output_shapes == (2, 2, 4)
    del traced
    gc.collect()
    with pytest.raises(snt.NotConnectedError, match="traced function that is gone"):
        _ = core.compression_loss


def test_autoencoder_loss_after_dilation():
    compressor, memory = ConvCompressor(2, 1, 1, dilation_rates=[2], loss="ae"), values(2, 8, 4)
    compressed, loss = compressor(memory)
    decoder = weights(compressor)["conv_1d_transpose/w"][0]
    decoded = np.einsum("bti,koi->btko", compressed, decoder).reshape(2, 6, 4)
    assert float(loss) == pytest.approx(np.mean(np.square(decoded - memory[:, 2:])), rel=1e-5)


@pytest.mark.slow
@in_modes("graph")
def test_cores_run_in_a_loop(mode):
    core, xs = compressive(0, 1, 2), values(2, 3, 3)

    def both(xs):
        looped, _ = tf.compat.v1.nn.dynamic_rnn(core, xs, dtype=tf.float32)
        state, stepped = core.initial_state(tf.shape(xs)[0]), []
        for x in tf.unstack(xs, axis=1):
            output, state = core(x, state)
            stepped.append(output)
        return looped, tf.stack(stepped, 1)

    np.testing.assert_allclose(*mode.run(both, xs, unknown_batch=True), atol=1e-4)


def test_output_size_follows_the_tower():
    core = snt.nets.TransformerXL({**CONFIG, "output_size": 3}, 2, 5)
    assert core(values(2, 5, 1), core.initial_state(2))[0].shape[1:] == core.output_size == (5, 3)


def test_copies_and_checkpoints(tmp_path):
    core, x = compressive(2, 1, 2), values(2, 2, 3)

    def run(core):
        return core(x, core(x, core.initial_state(2))[1])[0]

    expected, restored = run(core), compressive(2, 1, 2, name="other")
    path = tf.train.Checkpoint(model=core).write(str(tmp_path / "model"))
    status = tf.train.Checkpoint(model=restored).read(path)
    twin = copy.deepcopy(core)
    for variable in core.variables:
        variable.assign(0 * variable)
    np.testing.assert_array_equal(run(twin), expected)
    np.testing.assert_array_equal(run(restored), expected)
    status.assert_consumed()


def test_bad_arguments():
    with pytest.raises(ValueError, match="num_layers must be at least 1"):
        tower(num_layers=0)
    with pytest.raises(ValueError, match="compression_rate must be at least 1"):
        compressive(2, 2, 2, 0)
    with pytest.raises(ValueError, match="needs attention_state"):
        ConvCompressor(2, 2, 2)(values(2, 4, 4))
