"""`save_pretrained`, against the folders that transformers wrote. check_saving.py asks it too."""

import json
import os
import pickle
import shutil
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.checkpoints import open_weights, storage, write_weights
from sestet.custom_getters import (
    chain,
    evaluating,
    lora,
    mixed_precision,
    prune,
    quantize,
    running_average,
    weight_norm,
)
from sestet.nets import BERT, GPT2, T5, Llama, ResNet, ViT, from_pretrained, save_pretrained
from sestet.nets.published.registry import MODEL_TYPES
from tests.published import support
from tests.published.support import RECORDED, copy, load_task, recorded_tasks, task_outputs

IDS = np.int32([[5, 8, 13, 2]])
EMBEDDINGS = sorted(f"{x.parent.name}/embedding" for x in RECORDED.glob("tasks/*/embedding"))


def settings_in(folder, file="config.json"):
    return json.loads((folder / file).read_text())


def tensors_in(folder):
    with open_weights(folder / "model.safetensors") as file:
        return dict(file)


def files_in(folder):
    paths = (each for each in sorted(folder.rglob("*")) if not each.is_dir())
    return {each.relative_to(folder).as_posix(): each.read_bytes() for each in paths}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def trained(model, step=0.05):
    """Moves every trainable variable, as training would."""
    random = np.random.default_rng(0)
    for each in model.trainable_variables:
        each.assign_add(tf.cast(random.normal(0, step, each.shape), each.dtype))
    return model


@pytest.fixture(scope="module")
def llama():
    return load_task("llama/default")


@pytest.mark.parametrize("name", recorded_tasks() + EMBEDDINGS)
def test_it_writes_what_transformers_wrote(name, tmp_path):
    save_pretrained(load_task(name), tmp_path)
    recorded = RECORDED / "tasks" / name
    assert settings_in(tmp_path) == settings_in(recorded)
    ours, theirs = tensors_in(tmp_path), tensors_in(recorded)
    assert sorted(ours) == sorted(theirs)
    if "lm_head.decoder.bias" in theirs:  # Then the other bias is stored, but never used.
        theirs["lm_head.bias"] = theirs["lm_head.decoder.bias"]
    for key, value in theirs.items():
        np.testing.assert_array_equal(ours[key], value, strict=True, err_msg=key)


@pytest.mark.parametrize("name", recorded_tasks() + EMBEDDINGS)
def test_a_tuned_model_loads_again_with_its_outputs(name, tmp_path):
    labels = {"labels": list("abcde")} if name.endswith("classification") else {}
    model = trained(snt.adapt(trained(load_task(name, **labels)), lora(2)))
    save_pretrained(model, tmp_path)
    again = load_task(name, tmp_path)
    assert again.labels == model.labels
    np.testing.assert_allclose(task_outputs(again, name), task_outputs(model, name), atol=5e-5)


@pytest.mark.parametrize("name", ["gpt2/default", "resnet/classification"])
@pytest.mark.parametrize(
    "getter",
    [
        lora(2, dora=True, dropout=0.5),
        quantize(4),
        chain(quantize(8), lora(2)),
        weight_norm(),
        prune(0.5),
        running_average(0.5),
    ],
    ids=["dora", "quantize", "qlora", "weight_norm", "prune", "average"],
)
def test_getters_are_merged_as_they_evaluate(name, getter, tmp_path):
    model = trained(snt.adapt(load_task(name), getter))
    save_pretrained(model, tmp_path)
    assert sorted(tensors_in(tmp_path)) == sorted(tensors_in(RECORDED / "tasks" / name))
    with evaluating():
        expected = task_outputs(model, name)
    np.testing.assert_allclose(task_outputs(load_task(name, tmp_path), name), expected, atol=5e-5)


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
def test_an_adapter_on_a_half_precision_base_is_not_rounded_away(dtype, tmp_path):
    model = trained(snt.adapt(load_task("llama/default", dtype=dtype), lora(2)), step=1e-4)
    save_pretrained(model, tmp_path)
    values = {path: np.float64(each) for path, each in snt.variables_by_path(model).items()}
    w, a, b = (values[f"block_0/mlp_up/w{end}"] for end in ("", "_lora_a", "_lora_b"))
    saved = tensors_in(tmp_path)["model.layers.0.mlp.up_proj.weight"].T
    assert np.abs(a @ b).max() > 1e-5
    np.testing.assert_allclose(saved - w, a @ b, atol=1e-7)
    assert settings_in(tmp_path)["dtype"] == "float32"


