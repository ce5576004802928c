"""Libraries such as tensorflow_gan name tf.estimator as they are imported, and use none."""

import tensorflow as tf


class Hook(tf.estimator.SessionRunHook):
    pass


MODE = tf.estimator.ModeKeys.TRAIN

from tensorflow.compat.v1 import estimator  # noqa: E402

assert estimator.ModeKeys.TRAIN == MODE
