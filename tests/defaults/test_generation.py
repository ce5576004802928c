"""`generate` stops where the model's text ends, and makes no tokens out of nonsense."""

import copy
import json
import pickle

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import sestet as snt
from sestet.nets import from_pretrained, generate
from tests.defaults.support import text_model
from tests.published import support as published

NEXT = np.roll(np.eye(5, dtype=np.float32), 1, 1)  # The logits of a model that counts.


class Table(snt.AbstractModule):
    """Looks up the logits that follow each token."""

    vocab_size, max_positions = 5, 6

    def __init__(self, logits=NEXT):
        super().__init__()
        self._logits = logits

    def _build(self, ids, is_training=True):
        return tf.gather(-self._logits if is_training else self._logits, ids)


def with_row(token, logits):
    return Table(np.where(np.arange(5)[:, None] == token, np.float32(logits), NEXT))


def assert_second_row_is_refused(mode, call, *arguments, first_row, message):
    if mode.name == "xla":
        assert mode.run(call, *arguments).tolist() == [first_row, [-1] * len(first_row)]
    else:
        with pytest.raises((tf.errors.InvalidArgumentError, ValueError), match=message):
            mode.run(call, *arguments)


def model_files(folder, in_config, in_generation_config):
    published.copy("gpt2_without_prefix", folder, eos_token_id=in_config)
    if in_generation_config is not None:
        (folder / "generation_config.json").write_text(json.dumps(in_generation_config))
    return folder


@pytest.mark.parametrize(
    ("in_config", "in_generation_config", "expected"),
    [
        (None, None, ()),
        (3, None, (3,)),
        ([3, 4], {"do_sample": True}, (3, 4)),
        (3, {"eos_token_id": 0}, (0,)),
        (3, {"eos_token_id": [5, 3]}, (5, 3)),
    ],
)
def test_a_published_model_knows_its_end(in_config, in_generation_config, expected, tmp_path):
    model = from_pretrained(model_files(tmp_path, in_config, in_generation_config))
    for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert each.stop_tokens == expected


@pytest.mark.parametrize("settings", [{"eos_token_id": [2, "3"]}, {"eos_token_id": True}, []])
def test_an_end_that_cannot_be_read_is_refused_unless_it_is_ignored(settings, tmp_path):
    with pytest.raises(ValueError, match=r"generation_config\.json"):
        from_pretrained(model_files(tmp_path, 3, settings))
    assert from_pretrained(tmp_path, ignore=["eos_token_id"]).stop_tokens == ()


@pytest.mark.slow
def test_a_published_model_stops_at_its_end_with_an_adapter_too(tmp_path):
    recorded = published.answers("llama_lora")
    endless = recorded["generated"][:1]
    stop = int(endless[0, 3])
    expected = np.where(np.cumsum(endless == stop, 1) > 0, stop, endless)
    assert (expected != endless).any()
    model = from_pretrained(published.copy("llama", tmp_path, eos_token_id=stop))
    model = snt.nets.from_peft(model, published.RECORDED / "llama_lora")
    assert_array_equal(generate(model, recorded["ids"][:1], 12), expected)


@pytest.mark.parametrize(
    ("stop_token", "expected"), [(None, [1, 2, 2, 2]), (3, [1, 2, 3, 3]), ((), [1, 2, 3, 4])]
)
def test_the_argument_takes_the_place_of_the_models_stop_tokens(stop_token, expected):
    model = Table()
    model.stop_tokens = (4, 2)
    assert_array_equal(generate(model, [[0]], 4, stop_token=stop_token), [expected])


@pytest.mark.parametrize("kind", [snt.nets.GPT2, snt.nets.Llama])
def test_a_model_from_an_older_pickle_has_no_stop_tokens(kind):
    model = kind(5, 4, 1, 1, stop_tokens=[3])
    del model.stop_tokens
    assert pickle.loads(pickle.dumps(model)).stop_tokens == ()


def test_a_model_that_trains_by_default_is_told_to_evaluate():
    assert_array_equal(generate(Table(), [[0]], 3), [[1, 2, 3]])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda table: snt.Sequential([table]),
        lambda table: snt.Module(lambda ids, is_training=True: table(ids, is_training)),
        lambda table: snt.Module(lambda ids, training=True: table(ids, training)),
    ],
    ids=["stack", "function", "training"],
)
def test_a_wrapped_model_is_told_to_evaluate(wrap):
    assert_array_equal(generate(wrap(Table()), [[0]], 3), [[1, 2, 3]])


@pytest.mark.parametrize("options", [{}, {"top_k": 1, "seed": 0}])
def test_nan_logits_give_no_token(mode, options):
    model = with_row(4, [0, 1, np.nan, 0, 0])
    assert_second_row_is_refused(
        mode,
        lambda ids: generate(model, ids, 3, **options),
        np.int32([[0], [3]]),
        first_row=[1, 2, 3],
        message="NaN or infinite",
    )


@pytest.mark.parametrize("logits", [-np.inf, [0, np.inf, np.inf, 0, 0]])
def test_nor_do_infinite_ones(logits):
    with pytest.raises(tf.errors.InvalidArgumentError, match="NaN or infinite"):
        generate(with_row(0, logits), [[0]], 1)


@pytest.mark.slow
def test_a_diverged_model_with_a_cache_gives_no_token():
    model = text_model()
    snt.variables_by_path(model)["block_0/mlp_up/w"][0, 0].assign(np.nan)
    with pytest.raises(tf.errors.InvalidArgumentError, match="NaN or infinite"):
        generate(model, [[1, 2]], 4, temperature=1.0, seed=0)


def test_tokens_may_be_ruled_out_and_what_follows_a_stop_does_not_count():
    logits = np.where(NEXT == 1, 0, -np.inf).astype(np.float32)
    logits[4] = np.nan
    new = generate(Table(logits), [[0], [3]], 3, temperature=1, seed=0, stop_token=4)
    assert_array_equal(new, [[1, 2, 3], [4, 4, 4]])


@pytest.mark.parametrize(
    ("row", "length", "message"),
    [
        ([1, 5], 2, "the ids 0 to 4"),
        ([2**32, 1], 2, "the ids 0 to 4"),
        ([1, 1], 0, "each prompt needs"),
        ([1, 1], 3, "each prompt needs"),
    ],
)
def test_a_bad_prompt_is_refused_in_a_trace_too(mode, row, length, message):
    model = Table()
    assert_second_row_is_refused(
        mode,
        lambda ids, lengths: generate(model, ids, 2, lengths),
        np.int64([[0, -100], row]),
        np.int32([1, length]),
        first_row=[1, 2],
        message=message,
    )


def test_a_served_model_refuses_a_text_beyond_its_positions():
    model, spec = Table(), tf.TensorSpec([None, None], tf.int32)
    serve = tf.function(lambda ids: generate(model, ids, 3), input_signature=[spec])
    assert_array_equal(serve([[0, 0, 0, 1]]), [[2, 3, 4]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="at most 4 tokens"):
        serve([[0, 0, 0, 0, 1]])
    compiled = tf.function(serve.python_function, input_signature=[spec], jit_compile=True)
    assert_array_equal(compiled([[0, 0, 0, 0, 1]]), [[-1, -1, -1]])
