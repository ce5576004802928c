import sonnet as snt
import tensorflow as tf

x = tf.placeholder(tf.float32, [4, None])
assert snt.BatchFlatten()(x) is x