@pytest.mark.parametrize("getter", [mixed_precision(), chain(lora(2), mixed_precision())])
def test_mixed_precision_gives_its_float32_weights(getter, tmp_path):
    name = "roberta/embedding"
    save_pretrained(load_task(name, dtype=tf.bfloat16, custom_getter=getter), tmp_path)
    for part in ".", "2_Dense":
        recorded = tensors_in(RECORDED / "tasks" / name / part)
        np.testing.assert_equal(tensors_in(tmp_path / part), recorded)


@pytest.mark.parametrize(
    ("loaded", "asked", "stored"),
    [
        ("bfloat16", None, "bfloat16"),
        ("float64", None, "float64"),
        ("float32", tf.float16, "float16"),
    ],
)
def test_the_config_names_the_type_of_the_weights(loaded, asked, stored, tmp_path):
    origin = copy("tasks/bert/default", tmp_path / "origin", torch_dtype="float32")
    save_pretrained(from_pretrained(origin, dtype=loaded), tmp_path, dtype=asked)
    for key, value in tensors_in(tmp_path).items():
        is_wide = loaded == "bfloat16" and "LayerNorm" in key
        assert value.dtype.name == ("float32" if is_wide else stored)
    assert settings_in(tmp_path)["dtype"] == settings_in(tmp_path)["torch_dtype"] == stored


def test_a_weight_that_would_overflow_is_refused(tmp_path):
    model = load_task("llama/default")
    snt.variables_by_path(model)["head/w"].assign(tf.fill([8, 31], 1e6))
    with pytest.raises(ValueError, match=r"'head/w' is float16.*wider dtype"):
        save_pretrained(model, tmp_path, dtype=tf.float16)
    assert files_in(tmp_path) == {}


@pytest.mark.parametrize("name", ["gpt2/default", "resnet/classification", "roberta/embedding"])
@pytest.mark.parametrize("getter", [None, chain(quantize(8), lora(2))])
def test_a_graph_is_saved_from_the_default_session(name, getter, tmp_path):
    save_pretrained(load_task(name, custom_getter=getter), tmp_path / "eager")
    with tf.Graph().as_default():
        model = load_task(name, custom_getter=getter)
        with pytest.raises(snt.NotSupportedError, match=r"session\.as_default"):
            save_pretrained(model, tmp_path / "graph")
        session = tf.compat.v1.Session()
        session.run(tf.compat.v1.global_variables_initializer())
    with session.as_default():
        save_pretrained(model, tmp_path / "graph")
    session.close()
    graph, eager = (load_task(name, tmp_path / each) for each in ("graph", "eager"))
    np.testing.assert_allclose(task_outputs(graph, name), task_outputs(eager, name), atol=5e-5)


class Mixer(snt.AbstractModule):
    def _build(self, ids):
        return tf.one_hot(ids, 2) @ self.add_variable("mix", [2, 3])


