"""A model on a mesh: the peak memory of each process, and the time of a step.

The memory rows need Linux's /proc, loopback ports and 8 GB.
"""

import contextlib
import os
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import tensorflow as tf

import sestet as snt
import sharding_sides
from memory import megabytes, peak_megabytes
from processes import race_apart, started
from timing import OURS, Result, summarise
from worker import Works

dtensor = tf.experimental.dtensor
LLAMA = {"vocab_size": 8192, "hidden_size": 2048, "num_layers": 5, "num_heads": 16}
SIZES = {"mlp_size": 6144, "num_key_heads": 4}
STEPS, ONE, BY_HAND = 3, "one process", "hand-written"


def _train(number: int, addresses: list[str]) -> list[float]:
    """How far training a Llama of 1 GB takes this process above its imports, and the losses."""
    make_model = snt.nets.Llama
    before = megabytes("VmRSS")
    ids = np.random.default_rng(0).integers(LLAMA["vocab_size"], size=(4, 33), dtype=np.int32)
    mesh = _join(number, addresses) if len(addresses) > 1 else None
    tf.random.set_seed(0)
    model = make_model(**LLAMA, **SIZES, custom_getter=mesh and snt.custom_getters.shard(mesh))
    optimizer = keras.optimizers.Adam(1e-5)

    @tf.function
    def step(ids: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = model(ids[:, :-1])
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], logits)
            loss = tf.reduce_mean(losses)
        weights = model.trainable_variables
        optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    with dtensor.default_mesh(mesh) if mesh else contextlib.nullcontext():
        model(ids[:, :1])
        if mesh:
            snt.shard_optimizer(optimizer, model)
            ids = dtensor.relayout(ids, dtensor.Layout.batch_sharded(mesh, "devices", rank=2))
        losses = [float(step(ids)) for _ in range(STEPS)]
    if mesh:
        dtensor.barrier(mesh)
    return [peak_megabytes() - before, *losses]


def trainer(number: str, *addresses: str) -> Works:
    """One of the processes, for `processes.started`."""
    return {"train": lambda: _train(int(number), list(addresses))}


def _join(number: int, addresses: list[str]) -> dtensor.Mesh:
    os.environ.update(
        DTENSOR_JOB_NAME="worker", DTENSOR_JOBS=",".join(addresses), DTENSOR_CLIENT_ID=str(number)
    )
    dtensor.initialize_accelerator_system("CPU")
    return dtensor.create_distributed_mesh({"devices": len(addresses)}, device_type="CPU")


def _in_processes(count: int) -> list[float]:
    """The highest peak among `count` new processes that train together, and their losses."""
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in ports]

    def run(number: int) -> list[float]:
        with started(trainer, str(number), *addresses) as ask:
            return ask("train", 1)[1]

    with ThreadPoolExecutor(count) as threads:
        return max(threads.map(run, range(count)))


def peaks() -> Iterator[Result]:
    """The memory of each of two processes, and of four, against one that holds everything."""
    whole, *expected = _in_processes(1)
    for count, target in (2, 0.65), (4, 0.4):
        part, *losses = _in_processes(count)
        np.testing.assert_allclose(losses, expected, atol=1e-4)
        work = f"peak memory, 1 GB with Adam, each of {count} processes"
        yield Result(work, {OURS: part, ONE: whole}, ONE, part / whole, target, "MB")


def steps(budget: float) -> Iterator[Result]:
    """Each contender has a process of its own, since Sestet changes a setting of DTensor."""
    with started(sharding_sides.sestet) as ours, started(sharding_sides.by_hand) as theirs:
        for work in sharding_sides.SPECS:
            times = race_apart(work, {OURS: ours, BY_HAND: theirs}, 4 * budget, tolerance=1e-4)
            yield summarise(f"sharded step, {work}", times, (BY_HAND,), 1.1)


def on_a_mesh(budget: float) -> Iterator[Result]:
    """All rows."""
    yield from steps(budget)
    yield from peaks()
