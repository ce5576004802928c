"""Trains one classifier on several machines, under MultiWorkerMirroredStrategy.

Run it on each machine with that machine's TF_CONFIG, and an --output folder that all of them see.
--local_workers=2 does so on this machine, and with neither it trains alone. If a worker dies, run
the same command again: training goes on from the last checkpoint, with the same batches.

TensorFlow's servers listen on every interface and authenticate nobody, so use a trusted network.
"""

import os
import shutil
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags, logging

import sestet as snt
from common import cluster

LOCAL_WORKERS = flags.DEFINE_integer("local_workers", 0, "Workers to start here.", lower_bound=0)
OUTPUT = flags.DEFINE_string("output", "runs/distributed", "Folder for the checkpoints.")
STEPS = flags.DEFINE_integer("steps", 1000, "The step to stop at.", lower_bound=1)
SAVE_EVERY = flags.DEFINE_integer("save_every", 100, "Steps between checkpoints.", lower_bound=1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 120, "Points over all workers.", lower_bound=1)
BATCH_NORM = flags.DEFINE_bool("batch_norm", False, "Normalise each replica's share of a batch.")
LEARNING_RATE = flags.DEFINE_float("learning_rate", 0.05, "The step size.", lower_bound=0)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights and batches.", lower_bound=0)

ARMS = 3


class Classifier(snt.AbstractModule):
    """Spectrally normalised layers and a linear read-out. Nothing in it is about distribution."""

    def __init__(self, batch_norm: bool, name: str = "classifier") -> None:
        super().__init__(name=name)
        self._batch_norm = batch_norm

    def _build(self, features: tf.Tensor, is_training: bool) -> tf.Tensor:
        for index in range(2):
            hidden = snt.wrap_with_spectral_norm(snt.Linear)(32, name=f"hidden_{index}")
            features = hidden(features)
            if self._batch_norm:
                features = snt.BatchNormV2()(features, is_training)
            features = tf.nn.gelu(features)
        return snt.Linear(ARMS, name="logits")(features)


def spiral(count: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy points of a spiral, labelled by arm. A step has the same ones in every process."""
    generator = np.random.default_rng([SEED.value, step])
    labels, radii = generator.integers(ARMS, size=count), generator.uniform(1, 8, count)
    angles = 2 * np.pi * labels / ARMS + radii / 2 + generator.normal(0, 0.2, count)
    points = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1)
    return points.astype(np.float32), labels


class Trainer:
    """A model and its optimizer, mirrored on every replica."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        with strategy.scope():
            self._model = Classifier(BATCH_NORM.value)
            self.accuracy(*spiral(1, step=0))  # Makes the variables, from the chief's values.
            self._optimizer = keras.optimizers.SGD(LEARNING_RATE.value, momentum=0.9)
            self._optimizer.build(self._model.trainable_variables)
        self.step = tf.Variable(0, dtype=tf.int64)
        self.checkpoint = tf.train.Checkpoint(
            model=self._model, optimizer=self._optimizer, step=self.step
        )

    def restore(self, path: str | None) -> None:
        """Goes on from the checkpoint at `path`, if there is one."""
        if path:
            try:
                self.checkpoint.restore(path).expect_partial().assert_consumed()
            except (AssertionError, ValueError, tf.errors.OpError):
                sys.exit(f"error: {path} is damaged, or of another model; choose another --output")
            self._optimizer.learning_rate = LEARNING_RATE.value
        steps = self._strategy.gather(self._strategy.run(self._own_step), axis=0).numpy()
        if len(set(steps)) > 1:
            sys.exit(f"error: the replicas are at steps {steps}; all must see one --output folder")

    @tf.function
    def _own_step(self) -> tf.Tensor:
        return tf.reshape(self.step, [1])

    @tf.function
    def train_step(self, points: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Learns from a global batch, of which each replica takes its share. Returns the loss."""

        def on_replica() -> tf.Tensor:
            replica = tf.distribute.get_replica_context()
            share = slice(replica.replica_id_in_sync_group, None, replica.num_replicas_in_sync)
            with tf.GradientTape() as tape:
                logits = self._model(points[share], is_training=True)
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels[share], logits)
                loss = tf.reduce_sum(losses) / len(labels)  # The optimizer sums over replicas.
            variables = self._model.trainable_variables
            self._optimizer.apply(tape.gradient(loss, variables), variables)
            return loss

        self.step.assign_add(1)
        return self._strategy.reduce("SUM", self._strategy.run(on_replica), axis=None)

    @tf.function
    def accuracy(self, points: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """The share of `points` that the model labels rightly."""
        copies = self._strategy.run(lambda: self._model(points, is_training=False))
        logits = self._strategy.experimental_local_results(copies)[0]
        return tf.reduce_mean(tf.cast(tf.argmax(logits, axis=1) == labels, tf.float32))


def train(strategy: tf.distribute.MultiWorkerMirroredStrategy, output: Path) -> None:
    """Does one worker's part, from the last checkpoint in `output` to the last step."""
    is_chief, task = strategy.extended.should_checkpoint, strategy.cluster_resolver

    def report(line: str) -> None:
        if is_chief:
            print(line, flush=True)

    tf.random.set_seed(SEED.value)
    trainer = Trainer(strategy)
    trainer.restore(tf.train.latest_checkpoint(output))
    report(f"replicas: {strategy.num_replicas_in_sync}, starting after step {int(trainer.step)}")

    # Saving averages the moving statistics, so all workers must save. The chief's copy is kept.
    folder = output if is_chief else output / f"spare-{task.task_id}"
    manager = tf.train.CheckpointManager(trainer.checkpoint, folder, max_to_keep=2)
    for step in range(int(trainer.step) + 1, STEPS.value + 1):
        loss = trainer.train_step(*spiral(BATCH_SIZE.value, step))
        if step % SAVE_EVERY.value == 0 or step == STEPS.value:
            path = manager.save(step)
            report(f"step {step}: loss {loss:.4f}, saved {path}")
    if not is_chief:
        shutil.rmtree(folder, ignore_errors=True)
    accuracy = trainer.accuracy(*spiral(1000, step=0))
    report(f"test accuracy: {accuracy:.4f}")


def work(argv: list[str]) -> None:
    """Joins the cluster of TF_CONFIG, if there is one, and trains."""
    logging.set_verbosity(logging.ERROR)
    tf.get_logger().setLevel("ERROR")
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()  # Waits for the other workers.
    except (ValueError, TypeError, AttributeError, tf.errors.OpError) as error:
        sys.exit(f"error: cannot join the cluster in TF_CONFIG: {error}")
    if os.environ.get("TF_CONFIG", "{}") != "{}" and not strategy.cluster_resolver.cluster_spec():
        sys.exit('error: TF_CONFIG has no "cluster"; unset it to train alone')
    try:
        train(strategy, Path(OUTPUT.value).expanduser())
    except tf.errors.UnavailableError:
        sys.exit(f"error: another worker is gone. {cluster.RESTART}")


def main(argv: list[str]) -> None:
    """Runs a worker, or starts several."""
    if len(argv) > 1:
        raise app.UsageError(f"unexpected argument {argv[1]!r}")
    try:
        Path(OUTPUT.value).expanduser().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: {error}")
    cluster.launch(work, LOCAL_WORKERS.value)


if __name__ == "__main__":
    app.run(main)
