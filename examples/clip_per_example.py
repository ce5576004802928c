"""Trains a classifier of digits with each example's gradient clipped on its own.

That bounds how much any one example can move the weights, and is the first half of differentially
private training. `--noise` adds the second; the program does not account for the privacy spent.
"""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
import tqdm
from absl import app, flags

import sestet as snt
from common import idx

STEPS = flags.DEFINE_integer("steps", 1000, "Training steps.", lower_bound=1)
CLIP = flags.DEFINE_float("clip", 1.0, "The longest gradient of one example.", lower_bound=1e-6)
NOISE = flags.DEFINE_float("noise", 0.0, "Noise on their sum, in units of --clip.", lower_bound=0)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights, batches and noise.", lower_bound=0)

BATCH_SIZE, LEARNING_RATE = 64, 1.0
Params = dict[str, tf.Tensor]


@snt.transform
def network(images: tf.Tensor) -> tf.Tensor:
    """Logits for images whose pixels run from 0 to 16."""
    return snt.nets.MLP([64, 10])(snt.BatchFlatten()(images) / 16)


def clipped_gradients(
    params: Params, images: tf.Tensor, labels: tf.Tensor, limit: float
) -> tuple[Params, tf.Tensor]:
    """Each example's gradient, at most `limit` long, and how long it was before."""

    def of_one(example: tuple[tf.Tensor, tf.Tensor]) -> tuple[Params, tf.Tensor]:
        image, label = example
        with tf.GradientTape() as tape:
            tape.watch(params)
            logits, _ = network.apply(params, {}, None, image[None])
            loss = -tf.reduce_sum(tf.one_hot(label, 10) * tf.nn.log_softmax(logits))
        gradients = tape.gradient(loss, params)
        length = tf.linalg.global_norm(list(gradients.values()))
        scale = limit / tf.maximum(length, limit)
        return {path: scale * gradient for path, gradient in gradients.items()}, length

    return tf.vectorized_map(of_one, (images, labels))


@tf.function
def step(params: Params, images: tf.Tensor, labels: tf.Tensor) -> tuple[Params, tf.Tensor]:
    """The next weights, and the share of the examples that were clipped."""
    gradients, lengths = clipped_gradients(params, images, labels, CLIP.value)

    def moved(path: str) -> tf.Tensor:
        noise = tf.random.normal(params[path].shape, stddev=NOISE.value * CLIP.value)
        total = tf.reduce_sum(gradients[path], 0) + noise
        return params[path] - LEARNING_RATE * total / BATCH_SIZE

    share = tf.reduce_mean(tf.cast(lengths > CLIP.value, tf.float32))
    return {path: moved(path) for path in params}, share


def main(argv: list[str]) -> None:
    """Runs the demo."""
    if len(argv) > 1:
        raise app.UsageError(f"unexpected argument {argv[1]!r}")
    tf.random.set_seed(SEED.value)
    generator = np.random.default_rng(SEED.value)
    (images, labels), (test_images, test_labels) = idx.load_digits()
    images = images.astype(np.float32)
    params, _ = network.init(SEED.value, images)
    with tqdm.trange(STEPS.value, desc="training", unit="step") as bar:
        for _ in bar:
            batch = generator.choice(len(labels), BATCH_SIZE, replace=False)
            params, share = step(params, images[batch], labels[batch])
            bar.set_postfix(clipped=f"{float(share):.0%}", refresh=False)
    logits, _ = network.apply(params, {}, None, test_images.astype(np.float32))
    print(f"test accuracy: {np.mean(np.argmax(logits, 1) == test_labels):.4f}")


if __name__ == "__main__":
    app.run(main)
