"""Trains a Llama to predict the bytes of a text, with its weights split over several processes.

Usage: train_sharded.py [FILE]. With no file, it learns from its own source.

Run it on each machine with DTENSOR_JOBS, the list of all `host:port`, with that machine's place in
the list as DTENSOR_CLIENT_ID, and with an --output folder that all of them see. --local_workers=2
does so on this machine, and with neither it trains alone. If a worker dies, run the same command
again, with any number of workers: training goes on from the last checkpoint, with the same batches.

TensorFlow's servers listen on every interface and authenticate nobody, so use a trusted network.
"""

import functools
import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags, logging

import sestet as snt
from common import cluster
from common.texts import read_text

dtensor = tf.experimental.dtensor

LOCAL_WORKERS = flags.DEFINE_integer("local_workers", 0, "Workers to start here.", lower_bound=0)
OUTPUT = flags.DEFINE_string("output", "runs/sharded", "Folder for the checkpoints and the model.")
ENCODING = flags.DEFINE_string("encoding", None, "The file's encoding, such as cp1252.")
STEPS = flags.DEFINE_integer("steps", 300, "The step to stop at.", lower_bound=1)
SAVE_EVERY = flags.DEFINE_integer("save_every", 50, "Steps between checkpoints.", lower_bound=1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 12, "Excerpts over all devices.", lower_bound=1)
LENGTH = flags.DEFINE_integer("length", 64, "Bytes in an excerpt.", lower_bound=1)
HEADS = flags.DEFINE_integer("heads", 6, "Attention heads, of 16 units each.", lower_bound=1)
LAYERS = flags.DEFINE_integer("layers", 2, "Blocks of the model.", lower_bound=1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 3e-3, "AdamW's step size.", lower_bound=0)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights and batches.", lower_bound=0)


def excerpts(text: bytes, step: int) -> np.ndarray:
    """A batch of excerpts, each with one more byte. A step has the same ones in every process."""
    generator = np.random.default_rng([SEED.value, step])
    starts = generator.integers(len(text), size=[BATCH_SIZE.value, 1])
    places = starts + np.arange(LENGTH.value + 1)
    return np.frombuffer(text, np.uint8).take(places, mode="wrap").astype(np.int32)


def train(mesh: dtensor.Mesh, text: bytes, output: Path) -> None:
    """Does one worker's part, from the last checkpoint in `output` to the last step."""

    def report(line: str) -> None:
        if dtensor.client_id() == 0:
            print(line, flush=True)

    tf.random.set_seed(SEED.value)
    shard = snt.custom_getters.shard(mesh)
    model = snt.nets.Llama(256, 16 * HEADS.value, LAYERS.value, HEADS.value, custom_getter=shard)
    model([[0]])  # Makes the variables.
    optimizer = snt.shard_optimizer(keras.optimizers.AdamW(LEARNING_RATE.value), model)

    @tf.function
    def train_step(tokens: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits = model(tokens[:, :-1], is_training=True)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tokens[:, 1:], logits)
            loss = tf.reduce_mean(losses)
        variables = model.trainable_variables
        optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
    manager = tf.train.CheckpointManager(checkpoint, output, max_to_keep=2)
    if path := manager.latest_checkpoint:
        try:
            checkpoint.restore(path).expect_partial().assert_consumed()
        except (AssertionError, ValueError, tf.errors.OpError):
            sys.exit(f"error: {path} is damaged, or of another model; choose another --output")
        optimizer.learning_rate = LEARNING_RATE.value
    done = int(optimizer.iterations.numpy())
    report(f"devices: {mesh.size}, starting after step {done}")

    by_excerpt = dtensor.Layout.batch_sharded(mesh, "devices", rank=2)
    for step in range(done + 1, STEPS.value + 1):
        loss = train_step(dtensor.relayout(excerpts(text, step), by_excerpt))
        if step % SAVE_EVERY.value == 0 or step == STEPS.value:
            path = manager.save(step)  # Each worker writes its own parts.
            report(f"step {step}: loss {float(loss):.6f}, saved {path}")
    snt.nets.save_pretrained(model, output / "model")
    report(f"snt.nets.from_pretrained loads {output / 'model'}, on any mesh or on one device")


def work(text: bytes, argv: list[str]) -> None:
    """Joins the workers of DTENSOR_JOBS, if there are any, and trains on all their devices."""
    logging.set_verbosity(logging.ERROR)
    tf.get_logger().setLevel("ERROR")
    kind = dtensor.initialize_accelerator_system()  # Waits for the other workers.
    count = dtensor.num_global_devices(kind)
    if BATCH_SIZE.value % count:
        sys.exit(f"error: --batch_size must be a multiple of {count}, the number of devices")
    mesh = dtensor.create_distributed_mesh({"devices": count}, device_type=kind)
    try:
        train(mesh, text, Path(OUTPUT.value).expanduser())
        dtensor.barrier(mesh)  # A worker that left early would count as dead.
    except (OSError, tf.errors.OpError) as error:
        sys.exit(f"error: {error}\n{cluster.RESTART}")


def main(argv: list[str]) -> None:
    """Runs a worker, or starts several."""
    if len(argv) > 2:
        raise app.UsageError(f"unexpected argument {argv[2]!r}")
    text = read_text(Path(argv[1] if argv[1:] else __file__), ENCODING.value).encode()
    cluster.launch(functools.partial(work, text), LOCAL_WORKERS.value)


if __name__ == "__main__":
    app.run(main)
