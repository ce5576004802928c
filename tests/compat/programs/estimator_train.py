import sonnet as snt
import tensorflow as tf


def model_fn(features, mode):
    loss = tf.reduce_mean(snt.Linear(1)(features) ** 2)
    op = tf.train.AdamOptimizer().minimize(loss, tf.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=op)


tf.estimator.Estimator(model_fn).train(lambda: tf.ones([2, 3]), steps=2)
