"""A module of your own, built from Sestet's."""

import tensorflow as tf

import sestet as snt


class Highway(snt.AbstractModule):
    """A layer whose learned gate mixes new features with its unchanged inputs."""

    def __init__(self, name: str = "highway") -> None:
        super().__init__(name=name)

    def _build(self, inputs: tf.Tensor) -> tf.Tensor:
        size = inputs.shape[-1]
        features = tf.tanh(snt.Linear(size, name="features")(inputs))
        gate = tf.sigmoid(snt.Linear(size, name="gate")(inputs))
        return gate * features + (1 - gate) * inputs
