"""Adapters in PEFT's files, against the answers that PEFT gave and the files that it wrote."""

import json
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

import sestet as snt
from sestet.checkpoints import storage
from sestet.custom_getters import chain, lora, non_trainable, quantize, weight_norm
from sestet.nets import from_peft, from_pretrained, save_peft
from tests.checkpoints.helpers import values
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
    base = from_pretrained(RECORDED / BASES[name])
    model = from_peft(base, RECORDED / name)
    assert_gives_answers(model, name)
    assert all("_lora_" in each.name for each in model.trainable_variables)
    save_peft(model, tmp_path / "new")
    save_peft(model, tmp_path / "factors", factors_only=True)
    assert_gives_answers(base, BASES[name])

    ours, theirs = load_file(tmp_path / "factors" / FILE), load_file(RECORDED / name / FILE)
    assert ours.keys() == {key for key in theirs if "lora_" in key and "pooler" not in key}
    for key, value in ours.items():
        np.testing.assert_allclose(value, theirs[key], atol=1e-6, strict=True)
    assert_gives_answers(from_peft(base, tmp_path / "new"), name)


def test_batch_norms_are_read_and_written_as_peft_saves_them(tmp_path):
    model = from_peft(from_pretrained(RECORDED / "resnet_basic"), RECORDED / "resnet_norms")
    assert_gives_answers(model, "resnet_norms")
    save_peft(model, tmp_path)
    np.testing.assert_equal(load_file(tmp_path / FILE), load_file(RECORDED / "resnet_norms" / FILE))


def test_the_config_names_each_layer_and_its_exceptions(llama, tmp_path):
    routes = {"block_0/mlp_up": lora(2, 5), "block_1/mlp_up": lora(3), ...: non_trainable}
    save_peft(snt.adapt(llama, {"block_0/mlp_up": lora(1), ...: non_trainable}), tmp_path)
    save_peft(snt.adapt(llama, routes), tmp_path, base_model="some/model")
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


@pytest.mark.parametrize(
    ("base_name", "name"), [("llama_stretched", "llama_dora"), ("resnet_basic", "resnet_norms")]
)
def test_the_model_stays_as_it_was_while_its_adapter_trains(base_name, name):
    base = from_pretrained(RECORDED / base_name)
    variables, before = base.variables, values(base)
    trainable = list(map(id, base.trainable_variables))
    model = from_peft(base, RECORDED / name)
    for factor in model.trainable_variables:
        factor.assign_add(tf.ones_like(factor))
    recorded = answers(name)
    model(recorded.get("images", recorded.get("ids")), is_training=True)

    assert list(map(id, base.variables)) == list(map(id, variables))
    assert list(map(id, base.trainable_variables)) == trainable
    np.testing.assert_equal(values(base), before)
    assert_gives_answers(base, base_name)
    ours = snt.variables_by_path(model)
    own = {path for path, each in snt.variables_by_path(base).items() if ours[path] is not each}
    assert own == {path for path in before if "images" in recorded and "norm/" in path}


def test_two_adapters_share_one_base(tmp_path):
    base = from_pretrained(RECORDED / "gpt2")
    zeroed = change_tensors(copy("gpt2_lora", tmp_path), lambda x: {k: 0 * x[k] for k in x})
    trained, idle = from_peft(base, RECORDED / "gpt2_lora"), from_peft(base, zeroed)
    assert_gives_answers(trained, "gpt2_lora")
    assert_gives_answers(idle, "gpt2")
    shared = set(map(id, trained.variables)) & set(map(id, idle.variables))
    assert shared == set(map(id, base.variables))


def test_an_adapter_sits_on_a_quantised_base(tmp_path):
    small = snt.adapt(from_pretrained(RECORDED / "gpt2"), {"block_": quantize(8)})
    model = from_peft(small, RECORDED / "gpt2_lora")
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
        from_peft(llama, change_tensors(copy("llama_lora", tmp_path, **settings), change))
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
    model = snt.adapt(model, routes)
    with pytest.raises((snt.NotSupportedError, ValueError), match=message):
        save_peft(model, tmp_path)
    assert not list(tmp_path.iterdir())


