"""Trains a network on the digits 0 to 4, adapts it to 5 to 9 with LoRA, and merges the result.

The adapted network shares the weights of the first one, and its five outputs stand for 5 to 9.
The data is scikit-learn's bundled digits.
"""

import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
import tqdm
from absl import app, flags, logging

import sestet as snt
from common import extras

OUTPUT = flags.DEFINE_string("output", "runs/lora", "Folder for the base and merged weights.")
STEPS = flags.DEFINE_integer("steps", 500, "Steps in each of the two trainings.", lower_bound=1)
RANK = flags.DEFINE_integer("rank", 4, "Rank of the trainable terms.", lower_bound=1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 64, "Images in a step.", lower_bound=1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 5e-3, "Adam's step size.", lower_bound=0)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights and batches.", lower_bound=0)

LAYERS = (256, 256, 5)

Split = tuple[np.ndarray, np.ndarray]


def load_digits(first: int) -> tuple[Split, Split]:
    """The five digits from `first` on, labelled 0 to 4, split three to one."""
    digits = extras.require("sklearn.datasets").load_digits()
    chosen = (first <= digits.target) & (digits.target < first + 5)
    images, labels = (digits.data[chosen] / 16).astype(np.float32), digits.target[chosen] - first
    held_out = np.arange(len(labels)) % 4 == 0
    return (images[~held_out], labels[~held_out]), (images[held_out], labels[held_out])


def fit(model: snt.AbstractModule, data: Split, title: str) -> None:
    """Trains whichever of the model's variables are trainable."""
    optimizer = tf.keras.optimizers.Adam(LEARNING_RATE.value)

    @tf.function
    def step(images: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(images))
            loss = tf.reduce_mean(losses)
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    (images, labels), generator = data, np.random.default_rng(SEED.value)
    for _ in tqdm.trange(STEPS.value, desc=title, unit="step", mininterval=0.5):
        batch = generator.integers(len(labels), size=BATCH_SIZE.value)
        step(images[batch], labels[batch])


def report(title: str, model: snt.AbstractModule, data: Split) -> None:
    """Prints the model's accuracy."""
    images, labels = data
    print(f"{title}: {np.mean(np.argmax(model(images), axis=1) == labels):.4f}", flush=True)


def main(argv: list[str]) -> None:
    """Trains, adapts and merges."""
    if len(argv) > 1:
        raise app.UsageError(f"unexpected argument {argv[1]!r}")
    logging.set_verbosity(logging.WARNING)
    output = Path(OUTPUT.value).expanduser()
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: {error}")
    tf.random.set_seed(SEED.value)
    (low_train, low_test), (high_train, high_test) = load_digits(0), load_digits(5)
    images, _ = high_test

    base = snt.nets.MLP(LAYERS)
    fit(base, low_train, "training")
    snt.save_weights(base, output / "base")

    adapted = snt.adapt(base, snt.custom_getters.lora(RANK.value))
    print(snt.summary(adapted, images))
    report("accuracy on 5 to 9 before adapting", adapted, high_test)
    fit(adapted, high_train, "adapting")
    report("accuracy on 5 to 9 after adapting", adapted, high_test)
    report("accuracy on 0 to 4 of the base, which has not changed", base, low_test)

    merged = snt.merged(adapted)
    snt.save_weights(merged, output / "merged")
    report("accuracy on 5 to 9 after merging", merged, high_test)
    change = np.abs(merged(images) - adapted(images)).max()
    print(f"largest change of a logit in merging: {change:.1e}")


if __name__ == "__main__":
    app.run(main)