@pytest.mark.parametrize("shape", [(2, 3), (3, 2)])
def test_a_weight_without_a_role_keeps_the_layout_that_it_was_loaded_from(
    shape, tmp_path, monkeypatch
):
    heads = {None: snt.nets.Head("MixerModel")}
    mixer = snt.nets.ModelType("mixer", Mixer, lambda *_: {"name": "mixer"}, {"mix": "m"}, heads)
    monkeypatch.setitem(MODEL_TYPES, "mixer", mixer)
    tensors = {"m": np.arange(6, dtype="f4").reshape(shape)}
    write_weights(tmp_path / "model.safetensors", tensors)
    model = from_pretrained(write(tmp_path, {"config.json": {"model_type": "mixer"}}))
    save_pretrained(model, tmp_path / "saved", files_from=False)
    np.testing.assert_equal(tensors_in(tmp_path / "saved"), tensors)


@pytest.mark.parametrize(("labels", "is_kept"), [(None, True), ([*"xyz"], True), ([*"xy"], False)])
def test_what_says_how_to_read_the_logits_stays_with_its_head(labels, is_kept, tmp_path):
    kind = "multi_label_classification"
    origin = copy("tasks/bert/classification", tmp_path / "origin", problem_type=kind)
    reranker = {"model_type": "CrossEncoder", "activation_fn": "torch.nn.modules.linear.Identity"}
    files = {"config_sentence_transformers.json": reranker, "modules.json": [{"path": ""}]}
    for name, content in files.items():
        (origin / name).write_text(json.dumps(content))
    saved = tmp_path / "saved"
    save_pretrained(from_pretrained(origin, task="classification", labels=labels), saved)
    assert settings_in(saved).get("problem_type") == (kind if is_kept else None)
    found = {x: json.loads((saved / x).read_text()) for x in files if (saved / x).exists()}
    assert found == (files if is_kept else {})


def test_a_padding_token_that_a_classifier_was_given_is_saved(tmp_path):
    origin = copy("tasks/gpt2/default", tmp_path, pad_token_id=None)
    model = from_pretrained(origin, task="classification", num_labels=2)
    model.padding_token = 2
    save_pretrained(model, tmp_path)
    assert settings_in(tmp_path)["pad_token_id"] == 2
    again = from_pretrained(tmp_path, task="classification")
    np.testing.assert_allclose(again([[5, 8, 2, 2]]), model([[5, 8]]), atol=1e-6)


def test_a_new_head_leaves_nothing_of_the_old_one(tmp_path):
    stale = {"_num_labels": 3, "num_labels": 3, "problem_type": "multi_label_classification"}
    pointers = {"auto_map": {"AutoModel": "code.Model"}, "_name_or_path": "/some/where"}
    origin = copy("tasks/bert/classification", tmp_path / "origin", **stale, **pointers)
    save_pretrained(from_pretrained(origin, task="classification"), tmp_path)
    assert settings_in(tmp_path)["problem_type"] == stale["problem_type"]
    save_pretrained(from_pretrained(origin, task="token-classification", labels=["O", "é"]), origin)
    assert settings_in(origin) == settings_in(RECORDED / "tasks/bert/classification") | {
        "architectures": ["BertForTokenClassification"],
        "id2label": {"0": "O", "1": "é"},
        "label2id": {"O": 0, "é": 1},
    }


def test_labels_may_be_renamed_but_must_fit_the_head(tmp_path):
    model = load_task("resnet/classification")
    model.labels = ["x", "y", "z"]
    save_pretrained(model, tmp_path)
    assert from_pretrained(tmp_path).labels == ("x", "y", "z")
    model.labels = ["x"]
    with pytest.raises(ValueError, match="has 3 outputs, but its labels"):
        save_pretrained(model, tmp_path)


@pytest.mark.parametrize(
    ("name", "table"), [("llama/default", "lm_head"), ("xlm-roberta/masked-lm", "lm_head.decoder")]
)
def test_tables_that_differ_are_not_said_to_be_tied(name, table, tmp_path):
    origin = copy(f"tasks/{name}", tmp_path / "origin", tie_word_embeddings=True)
    save_pretrained(load_task(name, origin), tmp_path)
    assert settings_in(tmp_path)["tie_word_embeddings"] is False
    assert f"{table}.weight" in tensors_in(tmp_path)


