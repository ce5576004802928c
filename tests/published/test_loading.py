"""`from_pretrained`, against the answers that transformers gave."""

import inspect
import json
import re
import shutil
import sys

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.nets import from_pretrained
from tests.published import support
from tests.published.support import RECORDED, assert_gives_answers, change_tensors, copy

MODELS = sorted(
    x.parent.name for x in RECORDED.glob("*/config.json") if "dinov2" not in x.parent.name
)
LLAMA3 = {"rope_type": "llama3", "factor": 2, "low_freq_factor": 1, "high_freq_factor": 4}


def renamed(*pairs):
    def rename(key):
        for old, new in pairs:
            key = key.replace(old, new)
        return key

    return lambda tensors: {rename(key): value for key, value in tensors.items()}


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_the_answers_of_transformers(name):
    model = from_pretrained(RECORDED / name)
    assert model.is_connected
    assert {variable.dtype for variable in model.variables} == {tf.float32}
    assert_gives_answers(model, name)


@pytest.mark.parametrize(
    ("name", "dtype", "atol"),
    # In bfloat16, transformers itself is 0.11 from its float32 logits.
    [("llama", tf.bfloat16, 0.15), ("bert", "float16", 0.02), ("resnet", tf.float64, 5e-5)],
)
def test_another_dtype(name, dtype, atol):
    model = from_pretrained(str(RECORDED / name), dtype=dtype)
    paths = snt.variables_by_path(model).items()
    assert {v.dtype for path, v in paths if "norm" not in path} == {tf.as_dtype(dtype)}
    assert_gives_answers(model, name, atol)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("bert_with_heads", renamed(("Norm.weight", "Norm.gamma"), ("Norm.bias", "Norm.beta"))),
        ("bert", lambda x: x | {"embeddings.position_ids": np.arange(9)[None]}),
        ("gpt2", lambda x: x | {"transformer.h.0.attn.bias": np.ones((1, 1, 24, 24), bool)}),
        ("gpt2", lambda x: x | {"lm_head.weight": x["transformer.wte.weight"].copy()}),
        ("gpt2", renamed(("transformer.wte", "lm_head"))),
        ("gpt2_untied", renamed(("transformer.", ""))),
        ("gpt2_untied", lambda x: {f"_orig_mod.{key}": x[key] for key in x}),
        ("bert", lambda x: {f"module._orig_mod.{key}": x[key] for key in x}),
        ("gpt2", renamed(("h.0.", "h.0._orig_mod."))),
    ],
)
def test_files_of_other_releases(name, change, tmp_path):
    assert_gives_answers(from_pretrained(change_tensors(copy(name, tmp_path), change)), name)


def test_a_head_that_differs_from_the_table_is_used_though_the_config_ties_them(tmp_path):
    model = from_pretrained(copy("gpt2_untied", tmp_path, tie_word_embeddings=True))
    assert_gives_answers(model, "gpt2_untied")


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta"])
def test_a_masked_language_model_loads_without_its_head(kind):
    folder = RECORDED / "tasks" / kind / "masked-lm"
    assert from_pretrained(folder)([[3, 4]]).shape.rank == 3
    assert from_pretrained(folder, task="classification", num_labels=3)([[3, 4]]).shape == [1, 3]


def test_the_older_spelling_of_rotary_settings(tmp_path):
    rope = json.loads((RECORDED / "llama_stretched/config.json").read_text())["rope_parameters"]
    older = {"rope_parameters": None, "rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
    model = from_pretrained(copy("llama_stretched", tmp_path, **older))
    assert_gives_answers(model, "llama_stretched")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("bert", {"model_type": "mamba"}, 'model_type = "mamba".*bert, distilbert, gpt2'),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert", {"is_decoder": True}, "is_decoder"),
        ("bert", {"hidden_act": "mish"}, "hidden_act"),
        ("bert", {"num_hidden_layers": 1}, r"encoder\.layer\.1\..*no place"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, 'type = "dynamic"'),
        ("llama", {"rope_parameters": {"mscale": 2}}, "mscale"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"layer_types": ["sliding_attention"]}, "layer_types"),
        ("llama", {"logit_cap": 30}, r"logit_cap = 30.*ignore=\['logit_cap'\]"),
        ("llama", {"transformers_weights": "tuned.safetensors"}, "transformers_weights"),
        ("resnet", {"hidden_act": "gelu"}, "hidden_act"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(name, settings, message, tmp_path):
    with pytest.raises(snt.NotSupportedError, match=message):
        from_pretrained(copy(name, tmp_path, **settings))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gpt2", {"n_layer": "2"}, "n_layer must be a whole number"),
        ("gpt2", {"layer_norm_epsilon": -1}, "layer_norm_epsilon must be"),
        ("gpt2", {"scale_attn_weights": "no"}, "true or false"),
        ("gpt2", {"n_head": 3}, "must divide"),
        ("gpt2", {"tie_word_embeddings": False}, "lm_head"),
        ("gpt2", {"vocab_size": 40}, "wte"),
        ("llama", {"vocab_size": 10**15}, "vocab_size must be a whole number from 1"),
        ("llama", {"vocab_size": 2**31 - 1}, "does not fit its weights"),
        ("bert", {"max_position_embeddings": 2**31 - 1}, "does not fit its weights"),
        ("bert", {"intermediate_size": 2**31 - 1}, "does not fit its weights"),
        ("bert", {"num_hidden_layers": 10**6}, "num_hidden_layers must be .* to 1,000"),
        ("bert", {"num_hidden_layers": 3}, "layers in the weights, which is at most 2"),
        ("bert", {"pad_token_id": 31}, "pad_token_id must be the id"),
        ("llama_stretched", {"mlp_bias": False}, "bias"),
        ("llama", {"rope_scaling": 2}, "an object"),
        (
            "llama",
            {"rope_scaling": {"type": "linear", "factor": 0}},
            "factor must be a number abov",
        ),
        ("llama", {"rope_scaling": LLAMA3 | {"factor": 1e-300}}, "factor must be a number above"),
        ("llama", {"rope_scaling": LLAMA3 | {"low_freq_factor": 5}}, "at least low_freq_factor"),
        ("llama", {"rope_scaling": LLAMA3 | {"rope_theta": 50}}, "Give both the same"),
        ("llama", {"rope_parameters": LLAMA3 | {"rope_theta": 0}}, "rope_theta must be"),
        ("llama", {"rms_norm_eps": 0}, "rms_norm_eps must be"),
        ("llama", {"eos_token_id": "</s>"}, "eos_token_id must be the id"),
        ("bert", {"hidden_dropout_prob": 1}, "hidden_dropout_prob must be at least 0 and below 1"),
        ("resnet", {"depths": []}, "a list of whole numbers"),
    ],
)
def test_a_config_that_is_wrong_or_does_not_fit_the_weights(name, settings, message, tmp_path):
    with pytest.raises((ValueError, snt.Error), match=message) as caught:
        from_pretrained(copy(name, tmp_path, **settings))
    advised = set(re.findall(r"\b(\w+)=", str(caught.value))) - {"num_heads", "hidden_size"}
    assert advised <= inspect.signature(from_pretrained).parameters.keys()