def tuned(base, value, alpha=2):
    model = snt.adapt(base, {".*/attention/": lora(2, alpha), ...: non_trainable})
    for factor in model.trainable_variables:
        factor.assign(tf.fill(factor.shape, value))
    return model


def files_in(folder):
    return {each.name: each.is_file() and each.read_bytes() for each in folder.iterdir()}


@pytest.mark.parametrize("earlier", ["another scale", "the same config", "nothing"])
@pytest.mark.parametrize(
    ("step", "error"),
    [
        *((step, OSError) for step in ("make_folder", "open_file", "write_array", "move")),
        *((step, KeyboardInterrupt) for step in ("write_array", "move")),
    ],
)
def test_a_save_that_fails_at_any_step_leaves_the_earlier_adapter(
    llama, earlier, step, error, tmp_path, monkeypatch
):
    """An OSError comes in place of the step, and an interrupt just after it."""
    folder, model, calls = tmp_path / "adapter", tuned(llama, 0.2), []
    folder.mkdir()
    if earlier != "nothing":
        save_peft(tuned(llama, 0.1, alpha=8 if earlier == "another scale" else 2), folder)
    before, original, failing = files_in(folder), getattr(storage, step), None

    def may_fail(*args):
        calls.append(args)
        if len(calls) - 1 != failing:
            return original(*args)
        if error is KeyboardInterrupt:
            original(*args)
        raise error("cut short")

    monkeypatch.setattr(storage, step, may_fail)
    save_peft(model, shutil.copytree(folder, tmp_path / "whole"))
    count, whole = len(calls), files_in(tmp_path / "whole")
    assert count > 0
    for failing in range(count):
        calls.clear()
        with pytest.raises(error, match="cut short"):
            save_peft(model, folder)
        is_done = (earlier, step, error) == ("the same config", "move", KeyboardInterrupt)
        assert files_in(folder) == (whole if is_done and failing == count - 1 else before)


@pytest.mark.parametrize("larger", [FILE, "adapter_config.json"])
def test_a_full_disk_leaves_the_earlier_adapter(llama, larger, tmp_path):
    resource = pytest.importorskip("resource")
    first, second = tuned(llama, 0.1), tuned(llama, 0.2, alpha=8)
    save_peft(first, tmp_path)
    before, limits = files_in(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    room = 64 if larger == FILE else len(before[FILE])
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_peft(second, tmp_path, base_model="x" * room)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files_in(tmp_path) == before
    np.testing.assert_equal(values(from_peft(llama, tmp_path)), values(first))


@pytest.mark.parametrize("alpha", [2, 8])
def test_a_killed_save_never_leaves_factors_with_another_scale(llama, alpha, tmp_path, monkeypatch):
    """A copy of the folder before each rename is what a kill at that moment would leave."""
    live, moments, ids = tmp_path / "live", [], answers("llama")["ids"]
    first, second, replace = tuned(llama, 0.1), tuned(llama, 0.2, alpha), os.replace
    save_peft(first, live)

    def after_a_copy(*paths):
        moments.append(shutil.copytree(live, tmp_path / str(len(moments))))
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", after_a_copy)
        save_peft(second, live)
    assert moments
    for folder in moments:
        if alpha == 2 or (folder / "adapter_config.json").exists():
            np.testing.assert_array_equal(from_peft(llama, folder)(ids), first(ids))
        else:
            with pytest.raises(FileNotFoundError, match="adapter_config"):
                from_peft(llama, folder)
        save_peft(second, folder)
        assert files_in(folder) == files_in(live)
    np.testing.assert_array_equal(from_peft(llama, live)(ids), second(ids))


def test_an_adapter_is_replaced_at_an_address_of_gfile(llama, tmp_path):
    folder = f"ram://{tmp_path.name}"
    for model in tuned(llama, 0.1), tuned(llama, 0.2, alpha=8), tuned(llama, 0.3, alpha=8):
        save_peft(model, folder)
        np.testing.assert_equal(values(from_peft(llama, folder)), values(model))
    assert storage.names_in(folder) == ["adapter_config.json", FILE]
    storage.remove(folder)


def test_other_modules_are_refused(tmp_path):
    with pytest.raises(TypeError, match=r"takes a BERT, GPT2.*register_model_type"):
        save_peft(snt.Module(tf.identity), tmp_path)
