"""Inputs and small models for the tests of what default arguments give."""

import numpy as np
import tensorflow as tf

import sestet as snt

ONES = {"w": tf.ones_initializer()}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def filled(model, seed=0):
    """Stands for training: gives the floating-point variables fixed random values."""
    random = np.random.default_rng(seed)
    for path, each in sorted(snt.variables_by_path(model).items()):
        if each.dtype.is_floating:
            values = random.normal(scale=0.3, size=each.shape)
            each.assign(tf.cast(1 + values**2 if "variance" in path else values, each.dtype))
    return model


def text_model(kind=snt.nets.Llama, **options):
    model = kind(vocab_size=32, hidden_size=16, num_layers=1, num_heads=2, **options)
    model([[1]])
    return filled(model)
