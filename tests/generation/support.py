"""Small language models whose right answers are easy to work out."""

import numpy as np
import tensorflow as tf

import sestet as snt


class Bigram(snt.AbstractModule):
    """Looks up the logits that follow each token. A new table needs no new compilation."""

    max_positions = None

    def __init__(self, logits):
        super().__init__()
        self.logits, self.vocab_size = tf.Variable(np.float32(logits)), len(logits)

    def _build(self, ids):
        return tf.gather(self.logits, ids)


def counter(size=5):
    return Bigram(np.roll(np.eye(size), 1, 1))


def one_at_a_time(model, ids, n):
    for _ in range(n):
        ids = np.concatenate([ids, np.argmax(model(np.int32(ids))[:, -1:], -1)], 1)
    return ids[:, -n:]


def lively(model):
    """`model`, with weights so large that each token depends on all those before it."""
    model([[1]])
    for i, variable in enumerate(model.variables):
        variable.assign(np.random.default_rng(i).normal(size=variable.shape))
    return model
