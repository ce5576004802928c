"""Adapters that hold heads, norms, biases and tables, against what PEFT wrote and answered."""

import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

import sestet as snt
from sestet.custom_getters import lora, mixed_precision, non_trainable, quantize
from sestet.nets import from_peft, from_pretrained, save_peft
from sestet.nets.published.registry import MODEL_TYPES
from tests.checkpoints.helpers import values
from tests.published import support
from tests.published.support import RECORDED, answers, change_tensors, load_task

ADAPTERS, FILE = RECORDED / "adapters", "adapter_model.safetensors"
NAMES = sorted(each.relative_to(ADAPTERS).as_posix() for each in ADAPTERS.glob("*/*"))
ATTENTION = {".*/attention/": lora(2), ...: non_trainable}


def base_for(name, **options):
    """The model that the adapter was made for, with a new head."""
    model_type, task = name.split("/")
    if task == "masked-lm":
        return load_task(name, **options)
    labels = {"default": None, "question-answering": 2}.get(task, 4)
    folder = RECORDED / "tasks" / model_type / "default"
    return load_task(name, folder, **{"num_labels": labels} | options)


def outputs(model, name):
    inputs = answers(f"adapters/{name}")
    first = inputs["images"] if "images" in inputs else inputs["ids"]
    return model(first, is_training=False, **({"mask": inputs["mask"]} if "mask" in inputs else {}))


def assert_answers(ours, name, atol=5e-5):
    recorded = answers(f"adapters/{name}")
    where = recorded["mask"] == 1 if recorded["outputs"].ndim == 3 else ...
    np.testing.assert_allclose(np.float32(ours)[where], recorded["outputs"][where], atol=atol)


def train(model):
    random = np.random.default_rng(0)
    for each in model.trainable_variables:
        each.assign_add(tf.cast(random.normal(0, 0.2, each.shape), each.dtype))
    return model


def trained_whole(model):
    trainable = set(map(id, model.trainable_variables))
    paths = snt.variables_by_path(model).items()
    return {path for path, each in paths if id(each) in trainable and "_lora_" not in path}


def tensors_in(folder):
    return {key.removeprefix("base_model.model."): x for key, x in load_file(folder / FILE).items()}


def config_in(folder):
    return json.loads((folder / "adapter_config.json").read_text())


@pytest.mark.parametrize("name", NAMES)
def test_an_adapter_keeps_its_whole_layers_both_ways(name, tmp_path):
    base = base_for(name)
    before = values(base)
    model = from_peft(base, ADAPTERS / name)
    assert_answers(outputs(model, name), name)

    save_peft(model, tmp_path)
    ours, theirs = tensors_in(tmp_path), tensors_in(ADAPTERS / name)
    spare = ("original_module", "modules_to_save", "cls.predictions.bias")
    assert {x for x in theirs if not any(each in x for each in spare)} <= ours.keys()
    assert all("running_" in x or "normalization" in x for x in ours.keys() - theirs.keys())
    for key in ours.keys() & theirs.keys():
        np.testing.assert_allclose(ours[key], theirs[key], atol=1e-6, strict=True)
    wanted = config_in(ADAPTERS / name)
    assert config_in(tmp_path).get("bias", "none") == wanted["bias"]
    assert config_in(tmp_path)["task_type"] == wanted["task_type"] or name.endswith("default")

    train(model)
    np.testing.assert_equal(values(base), before)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("llama/classification", {"head/output/w"}),
        ("llama/default", {"tokens/embeddings", "head/w"}),
        ("qwen2/default", {"tokens/embeddings"}),
        (
            "distilbert/classification",
            {f"head/{x}/{y}" for x in ("hidden", "output") for y in "wb"}
            | {"block_0/attention/query/b"},
        ),
    ],
)
@pytest.mark.parametrize("frozen", ["no", "by adapt"])
def test_what_the_file_holds_whole_is_trainable_and_nothing_else(name, expected, frozen):
    base = base_for(name) if frozen == "no" else snt.adapt(base_for(name), non_trainable)
    model = from_peft(base, ADAPTERS / name)
    assert trained_whole(model) == expected
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(outputs(model, name) ** 2)
    assert all(each is not None for each in tape.gradient(loss, model.trainable_variables))
    ours = snt.variables_by_path(model)
    assert {x for x, each in snt.variables_by_path(base).items() if ours[x] is not each} == expected
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_answers(outputs(twin, name), name)
        assert trained_whole(twin) == expected


