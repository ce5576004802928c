"""`generate`, against the tokens that transformers chose and against known probabilities."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.nets import from_pretrained, generate
from tests.generation.support import Bigram, counter, lively, one_at_a_time
from tests.published.support import RECORDED, answers

ODDS = np.array([0.1, 0.4, 0.05, 0.3, 0.15], np.float32)


@pytest.fixture(scope="module")
def dice():
    """A model without a cache, whose next token never depends on the text."""
    return snt.Module(lambda ids: tf.zeros_like(ids, tf.float32)[..., None] + np.log(ODDS))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2_untied", "llama"])
def test_padded_prompts_get_the_tokens_of_transformers_and_end_at_a_stop_token(name):
    model, recorded = from_pretrained(RECORDED / name), answers(name)
    lengths, expected = recorded["prompt_lengths"], recorded["generated"]
    ids = np.where(np.arange(7) < lengths[:, None], recorded["ids"], -100)
    np.testing.assert_array_equal(generate(model, ids, 12, lengths), expected)
    np.testing.assert_array_equal(generate(model, ids, 5, lengths, temperature=0), expected[:, :5])
    assert generate(model, ids, 0, lengths).shape == (3, 0)
    if name == "llama":
        stop = expected[0, 3]
        stopped = np.where(np.cumsum(expected == stop, 1) > 0, stop, expected)
        assert (stopped != expected).any()
        np.testing.assert_array_equal(generate(model, ids, 12, lengths, stop_token=stop), stopped)


@pytest.mark.slow
def test_it_tells_an_adapted_model_from_its_base_and_keeps_no_model_alive():
    model, ids = from_pretrained(RECORDED / "llama_linear"), answers("llama")["ids"]
    before = generate(model, ids, 4)
    adapted = snt.adapt(model, snt.custom_getters.lora(2, dropout=0.5))
    for i, factor in enumerate(adapted.trainable_variables):
        factor.assign(np.random.default_rng(i).normal(size=factor.shape))
    with snt.custom_getters.evaluating():
        expected = one_at_a_time(adapted, ids, 4)
    assert (expected != before.numpy()).any()
    np.testing.assert_array_equal(generate(adapted, ids, 4), expected)
    np.testing.assert_array_equal(generate(model, ids, 4), before)
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(one_at_a_time(restored, ids, 4), before)
    alive = weakref.ref(model), weakref.ref(adapted)
    del model, adapted
    gc.collect()
    assert [each() for each in alive] == [None, None]


@pytest.mark.slow
def test_a_new_model_writes_up_to_its_last_position_from_inside_a_function():
    model, ids = snt.nets.GPT2(9, 4, 1, 1, max_positions=5, tie_embeddings=False), [[1, 2, 3]]
    new = tf.function(lambda ids: generate(model, ids, 3))(tf.constant(ids))
    np.testing.assert_array_equal(new, one_at_a_time(model, ids, 3))
    with pytest.raises(ValueError, match="has 5 positions, so a prompt may have at most 2 tokens"):
        generate(model, ids, 4)


def test_it_runs_in_a_graph_and_a_session():
    counter = np.roll(np.eye(5, dtype=np.float32), 1, 1)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        new = generate(snt.Embed(existing_vocab=counter), [[0, 1], [3, 0]], 4, [2, 1], stop_token=0)
        session.run(tf.compat.v1.global_variables_initializer())
        assert session.run(new).tolist() == [[2, 3, 4, 0], [4, 0, 0, 0]]


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"temperature": 1}, ODDS),
        ({"temperature": 0.5}, ODDS**2),
        ({"temperature": 1e-50}, ODDS == 0.4),
        ({"top_k": 0}, ODDS),
        ({"min_p": 0.3}, ODDS * (ODDS >= 0.15)),
        ({"min_p": 0.3, "temperature": 0.5}, ODDS**2 * (ODDS >= 0.3)),
        ({"min_p": 0.2, "top_p": 0.75}, ODDS * (ODDS >= 0.15)),
        ({"min_p": 1}, ODDS == 0.4),
        ({"top_k": 3}, ODDS * (ODDS >= 0.15)),
        ({"top_p": 0.65}, ODDS * (ODDS >= 0.3)),
        ({"top_p": 0.75}, ODDS * (ODDS >= 0.15)),
        ({"top_p": 0.01}, ODDS == 0.4),
        ({"top_k": 3, "top_p": 0.8}, ODDS * (ODDS >= 0.3)),
    ],
)
def test_tokens_are_drawn_with_their_probabilities(dice, options, weights):
    new = generate(dice, np.zeros((100, 1), int), 60, seed=0, **options).numpy()
    shares, expected = np.bincount(new.ravel(), minlength=5) / new.size, weights / weights.sum()
    np.testing.assert_allclose(shares, expected, atol=0.025)
    assert not shares[expected == 0].any()
    for same in (new[:, 1:] == new[:, :-1], new[1:] == new[:-1]):  # Steps and rows are independent.
        assert same.mean() == pytest.approx(np.sum(expected**2), abs=0.03)


@pytest.mark.parametrize(("top_p", "kept"), [(0.2499, 150), (0.7499, 450)])
def test_top_p_keeps_as_many_tokens_as_it_takes(top_p, kept):
    logits = np.linspace(1e-4, 0, 600, dtype=np.float32)
    model = snt.Module(lambda ids: tf.zeros_like(ids, tf.float32)[..., None] + logits)
    new = generate(model, np.zeros((200, 1), int), 60, top_p=top_p, seed=0)
    assert set(new.numpy().flat) == set(range(kept))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"temperature": 1}, [[1, 4, 1, 3, 1, 1, 3, 4], [1, 3, 1, 1, 3, 3, 4, 4]]),
        ({"top_k": 3}, [[3, 1, 1, 1, 4, 1, 1, 4], [1, 3, 1, 1, 1, 1, 1, 3]]),
        ({"top_p": 0.8}, [[3, 1, 1, 1, 4, 1, 1, 4], [1, 1, 3, 3, 4, 4, 4, 1]]),
    ],
)
def test_a_seed_gives_the_samples_that_it_gave_in_sestet_0_1(dice, options, expected):
    assert generate(dice, [[0], [0]], 8, seed=5, **options).numpy().tolist() == expected


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"temperature": 0, "top_k": 2}])
def test_without_sampling_it_draws_no_random_number(options):
    model = counter()

    def next_draws(between):
        tf.random.set_seed(1)
        between()
        with snt.use_seed(1):
            between()
            return float(tf.random.uniform([])), snt.next_seed().numpy().tolist()

    assert next_draws(lambda: generate(model, [[0]], 2, **options)) == next_draws(lambda: None)


def test_a_model_that_draws_follows_the_seed_without_sampling():
    def noise(ids):
        return tf.random.stateless_uniform([*ids.shape, 50], snt.next_seed())

    model = snt.Module(noise)
    first, second, third = (generate(model, [[0]], 8, seed=x).numpy().tolist() for x in (1, 1, 2))
    assert first == second != third
    assert len(set(first[0])) > 1
    with snt.use_seed(1):
        assert (generate(model, [[0]], 8).numpy() != generate(model, [[0]], 8).numpy()).any()


@pytest.mark.parametrize(
    "prompts",
    [
        [[3, 0], [2]],
        (np.uint8([3, 0]), tf.constant([2], tf.int64)),
        tf.ragged.constant([[3, 0], [2]]),
    ],
    ids=["lists", "arrays", "ragged"],
)
def test_prompts_may_differ_in_length(prompts):
    assert generate(counter(), prompts, 3).numpy().tolist() == [[1, 2, 3], [3, 4, 0]]


def test_the_penalty_counts_the_prompt_and_not_its_padding():
    model = Bigram([[4.0, 3.0, 1.9, -1.0]] * 4)
    new = generate(model, [[1], [2, 2]], 3, repetition_penalty=2.5)
    assert new.numpy().tolist() == [[0, 2, 0], [0, 1, 0]]
    model.logits.assign([[-1.0, -2.0, -2.6, -9.0]] * 4)
    new = generate(model, [[1], [2, 2]], 3, repetition_penalty=3.0)
    assert new.numpy().tolist() == [[0, 2, 0], [0, 1, 0]]


class FewPositions(snt.AbstractModule):
    """Has 32 positions, and does not say so."""

    def __init__(self, slices):
        super().__init__()
        self._slices = slices

    def _build(self, ids):
        if self._slices:
            positions = self.add_variable("positions", [32, 8])[: tf.shape(ids)[1]]
        else:
            positions = snt.Embed(32, 8, name="positions")(tf.range(tf.shape(ids)[1]))
        return snt.Linear(20)(snt.Embed(20, 8)(ids) + positions)


@pytest.mark.parametrize("slices", [True, False])
def test_it_fits_a_model_with_few_positions(slices):
    model, ids = FewPositions(slices), [[1, 2, 3, 4]]
    expected = one_at_a_time(model, ids, 29)
    np.testing.assert_array_equal(generate(model, ids, 29), expected)
    spec = tf.TensorSpec([None, None], tf.int32)
    served = tf.function(lambda ids: generate(model, ids, 3), input_signature=[spec])
    np.testing.assert_array_equal(served(ids), expected[:, :3])


@pytest.mark.slow
def test_it_fits_such_a_model_with_a_cache():
    inner, ids = lively(snt.nets.GPT2(9, 4, 1, 1, max_positions=7)), [[1, 2, 3]]
    model = snt.Module(lambda ids, cache=None: inner(ids, cache=cache))
    model.initial_cache = inner.initial_cache
    np.testing.assert_array_equal(generate(model, ids, 5), one_at_a_time(inner, ids, 5))


def test_a_model_that_states_no_limits_raises_its_own_errors():
    """Under XLA, `tf.gather` would read the last row."""
    table = np.eye(8, dtype=np.float32)
    model = snt.Module(lambda x: tf.gather(table, x) + tf.gather(table, tf.range(x.shape[1])) / 2)
    model.stop_tokens = None
    assert generate(model, [[1, 7]], 7).numpy().tolist() == [[7] * 7]
    for ids, n in ([[1, 2]], 8), ([[1, 8]], 1):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"8 is not in \[0, 8\)"):
            generate(model, ids, n)


@pytest.mark.slow
def test_it_samples_inside_a_tape():
    model = lively(snt.nets.Llama(9, 4, 1, 1))
    with tf.GradientTape() as tape:
        new = generate(model, [[1, 2]], 3)
        logits = model(new)
    np.testing.assert_array_equal(new, one_at_a_time(model, [[1, 2]], 3))
    assert all(x is not None for x in tape.gradient(logits, model.trainable_variables))


def test_arguments_may_come_from_numpy():
    rows = [np.int32([0]), np.int64([2])]
    new = generate(counter(), rows, np.array(2), temperature=np.array(0.01), top_k=np.int8(2))
    assert new.numpy().tolist() == [[1, 2], [3, 4]]


def test_lengths_share_a_trace_of_a_model_that_takes_the_padding():
    table, widths = counter(), []
    model = snt.Module(lambda ids: widths.append(ids.shape[1]) or table(ids))
    generate(model, [[0]], 2)
    widths.clear()
    assert generate(model, [[0, 1, 2]], 4).numpy().tolist() == [[3, 4, 0, 1]]
    assert not widths


def test_a_seed_repeats_the_draws(dice):
    def draw(seed=None):
        return generate(dice, np.zeros((100, 1), int), 9, temperature=1, seed=seed).numpy().tolist()

    assert draw(1) == draw(1) != draw(2)
    assert draw() != draw()
    with snt.use_seed(3):
        first, second = draw(), draw()
    with snt.use_seed(3):
        assert draw() == first != second


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": tf.identity}, "takes a module"),
        ({"model": snt.nets.BERT(9, 4, 1, 1)}, "needs a language model"),
        ({"ids": [1, 2]}, r"pass \[ids\]"),
        ({"ids": [[1, 2], [1]], "prompt_lengths": [2, 1]}, "need no prompt_lengths"),
        ({"ids": [[1, 2], []]}, "from 1 to 2 tokens"),
        ({"ids": [[1, 2], [1.0]]}, "must be integers"),
        ({"ids": [[1, 2], 1]}, "a list of ids"),
        ({"ids": [[1, 2], [2**32]]}, "but got 4294967296"),
        ({"ids": [[]]}, "from 1 to 0 tokens"),
        ({"ids": [[1.0]]}, "must be integers"),
        ({"ids": [[9]]}, "the ids 0 to 8, but got 9"),
        ({"n": -1}, "n must"),
        ({"prompt_lengths": [1, 1]}, "one entry for each"),
        ({"prompt_lengths": [3]}, "from 1 to 2 tokens"),
        ({"temperature": -1}, "temperature must"),
        ({"top_k": -1}, "top_k must"),
        ({"temperature": tf.constant([1.0, 2.0])}, "one number"),
        ({"temperature": np.nan}, "temperature must"),
        ({"min_p": 1.5}, "min_p must"),
        ({"repetition_penalty": 0}, "repetition_penalty must"),
        ({"num_beams": 0}, "num_beams must"),
        ({"num_beams": 2, "top_p": 0.5}, "does not sample"),
        ({"n": 2**25}, "n must be from 0 to"),
        ({"seed": 0.5}, "takes an integer"),
        ({"process_logits": [print]}, "must be one function"),
        ({"process_logits": lambda *_: None}, "must return the new logits"),
        ({"process_logits": lambda logits, *_: logits[0]}, r"of shape \(1, 9\)"),
        ({"top_p": 0}, "top_p must"),
        ({"stop_token": "."}, "stop_token must"),
        ({"stop_token": [1, 9]}, "among the ids 0 to 8"),
        ({"stop_token": -1}, r"or \(\) for no stop"),
        ({"prompt_lengths": [[1, 0]]}, "For a mask"),
        ({"prompt_lengths": [True]}, "must be integers"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((snt.Error, TypeError, ValueError), match=message):
        generate(**{"model": snt.nets.Llama(9, 4, 1, 1), "ids": [[1, 2]], "n": 2} | options)


class Reverser(snt.AbstractModule):
    """An encoder and a decoder without a cache, which write each prompt backwards."""

    decoder_start_token, max_positions = 0, 4

    def encode(self, ids, mask):
        return {"ids": tf.reverse_sequence(ids, tf.reduce_sum(tf.cast(mask, tf.int32), 1), 1)}

    def decode(self, ids, encoded):
        return tf.one_hot(encoded["ids"][:, : ids.shape[1]], 9)

    def _build(self, ids, decoder_ids):
        return self.decode(decoder_ids, self.encode(ids, tf.ones_like(ids)))


@pytest.mark.slow
def test_your_own_encoder_and_decoder_each_have_all_the_positions():
    model, ids = Reverser(), [[1, 2, 3, 4], [5, 6, -1, -1]]
    new = generate(model, ids, 4, [4, 2], stop_token=5)
    np.testing.assert_array_equal(new, [[4, 3, 2, 1], [6, 5, 5, 5]])
    for prompts, n in ([[1]], 5), ([[1] * 5], 1):
        with pytest.raises(ValueError, match="4 positions"):
            generate(model, prompts, n)
