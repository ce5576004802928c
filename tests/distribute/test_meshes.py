"""A mesh over two real processes. The tests are few and long, because each launch takes time."""

import json
import os
import re
import signal
import time

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.distribute import on_a_mesh
from tests.distribute.on_a_mesh import digest, mlp
from tests.sharding import models
from tests.sharding.stored import contents

pytestmark = pytest.mark.slow


def findings(program, folder):
    program.finish()
    return [json.loads((folder / f"process-{number}.json").read_text()) for number in range(2)]


def test_two_processes_train_as_one_device_does_and_one_resumes(start, tmp_path):
    with start(on_a_mesh.__file__, "training", tmp_path) as program:
        first, second = findings(program, tmp_path)
    assert first == second
    for name in models.MODELS:
        model = models.built(name)
        optimizer = models.adamw(model)
        expected = models.train(name, model, optimizer, steps=range(13))
        checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
        for spec in ("default", "parallel"):
            checkpoint.read(tmp_path / f"{name}-{spec}").assert_consumed()
            later = models.train(name, model, optimizer, steps=range(10, 13))
            losses = [*first[f"{name}-{spec}"], *later]
            np.testing.assert_allclose(losses, expected, rtol=0, atol=1e-4, err_msg=name + spec)


def test_two_processes_write_the_files_of_one_device_or_both_fail(start, tmp_path):
    llama = models.built("Llama")
    snt.nets.save_pretrained(llama, tmp_path / "llama")
    adapted = snt.adapt(llama, {".*query/w": snt.custom_getters.lora(2)})
    snt.nets.save_peft(adapted, tmp_path / "adapter")
    (tmp_path / "no merge.index/in the way").mkdir(parents=True)
    (tmp_path / "no part_temp/part-2.index/in the way").mkdir(parents=True)
    with start(on_a_mesh.__file__, "files", tmp_path) as program:
        first, second = findings(program, tmp_path)

    errors = {
        "a folder": ("IsADirectoryError", "IsADirectoryError", "is a folder. Give a prefix"),
        "a file": ("NotADirectoryError", "NotADirectoryError", "dict.npz is a file"),
        "overflow": ("ValueError", "ValueError", "Pass a wider dtype"),
        "two paths": ("ValueError", "ValueError", "Give all the same path"),
        "no merge": ("FailedPreconditionError", "OSError", "no merge"),
        "no part": ("OSError", "FailedPreconditionError", "no part"),
    }
    for case, (*kinds, text) in errors.items():
        for found, kind in zip((first, second), kinds, strict=True):
            error = found.pop(case)
            assert error[0] == kind, case
            assert text in error[1], case
    assert first == second  # Without a seed, they have the same weights and the same dropout.
    assert len(set(first["dropout"])) == 4
    assert first["copy"] == first["restored"] == first["weights"]

    model = mlp()
    snt.load_weights(model, tmp_path / "dict.npz")
    assert digest(model.variables) == first["weights"]
    for name, limit in on_a_mesh.FORMATS.items():
        path = snt.save_weights(model, tmp_path / "plain" / name, max_shard_size=limit)
        assert first[name] == [path.replace("/plain/", "/mesh/"), first["weights"]]
    written, expected = contents(tmp_path / "mesh"), contents(tmp_path / "plain")
    assert written | {"w.npz": b""} == expected | {"w.npz": b""}  # An archive has a date.
    for name in ("llama", "adapter"):
        again, original = (contents(tmp_path / each) for each in (f"{name} again", name))
        (weights,) = (key for key in original if key.endswith(".safetensors"))
        assert again[weights] == original[weights]


def test_a_kill_in_the_middle_of_a_save_leaves_the_last_checkpoint_whole(start, tmp_path):
    os.mkfifo(tmp_path / "ckpt-2.index")  # The first process will wait for good to write this.
    with start(on_a_mesh.__file__, "saving", tmp_path) as program:
        program.wait_until(lambda: len(list(tmp_path.glob("ckpt-2.data*"))) == 2)
        time.sleep(1)  # Enough for a process that did not wait to name and delete checkpoints.
        os.kill(int(re.search(r"worker 0: process (\d+)", program.output)[1]), signal.SIGKILL)
        assert "worker 0 was ended by signal 9" in program.finish(status=1)
    path = tf.train.latest_checkpoint(tmp_path)
    assert path == str(tmp_path / "ckpt-1")
    model = mlp()
    tf.train.Checkpoint(model=model).read(path).expect_partial().assert_existing_objects_matched()
    assert all(np.all(variable.numpy() == 1) for variable in model.variables)
