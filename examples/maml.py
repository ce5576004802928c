"""Meta-learns a network that fits a new sine wave from ten points, and plots how it adapts.

This is MAML (Finn, Abbeel and Levine, 2017). `snt.call_with` runs the network on adapted weights,
which are tensors, so the outer gradient flows back through the inner gradient step.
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

OUTPUT = flags.DEFINE_string("output", "runs/maml", "Folder for the plot.")
STEPS = flags.DEFINE_integer("steps", 10000, "Steps of meta-training.", lower_bound=1)
TASKS = flags.DEFINE_integer("tasks", 16, "Sine waves in a step.", lower_bound=1)
SHOTS = flags.DEFINE_integer("shots", 10, "Points to adapt to.", lower_bound=1)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 3e-3, "Adam's first step size.", lower_bound=0)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the weights and the waves.", lower_bound=0)

INNER_RATE = 0.01
TEST_STEPS = (0, 1, 10)
GRID = np.linspace(-5, 5, 100, dtype=np.float32)[:, np.newaxis]

Weights = dict[str, tf.Tensor]


def sample_waves(generator: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
    """Returns some points `x, y` of each of `count` waves, and its values on the grid."""
    amplitude = generator.uniform(0.1, 5, (count, 1, 1))
    phase = generator.uniform(0, np.pi, (count, 1, 1))
    x = generator.uniform(-5, 5, (count, SHOTS.value, 1))
    arrays = x, amplitude * np.sin(x + phase), amplitude * np.sin(GRID + phase)
    return tuple(array.astype(np.float32) for array in arrays)


def adapt(model: snt.AbstractModule, weights: Weights, x: tf.Tensor, y: tf.Tensor) -> Weights:
    """Takes one gradient step on the points, and leaves the model's variables as they are."""
    with tf.GradientTape() as tape:
        tape.watch(weights)
        loss = tf.reduce_mean(tf.square(snt.call_with(model, weights, x) - y))
    gradients = tape.gradient(loss, weights)
    return {name: weight - INNER_RATE * gradients[name] for name, weight in weights.items()}


def meta_train(model: snt.AbstractModule, generator: np.random.Generator) -> None:
    """Trains the model's weights to do well after one step of `adapt`."""
    variables = snt.get_normalized_variable_map(model)
    schedule = tf.keras.optimizers.schedules.CosineDecay(LEARNING_RATE.value, STEPS.value)
    optimizer = tf.keras.optimizers.Adam(schedule)

    def loss_and_gradients(wave: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, Weights]:
        x, y, truth = wave
        with tf.GradientTape() as tape:
            adapted = adapt(model, variables, x, y)
            loss = tf.reduce_mean(tf.square(snt.call_with(model, adapted, GRID) - truth))
        return loss, tape.gradient(loss, variables)

    @tf.function
    def step(waves: tuple[tf.Tensor, ...]) -> tf.Tensor:
        losses, gradients = tf.vectorized_map(loss_and_gradients, waves)
        means = [tf.reduce_mean(gradients[name], axis=0) for name in variables]
        optimizer.apply_gradients(zip(means, variables.values(), strict=True))
        return tf.reduce_mean(losses)

    with tqdm.trange(STEPS.value, desc="meta-training", unit="step", mininterval=0.5) as bar:
        for _ in bar:
            loss = step(sample_waves(generator, TASKS.value))
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)


def predictions(model: snt.AbstractModule, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """The curves on the grid, for each wave and after each number of steps in `TEST_STEPS`."""

    @tf.function
    def curves(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        history = [snt.get_normalized_variable_map(model)]
        for _ in range(max(TEST_STEPS)):
            history.append(adapt(model, history[-1], x, y))
        return tf.stack([snt.call_with(model, history[steps], GRID) for steps in TEST_STEPS])

    return np.stack([curves(x, y) for x, y in zip(xs, ys, strict=True)])


def plot(waves: tuple[np.ndarray, ...], curves: np.ndarray, path: Path) -> None:
    """Draws the first three waves, with the network's curves as it adapts to them."""
    figure = extras.require("matplotlib.figure").Figure(figsize=(10, 3.2), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    styles = [("0.55", ":"), ("tab:orange", "--"), ("tab:blue", "-")]
    for axes, x, y, truth, stages in zip(panels, *waves, curves, strict=False):
        axes.plot(GRID, truth, color="0.85", linewidth=5, label="true wave")
        for steps, curve, (color, line) in zip(TEST_STEPS, stages, styles, strict=True):
            label = f"after {steps} step{'s' * (steps > 1)}" if steps else "before adapting"
            axes.plot(GRID, curve, color=color, linestyle=line, label=label)
        axes.plot(x, y, "o", color="black", markersize=4, label="points seen")
        axes.set_xlabel("x")
    panels[0].set_ylabel("y")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(path, dpi=100)


def main(argv: list[str]) -> None:
    """Meta-trains, then tests on 100 new waves."""
    if len(argv) > 1:
        raise app.UsageError(f"unexpected argument {argv[1]!r}")
    logging.set_verbosity(logging.WARNING)
    extras.require("matplotlib")  # Say so now, not after training.
    output = Path(OUTPUT.value).expanduser()
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: {error}")
    tf.random.set_seed(SEED.value)
    generator = np.random.default_rng(SEED.value)
    xs, ys, truths = waves = sample_waves(generator, 100)

    model = snt.nets.MLP([40, 40, 1])
    model(GRID)
    meta_train(model, generator)

    curves = predictions(model, xs, ys)
    plot(waves, curves, output / "adaptation.png")
    print(f"plot: {output / 'adaptation.png'}")
    errors = np.mean(np.square(curves - truths[:, np.newaxis]), axis=(0, 2, 3))
    for steps, mean_error in zip(TEST_STEPS, errors, strict=True):
        print(f"squared error at step {steps}: {mean_error:.3f}")


if __name__ == "__main__":
    app.run(main)
