"""`task="embedding"`, against the answers that sentence-transformers gave."""

import json

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.nets.published import sentence_embeddings
from tests.published.support import (
    RECORDED,
    answers,
    assert_does_task,
    copy,
    load_task,
    task_outputs,
)

NAMES = [f"{each}/embedding" for each in ("bert", "qwen3", "roberta", "t5")]
EVERY_POOLING = "roberta/embedding"


def with_json(name, folder, file, change):
    path = copy(f"tasks/{name}", folder) / file
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_it_gives_the_answers_of_sentence_transformers(name):
    assert_does_task(task_outputs(load_task(name), name), name)


def test_in_a_graph():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        outputs = task_outputs(load_task(EVERY_POOLING), EVERY_POOLING)
        session.run(tf.compat.v1.global_variables_initializer())
        assert_does_task(session.run(outputs), EVERY_POOLING)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_padding_on_the_left_changes_no_pooling(jit_compile):
    given, specs = answers(f"tasks/{EVERY_POOLING}"), [tf.TensorSpec([None, None], tf.int64)] * 2
    order = np.argsort(given["mask"], 1, kind="stable")
    ids, mask = (np.take_along_axis(given[x], order, 1) for x in ("ids", "mask"))
    model = load_task(EVERY_POOLING)
    call = tf.function(lambda *x: model(*x), input_signature=specs, jit_compile=jit_compile)
    assert_does_task(call(ids, mask), EVERY_POOLING)


def test_the_flags_of_older_files(tmp_path):
    flags = {"word_embedding_dimension": 8, "pooling_mode_mean_tokens": True}
    flags |= {"pooling_mode_max_tokens": False, "pooling_mode_cls_token": True}
    with_json("bert/embedding", tmp_path, "1_Pooling/config.json", lambda _: flags)
    given = answers("tasks/bert/default")
    states = given["outputs"][0]  # That row has no padding.
    expected = np.concatenate([states[0], states.mean(0)])
    ours = load_task("bert/embedding", tmp_path)(given["ids"][:1])
    np.testing.assert_allclose(ours[0], expected / np.linalg.norm(expected), atol=1e-5)


def test_without_the_files_it_is_the_mean_of_the_tokens():
    given = answers("tasks/bert/default")
    model = snt.nets.from_pretrained(RECORDED / "tasks/bert/default", task="embedding")
    expected = np.mean(given["outputs"], 1, where=given["mask"][..., None] == 1)
    np.testing.assert_allclose(model(given["ids"], given["mask"]), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("modules.json", lambda x: [*x, {"type": "my.Normalize"}], "my.Normalize"),
        ("modules.json", lambda x: x[:1], r"steps \['Transformer'\]"),
        ("modules.json", lambda x: [7], "has the steps"),
        ("modules.json", lambda x: {}, "JSON list"),
        ("modules.json", lambda x: [x[0], x[1] | {"path": "../other"}], "not the path of a file"),
        ("1_Pooling/config.json", lambda x: x | {"pooling_mode": "median"}, "median"),
        ("1_Pooling/config.json", lambda x: x | {"include_prompt": False}, "include_prompt"),
        ("2_Dense/config.json", lambda x: x | {"activation_function": "os.system"}, "os.system"),
        ("2_Dense/config.json", lambda x: x | {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", lambda x: x | {"bias": False}, "bias.*no place"),
        ("2_Dense/config.json", lambda x: x | {"out_features": 10**9}, "does not fit"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(file, change, message, tmp_path):
    with pytest.raises((ValueError, snt.NotSupportedError), match=message):
        load_task(EVERY_POOLING, with_json(EVERY_POOLING, tmp_path, file, change))


def test_a_shortened_embedding_is_refused_with_the_cure(tmp_path):
    name = "bert/embedding"
    file = copy(f"tasks/{name}", tmp_path) / "config_sentence_transformers.json"
    file.write_text(json.dumps({"truncate_dim": 4, "prompts": {}}))
    with pytest.raises(snt.NotSupportedError, match=r"ignore=\['truncate_dim'\].*\[:, :4\]"):
        load_task(name, tmp_path)
    assert_does_task(task_outputs(load_task(name, tmp_path, ignore=["truncate_dim"]), name), name)


@pytest.mark.parametrize("name", NAMES)
def test_the_files_are_written_again(name, tmp_path):
    copy(f"tasks/{name}", tmp_path)
    for file in [tmp_path / "modules.json", *tmp_path.glob("*/*")]:
        file.unlink()
    for path, content in sentence_embeddings.files_for(load_task(name)).items():
        (tmp_path / path).write_bytes(content)
    assert_does_task(task_outputs(load_task(name, tmp_path), name), name)
