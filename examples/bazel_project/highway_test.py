"""Tests `Highway` in a graph and a session."""

import numpy as np
import tensorflow as tf

from highway import Highway

tf1 = tf.compat.v1


class HighwayTest(tf.test.TestCase):
    """Each test builds a graph of its own."""

    def test_matches_numpy(self):
        """The outputs follow the formula, with random values for all weights and biases."""
        rng = np.random.default_rng(0)
        x = rng.normal(size=(5, 3))
        w, gate_w = rng.normal(size=(2, 3, 3))
        b, gate_b = rng.normal(size=(2, 3))
        values = {"features/w": w, "features/b": b, "gate/w": gate_w, "gate/b": gate_b}

        with tf.Graph().as_default(), self.session() as session:
            inputs = tf1.placeholder(tf.float32, [None, 3])
            highway = Highway()
            outputs = highway(inputs)
            for variable in highway.get_variables():
                session.run(variable.assign(values[variable.op.name.removeprefix("highway/")]))
            actual = session.run(outputs, {inputs: x})

        gate = 1 / (1 + np.exp(-(x @ gate_w + gate_b)))
        self.assertAllClose(actual, gate * np.tanh(x @ w + b) + (1 - gate) * x, atol=1e-5)

    def test_connections_share_variables(self):
        """Connecting the module again adds no variables to the graph."""
        with tf.Graph().as_default():
            highway = Highway()
            highway(highway(tf1.placeholder(tf.float32, [None, 3])))
            self.assertLen(tf1.trainable_variables(), 4)


if __name__ == "__main__":
    tf.test.main()
