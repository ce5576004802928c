"""A curve to fit, with gaps in the data, and a plot of how unsure a model is about it."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
import tqdm
from absl import app, logging

from . import extras

NOISE = 0.1  # The standard deviation of the observations.
SPANS = [(-2.0, -0.5), (0.5, 2.0)]  # Where there are any.
POINTS_PER_SPAN = 100
GRID = np.linspace(-5, 5, 201, dtype=np.float32)


def truth(x: np.ndarray) -> np.ndarray:
    """The curve to be found."""
    return np.sin(2 * x) + 0.2 * x


def observations(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy points of the curve, as two columns."""
    generator = np.random.default_rng(seed)
    x = np.concatenate([generator.uniform(*span, (POINTS_PER_SPAN, 1)) for span in SPANS])
    y = truth(x) + generator.normal(0, NOISE, x.shape)
    return x.astype(np.float32), y.astype(np.float32)


def start(argv: list[str], folder: str) -> Path:
    """Finds what would fail after the training, before it. Returns the path for the plot."""
    if len(argv) > 1:
        raise app.UsageError(f"unexpected argument {argv[1]!r}")
    logging.set_verbosity(logging.WARNING)
    extras.require("matplotlib")
    path = Path(folder).expanduser() / "uncertainty.png"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: {error}")
    return path


def take_steps(step: Callable[[], tf.Tensor], count: int) -> None:
    """Calls `step`, and shows the loss that it returns."""
    with tqdm.trange(count, desc="training", unit="step") as bar:
        for _ in bar:
            bar.set_postfix(loss=f"{float(step()):.3f}", refresh=False)


def report(x: np.ndarray, y: np.ndarray, curves: np.ndarray, title: str, path: Path) -> None:
    """Draws the data, a few of a model's curves over `GRID`, and the band that holds 95% of all."""
    figure = extras.require("matplotlib.figure").Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    low, high = np.percentile(curves, [2.5, 97.5], axis=0)
    axes.fill_between(GRID, low, high, alpha=0.2, linewidth=0, label="95% of the curves")
    axes.plot(GRID, curves[:8].T, color="C0", alpha=0.3, linewidth=0.7)
    axes.plot(GRID, curves.mean(0), color="C0", label="their mean")
    axes.plot(GRID, truth(GRID), "--", color="C1", label="true curve")
    axes.scatter(x, y, s=6, color="black", zorder=3, label="observations")
    axes.set(xlabel="x", ylabel="y", xlim=GRID[[0, -1]], title=title)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)

    near = np.any([(first <= GRID) & (last >= GRID) for first, last in SPANS], axis=0)
    error, spread = curves.mean(0) - truth(GRID), curves.std(0)
    print(f"plot: {path}")
    print(f"error near the data: {np.sqrt(np.mean(error[near] ** 2)):.3f}")
    print(f"uncertainty near the data: {spread[near].mean():.3f}")
    print(f"uncertainty far from it: {spread[abs(GRID) > 4].mean():.3f}")
