"""Adapters in PEFT's files, against the answers that PEFT gave and the files that it wrote."""

import json

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

import sestet as snt
from sestet.custom_getters import chain, lora, non_trainable, quantize, weight_norm
from sestet.nets import from_pretrained, load_peft, save_peft
from tests.published.support import RECORDED, answers, assert_gives_answers, change_tensors, copy

BASES = {
    "gpt2_lora": "gpt2",
    "llama_lora": "llama",
    "llama_dora": "llama_stretched",
    "bert_lora": "bert",
    "resnet_lora": "resnet",
}
FILE, QUERY = "adapter_model.safetensors", "base_model.model.model.layers.0.self_attn.q_proj"


@pytest.fixture(scope="module")
def llama():
    return from_pretrained(RECORDED / "llama")


@pytest.mark.parametrize("name", BASES)
def test_an_adapter_gives_the_answers_of_peft_and_is_written_as_peft_wrote_it(name, tmp_path):
    model = from_pretrained(RECORDED / BASES[name])
    with load_peft(model, RECORDED / name):
        assert_gives_answers(model, name)
        assert all("_lora_" in each.name for each in model.trainable_variables)
        save_peft(model, tmp_path / "new")
        save_peft(model, tmp_path / "factors", factors_only=True)
    assert_gives_answers(model, BASES[name])

    ours, theirs = load_file(tmp_path / "factors" / FILE), load_file(RECORDED / name / FILE)
    assert ours.keys() == {key for key in theirs if "lora_" in key and "pooler" not in key}
    for key, value in ours.items():
        np.testing.assert_allclose(value, theirs[key], atol=1e-6, strict=True)
    load_peft(model, tmp_path / "new")
    assert_gives_answers(model, name)


def test_batch_norms_are_read_and_written_as_peft_saves_them(tmp_path):
    model = from_pretrained(RECORDED / "resnet_basic")
    with load_peft(model, RECORDED / "resnet_norms"):
        assert_gives_answers(model, "resnet_norms")
        save_peft(model, tmp_path)
    assert_gives_answers(model, "resnet_basic")
    np.testing.assert_equal(load_file(tmp_path / FILE), load_file(RECORDED / "resnet_norms" / FILE))


def test_the_config_names_each_layer_and_its_exceptions(llama, tmp_path):
    routes = {"block_0/mlp_up": lora(2, 5), "block_1/mlp_up": lora(3), ...: non_trainable}
    with snt.add_getter(llama, {"block_0/mlp_up": lora(1), ...: non_trainable}):
        save_peft(llama, tmp_path)
    with snt.add_getter(llama, routes):
        save_peft(llama, tmp_path, base_model="some/model")
    first, second = (f"model.layers.{i}.mlp.up_proj" for i in (0, 1))
    assert json.loads((tmp_path / "adapter_config.json").read_text()) == {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": "some/model",
        "target_modules": [first, second],
        "r": 2,
        "rank_pattern": {second: 3},
        "lora_alpha": 5,
        "alpha_pattern": {second: 3},
        "use_dora": False,
        "fan_in_fan_out": False,
    }
    assert sorted(each.name for each in tmp_path.iterdir()) == ["adapter_config.json", FILE]


def test_named_adapters_can_be_switched_and_sit_on_a_quantised_base(tmp_path):
    model = from_pretrained(RECORDED / "gpt2")
    zeroed = change_tensors(copy("gpt2_lora", tmp_path), lambda x: {k: 0 * x[k] for k in x})
    load_peft(model, RECORDED / "gpt2_lora", name="trained")
    load_peft(model, zeroed, name="idle")
    assert_gives_answers(model, "gpt2")
    snt.switch_getter(model, "trained")
    assert_gives_answers(model, "gpt2_lora")

    model = from_pretrained(RECORDED / "gpt2")
    snt.add_getter(model, {"block_": quantize(8)})
    load_peft(model, RECORDED / "gpt2_lora")
    recorded, base = answers("gpt2_lora"), answers("gpt2")["outputs"]
    error = np.abs(model(recorded["ids"]) - recorded["outputs"]).mean()
    assert error < 0.05 * np.abs(base - recorded["outputs"]).mean()
    save_peft(model, tmp_path)
    assert load_file(tmp_path / FILE).keys() == load_file(RECORDED / "gpt2_lora" / FILE).keys()


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"peft_type": "IA3"}, dict, 'peft_type = "IA3"'),
        ({"init_lora_weights": "pissa"}, dict, "init_lora_weights"),
        ({"layer_replication": [[0, 1]]}, dict, "layer_replication"),
        ({"alpha_pattern": {"(": 1}}, dict, "faulty pattern"),
        ({"r": 5}, dict, "does not fit"),
        ({"use_dora": True}, dict, "does not fit"),
        ({}, lambda x: x | {f"{QUERY}.base_layer.bias": np.ones(8)}, "no part of LoRA"),
        ({}, lambda x: x | {f"{QUERY}.base_layer.weight": np.ones((8, 8))}, "other values"),
        ({}, lambda x: {k.replace(".1.", ".7."): x[k] for k in x}, "no such kernel"),
        ({}, lambda x: x | {"lm_head.lora_A.weight": np.ones(1)}, "use the table of tokens"),
        ({}, lambda x: x | {"model.embed_tokens.lora_embedding_A": np.ones(1)}, "both uses"),
        ({}, lambda x: {"score.weight": np.ones(1)}, "adapts no layer"),
    ],
)
def test_an_adapter_that_cannot_be_followed_changes_nothing(
    llama, settings, change, message, tmp_path
):
    before = [each.name for each in llama.trainable_variables]
    with pytest.raises((snt.NotSupportedError, ValueError), match=message):
        load_peft(llama, change_tensors(copy("llama_lora", tmp_path, **settings), change))
    assert [each.name for each in llama.trainable_variables] == before


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ({"tokens": non_trainable}, "no adapter to save"),
        ({"tokens": lora(1)}, "both uses"),
        ({"positions": lora(1, dora=True)}, "DoRA on the embedding"),
        ({".*mlp_up": lora(1), ".*mlp_down": lora(1, dora=True)}, "DoRA on some layers"),
        ({".*mlp_up": chain(lora(1), weight_norm())}, "weight_norm"),
    ],
)
def test_what_peft_would_read_differently_is_not_written(routes, message, tmp_path):
    model = from_pretrained(RECORDED / "gpt2_without_prefix")
    snt.add_getter(model, routes)
    with pytest.raises((snt.NotSupportedError, ValueError), match=message):
        save_peft(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_other_modules_are_refused(tmp_path):
    with pytest.raises(TypeError, match="takes a GPT2"):
        save_peft(snt.Module(tf.identity), tmp_path)