def test_a_pooler_is_copied_or_else_is_the_identity(tmp_path):
    for task in "classification", "masked-lm":
        save_pretrained(from_pretrained(RECORDED / "tasks/bert" / task), tmp_path / task)
    np.testing.assert_array_equal(
        tensors_in(tmp_path / "classification")["pooler.dense.weight"],
        tensors_in(RECORDED / "tasks/bert/classification")["bert.pooler.dense.weight"],
    )
    pooler = tensors_in(tmp_path / "masked-lm")["pooler.dense.weight"]
    np.testing.assert_array_equal(pooler, np.eye(8))


CARRIED = {
    "tokenizer.json": "tokens",
    "merges.txt": "a b",
    "chat_template.jinja": "{{ messages }}",
    "additional_chat_templates/tools.jinja": "{{ tools }}",
    "preprocessor_config.json": '{ "size": 8 }',
    "generation_config.json": '{ "eos_token_id": [2, 7], "top_k": 5 }',
}


def test_the_files_of_the_loaded_commit_come_along_but_no_code(tmp_path, monkeypatch):
    support.offline_hub(monkeypatch, tmp_path / "hub", {"some/llama": "tasks/llama/default"})
    repository, saved = tmp_path / "hub/models--some--llama", tmp_path / "saved"
    snapshot = repository / "snapshots" / support.COMMIT
    config = {"auto_map": {"AutoTokenizer": ["code.Slow", None]}, "pad_token": "?"}
    write(snapshot, CARRIED | {"tokenizer_config.json": config, "code.py": "", "args.bin": ""})
    (snapshot / "merges.txt").rename(repository / "blob")
    (snapshot / "merges.txt").symlink_to("../../blob")
    model = from_pretrained("some/llama")
    write(repository, {"refs/main": "1" * 40, f"snapshots/{'1' * 40}/tokenizer.json": "newer"})
    save_pretrained(model, saved)
    files = files_in(saved)
    assert json.loads(files.pop("tokenizer_config.json")) == {"pad_token": "?"}
    del files["config.json"], files["model.safetensors"]
    assert files == {name: text.encode() for name, text in CARRIED.items()}
    assert not any(each.is_symlink() for each in saved.rglob("*"))


@pytest.mark.parametrize("has_file", [False, True])
@pytest.mark.parametrize("stops", [(), (9,), [2, 9], np.int64([7, 9])], ids=str)
def test_changed_stop_tokens_are_written(stops, has_file, tmp_path):
    origin = write(copy("tasks/llama/default", tmp_path / "origin"), CARRIED if has_file else {})
    model = from_pretrained(origin)
    model.stop_tokens = stops
    save_pretrained(model, tmp_path)
    assert from_pretrained(tmp_path).stop_tokens == tuple(stops)
    if has_file:
        assert settings_in(tmp_path, "generation_config.json")["top_k"] == 5


@pytest.mark.parametrize("name", ["bert/default", "gpt2/default", "roberta/embedding"])
def test_a_model_is_saved_again_and_again_where_it_came_from(name, tmp_path):
    write(copy(f"tasks/{name}", tmp_path), {"tokenizer.json": "tokens", "README.md": "mine"})
    model, keys = load_task(name, tmp_path), sorted(tensors_in(tmp_path))
    for size in 2000, 2000, None:
        save_pretrained(trained(model), tmp_path, max_shard_size=size)
        assert (tmp_path / "model.safetensors").exists() == (size is None)
        assert any(tmp_path.glob("model-0*")) == any(tmp_path.glob("*.index.json")) == bool(size)
        again = load_task(name, tmp_path)
        np.testing.assert_array_equal(task_outputs(again, name), task_outputs(model, name))
    assert sorted(tensors_in(tmp_path)) == keys
    assert files_in(tmp_path).items() > {"tokenizer.json": b"tokens", "README.md": b"mine"}.items()


