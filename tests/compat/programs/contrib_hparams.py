import tensorflow as tf

h = tf.contrib.training.HParams(rate=0.1, depth=2)
assert h.parse("depth=3").depth == 3
