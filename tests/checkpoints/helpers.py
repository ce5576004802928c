import numpy as np
import tensorflow as tf

import sestet as snt

X = np.float32([[1, -2, 0.5], [0.25, 3, -1]])


def connected(module, inputs=X):
    module(inputs)
    return module


def filled(value, sizes=(4, 2)):
    """An MLP whose weights are all `value`."""
    start = tf.constant_initializer(value)
    return connected(snt.nets.MLP(sizes, initializers={"w": start, "b": start}))


def values(module):
    return {key: variable.numpy() for key, variable in snt.variables_by_path(module).items()}


def contents(module):
    """The different numbers in a module."""
    return {float(number) for array in values(module).values() for number in array.flat}


def randomised(module):
    for variable in module.variables:
        if variable.dtype.is_floating:
            variable.assign(np.random.uniform(0.5, 1, variable.shape))
    return module
