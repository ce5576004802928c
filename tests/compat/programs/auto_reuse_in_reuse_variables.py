"""A later call of a @reuse_variables method may open an AUTO_REUSE scope and make a variable."""

import sonnet as snt
import tensorflow as tf


class Heads(snt.AbstractModule):
    @snt.reuse_variables
    def gain(self, which):
        with tf.variable_scope(which, reuse=tf.AUTO_REUSE):
            return tf.get_variable("g", [])

    def _build(self, x):
        return x * self.gain("left") + self.gain("right")


Heads()(tf.ones([2]))
assert [v.op.name for v in tf.global_variables()] == ["heads/left/g", "heads/right/g"]