@pytest.mark.parametrize("name", ["gpt2/classification", "distilbert/classification"])
@pytest.mark.parametrize(
    ("options", "later"),
    [
        ({"custom_getter": quantize(8)}, None),
        ({}, quantize(8)),
        ({"dtype": tf.bfloat16}, None),
        ({"dtype": tf.bfloat16, "custom_getter": mixed_precision()}, None),
    ],
    ids=["quantised", "quantised later", "half", "mixed"],
)
def test_whole_layers_are_exact_and_trainable_on_a_smaller_base(name, options, later, tmp_path):
    base = base_for(name, **options)
    base = snt.adapt(base, later) if later else base
    before, plain = values(base), from_peft(base_for(name), ADAPTERS / name)
    model = from_peft(base, ADAPTERS / name)
    assert_answers(outputs(model, name), name, atol=0.1)
    assert trained_whole(model) == trained_whole(plain)
    for path in trained_whole(model):
        np.testing.assert_array_equal(values(model)[path], values(plain)[path], strict=True)

    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(outputs(model, name))
    variables = model.trainable_variables
    tf.keras.optimizers.SGD(0.01).apply(tape.gradient(loss, variables), variables)
    save_peft(model, tmp_path)
    np.testing.assert_array_equal(outputs(from_peft(base, tmp_path), name), outputs(model, name))
    np.testing.assert_equal(values(base), before)


@pytest.mark.parametrize("getter", [None, quantize(8)])
@pytest.mark.parametrize("name", ["bert/classification", "qwen2/default"])
def test_in_a_graph_the_initializer_reads_whole_layers(name, getter, tmp_path):
    expected = outputs(from_peft(base_for(name, custom_getter=getter), ADAPTERS / name), name)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        base = base_for(name, custom_getter=getter)
        model = from_peft(base, ADAPTERS / name)
        ours, plain = outputs(model, name), outputs(base, name)
        session.run(tf.compat.v1.global_variables_initializer())
        np.testing.assert_allclose(session.run(ours), expected, atol=5e-5)
        before = session.run(plain)
        session.run([each.assign(2 * each) for each in model.trainable_variables])
        np.testing.assert_array_equal(session.run(plain), before)
        tuned = session.run(ours)
        save_peft(model, tmp_path)
    again = from_peft(base_for(name, custom_getter=getter), tmp_path)
    np.testing.assert_allclose(outputs(again, name), tuned, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "routes", "modules"),
    [
        ("bert/classification", ATTENTION, ["classifier"]),
        ("bert/classification", lora(2), ["classifier"]),
        ("distilbert/classification", lora(2), ["classifier", "pre_classifier"]),
        ("roberta/classification", {".*/w": lora(2, dora=True)}, None),
        ("roberta/classification", ATTENTION, ["classifier"]),
        ("roberta/question-answering", ATTENTION, ["qa_outputs"]),
        ("t5/classification", {".*/query": lora(2), ...: non_trainable}, None),
        ("vit/classification", {".*/w": lora(2), ...: non_trainable}, ["classifier"]),
        ("vit/classification", {".*/attention/": lora(2)}, None),
        ("qwen2/default", {".*/attention/": lora(2)}, None),
    ],
)
def test_a_new_head_and_all_that_was_trained_are_saved(name, routes, modules, tmp_path):
    """The second base has another random head, so the first one's must come from the file."""
    model = train(snt.adapt(base_for(name), routes))
    save_peft(model, tmp_path)
    again = from_peft(base_for(name), tmp_path)
    np.testing.assert_allclose(outputs(again, name), outputs(model, name), atol=2e-5)
    saved = config_in(tmp_path)["modules_to_save"]
    assert saved == (modules or saved)
    in_saved = tuple(f"{each}." for each in saved)
    assert not [key for key in tensors_in(tmp_path) if key.startswith(in_saved) and "lora_" in key]


def test_factors_only_keeps_a_new_head_and_leaves_a_published_one(tmp_path):
    name = "bert/classification"
    model = train(snt.adapt(base_for(name), ATTENTION))
    save_peft(model, tmp_path, factors_only=True)
    again = from_peft(base_for(name), tmp_path)
    np.testing.assert_array_equal(outputs(again, name), outputs(model, name))

    save_peft(snt.adapt(load_task(name), {".*/w": lora(2)}), tmp_path, factors_only=True)
    assert all("lora_" in key for key in tensors_in(tmp_path))
    assert config_in(tmp_path)["task_type"] is None  # With SEQ_CLS, PEFT would ask for the head.


def test_layers_from_an_adapter_are_saved_again_after_they_were_frozen(tmp_path):
    name = "bert/token-classification"
    model = snt.adapt(from_peft(base_for(name), ADAPTERS / name), non_trainable)
    save_peft(model, tmp_path)
    assert_answers(outputs(from_peft(base_for(name), tmp_path), name), name)


