"""Trains a small convolutional classifier in a graph and a session.

One network is connected twice over the same weights: with dropout for training, and without for
testing. The data is scikit-learn's bundled digits, or with --data, any set in MNIST's format.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
import tqdm
from absl import app, flags, logging

import sestet as snt
from common import idx

DATA = flags.DEFINE_string("data", None, "Folder of MNIST-format IDX files, gzipped or not.")
OUTPUT = flags.DEFINE_string("output", "runs/classifier", "Folder for the checkpoint.")
STEPS = flags.DEFINE_integer("steps", None, "Default: 6 epochs, and 1000 or more.", lower_bound=1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 128, "Images in a step.", lower_bound=1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 3e-3, "Adam's first step size.", lower_bound=0)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights, dropout and batches.", lower_bound=0)

tf1 = tf.compat.v1


class Classifier(snt.AbstractModule):
    """Two convolutions, a spectrally normalised hidden layer and a linear read-out."""

    def __init__(self, num_classes: int, name: str = "classifier") -> None:
        super().__init__(name=name)
        self._num_classes = num_classes

    def _build(self, images: tf.Tensor, is_training: bool) -> tf.Tensor:
        features = images[..., tf.newaxis]
        for channels in (32, 64):
            features = snt.Conv2D(channels, kernel_shape=3)(features)
            features = tf.nn.relu(tf.nn.max_pool2d(features, 2, strides=2, padding="SAME"))
        features = snt.BatchFlatten()(features)

        hidden = snt.wrap_with_spectral_norm(snt.Linear)(128, name="hidden")
        features = tf.nn.relu(hidden(features))
        if is_training:
            features = tf.nn.dropout(features, rate=0.3)
        return snt.Linear(self._num_classes, name="logits")(features)


def shuffled_batches(count: int, batch_size: int, seed: int) -> Iterator[np.ndarray]:
    """Yields the indices of one batch after another, in a new order each epoch."""
    generator = np.random.default_rng(seed)
    while True:
        yield from np.array_split(generator.permutation(count), max(count // batch_size, 1))


def train_and_test(train: idx.Split, test: idx.Split, checkpoint: Path) -> float:
    """Builds the model in the default graph, trains and saves it, and returns its test accuracy."""
    (train_images, train_labels), (test_images, test_labels) = train, test
    steps = STEPS.value or max(6 * len(train_images) // BATCH_SIZE.value, 1000)
    tf1.set_random_seed(SEED.value)

    images = tf1.placeholder(tf.float32, [None, *train_images.shape[1:]], name="images")
    labels = tf1.placeholder(tf.int32, [None], name="labels")
    scaled = (images - train_images.mean()) / (train_images.std(dtype=np.float32) or 1.0)

    model = Classifier(num_classes=int(train_labels.max()) + 1)
    train_logits = model(scaled, is_training=True)
    predictions = tf.argmax(model(scaled, is_training=False), axis=1)
    print(snt.format_variables(model.get_all_variables(tf1.GraphKeys.GLOBAL_VARIABLES)), flush=True)

    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, train_logits))
    step = tf1.train.create_global_step()
    learning_rate = LEARNING_RATE.value * (1 - tf.cast(step, tf.float32) / steps)
    train_op = tf1.train.AdamOptimizer(learning_rate).minimize(loss, global_step=step)
    saver = snt.get_saver(model)

    with tf1.Session() as session:
        session.run(tf1.global_variables_initializer())
        batches = shuffled_batches(len(train_images), BATCH_SIZE.value, SEED.value)
        with tqdm.trange(steps, desc="training", unit="step", mininterval=0.5) as bar:
            for _, batch in zip(bar, batches, strict=False):
                feeds = {images: train_images[batch], labels: train_labels[batch]}
                batch_loss, _ = session.run([loss, train_op], feeds)
                bar.set_postfix(loss=f"{batch_loss:.4f}", refresh=False)
        print(f"checkpoint: {saver.save(session, str(checkpoint), write_meta_graph=False)}")

        chunks = np.array_split(test_images, len(test_images) // 500 + 1)
        predicted = np.concatenate([session.run(predictions, {images: x}) for x in chunks])
    return float(np.mean(predicted == test_labels))


def main(argv: list[str]) -> None:
    """Runs the demo."""
    if len(argv) > 1:
        raise app.UsageError(f"unexpected argument {argv[1]!r}; pass a data folder with --data")
    logging.set_verbosity(logging.WARNING)
    output = Path(OUTPUT.value).expanduser()
    try:
        data = DATA.value
        train, test = (
            idx.load_digits() if data is None else idx.read_dataset(Path(data).expanduser())
        )
        output.mkdir(parents=True, exist_ok=True)
    except (idx.DataError, OSError) as error:
        sys.exit(f"error: {error}")
    with tf.Graph().as_default():
        accuracy = train_and_test(train, test, output / "model")
    print(f"test accuracy: {accuracy:.4f}")


if __name__ == "__main__":
    app.run(main)
