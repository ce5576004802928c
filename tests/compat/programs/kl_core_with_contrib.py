"""`tf.distributions` and `tf.contrib.distributions` were one family of classes."""

import tensorflow as tf

a, b = tf.distributions.Normal(0.0, 1.0), tf.contrib.distributions.Normal(1.0, 1.0)
with tf.Session() as session:
    assert session.run(tf.contrib.distributions.kl_divergence(a, b)) == 0.5
