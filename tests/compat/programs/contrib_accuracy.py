import tensorflow as tf

accuracy = tf.contrib.metrics.accuracy(tf.constant([1, 2, 3, 4]), tf.constant([1, 2, 0, 4]))
assert tf.Session().run(accuracy) == 0.75
