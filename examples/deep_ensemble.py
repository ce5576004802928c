"""Trains an ensemble of networks as one `tf.vectorized_map`, and plots how far they disagree.

`snt.transform` makes the network a pure function of its weights, so the members are just a leading
axis of those. They agree where there are data, and part ways elsewhere.
"""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from absl import app, flags

import sestet as snt
from common import curves

OUTPUT = flags.DEFINE_string("output", "runs/deep_ensemble", "Folder for the plot.")
MEMBERS = flags.DEFINE_integer("members", 16, "Networks in the ensemble.", lower_bound=2)
STEPS = flags.DEFINE_integer("steps", 2000, "Training steps.", lower_bound=1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the data and the weights.", lower_bound=0)

Params = dict[str, tf.Tensor]


@snt.transform
def network(x: tf.Tensor) -> tf.Tensor:
    """One member. Biases that start apart put its bends in other places than the others'."""
    starts = {"b": tf.random_normal_initializer(stddev=0.5)}
    return snt.nets.MLP([32, 32, 1], activation=tf.nn.silu, initializers=starts)(x)


def predict(params: Params, x: tf.Tensor) -> tf.Tensor:
    """The outputs of all members, with the shape `[members, examples, 1]`."""
    return tf.vectorized_map(lambda own: network.apply(own, {}, None, x)[0], params)


def train(x: np.ndarray, y: np.ndarray) -> Params:
    """The members' weights. The loss is a sum over them, so each learns on its own."""
    seeds = MEMBERS.value * SEED.value + tf.range(MEMBERS.value)
    start = tf.vectorized_map(lambda seed: network.init(seed, x)[0], seeds)
    params = {path: tf.Variable(value) for path, value in start.items()}
    schedule = tf.keras.optimizers.schedules.CosineDecay(0.02, STEPS.value, alpha=0.05)
    optimizer = tf.keras.optimizers.Adam(schedule)

    @tf.function
    def step() -> tf.Tensor:
        with tf.GradientTape() as tape:
            losses = tf.reduce_mean((predict(params, x) - y) ** 2, axis=[1, 2])
        gradients = tape.gradient(losses, params)
        optimizer.apply_gradients((gradients[path], params[path]) for path in params)
        return tf.reduce_mean(losses)

    curves.take_steps(step, STEPS.value)
    return params


def main(argv: list[str]) -> None:
    """Runs the demo."""
    path = curves.start(argv, OUTPUT.value)
    x, y = curves.observations(SEED.value)
    members = predict(train(x, y), curves.GRID[:, None])[..., 0]
    curves.report(x, y, members.numpy(), "Regression by a deep ensemble", path)


if __name__ == "__main__":
    app.run(main)
