"""Ways to wrap a call that must change nothing about it. They can be stacked.

Each takes a `Wrapped` and returns another call: a function from the inputs to a list of tensors.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

import sestet as snt


class Wrapped(NamedTuple):
    call: Callable
    module: snt.AbstractModule  # It has been called.
    like: list  # Arrays with the shapes and types of the outputs.
    example: list  # Inputs for a first call, after which the weights are set again.


def vectorized_map(wrapped):
    """The first of two examples. The second has its batch in reverse, and must not be noticed."""

    def call(inputs):
        def with_another(x):
            return tf.stack([x, tf.reverse(x, [0])])

        both = tf.vectorized_map(wrapped.call, tf.nest.map_structure(with_another, inputs))
        return [each[0] for each in both]

    return call


def remat(wrapped):
    return snt.remat(wrapped.call)


def _as_tensor(getter, *args, **kwargs):
    return tf.identity(tf.convert_to_tensor(getter(*args, **kwargs)))


def use_getter(wrapped):
    """A Keras layer's weights are out of a getter's reach, and must not be selected."""
    getter = {snt.AbstractModule: _as_tensor} if keras_layers(wrapped.module) else _as_tensor

    def call(inputs):
        with snt.use_getter(getter):
            return wrapped.call(inputs)

    return call


def call_with(wrapped):
    """Each whole, trainable variable of a Sestet module is replaced with its own value."""
    holder = snt.Module(lambda inputs: wrapped.call(inputs), name="holder")
    holder.module = wrapped.module
    holder(wrapped.example)
    foreign = tf.nest.flatten([layer.weights for layer in keras_layers(wrapped.module)])
    weights = {
        path: variable
        for path, variable in snt.variables_by_path(holder).items()
        if variable.trainable
        and "/part_" not in path
        and not any(variable is each.value for each in foreign)
    }

    def call(inputs):
        return snt.call_with(holder, {path: tf.identity(v) for path, v in weights.items()}, inputs)

    return call


def adapt_unchanged(module, reads):
    """An adapted copy whose getter changes no value, and adds the names that it sees to `reads`."""

    def getter(get, name, **kwargs):
        # `BatchNormLSTM` has statistics for each step, and an eager call reads those of one.
        if not name.endswith(("/moving_mean", "/moving_variance")):
            reads.add(name)
        weight = get(name, **kwargs)
        # LoRA's weight stays lazy: computed in full, it would draw another dropout mask.
        return tf.identity(weight) if isinstance(weight, tf.Variable) else weight

    return snt.adapt(module, {snt.AbstractModule: getter})


def adapt(wrapped):
    """The call is copied with a module around it, whose own weight gives any call one to adapt."""

    def build(inputs):
        tf.compat.v1.get_variable("spare", [], trainable=False)
        return wrapped.call(inputs)

    holder, reads = snt.Module(build, name="holder"), set()
    holder(wrapped.example)
    adapted = adapt_unchanged(holder, reads)
    selected = set(reads)
    reads.clear()

    def call(inputs):
        outputs = adapted(inputs)
        assert reads >= selected, f"The original ran, and not the copy: {selected - reads}"
        return outputs

    return call


def _going_on(call, module, /, *args, **kwargs):
    return call(*args, **kwargs)


def intercept(wrapped):
    def call(inputs):
        with snt.intercept(_going_on):
            return wrapped.call(inputs)

    return call


def keras_layers(module):
    return [each for each in vars(module).values() if isinstance(each, tf.keras.layers.Layer)]


def inner_function(wrapped):
    return tf.function(lambda inputs: wrapped.call(inputs))


def while_loop(wrapped):
    @tf.function
    def call(inputs):
        one_step = tf.nest.map_structure(lambda x: x[None], inputs)
        types = [tf.as_dtype(each.dtype) for each in wrapped.like]
        return [each[0] for each in tf.map_fn(wrapped.call, one_step, fn_output_signature=types)]

    return call


def cond(wrapped):
    @tf.function
    def call(inputs, taken):
        zeros = [tf.zeros_like(each) for each in wrapped.like]
        return tf.cond(taken, lambda: wrapped.call(inputs), lambda: zeros)

    return lambda inputs: call(inputs, tf.constant(True))


STACKABLE = [
    *(vectorized_map, remat, use_getter, call_with, intercept, adapt),
    *(inner_function, while_loop, cond),
]
