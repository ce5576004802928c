"""The heads of every type, against the answers that transformers gave."""

import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.nets import from_pretrained
from tests.published.support import (
    RECORDED,
    answers,
    assert_does_task,
    copy,
    load_task,
    recorded_tasks,
    task_outputs,
)

TASKS = RECORDED / "tasks"
IDS = np.array([[5, 8, 13, 2], [7, 2, 0, 0]])


@pytest.mark.parametrize("name", recorded_tasks())
def test_every_type_and_task_gives_the_answers_of_transformers(name):
    model = load_task(name)
    assert_does_task(task_outputs(model, name), name)
    names = {"question-answering": ("start", "end"), "masked-lm": (), "default": ()}
    assert model.labels == names.get(name.partition("/")[2], ("no", "maybe", "yes"))


def paths_that_differ(model, other):
    ours, theirs = snt.variables_by_path(model), snt.variables_by_path(other)
    return {x for x in ours if x not in theirs or not np.array_equal(ours[x], theirs[x])}


@pytest.mark.parametrize("task", ["classification", "token-classification", "question-answering"])
def test_a_head_that_the_file_lacks_is_new_only_with_num_labels(task):
    with pytest.raises(ValueError, match=f"no head for task='{task}'.*pass num_labels"):
        from_pretrained(TASKS / "bert/default", task=task)
    model, other = (from_pretrained(TASKS / "bert/default", task=task, num_labels=2) for _ in "12")
    assert model(IDS).shape[-1] == len(model.labels) == 2
    assert paths_that_differ(model, other) == {"head/output/w"}  # BERT's pooler is loaded.
    np.testing.assert_allclose(tf.nn.softmax(model(IDS)), 0.5, atol=0.2)


def test_another_number_of_labels_replaces_only_the_last_layer():
    name = "roberta/classification"
    model = load_task(name, labels=np.array(["a", "b", "c", "d"]))
    assert model.labels == ("a", "b", "c", "d")
    assert paths_that_differ(model, load_task(name)) == {"head/output/w", "head/output/b"}


def test_the_same_number_of_labels_keeps_the_head():
    name = "bert/classification"
    for options, labels in ({"num_labels": 3}, "no maybe yes"), ({"labels": [*"abc"]}, "a b c"):
        model = load_task(name, **options)
        assert model.labels == tuple(labels.split())
        assert_does_task(task_outputs(model, name), name)


def test_the_head_of_another_task_is_not_used_though_its_name_is_the_same(tmp_path):
    copy("tasks/bert/classification", tmp_path)
    with pytest.raises(ValueError, match="was saved for task='classification'"):
        from_pretrained(tmp_path, task="token-classification")
    model = from_pretrained(tmp_path, task="token-classification", num_labels=3)
    assert "head/output/w" in paths_that_differ(model, load_task("bert/classification"))


def test_without_a_task_an_encoder_leaves_its_head_out():
    model = from_pretrained(TASKS / "bert/token-classification")
    assert model(IDS).shape == [2, 4, 8]
    assert model.labels == ()


@pytest.mark.parametrize("declared", [["LlamaForSequenceClassification"], None])
def test_a_reward_model_does_not_load_as_a_language_model(declared, tmp_path):
    copy("tasks/llama/classification", tmp_path, tie_word_embeddings=True, architectures=declared)
    with pytest.raises(ValueError, match=r"no language model.*task='classification'"):
        from_pretrained(tmp_path)


def test_a_file_without_the_logits_names_its_task():
    with pytest.raises(ValueError, match=r"lacks the tensor 'cls\..*pass task='classification'"):
        from_pretrained(TASKS / "bert/classification", task="masked-lm")


@pytest.mark.parametrize("names", [None, {"0": "only one"}, {"1": "a", "2": "b", "3": "c"}, []])
def test_labels_that_the_config_does_not_name_are_numbered(names, tmp_path):
    copy("tasks/bert/classification", tmp_path, id2label=names)
    model = from_pretrained(tmp_path, task="classification")
    assert model.labels == ("LABEL_0", "LABEL_1", "LABEL_2")


def test_labels_are_in_the_order_of_their_ids(tmp_path):
    copy("tasks/bert/classification", tmp_path, id2label={"2": "c", "0": "a", "1": "b"})
    assert from_pretrained(tmp_path, task="classification").labels == ("a", "b", "c")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "ner"}, "task must be one of.*token-classification"),
        ({"task": ["classification"]}, "task must be one of"),
        ({"num_labels": 2}, "task=None has no labels"),
        ({"task": "masked-lm", "num_labels": 2}, "has no labels"),
        ({"task": "question-answering", "num_labels": 3}, "start and end"),
        ({"task": "classification", "num_labels": 0}, "num_labels must be"),
        ({"task": "classification", "num_labels": 2.0}, "num_labels must be"),
        ({"task": "classification", "labels": "ab"}, "list of names"),
        ({"task": "classification", "labels": {"a", "b"}}, "list of names"),
        ({"task": "classification", "labels": ["a", "a"]}, "different names"),
        ({"task": "classification", "labels": ["a"], "num_labels": 2}, "2 different names"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_pretrained(TASKS / "bert/default", **options)


@pytest.mark.parametrize("name", ["distilbert/classification", "xlm-roberta/masked-lm"])
def test_a_head_gives_the_same_in_every_mode(name, mode):
    given = answers(f"tasks/{name}")
    model = load_task(name)
    assert_does_task(mode.run(model, given["ids"], given["mask"]), name)


def test_a_copy_and_a_keras_file_keep_the_head_and_its_labels(tmp_path):
    name = "distilbert/classification"
    model = load_task(name)
    wrapped = keras.Sequential([keras.Input([None], dtype="int32"), snt.as_keras_layer(model)])
    wrapped.save(tmp_path / "model.keras")
    stored = keras.saving.load_model(tmp_path / "model.keras").layers[0].module
    for other in pickle.loads(pickle.dumps(model)), stored:
        assert tuple(other.labels) == ("no", "maybe", "yes")
        assert_does_task(task_outputs(other, name), name)
