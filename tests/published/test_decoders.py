"""The types of `GPT2` and `Llama`: their settings and heads, against transformers' answers."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet.nets import GPT2, Llama, from_pretrained, generate
from tests.published.support import RECORDED, answers, change_tensors, copy, load_task

CASES = json.loads((RECORDED / "decoders/cases.json").read_text())
ANSWERS = answers("decoders")
IDS, PADDED = ANSWERS["ids"], ANSWERS["padded"]
TYPES = ["gpt2", "llama", "mistral", "qwen2", "qwen3"]
YARN = {"rope_type": "yarn", "factor": 2}


def load_case(name, folder, without=(), **settings):
    case = CASES[name]
    config = {key: x for key, x in (case["config"] | settings).items() if key not in without}
    shutil.copyfile(RECORDED / "decoders" / case["weights"], folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return from_pretrained(folder)


@pytest.mark.parametrize("name", CASES)
def test_a_config_means_what_it_means_to_transformers(name, tmp_path):
    expected = ANSWERS["logits"][list(CASES).index(name)]
    assert_allclose(load_case(name, tmp_path)(IDS)[0, -1], expected, atol=5e-5)


@pytest.mark.parametrize("name", ["mistral/v0.1", "qwen2/all_windows"])
def test_an_absent_window_is_not_a_null_one(name, tmp_path):
    assert tuple(load_case(name, tmp_path, ["sliding_window"])._windows) == (4096, 4096)
    assert tuple(load_case(name, tmp_path, sliding_window=None)._windows) == (None, None)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("llama/3.2", {"head_dim": 2**30}, "head_dim must be a whole number from 1 to 4,096"),
        ("llama/3.2", {"head_dim": None, "hidden_size": 2**30}, "hidden_size must be 1 to 4,096"),
        ("llama/3.2", {"head_dim": None, "hidden_size": 1}, "hidden_size must be 1 to 4,096"),
        ("llama/3.2", {"hidden_size": 2**30}, "does not fit its weights"),
        ("llama/3.2", {"num_attention_heads": 2**30}, "does not fit its weights"),
        ("llama/3.2", {"intermediate_size": 2**30}, "does not fit its weights"),
        ("llama/3.2", {"sliding_window": 3}, "sliding_window = 3"),
        ("llama/3.2", {"pad_token_id": "[PAD]"}, "pad_token_id must be the id"),
        ("llama/yarn", {"rope_parameters": YARN | {"rope_theta": 1}}, "above 1 for yarn"),
        ("llama/yarn", {"rope_parameters": YARN | {"beta_fast": -1}}, "beta_fast must be"),
        ("llama/yarn", {"rope_parameters": YARN | {"attention_factor": 1e200}}, "small enough"),
        ("llama/yarn", {"rope_parameters": YARN | {"low_freq_factor": 1}}, "the type yarn"),
        ("mistral/v0.1", {"sliding_window": 0}, "sliding_window must be a whole number"),
        ("mistral/v0.1", {"layer_types": ["full_attention"]}, "each of the 2 layers"),
        ("mistral/v0.1", {"layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        ("qwen2/alternating", {"use_sliding_window": False}, "no sliding_window is in use"),
        ("qwen2/2.5", {"max_window_layers": "all"}, "max_window_layers must be"),
        ("qwen2/2.5", {"use_mrope": True}, "use_mrope = true"),
        ("qwen2/2.5", {"model_type": "llama", "use_sliding_window": None}, "sliding_window"),
        ("qwen3/3", {"attention_bias": True}, "lacks the tensor .*q_proj.bias"),
    ],
)
def test_a_config_without_a_meaning_is_refused(name, settings, message, tmp_path):
    with pytest.raises((ValueError, snt.Error), match=message):
        load_case(name, tmp_path, **settings)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_padding_token_beyond_the_table_does_no_harm(name, tmp_path):
    model = from_pretrained(copy(name, tmp_path, pad_token_id=31))
    assert_array_equal(model(IDS), from_pretrained(RECORDED / name)(IDS))


def test_a_window_holds_while_it_generates(tmp_path):
    model, lengths = load_case("qwen3/window_and_yarn", tmp_path), [7, 2, 5]
    new = generate(model, PADDED, 6, lengths, stop_token=()).numpy()
    for prompt, length, row in zip(PADDED, lengths, new, strict=True):
        logits = model(np.concatenate([prompt[:length], row])[None])[0, length - 1 : -1]
        assert_array_equal(np.argmax(logits, -1), row)


@pytest.mark.parametrize("name", TYPES)
def test_without_a_mask_a_classifier_finds_the_end_by_the_padding_token(name):
    model = load_task(f"{name}/classification")
    assert_allclose(model(PADDED), ANSWERS[f"{name}/classes"], atol=5e-5)
    assert_allclose(model(PADDED, np.ones_like(PADDED)), ANSWERS[f"{name}/classes"], atol=5e-5)


@pytest.mark.parametrize("padding", [None, -1, 0])
def test_a_classifier_finds_the_end_by_the_mask(padding):
    model = Llama(31, 8, 1, 2, task="classification", labels=2, padding_token=padding)
    alone, ids, mask = model([[5, 30]]), [[5, 30, 7, 7]], [[1, 1, 0, 0]]
    assert not np.allclose(alone, model([[5]]))
    assert_allclose(model(ids, mask), alone, atol=1e-6)
    assert_allclose(model(model.embed(ids), mask), alone, atol=1e-6)


@pytest.mark.parametrize("name", TYPES)
def test_an_embedding_is_the_last_state_even_of_a_padding_token(name, tmp_path):
    """Qwen3's models for embeddings end each text with the token that also pads."""
    folder = copy(f"tasks/{name}/default", tmp_path)
    change_tensors(folder, lambda x: {k.partition(".")[2]: x[k] for k in x if "lm_head" not in k})
    pooling = {"word_embedding_dimension": 8, "pooling_mode_lasttoken": True}
    modules = [("Transformer", ""), ("Pooling", "pooling")]
    modules = [{"type": f"sentence_transformers.models.{x}", "path": y} for x, y in modules]
    (folder / "pooling").mkdir()
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "pooling/config.json").write_text(
        json.dumps(pooling | {"pooling_mode_mean_tokens": False})
    )
    model = from_pretrained(folder, task="embedding")
    assert_allclose(model(PADDED), ANSWERS[f"{name}/last"], atol=5e-5)


