"""`stream` gives what `generate` gives, and goes on from its cache."""

import itertools

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import sestet as snt
from sestet.nets import from_pretrained, generate, stream
from sestet.nets.generation import streaming
from tests.generation.support import Bigram, counter, lively, one_at_a_time
from tests.published.support import RECORDED


def rows(tokens):
    return np.stack(list(tokens), 1)


@pytest.fixture(scope="module")
def llama():
    return lively(snt.nets.Llama(16, 8, 1, 2))


@pytest.fixture(params=[1e-9, 100], ids=["one step a call", "many steps a call"])
def _pace(request, monkeypatch):
    monkeypatch.setattr(streaming, "_SECONDS_PER_CALL", request.param)


@pytest.mark.usefixtures("_pace")
@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 3, "top_p": 0.9, "min_p": 0.01, "repetition_penalty": 2, "seed": 1}],
)
def test_it_gives_the_tokens_of_generate(llama, options):
    prompts = [[1, 2, 3], [4]]
    assert_array_equal(
        rows(stream(llama, prompts, 20, **options)), generate(llama, prompts, 20, **options)
    )


@pytest.mark.slow
def test_it_streams_what_a_decoder_writes_after_an_encoder():
    model, prompts = from_pretrained(RECORDED / "t5/gated"), [[3, 4, 5], [6]]
    reply = stream(model, prompts, 6, stop_token=())
    assert_array_equal(rows(reply), generate(model, prompts, 6, stop_token=()))
    with pytest.raises(snt.NotSupportedError, match="an encoder reads each prompt as a whole"):
        stream(model, prompts, 6, cache=reply.cache)


@pytest.mark.usefixtures("_pace")
def test_it_ends_when_all_rows_have_stopped():
    new = rows(stream(counter(), [[0], [2]], 9, stop_token=4))
    assert new.tolist() == [[1, 2, 3, 4], [3, 4, 4, 4]]
    assert not list(stream(counter(), [[0]], 0))


@pytest.mark.usefixtures("_pace")
def test_the_tokens_before_an_error_come_out():
    logits = np.roll(np.eye(9), 1, 1)
    logits[7] = np.nan
    tokens = stream(Bigram(logits), [[0]], 20)
    assert rows(itertools.islice(tokens, 7)).tolist() == [[1, 2, 3, 4, 5, 6, 7]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="NaN"):
        next(tokens)


@pytest.mark.usefixtures("_pace")
def test_the_blocks_around_the_call_hold_for_all_steps_and_for_nothing_else():
    model = snt.Embed(existing_vocab=np.roll(np.eye(5, dtype=np.float32), 1, 1) * 99)
    model([[0]])

    def transposed(getter, *args, **kwargs):
        return tf.transpose(getter(*args, **kwargs))

    with snt.use_getter(transposed):
        backwards = stream(model, [[0]], 3)
    forwards = stream(model, [[0]], 3)
    steps = [(int(a[0]), int(b[0])) for a, b in zip(backwards, forwards, strict=True)]
    assert steps == [(4, 1), (3, 2), (2, 3)]

    dice = Bigram(np.zeros((9, 9)))
    with snt.use_seed(1):
        expected = [generate(dice, [[0]], 9, temperature=1) for _ in range(2)]
    with snt.use_seed(1):
        first, second = (stream(dice, [[0]], 9, temperature=1) for _ in range(2))
    assert_array_equal(rows(second), expected[1])
    assert_array_equal(rows(first), expected[0])


@pytest.fixture(scope="module")
def gpt2():
    return lively(snt.nets.GPT2(16, 8, 1, 2, max_positions=80))


TURNS = st.tuples(
    st.lists(st.integers(0, 15), max_size=12),  # What is added.
    st.integers(0, 3),  # How many tokens of the first row are taken back.
    st.integers(0, 6),  # How many tokens are read before the stream is left.
)


