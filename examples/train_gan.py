"""Trains a GAN on scikit-learn's 8 by 8 digits, and draws what it has learned.

Spectral norm bounds how fast the critic's score can change with its input, which keeps the
generator's gradients useful. The loss is the hinge loss, and a step is one `tf.function`.
"""

import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
import tqdm
from absl import app, flags, logging

import sestet as snt
from common import extras

OUTPUT = flags.DEFINE_string("output", "runs/gan", "Folder for samples.png.")
STEPS = flags.DEFINE_integer("steps", 5000, "Training steps.", lower_bound=1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 64, "Images in a step.", lower_bound=1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 5e-3, "The critic's, at first.", lower_bound=0)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights, noise and batches.", lower_bound=0)

NOISE_SIZE = 16
GRID_SIDE = 8


class Generator(snt.AbstractModule):
    """Turns noise into 8 by 8 images, with pixels from -1 to 1."""

    def _build(self, noise: tf.Tensor) -> tf.Tensor:
        features = snt.nets.MLP([128, 4 * 4 * 32], activate_final=True)(noise)
        features = snt.BatchReshape([4, 4, 32])(features)
        return tf.tanh(snt.Conv2DTranspose(1, kernel_shape=4, stride=2)(features))


class Critic(snt.AbstractModule):
    """Scores images: high for those that look real."""

    def _build(self, images: tf.Tensor) -> tf.Tensor:
        conv, linear = map(snt.wrap_with_spectral_norm, [snt.Conv2D, snt.Linear])
        features = tf.nn.leaky_relu(conv(32, kernel_shape=4, stride=2)(images))
        features = tf.nn.leaky_relu(conv(64, kernel_shape=3, stride=2)(features))
        features = tf.nn.leaky_relu(linear(128)(snt.BatchFlatten()(features)))
        return linear(1)(features)


def noise(count: int) -> tf.Tensor:
    """Inputs for the generator."""
    return tf.random.normal([count, NOISE_SIZE])


def adam(learning_rate: float) -> keras.optimizers.Optimizer:
    """Adam without momentum, whose step size falls to zero over the run."""
    schedule = keras.optimizers.schedules.PolynomialDecay(learning_rate, STEPS.value, 0.0)
    return keras.optimizers.Adam(schedule, beta_1=0.0, beta_2=0.9)


def train(digits: np.ndarray) -> Generator:
    """Trains a generator against a critic."""
    generator, critic = Generator(), Critic()
    # A critic that learns faster keeps the generator from settling on a few digits.
    optimizers = [adam(LEARNING_RATE.value / 5), adam(LEARNING_RATE.value)]

    @tf.function
    def step(real: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape(persistent=True) as tape:
            fake = generator(noise(BATCH_SIZE.value))
            real_scores, fake_scores = tf.split(critic(tf.concat([real, fake], axis=0)), 2)
            losses = [
                -tf.reduce_mean(fake_scores),
                tf.reduce_mean(tf.nn.relu(1 - real_scores) + tf.nn.relu(1 + fake_scores)),
            ]
        for module, loss, optimizer in zip([generator, critic], losses, optimizers, strict=True):
            weights = list(module.trainable_variables)
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return losses

    batches = np.random.default_rng(SEED.value)
    with tqdm.trange(STEPS.value, desc="training", unit="step", mininterval=0.5) as bar:
        for _ in bar:
            generator_loss, critic_loss = step(batches.choice(digits, BATCH_SIZE.value))
            bar.set_postfix_str(
                f"generator={float(generator_loss):.3f}, critic={float(critic_loss):.3f}",
                refresh=False,
            )
    return generator


def tiled(images: np.ndarray) -> np.ndarray:
    """The first images as one square picture, with a blank pixel around each."""
    framed = np.pad(images[: GRID_SIDE**2, :, :, 0], [(0, 0), (1, 1), (1, 1)], constant_values=-1)
    return np.vstack([np.hstack(row) for row in np.split(framed, GRID_SIDE)])


def main(argv: list[str]) -> None:
    """Runs the example."""
    if len(argv) > 1:
        raise app.UsageError(f"unexpected argument {argv[1]!r}; choose a folder with --output")
    logging.set_verbosity(logging.WARNING)
    figure = extras.require("matplotlib.figure").Figure(figsize=(9, 4.8), layout="constrained")
    digits = extras.require("sklearn.datasets").load_digits().images
    digits = (digits[..., np.newaxis] / 8 - 1).astype(np.float32)
    path = Path(OUTPUT.value).expanduser() / "samples.png"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: {error}")

    tf.random.set_seed(SEED.value)
    samples = train(digits)(noise(len(digits))).numpy()

    panels = {"Real": digits, f"Generated, after {STEPS.value} steps": samples}
    for axes, (title, images) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.imshow(tiled(images), cmap="gray_r", vmin=-1, vmax=1)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path)
    print(f"samples: {path}")
    for name, statistic in [("mean", np.mean), ("spread", np.std)]:
        error = np.mean(np.abs(statistic(samples, axis=0) - statistic(digits, axis=0)))
        print(f"error in a pixel's {name}: {error:.3f}")


if __name__ == "__main__":
    app.run(main)
