"""Objects with the same variable scope share through reuse_variables."""

import sonnet as snt
import tensorflow as tf


class Holder:
    def __init__(self):
        with tf.variable_scope("held") as self.variable_scope:
            pass

    @snt.reuse_variables
    def gain(self):
        return tf.get_variable("gain", [2])


assert Holder().gain() is Holder().gain()
