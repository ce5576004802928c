"""Fits a curve with a Bayesian network, and plots how unsure it is away from the data.

The network is an ordinary MLP. A custom getter turns each of its weights into a normal
distribution, so every call is another plausible curve.
"""

import os
import sys
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from absl import app, flags, logging

import sestet as snt
from common import extras
from sestet.custom_getters import bayes_by_backprop as bbb

OUTPUT = flags.DEFINE_string("output", "runs/bayes_regression", "Folder for the plot.")
STEPS = flags.DEFINE_integer("steps", 6000, "Training steps.", lower_bound=1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the data and the weights.", lower_bound=0)

NOISE = 0.1  # The standard deviation of the observations.
SPANS = [(-2.0, -0.5), (0.5, 2.0)]  # Where there are any.
POINTS_PER_SPAN = 100


def truth(x: np.ndarray) -> np.ndarray:
    """The curve to be found."""
    return np.sin(2 * x) + 0.2 * x


def posterior(getter: Any, name: str, **kwargs: Any) -> Any:
    """The standard posterior with little noise at first, so that the fit can get going."""

    def quiet_getter(name: str, **kwargs: Any) -> Any:
        if name.endswith("/posterior_scale"):
            kwargs["initializer"] = bbb.scale_variable_initializer(0.01)
        return getter(name, **kwargs)

    return bbb.diagonal_gaussian_posterior_builder(quiet_getter, name, **kwargs)


def kl_from_unit_normal(posterior: Any, prior: Any, sample: tf.Tensor) -> tf.Tensor:
    """The cost under a unit normal prior. The standard prior is too narrow for so small a net."""
    mean, stddev = posterior.mean(), posterior.stddev()
    return tf.reduce_sum((mean**2 + stddev**2 - 1) / 2 - tf.math.log(stddev))


def train(model: snt.AbstractModule, x: np.ndarray, y: np.ndarray) -> None:
    """Minimises the negative evidence lower bound, per observation."""
    schedule = tf.keras.optimizers.schedules.CosineDecay(0.02, STEPS.value, alpha=0.05)
    optimizer = tf.keras.optimizers.Adam(schedule)

    @tf.function
    def step() -> tf.Tensor:
        with tf.GradientTape() as tape:
            misfit = tf.reduce_mean(((model(x) - y) / NOISE) ** 2) / 2
            loss = misfit + bbb.get_total_kl_cost() / len(x)
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    with extras.require("tqdm").trange(STEPS.value, desc="training", unit="step") as bar:
        for _ in bar:
            bar.set_postfix(loss=f"{float(step()):.3f}", refresh=False)


def plot(x: np.ndarray, y: np.ndarray, grid: np.ndarray, curves: np.ndarray, path: Path) -> None:
    """Draws the data, a few of the curves, and the band that holds 95% of them."""
    figure = extras.require("matplotlib.figure").Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    low, high = np.percentile(curves, [2.5, 97.5], axis=0)
    axes.fill_between(grid, low, high, alpha=0.2, linewidth=0, label="95% of sampled curves")
    axes.plot(grid, curves[:8].T, color="C0", alpha=0.3, linewidth=0.7)
    axes.plot(grid, curves.mean(0), color="C0", label="their mean")
    axes.plot(grid, truth(grid), "--", color="C1", label="true curve")
    axes.scatter(x, y, s=6, color="black", zorder=3, label="observations")
    axes.set(xlabel="x", ylabel="y", xlim=grid[[0, -1]], title="Regression by Bayes by backprop")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)


def main(argv: list[str]) -> None:
    """Runs the demo."""
    if len(argv) > 1:
        raise app.UsageError(f"unexpected argument {argv[1]!r}")
    logging.set_verbosity(logging.WARNING)
    extras.require("matplotlib")  # Better to hear of it before training than after.
    path = Path(OUTPUT.value).expanduser() / "uncertainty.png"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: {error}")

    tf.random.set_seed(SEED.value)
    generator = np.random.default_rng(SEED.value)
    x = np.concatenate([generator.uniform(*span, (POINTS_PER_SPAN, 1)) for span in SPANS])
    y = truth(x) + generator.normal(0, NOISE, x.shape)
    x, y = x.astype(np.float32), y.astype(np.float32)

    getter = bbb.bayes_by_backprop_getter(posterior, kl_builder=kl_from_unit_normal)
    model = snt.nets.MLP([32, 32, 1], activation=tf.nn.relu, custom_getter=getter)
    train(model, x, y)

    grid = np.linspace(-5, 5, 201, dtype=np.float32)
    sample_curve = tf.function(lambda: model(grid[:, None])[:, 0])
    curves = np.stack([sample_curve() for _ in range(400)])
    plot(x, y, grid, curves, path)

    near = np.any([(start <= grid) & (grid <= end) for start, end in SPANS], axis=0)
    error, spread = curves.mean(0) - truth(grid), curves.std(0)
    print(f"plot: {path}")
    print(f"error near the data: {np.sqrt(np.mean(error[near] ** 2)):.3f}")
    print(f"uncertainty near the data: {spread[near].mean():.3f}")
    print(f"uncertainty far from it: {spread[abs(grid) > 4].mean():.3f}")


if __name__ == "__main__":
    app.run(main)