@pytest.mark.parametrize("name", ["gpt2", "llama", "qwen2"])
def test_a_language_model_gets_a_new_head_and_keeps_no_logits(name):
    base = load_task(f"{name}/default")
    model = from_pretrained(RECORDED / f"tasks/{name}/default", task="classification", num_labels=4)
    old, new = snt.variables_by_path(base), snt.variables_by_path(model)
    assert (model.tie_embeddings, model(PADDED).shape) == (False, (3, 4))
    assert set(new) == set(old) - {"head/w"} | {"head/output/w"}
    assert_array_equal(new["tokens/embeddings"], old["tokens/embeddings"])


def test_the_settings_of_a_head_for_tokens(tmp_path):
    settings = {"token_classification_bias": False, "hidden_dropout": 0.0}
    folder = copy("tasks/llama/token-classification", tmp_path, **settings)
    change_tensors(folder, lambda x: {key: x[key] for key in x if key != "score.bias"})
    model, usual = (load_task("llama/token-classification", x) for x in (folder, None))
    bias = snt.variables_by_path(usual)["head/output/b"]
    assert_allclose(model(IDS, is_training=True) + bias, usual(IDS), atol=1e-6)
    with snt.use_seed(0):
        assert not np.allclose(usual(IDS, is_training=True), usual(IDS))


@pytest.mark.parametrize("cls", [GPT2, Llama])
@pytest.mark.parametrize("task", ["token-classification", "embedding"])
def test_a_model_with_a_task_does_not_decode(cls, task):
    # As many labels as tokens, so that its outputs have the shape of a language model's.
    model = cls(31, 8, 1, 2, tie_embeddings=True, task=task, labels=31 * (task != "embedding"))
    cache = cls(31, 8, 1, 2).initial_cache(1, 12)
    assert not model.tie_embeddings
    for call in (lambda: model(IDS, cache=cache), lambda: model.initial_cache(1, 12)):
        with pytest.raises(snt.NotSupportedError, match=task):
            call()
    with pytest.raises(ValueError, match=f"needs a language model.*{task}"):
        generate(model, IDS, 2)
    assert np.isfinite(model(tf.constant(IDS))).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": [2]}, "an entry for each of the 2 blocks"),
        ({"window": [2, 0]}, "window must be a whole number"),
        ({"padding_token": 31}, "one of the 31 ids"),
        ({"task": "masked-lm"}, "task must be one of"),
        ({"task": "classification"}, "needs 1 label"),
        ({"head_options": {"pooling": "first"}}, "need a task"),
    ],
)
def test_bad_arguments_of_the_constructor(options, message):
    with pytest.raises(ValueError, match=message):
        Llama(31, 8, 2, 2, **options)
