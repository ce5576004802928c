"""A discrete distribution has both parameters, whichever one it was given."""

import tensorflow as tf
import tensorflow_probability as tfp

a = tfp.distributions.Categorical(logits=tf.zeros([2, 3]))
b = tfp.distributions.OneHotCategorical(probs=tf.ones([2, 4]) / 4)
assert a.probs is not None
assert b.logits is not None
