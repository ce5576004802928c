"""Libraries such as tensorflow_gan name tf.estimator as they are imported, and use none."""

import tensorflow as tf


class Hook(tf.estimator.SessionRunHook):
    pass


MODE = tf.estimator.ModeKeys.TRAIN
