"""Checks that an installed copy of Sestet is whole and trains a model."""

import sys
from pathlib import Path

import tensorflow as tf

import sestet as snt

package = Path(snt.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
assert (package / "py.typed").exists(), "the wheel is not marked as typed"

tf.random.set_seed(0)
inputs = tf.random.normal([64, 2])
targets = inputs[:, :1] * inputs[:, 1:]
model = snt.nets.MLP([32, 1])
losses = []
for _ in range(200):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(inputs) - targets))
    variables = model.trainable_variables
    for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
        variable.assign_sub(0.1 * gradient)
    losses.append(float(loss))

print(f"loss: {losses[0]:.3f} to {losses[-1]:.3f}")
assert losses[-1] < losses[0] / 5, "the model did not learn"
