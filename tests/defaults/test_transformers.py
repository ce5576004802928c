"""`TransformerTower`, `TransformerXL` and `CompressiveTransformer`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet import sonnet1
from sestet.nets.transformer.blocks import ResidualDropoutWrapper
from tests.defaults.support import normal
from tests.support import in_modes

WITH_DROPOUT = {"value_size": 4, "num_heads": 1, "num_layers": 1, "mlp_hidden_sizes": [4]}
CONFIG = {**WITH_DROPOUT, "dropout_rate": 0.0}
BOTH_WAYS = {**CONFIG, "causal": False, "future_positions": "signed"}


def attention_weights(w, steps, memory, distance_of):
    """Those of one head without layer norm. `distance_of(query, key)` is a query and a distance."""
    w = {path.split("attention/")[1]: v for path, v in w.items() if "attention/" in path}
    queries, keys = steps @ w["query/linear/w"] / 2, np.vstack([memory, steps]) @ w["key/linear/w"]
    logits = (queries + w["r_w_bias"][0, 0]) @ keys.T
    for i, j in np.ndindex(logits.shape):
        if found := distance_of(i, j):
            angles = found[1] * np.array([1, 10000**-0.5])
            position = np.hstack([np.sin(angles), np.cos(angles)]) @ w["relative_keys/linear/w"]
            logits[i, j] += (queries[found[0]] + w["r_r_bias"][0, 0, 0]) @ position
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


class TestLaterSteps:
    def test_only_relative_positions_that_reach_them_ask(self):
        with pytest.raises(ValueError, match=r'positions="signed".*future_positions="shifted"'):
            snt.nets.TransformerXL({**CONFIG, "causal": False}, 2, 2)
        tower = snt.nets.TransformerTower(**CONFIG, causal=False, use_relative_positions=False)
        assert np.all(tower(normal(1, 3, 4))[1][0].weights > 0)

    def test_signed_distances(self, mode):
        tower = snt.nets.TransformerTower(**BOTH_WAYS, layer_norm=None, clamp_time_range=3)
        x, memory = normal(5, 4), normal(2, 4, seed=1)
        weights = mode.run(
            lambda x, memory: tower(x[None], [memory[None]])[1][0].weights[0, 0],
            *(x, memory),
            unknown_batch=True,  # Here that is the length.
        )
        w = mode.evaluate(snt.get_normalized_variable_map(tower))
        expected = attention_weights(w, x, memory, lambda i, j: (i, np.clip(2 + i - j, -3, 3)))
        assert_allclose(weights, expected, atol=1e-5)

    @pytest.mark.parametrize(
        ("library", "options"), [(snt, {"future_positions": "shifted"}), (sonnet1, {})]
    )
    def test_shifted_logits_are_those_of_the_next_query(self, library, options):
        def distance_of(i, j):
            return (i, i - j) if j <= i else None if j == i + 1 else (i + 1, 5 + i - j)

        tower = library.nets.TransformerTower(**CONFIG, causal=False, layer_norm=None, **options)
        x = normal(4, 4)
        weights = tower(x[None])[1][0].weights[0, 0]
        w = {path: v.numpy() for path, v in snt.get_normalized_variable_map(tower).items()}
        assert_allclose(weights, attention_weights(w, x, x[:0], distance_of), atol=1e-5)

    @pytest.mark.parametrize("steps", [1, 2])
    def test_the_last_step_has_none(self, steps):
        signed, causal = (
            snt.nets.CompressiveTransformer(c, steps, 2, 3) for c in (BOTH_WAYS, CONFIG)
        )
        x = normal(1, steps, 4)
        state = tf.nest.map_structure(lambda z: normal(*z.shape), causal.initial_state(1))
        expected, _ = causal(x, state), signed(x, state)
        snt.copy_variables(causal, signed)
        assert_allclose(signed(x, state)[0][:, -1], expected[0][:, -1], atol=1e-5)


def stepping(core):
    return lambda x, **flag: core(x, core.initial_state(2), **flag)[0]


MODELS = {
    "tower": lambda s, c: lambda x, t=s.nets.TransformerTower(**c), **flag: t(x, **flag)[0],  # noqa: B008
    "xl": lambda s, c: stepping(s.nets.TransformerXL(c, 2, 2)),
    "compressive": lambda s, c: stepping(s.nets.CompressiveTransformer(c, 2, 2, 2)),
}


class TestDropout:
    @pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
    def test_a_model_asks_whether_it_trains_only_if_it_has_dropout(self, make):
        model, plain, x = make(snt, WITH_DROPOUT), make(snt, CONFIG), normal(2, 2, 4)
        with pytest.raises(TypeError, match=r"is_training=True.*is_training=False"):
            model(x)
        assert_array_equal(model(x, is_training=False), model(x, is_training=False))
        assert not np.allclose(model(x, is_training=True), model(x, is_training=False))
        assert_array_equal(plain(x), plain(x, is_training=False))

    @pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
    def test_sonnet1_trains_unless_it_is_told_not_to(self, make):
        model, x = make(sonnet1, WITH_DROPOUT), normal(2, 2, 4)
        assert not np.allclose(model(x), model(x, is_training=False))

    def test_an_unroll_and_a_stack_pass_the_flag_on(self):
        xl, xs = snt.nets.TransformerXL(WITH_DROPOUT, 2, 0), normal(1, 2, 4)
        stack = snt.DeepRNN([xl, tf.negative], skip_connections=False)
        with pytest.raises(TypeError, match="transformer_xl has dropout"):
            snt.dynamic_unroll(stack, xs, stack.initial_state(2))
        outputs, _ = snt.dynamic_unroll(stack, xs, stack.initial_state(2), is_training=False)
        assert_array_equal(outputs[0], -xl(xs[0], xl.initial_state(2), is_training=False)[0])

    def test_a_residual_block_asks_even_if_its_layer_takes_no_flag(self):
        block, x = ResidualDropoutWrapper(tf.square, 0.5, None), normal(1, 2, 4)
        with pytest.raises(TypeError, match="is_training=True"):
            block(x)
        assert_allclose(block(x, is_training=False), x + x**2)

    @in_modes("graph")
    def test_the_compression_loss_is_collected_if_nothing_had_to_be_said(self, mode):
        core = snt.nets.CompressiveTransformer(CONFIG, 2, 2, 2)
        core(normal(1, 2, 4), core.initial_state(1))
        assert tf.compat.v1.get_collection("auxiliary_losses") == [core.compression_loss]


class TestPadding:
    @in_modes("graph", "xla")
    @pytest.mark.parametrize(("config", "real"), [(BOTH_WAYS, slice(3)), (CONFIG, slice(2, 5))])
    def test_a_mask_hides_it(self, mode, config, real):
        tower, x = snt.nets.TransformerTower(**config), np.full((1, 5, 4), np.nan, np.float32)
        x[:, real] = normal(1, 3, 4)
        padded, alone = mode.run(
            lambda x: (tower(x, mask=tf.math.is_finite(x[..., 0]))[0], tower(x[:, real])[0]), x
        )
        assert_allclose(padded[:, real], alone, atol=1e-5)

    def test_a_keras_mask_is_obeyed_or_refused(self):
        tower, x, memory = snt.nets.TransformerTower(**BOTH_WAYS), normal(1, 4, 4), normal(1, 2, 4)
        x[:, 2:] = 9
        masked = keras.layers.Masking(9.0)(x)
        expected, _ = tower(x[:, :2], [memory])
        assert_allclose(tower(masked, [memory])[0][:, :2], expected, atol=1e-5)
        core = snt.nets.TransformerXL(CONFIG, 2, 4)
        with pytest.raises(snt.NotSupportedError, match="memory would keep the padding"):
            core(masked, [memory])

    @pytest.mark.parametrize("mask", [np.ones((2, 1), bool), np.zeros((2, 3), np.float32)])
    def test_another_mask_is_refused(self, mask):
        with pytest.raises(ValueError, match=r"booleans of shape \(2, 3\)"):
            snt.nets.TransformerTower(**CONFIG)(normal(2, 3, 4), mask=mask)


def at_counts(core, counts, rows=slice(None)):
    """The compressed memories, the new ones and the loss of one step, after so many calls."""
    memories = normal(2, 2, 4)[rows], normal(2, 3, 4, seed=1)[rows]
    state = type(core.state_size[0])(*memories, tf.cast(counts, tf.float32)[rows, None])
    _, (after,) = core(normal(2, 4, seed=2)[rows], [state], is_training=False)
    return memories[1], after.compressed_memory, core.compression_loss


class TestSingleSteps:
    @in_modes("graph", "eager", "xla")
    def test_each_example_is_compressed_as_it_would_be_alone(self, mode):
        core = snt.nets.CompressiveTransformer(CONFIG, 0, 2, 3)
        (before, after, loss), (_, alone, own_loss) = mode.run(
            lambda counts: (at_counts(core, counts), at_counts(core, counts, slice(1, 2))), [0, 3]
        )
        assert_array_equal(after[0], before[0])
        assert_array_equal(after[1, :2], before[1, 1:])
        assert_allclose(after[1:], alone, atol=1e-5)
        assert loss == pytest.approx(own_loss / 2, rel=1e-4)
        assert loss > 0

    def test_sonnet1_goes_by_the_first_example(self):
        core = sonnet1.nets.CompressiveTransformer(CONFIG, 0, 2, 3)
        before, after, loss = at_counts(core, [0, 1])
        assert_array_equal(after, before)
        assert loss == 0
        assert_array_equal(at_counts(core, [1, 0])[1][:, :2], before[:, 1:])

    def test_a_compressor_of_ones_own(self):
        def first_slot(**sizes):
            return lambda slots, **options: (slots[:, :1], tf.constant(6.0))

        core = snt.nets.CompressiveTransformer(CONFIG, 0, 2, 3, compression_ctor=first_slot)
        assert [at_counts(core, counts)[2] for counts in ([0, 0], [0, 1], [1, 1])] == [0, 3, 6]
        with pytest.raises(TypeError, match="compressors whether they train"):
            core(normal(2, 4), core.initial_state(2))


@pytest.mark.parametrize(
    ("options", "same_as", "memories", "message"),
    [
        ({"layer_norm": "pre"}, {"layer_norm": None}, 1, "layer_norm must be"),
        ({"layer_norm": True}, {"layer_norm": None}, 1, "layer_norm must be"),
        ({**BOTH_WAYS, "same_attention_length": True}, BOTH_WAYS, 1, "with causal=False"),
        ({}, {}, 2, "each of its 1 layers, but got 2"),
    ],
)
def test_only_sonnet1_ignores_an_argument_without_a_meaning(options, same_as, memories, message):
    x, state = normal(1, 3, 4), [normal(1, 1, 4)]
    with pytest.raises(ValueError, match=message):
        snt.nets.TransformerTower(**{**CONFIG, **options})(x, state * memories)
    old = sonnet1.nets.TransformerTower(**{**CONFIG, **options})
    new = snt.nets.TransformerTower(**{**CONFIG, **same_as})
    (outputs, _), _ = old(x, state * memories), new(x, state)
    snt.copy_variables(old, new)
    assert_array_equal(outputs, new(x, state)[0])


def test_a_compressor_cannot_be_given_another_rate():
    options = {"compression_config": {"compression_rate": 4}}
    with pytest.raises(ValueError, match=r"compression_rate=2.* has 4"):
        snt.nets.CompressiveTransformer(CONFIG, 4, 4, 4, **options)
    core = sonnet1.nets.CompressiveTransformer(CONFIG, 4, 4, 4, **options)
    core(normal(1, 4, 4), core.initial_state(1))
    assert snt.get_normalized_variable_map(core)["conv_compressor/conv_1d/w"].shape[0] == 2