def test_what_peft_cannot_hold_is_refused(tmp_path):
    only_head = snt.adapt(base_for("llama/classification"), {"head": lora(1), ...: non_trainable})
    with pytest.raises(ValueError, match=r"only on its head.*save_pretrained"):
        save_peft(only_head, tmp_path)
    shared = snt.adapt(base_for("t5/classification"), {"tokens": lora(1), ...: non_trainable})
    with pytest.raises(snt.NotSupportedError, match="in several layers"):
        save_peft(shared, tmp_path)

    options = {"projections": [(3, True, None)]}
    embedder = snt.nets.BERT(9, 4, 1, 2, task="embedding", head_options=options)
    embedder([[1]])
    with pytest.raises(ValueError, match=r"'head/projection_0/b'.*save_weights.*factors_only=True"):
        save_peft(snt.adapt(embedder, {".*/attention/": lora(1)}), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bert/classification", {"task": "classification", "num_labels": 3}),
        ("bert/classification", {"task": "token-classification", "num_labels": 4}),
        ("bert/token-classification", {"task": "classification", "num_labels": 4}),
        ("roberta/classification", {"task": "question-answering", "num_labels": 2}),
        ("llama/classification", {}),
        ("t5/classification", {}),
        ("vit/classification", {"num_labels": 9}),
        ("resnet/classification", {"num_labels": 9}),
    ],
)
def test_a_model_with_another_head_is_refused_with_the_arguments_to_pass(name, options):
    model_type, task = name.split("/")
    model = from_pretrained(RECORDED / "tasks" / model_type / "default", **options)
    with pytest.raises(ValueError, match=f"base model with task='{task}', num_labels=4"):
        from_peft(model, ADAPTERS / name)


@pytest.mark.parametrize("name", ["bert/token-classification", "vit/classification"])
def test_a_model_without_a_head_takes_the_rest_with_a_warning(name):
    model_type, task = name.split("/")
    body = from_pretrained(RECORDED / "tasks" / model_type / "default")
    with pytest.warns(UserWarning, match=f"task='{task}', num_labels=4"):
        hidden = outputs(from_peft(body, ADAPTERS / name), name).numpy()
    head = tensors_in(ADAPTERS / name)
    hidden = hidden[:, 0] if model_type == "vit" else hidden
    assert_answers(hidden @ head["classifier.weight"].T + head["classifier.bias"], name)


def test_a_classifier_takes_the_body_of_an_adapter_for_masked_words():
    base = base_for("bert/classification")
    with pytest.warns(UserWarning, match="task='masked-lm'"):
        model = from_peft(base, ADAPTERS / "bert/masked-lm")
    assert "block_0/attention/key/w_lora_a" in values(model)
    assert {"head/output/w", "head/output/b"} <= trained_whole(model)
    np.testing.assert_array_equal(values(model)["head/output/w"], values(base)["head/output/w"])


@pytest.mark.parametrize(
    "change",
    [
        lambda x: {key: value + ("lm_head" in key) for key, value in x.items()},
        lambda x: {key: value for key, value in x.items() if "lm_head" not in key},
    ],
    ids=["trained apart", "only one use"],
)
def test_a_tied_table_whose_uses_differ_is_refused(change, tmp_path):
    folder = change_tensors(support.copy("adapters/qwen2/default", tmp_path), change)
    with pytest.raises(snt.NotSupportedError, match="other values"):
        from_peft(base_for("qwen2/default"), folder)


def test_an_adapter_with_the_names_of_transformers_4_loads(tmp_path):
    def older(key):
        key = key.replace("layers.", "encoder.layer.").replace("q_proj", "attention.query")
        return key.replace("mlp.fc2", "output.dense")

    name = "vit/classification"
    folder = support.copy(f"adapters/{name}", tmp_path)
    change_tensors(folder, lambda tensors: {older(key): x for key, x in tensors.items()})
    assert "vit.encoder.layer.0.attention.attention.query.lora_A.weight" in tensors_in(folder)
    assert_answers(outputs(from_peft(base_for(name), folder), name), name)


def test_a_registered_type_gives_the_names(tmp_path, monkeypatch):
    class Tiny(snt.AbstractModule):
        def _build(self, x):
            gain = self.add_variable(
                "gain", [2, 3], initializer=tf.ones_initializer(), role="scale"
            )
            return snt.Linear(2, name="head")(snt.Linear(3, name="body")(x) * gain)

    head = snt.nets.Head("TinyForSequenceClassification", "tiny.", {"head": "score"})
    layers = {"body": ("dense", "fc"), "gain": "scales.gain"}
    tiny = dataclasses.replace(
        MODEL_TYPES["llama"], name="tiny", module=Tiny, layers=layers, heads={None: head}
    )
    monkeypatch.setitem(MODEL_TYPES, "tiny", tiny)
    base, x = Tiny(), tf.ones([2, 5])
    base(x)
    model = train(snt.adapt(base, {"body/w": lora(1)}))
    save_peft(model, tmp_path)
    assert {key: x.shape for key, x in tensors_in(tmp_path).items()} == {
        "tiny.fc.lora_A.weight": (1, 5),
        "tiny.fc.lora_B.weight": (3, 1),
        "tiny.fc.base_layer.bias": (3,),
        "tiny.scales.gain": (2, 3),
        "score.weight": (2, 3),
        "score.bias": (2,),
    }
    np.testing.assert_array_equal(from_peft(base, tmp_path)(x), model(x))