@pytest.mark.slow
@hypothesis.settings(max_examples=15)
@hypothesis.given(turns=st.lists(TURNS, min_size=2, max_size=4), start=st.sampled_from([1, 50]))
@hypothesis.example(turns=[([1] * 8, 0, 6), ([2] * 4, 0, 6), ([3], 0, 6)], start=50)
def test_a_conversation_gives_the_same_with_its_cache(gpt2, turns, start):
    texts, cache = [[i % 16 for i in range(start)], [5]], None
    for added, taken_back, count in turns:
        texts = [(texts[0][: -taken_back or None] or [1]) + added, texts[1] + added[:2]]
        texts[0] = texts[0][:75]
        reply = stream(gpt2, texts, 6, cache=cache)
        steps = list(itertools.islice(reply, count))
        cache = reply.cache
        for row, text in enumerate(texts if count else ()):
            new = [int(tokens[row]) for tokens in steps]
            assert new == one_at_a_time(gpt2, [text], count)[0].tolist()
            text += new


class Counting(snt.AbstractModule):
    """Counts the tokens that it reads."""

    max_positions = None

    def __init__(self, model):
        super().__init__()
        self._model, self.initial_cache = model, model.initial_cache
        self.count = tf.Variable(0.0)

    def _build(self, ids, cache=None):
        self.count.assign_add(tf.size(ids, tf.float32))
        return self._model(ids, cache=cache)


@pytest.mark.slow
def test_earlier_turns_are_not_read_again_and_a_cache_can_be_used_twice(llama):
    model, text = Counting(llama), [i % 16 for i in range(150)]
    reply = stream(model, [text], 4)
    text += rows(reply)[0].tolist()
    for question in [7, 8], [9]:
        model.count.assign(0)
        new = rows(stream(model, [text + question], 4, cache=reply.cache))
        assert int(model.count) == 64 + 4  # The question with its padding, and the steps.
        assert_array_equal(new, one_at_a_time(llama, [text + question], 4))


@pytest.mark.slow
def test_a_cache_that_is_taken_early_does_not_change(llama, strategy):
    with strategy.scope():  # Which must not mirror the stream's own variables.
        reply = stream(llama, [[1, 2, 3]], 9)
    early = reply.cache
    before = [x.numpy().copy() for x in tf.nest.flatten(early._progress)]
    assert_array_equal(rows(reply), one_at_a_time(llama, [[1, 2, 3]], 9))
    for old, new in zip(before, tf.nest.flatten(early._progress), strict=True):
        assert_array_equal(old, new)


@pytest.mark.slow
def test_a_cache_is_not_used_under_other_getters(llama):
    prompts = [[1, 2, 3, 4, 5]]
    cache = stream(llama, prompts, 4).cache
    with snt.use_getter(lambda getter, *args, **kwargs: tf.reverse(getter(*args, **kwargs), [0])):
        new = rows(stream(llama, prompts, 4, cache=cache))
        assert_array_equal(new, one_at_a_time(llama, prompts, 4))


@pytest.mark.usefixtures("_pace")
def test_the_caller_can_steer_each_token_through_a_variable():
    bias, seen = tf.Variable(tf.zeros(7)), []
    model = Bigram([np.arange(7)] * 7)
    for tokens in stream(model, [[0]], 7, process_logits=lambda logits, *_: logits + bias):
        seen.append(int(tokens[0]))
        bias[seen[-1]].assign(-np.inf)
    assert seen == [6, 5, 4, 3, 2, 1, 0]


def test_mistakes_are_named_by_the_call_itself():
    model = counter()
    cache = stream(model, [[0]], 1).cache
    for options, message in [
        ({"model": counter(), "cache": cache}, "the cache of another model"),
        ({"prompts": [[0], [1]], "cache": cache}, "2 prompts and a cache of 1"),
        ({"cache": ()}, "of an earlier stream"),
        ({"num_beams": 2}, "Use generate"),
        ({"prompts": [[5]]}, "stream with bigram: the prompts may hold only"),
    ]:
        with pytest.raises((snt.Error, TypeError, ValueError), match=message):
            stream(**{"model": model, "prompts": [[0]], "n": 2} | options)
    with pytest.raises(snt.NotSupportedError, match="Use generate there"):
        tf.function(lambda: stream(model, [[0]], 1))()
