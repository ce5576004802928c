"""Programs for two processes that share a mesh. Each process leaves its findings in a JSON file.

Usage: on_a_mesh.py PROGRAM FOLDER
"""

import functools
import hashlib
import json
import os
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import sestet as snt
from common import cluster
from tests.meshes import dtensor, gathered, on_mesh
from tests.sharding import models

shard = snt.custom_getters.shard
INPUTS = np.linspace(-1, 1, 256, dtype=np.float32).reshape(2, 128)
FORMATS = {"w.safetensors": None, "shards.safetensors": 1000, "w.npz": None, "w": None}


def digest(values):
    return hashlib.sha256(b"".join(gathered(each).tobytes() for each in values)).hexdigest()


def mlp(getter=None):
    model = snt.nets.MLP([128, 4], custom_getter=getter)
    model(INPUTS)
    return model


def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return [type(error).__name__, str(error)]
    return None


def training(folder):
    """Each architecture with each kind of spec, and a checkpoint after its ten steps."""
    dtensor.initialize_accelerator_system("CPU")
    for name in models.MODELS:
        for spec, dimension in {"default": "batch", "parallel": "model"}.items():
            mesh = dtensor.create_distributed_mesh({dimension: 2}, device_type="CPU")
            is_default = spec == "default"
            model = models.built(
                name, shard(mesh) if is_default else models.tensor_parallel(name, mesh)
            )
            assert any(dimension in each.layout.sharding_specs for each in model.variables)
            optimizer = models.adamw(model, mesh)
            losses = models.train(
                name, model, optimizer, mesh, split=dimension if is_default else None
            )
            tf.train.Checkpoint(model=model, optimizer=optimizer).write(folder / f"{name}-{spec}")
            yield f"{name}-{spec}", losses.tolist()
    dtensor.barrier(mesh)


def files(folder):
    """Every way to save and to load, with two devices in each process and no seed."""
    dtensor.initialize_accelerator_system("CPU", num_logical_cpu_devices=2)
    mesh = dtensor.create_distributed_mesh({"model": 2, "batch": 2}, device_type="CPU")
    model = mlp(shard(mesh))

    dropout, inputs = snt.Dropout(0.5), on_mesh(INPUTS, mesh)

    def own_copy(value):
        return dtensor.unpack(tf.convert_to_tensor(value))[0]

    def call():
        return dropout(inputs, is_training=True)

    yield "replicated weights", digest([own_copy(model.variables[-1])])
    in_function = tf.function(call)
    with dtensor.default_mesh(mesh):
        outputs = [each() for each in (call, call, in_function, in_function)]
    yield "dropout", [digest([own_copy(each)]) for each in outputs]

    yield "weights", digest(model.variables)
    for name, limit in FORMATS.items():
        with dtensor.default_mesh(mesh):
            path = snt.save_weights(model, folder / "mesh" / name, max_shard_size=limit)
        other = mlp({"linear_0/w": shard(mesh, [None, "model"])})
        snt.load_weights(other, path)  # The file is whole by now, in either process.
        yield name, [path, digest(other.variables)]
    plain = mlp()
    snt.copy_variables(model, plain)
    snt.checkpoints.write_weights(folder / "dict.npz", snt.variables_by_path(model))
    yield "copy", digest(plain.variables)

    llama = snt.nets.from_pretrained(folder / "llama", custom_getter=shard(mesh))
    snt.nets.save_pretrained(llama, folder / "llama again")
    snt.nets.save_peft(snt.nets.from_peft(llama, folder / "adapter"), folder / "adapter again")

    yield "a folder", error_of(snt.save_weights, model, folder)
    yield "a file", error_of(snt.nets.save_pretrained, llama, folder / "dict.npz")
    llama.variables[-1].assign(np.full(llama.variables[-1].shape, 1e9, np.float32))
    yield "overflow", error_of(snt.nets.save_pretrained, llama, folder / "half", dtype=tf.float16)

    checkpoint = tf.train.Checkpoint(model=model)
    yield "two paths", error_of(checkpoint.write, folder / f"own-{dtensor.client_id()}")
    for name in ("no merge", "no part"):
        yield name, error_of(checkpoint.write, folder / name)
    path = checkpoint.write(folder / "checkpoint")
    other = snt.nets.MLP([128, 4], custom_getter={"linear_0/w": shard(mesh, ["batch", None])})
    status = tf.train.Checkpoint(model=other).read(path)
    other(INPUTS)
    status.assert_consumed()
    yield "restored", digest(other.variables)
    dtensor.barrier(mesh)


def saving(folder):
    """Saves after each of two steps, and keeps only the last checkpoint."""
    dtensor.initialize_accelerator_system("CPU")
    mesh = dtensor.create_distributed_mesh({"model": 2}, device_type="CPU")
    model = mlp(shard(mesh))
    optimizer = snt.shard_optimizer(keras.optimizers.Adam(), model)
    checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
    manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=1)
    for step in (1, 2):
        for variable in model.variables:
            variable.assign(np.full(variable.shape, step, np.float32))
        yield f"step {step}", manager.save()


def work(program, folder):
    found = dict(program(folder))
    (folder / f"process-{os.environ['DTENSOR_CLIENT_ID']}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    cluster.run_workers(functools.partial(work, globals()[sys.argv[1]], Path(sys.argv[2])), 2)
