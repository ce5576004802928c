"""Fits a curve with a Bayesian network, and plots how unsure it is away from the data.

The network is an ordinary MLP. A custom getter turns each of its weights into a normal
distribution, so every call is another plausible curve.
"""

import os
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from absl import app, flags

import sestet as snt
from common import curves
from sestet.custom_getters import bayes_by_backprop as bbb

OUTPUT = flags.DEFINE_string("output", "runs/bayes_regression", "Folder for the plot.")
STEPS = flags.DEFINE_integer("steps", 6000, "Training steps.", lower_bound=1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the data and the weights.", lower_bound=0)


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
            misfit = tf.reduce_mean(((model(x) - y) / curves.NOISE) ** 2) / 2
            loss = misfit + bbb.get_total_kl_cost() / len(x)
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    curves.take_steps(step, STEPS.value)


def main(argv: list[str]) -> None:
    """Runs the demo."""
    path = curves.start(argv, OUTPUT.value)
    tf.random.set_seed(SEED.value)
    x, y = curves.observations(SEED.value)
    getter = bbb.bayes_by_backprop_getter(posterior, kl_builder=kl_from_unit_normal)
    model = snt.nets.MLP([32, 32, 1], activation=tf.nn.relu, custom_getter=getter)
    train(model, x, y)

    sample_curve = tf.function(lambda: model(curves.GRID[:, None])[:, 0])
    samples = np.stack([sample_curve() for _ in range(400)])
    curves.report(x, y, samples, "Regression by Bayes by backprop", path)


if __name__ == "__main__":
    app.run(main)