def test_weights_that_are_integers_are_refused(tmp_path):
    change_tensors(copy("gpt2", tmp_path), lambda x: {key: np.int8(x[key]) for key in x})
    with pytest.raises(snt.NotSupportedError, match="as int8"):
        from_pretrained(tmp_path)


def test_settings_can_be_ignored_and_no_code_is_run(tmp_path):
    code = {"AutoModel": "modeling.Model", "AutoConfig": "modeling.Config"}
    copy("gpt2", tmp_path, note="mine", auto_map=code)
    (tmp_path / "modeling.py").write_text("raise AssertionError")
    assert_gives_answers(from_pretrained(tmp_path, ignore="note"), "gpt2")


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("gpt2", "config.json", None, "no config.json"),
        ("gpt2", "config.json", "{", "not valid JSON"),
        ("gpt2", "config.json", "[]", "JSON object"),
        ("gpt2", "model.safetensors", None, r"\.bin files are not read"),
        ("llama", "model-00002-of-*", None, "shard 'model-00002"),
        ("gpt2_lora", "answers.npz", None, "holds an adapter"),
    ],
)
def test_a_missing_or_broken_file_is_named(name, file, content, message, tmp_path):
    (file,) = copy(name, tmp_path).glob(file)
    file.unlink() if content is None else file.write_text(content)
    with pytest.raises((FileNotFoundError, ValueError), match=message):
        from_pretrained(tmp_path)


def test_an_adapter_beside_the_model_is_not_passed_over(tmp_path):
    copy("gpt2", tmp_path)
    shutil.copytree(RECORDED / "gpt2_lora", tmp_path, dirs_exist_ok=True)
    with pytest.raises(ValueError, match=r"beside a model.*ignore=\['adapter_config.json'\]"):
        from_pretrained(tmp_path)
    model = from_pretrained(tmp_path, ignore=["adapter_config.json"])
    model = snt.nets.from_peft(model, tmp_path)
    assert_gives_answers(model, "gpt2_lora")


def test_bad_arguments():
    with pytest.raises(FileNotFoundError, match="neither a folder nor a name"):
        from_pretrained(RECORDED / "gpt2" / "config.json")
    with pytest.raises(ValueError, match="no revision"):
        from_pretrained(RECORDED / "gpt2", revision="main")
    with pytest.raises(ValueError, match="dtype must be"):
        from_pretrained(RECORDED / "gpt2", dtype=tf.int8)


def test_a_name_loads_offline_from_the_cache_at_any_revision_there(monkeypatch, tmp_path):
    support.offline_hub(monkeypatch, tmp_path, {"tiny/model": "llama"})
    copy("gpt2", tmp_path / "models--tiny--model" / "snapshots" / ("1" * 40))
    (tmp_path / "models--tiny--model" / "refs" / "older").write_text("1" * 40)
    assert_gives_answers(from_pretrained("tiny/model"), "llama")
    assert_gives_answers(from_pretrained("tiny/model", revision="older"), "gpt2")
    with pytest.raises(FileNotFoundError, match=r"tiny/other on the Hugging Face Hub or in its"):
        from_pretrained("tiny/other")


def test_only_a_name_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub.errors", None)
    assert from_pretrained(RECORDED / "gpt2_without_prefix").is_connected
    with pytest.raises(ModuleNotFoundError, match="pip install huggingface_hub"):
        from_pretrained("tiny/model")
