"""Under eager execution, a module's variables and penalties are in the collections."""

import sonnet as snt
import tensorflow as tf

tf.enable_eager_execution()
layer = snt.Linear(2, initializers={"w": tf.ones_initializer()}, regularizers={"w": tf.reduce_sum})
layer(tf.ones([1, 3]))
assert len(tf.trainable_variables()) == 2
assert float(tf.losses.get_regularization_loss()) == 6