@pytest.mark.parametrize("fate", ["gone", "replaced"])
def test_a_model_is_saved_without_its_origin(fate, tmp_path):
    origin, saved = write(copy("tasks/llama/default", tmp_path / "origin"), CARRIED), tmp_path / "s"
    model = from_pretrained(origin)
    model.stop_tokens = (7,)
    origin.rename(tmp_path / "moved")
    if fate == "replaced":
        copy("tasks/gpt2/default", origin)
    with pytest.raises(OSError, match="pass files_from=False"):
        save_pretrained(model, saved)
    assert not saved.exists()
    save_pretrained(model, saved, files_from=False)
    np.testing.assert_array_equal((again := from_pretrained(saved))(IDS), model(IDS))
    assert again.stop_tokens == (7,)
    save_pretrained(model, saved, files_from=tmp_path / "moved")
    assert (saved / "tokenizer.json").read_text() == "tokens"


def test_a_hub_that_cannot_be_reached_names_the_cure(tmp_path, monkeypatch):
    support.offline_hub(monkeypatch, tmp_path / "hub", {"some/bert": "tasks/bert/default"})
    model = from_pretrained("some/bert")

    def unreachable(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(OSError, match=r"cannot be reached.*files_from=False"):
        save_pretrained(model, tmp_path / "saved")
    save_pretrained(model, tmp_path / "saved", files_from=False)
    np.testing.assert_array_equal(from_pretrained(tmp_path / "saved")(IDS), model(IDS))


def test_the_files_of_an_earlier_model_go_and_the_others_stay(llama, tmp_path):
    mine = {"README.md": "mine", "logs/1.txt": "loss", "2_Dense/notes.txt": "wide"}
    write(copy("tasks/roberta/embedding", tmp_path), CARRIED | mine)
    save_pretrained(llama, tmp_path)
    assert set(files_in(tmp_path)) == {"config.json", "model.safetensors", "answers.npz", *mine}
    assert not (tmp_path / "1_Pooling").exists()


def test_a_tokenizer_is_replaced_whole_or_kept_whole(llama, tmp_path):
    origin = write(copy("tasks/llama/default", tmp_path / "origin"), {"vocab.txt": "theirs"})
    saved = write(tmp_path / "saved", {"tokenizer.json": "mine", "added_tokens.json": "more"})
    save_pretrained(llama, saved)
    save_pretrained(from_pretrained(origin), saved, files_from=False)
    assert {"tokenizer.json", "added_tokens.json"} < set(files_in(saved))
    save_pretrained(from_pretrained(origin), saved)
    assert set(files_in(saved)) == {"config.json", "model.safetensors", "vocab.txt"}


def test_a_folder_with_an_adapter_is_left_alone(llama, tmp_path):
    before = files_in(copy("llama_lora", tmp_path))
    with pytest.raises(FileExistsError, match="holds an adapter"):
        save_pretrained(llama, tmp_path)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("step", ["move", "write_array"])
def test_a_failed_save_leaves_the_earlier_folder(step, error, tmp_path, monkeypatch):
    folder = write(copy("llama", tmp_path / "live"), CARRIED)
    model, calls, failing = load_task("bert/embedding"), [], None
    before, original = (files_in(folder), sorted(folder.rglob("*"))), getattr(storage, step)

    def may_fail(*args):
        calls.append(args)
        if len(calls) - 1 != failing or error is KeyboardInterrupt:
            original(*args)
        if len(calls) - 1 == failing:
            raise error("cut short")

    monkeypatch.setattr(storage, step, may_fail)
    save_pretrained(model, shutil.copytree(folder, tmp_path / "whole"))
    assert len(calls) > 10
    for failing in range(len(calls)):  # noqa: B007
        calls.clear()
        with pytest.raises(error, match="cut short"):
            save_pretrained(model, folder)
        assert (files_in(folder), sorted(folder.rglob("*"))) == before


def test_a_killed_save_never_leaves_parts_of_two_models(tmp_path, monkeypatch):
    """A copy of the folder before each rename is what a kill at that moment would leave."""
    live, moments, replace = write(copy("llama", tmp_path / "live"), CARRIED), [], os.replace
    model, before = load_task("bert/embedding"), files_in(live)

    def after_a_copy(*paths):
        moments.append(shutil.copytree(live, tmp_path / str(len(moments))))
        replace(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", after_a_copy)
        save_pretrained(model, live, max_shard_size=2000)
    assert len(moments) > 10
    for folder in moments:
        files = {x: content for x, content in files_in(folder).items() if not x.startswith(".")}
        assert files == before or "config.json" not in files
        save_pretrained(model, folder, max_shard_size=2000)
        assert files_in(folder) == files_in(live)


def test_a_model_is_replaced_at_an_address_of_gfile(llama, tmp_path):
    folder = f"ram://{tmp_path.name}"
    save_pretrained(load_task("roberta/embedding"), folder, max_shard_size=2000)
    save_pretrained(llama, folder)
    assert storage.names_in(folder) == ["config.json", "model.safetensors"]
    np.testing.assert_array_equal(from_pretrained(folder)(IDS), llama(IDS))
    storage.remove(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": tf.int8}, "dtype must be one of"),
        ({"max_shard_size": "big"}, "max_shard_size must be"),
        ({"files_from": True}, "files_from must be"),
    ],
)
def test_bad_arguments_are_refused(llama, options, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        save_pretrained(llama, tmp_path, **options)


def test_a_folder_with_nothing_to_copy_is_refused(llama, tmp_path):
    with pytest.raises(OSError, match=r"It has no such files.*files_from=False"):
        save_pretrained(llama, tmp_path / "saved", files_from=tmp_path)


def test_other_modules_are_refused(tmp_path):
    (linear := snt.Linear(2))(tf.ones([1, 1]))
    with pytest.raises(TypeError, match=r"save_pretrained takes a BERT.*register_model_type"):
        save_pretrained(linear, tmp_path)


SIZES = 31, 8, 2, 2
LABELS = {"task": "classification", "labels": ["no", "yes"]}
# For each case, the type that it becomes and a function that constructs it.
CONSTRUCTED = {
    "llama": ("llama", lambda: Llama(*SIZES, rotary=500, stop_tokens=[2, 3], remat=True)),
    "biases": (
        "llama",
        lambda: Llama(
            *SIZES, 12, 1, 6, activation=tf.nn.silu, tie_embeddings=True, attention_bias=True
        ),
    ),
    "window": ("mistral", lambda: Llama(*SIZES, window=3, padding_token=0, **LABELS)),
    "windows": (
        "qwen2",
        lambda: Llama(*SIZES, window=[None, 2], attention_bias=True, attention_output_bias=False),
    ),
    "head norms": ("qwen3", lambda: Llama(*SIZES, head_norms=True, task="embedding")),
    "gpt2": ("gpt2", lambda: GPT2(*SIZES, max_positions=9, custom_getter={".*up": lora(1)})),
    "unscaled": (
        "gpt2",
        lambda: GPT2(*SIZES, 12, 9, tf.nn.relu, False, attention_scale=1, scale_by_depth=True),
    ),
    "tags": ("gpt2", lambda: GPT2(*SIZES, task="token-classification", labels=3)),
    "bert": ("bert", lambda: BERT(*SIZES, eps=1e-3, **LABELS)),
    "masked": ("bert", lambda: BERT(*SIZES, task="masked-lm", tie_embeddings=False)),
    "no types": ("distilbert", lambda: BERT(*SIZES, num_token_types=0)),
    "roberta": (
        "roberta",
        lambda: BERT(*SIZES, padding_token=1, positions_skip_padding=True, **LABELS),
    ),
    "pooled": (
        "bert",
        lambda: BERT(*SIZES, task="embedding", head_options={"projections": [(3, True, tf.tanh)]}),
    ),
    "t5": ("t5", lambda: T5(*SIZES, stop_tokens=[2])),
    "gated": (
        "t5",
        lambda: T5(*SIZES, gated=True, activation=tf.nn.gelu, tie_embeddings=False),
    ),
    "scaled": ("t5", lambda: T5(*SIZES, scale_logits=True, tie_embeddings=False)),
    "ends": ("t5", lambda: T5(*SIZES, end_token=2, **LABELS)),
    "vit": ("vit", lambda: ViT(8, 4, 8, 1, 2, qkv_bias=False, **LABELS)),
    "features": ("resnet", lambda: ResNet(None, [1], [8], 4, bottleneck=False)),
    "resnet": ("resnet", lambda: ResNet(5, [1, 2], [8, 12], 4, stride_first=True)),
}


def constructed(case):
    """A trained model, and the name of a recorded task whose inputs it takes."""
    model_type, construct = CONSTRUCTED[case]
    model = construct()
    task = getattr(model, "task", None) or ("classification" if case == "resnet" else "default")
    task_outputs(model, name := f"{model_type}/{task}")
    return trained(model, step=0.2), name


@pytest.mark.parametrize("case", CONSTRUCTED)
def test_a_constructed_model_and_its_copy_get_a_type_that_gives_their_outputs(case, tmp_path):
    model, name = constructed(case)
    save_pretrained(model, tmp_path / "own")
    assert settings_in(tmp_path / "own")["model_type"] == CONSTRUCTED[case][0]
    again = load_task(name, tmp_path / "own")
    np.testing.assert_allclose(task_outputs(again, name), task_outputs(model, name), atol=5e-5)
    if name.endswith("default") and hasattr(model, "stop_tokens"):
        assert again.stop_tokens == tuple(model.stop_tokens)
    save_pretrained(snt.adapt(model, {"tokens|patches|stem": lora(1)}), tmp_path / "copy")
    assert settings_in(tmp_path / "copy") == settings_in(tmp_path / "own")


def test_a_pickle_of_a_constructed_model_is_saved_with_a_tokenizer(tmp_path):
    model, _ = constructed("biases")
    tokenizer = write(tmp_path / "tokenizer", {"tokenizer.json": "tokens"})
    save_pretrained(pickle.loads(pickle.dumps(model)), tmp_path, files_from=tokenizer)
    np.testing.assert_allclose(from_pretrained(tmp_path)(IDS), model(IDS), atol=5e-5)
    assert (tmp_path / "tokenizer.json").read_text() == "tokens"


def gelu(x):
    return tf.nn.gelu(x, approximate=True)


class Doubled(Llama):
    def _build(self, ids):
        return 2 * super()._build(ids)


@pytest.mark.parametrize("is_copy", [False, True])
@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: GPT2(*SIZES, attention_scale=0.3), r"attention.scale = 0.5, and not 0.3"),
        (
            lambda: Llama(*SIZES, window=2, mlp_bias=True),
            r"llama: .*windows(.|\n)*use_bias = False",
        ),
        (lambda: Llama(*SIZES, rotary=[1.0, 0.3]), "needs a base for rotary"),
        (lambda: BERT(*SIZES, activation=gelu), "no name for the activation"),
        (lambda: BERT(*SIZES, activation=partial(gelu)), "the activation|its argument activation"),
        (lambda: BERT(*SIZES, head_options={"pooling": "max"}, **LABELS), "pooling = 'first'"),
        (lambda: Doubled(*SIZES), "exactly the class Doubled"),
    ],
)
def test_what_no_settings_express_is_refused(construct, message, is_copy, tmp_path):
    (model := construct())(IDS)
    with pytest.raises(snt.NotSupportedError, match=message):
        save_pretrained(deepcopy(model) if is_copy else model, tmp_path)
    assert files_in(tmp_path) == {}
