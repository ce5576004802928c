"""`process_logits`, and beam search against trying every text."""

import itertools

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import sestet as snt
from sestet.nets import generate
from tests.generation.support import Bigram, counter


def only(tokens, logits):
    return tf.where(tf.one_hot(tokens, logits.shape[-1]) > 0, logits, -np.inf)


def test_it_sees_the_tokens_so_far_with_zeros_after_them(mode):
    def sum_of_the_row(logits, tokens, lengths):
        return only((tf.reduce_sum(tokens, 1) + lengths) % 11, logits)

    model = counter(11)
    new = mode.run(
        lambda ids, lengths: generate(model, ids, 3, lengths, process_logits=sum_of_the_row),
        np.int32([[1, 2], [4, 9]]),
        np.int32([2, 1]),
    )
    assert new.tolist() == [[5, 0, 1], [5, 0, 1]]


def test_it_comes_after_the_penalty_and_before_the_temperature():
    def flip(logits, tokens, lengths):
        return -tf.abs(logits - 2)

    model = Bigram([[4.0, 2.5, 0.0]] * 3)
    options = {"repetition_penalty": 2, "process_logits": flip, "temperature": 1e-3}
    assert generate(model, [[0]], 1, **options).numpy().tolist() == [[0]]


def test_a_changed_value_counts_and_the_same_ops_need_no_new_trace():
    table, traces, wanted = counter(), [], [3]
    model = snt.Module(lambda ids: traces.append(1) or table(ids))

    def write():
        def process(logits, tokens, lengths):
            if lengths[0] > 1:  # AutoGraph makes branches of this, with new names each time.
                logits = only(wanted, logits)
            return logits

        return process

    process = write()
    assert generate(model, [[0]], 2, process_logits=process).numpy().tolist() == [[1, 3]]
    traces.clear()
    assert generate(model, [[1]], 2, process_logits=write()).numpy().tolist() == [[2, 3]]
    assert not traces
    wanted[0] = 4
    assert generate(model, [[0]], 2, process_logits=process).numpy().tolist() == [[1, 4]]


@pytest.mark.parametrize("hold", [tf.Variable, tf.constant])
def test_it_tells_one_captured_tensor_from_another(hold):
    model = counter(200)
    for token in 3, 4:
        bias = hold(np.eye(200, dtype=np.float32)[token] * 9)
        new = generate(model, [[0]], 1, process_logits=lambda logits, *_, bias=bias: logits + bias)
        assert new.numpy().tolist() == [[token]]


def test_an_equal_tensor_needs_no_new_trace():
    table, traces = counter(200), []
    model = snt.Module(lambda ids: traces.append(1) or table(ids))
    for _ in range(2):
        traces.clear()
        bias = tf.one_hot(3, 200) * 9
        new = generate(model, [[0]], 1, process_logits=lambda logits, *_, bias=bias: logits + bias)
    assert new.numpy().tolist() == [[3]]
    assert not traces


def test_it_may_print(capfd):
    def process(logits, tokens, lengths):
        tf.print("lengths", lengths)
        return logits

    generate(counter(), [[0]], 2, process_logits=process)
    assert "lengths [1]\nlengths [2]" in capfd.readouterr().err


def test_it_may_read_an_argument_of_the_function_around_it():
    model = counter()

    @tf.function
    def serve(token):
        return generate(model, [[0]], 2, process_logits=lambda logits, *_: only([token], logits))

    assert [serve(tf.constant(x)).numpy().tolist() for x in (3, 4)] == [[[3, 3]], [[4, 4]]]


def test_it_may_call_python():
    def process(logits, tokens, lengths):
        return only(tf.numpy_function(lambda x: x + 1, [lengths], tf.int32), logits)

    assert generate(counter(), [[0]], 3, process_logits=process).numpy().tolist() == [[2, 3, 4]]


@pytest.mark.parametrize("num_beams", [1, 2])
@pytest.mark.parametrize("value", [-np.inf, np.nan])
def test_it_must_leave_a_token(num_beams, value):
    def process(logits, tokens, lengths):
        return tf.where(lengths[:, None] > 1, value, logits)

    with pytest.raises(tf.errors.InvalidArgumentError, match="must leave each row a token"):
        generate(counter(), [[0]], 3, process_logits=process, num_beams=num_beams)


def test_a_beam_without_a_way_on_is_dropped():
    def dead_end(logits, tokens, lengths):
        return tf.where(tf.equal(tokens[:, 1:2], 1), -np.inf, logits)

    model = Bigram([[0, 2, 1], [9, 0, 0], [3, 0, 0]])
    new = generate(model, [[0]], 2, process_logits=dead_end, num_beams=2)
    assert new.numpy().tolist() == [[2, 0]]


@pytest.fixture(scope="module")
def bigram():
    return Bigram(np.zeros((3, 3)))


def best_of_all_texts(logits, first, n, stop):
    log_p = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    scores = {}
    for text in itertools.product(range(len(logits)), repeat=n):
        length = text.index(stop) + 1 if stop in text else n
        mean = log_p[[first, *text[: length - 1]], text[:length]].mean()
        scores[text[:length] + (stop,) * (n - length)] = mean
    return scores


@hypothesis.settings(max_examples=40)
@hypothesis.given(seed=st.integers(0, 999), n=st.integers(1, 3), stop=st.sampled_from([None, 0, 2]))
def test_enough_beams_find_the_best_of_all_texts(bigram, seed, n, stop):
    logits = np.random.default_rng(seed).normal(size=(3, 3))
    bigram.logits.assign(logits)
    stop_token = () if stop is None else stop
    new = generate(bigram, [[0], [2, 1], [2]], n, num_beams=27, stop_token=stop_token).numpy()
    for first, row in enumerate(new):
        scores = best_of_all_texts(logits, first, n, stop)
        assert scores[tuple(row)] == pytest.approx(max(scores.values()), abs=1e-5)
