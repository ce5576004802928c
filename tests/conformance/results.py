"""One training step of an entry, eagerly or in a graph, and how two of them are compared."""

import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


class Result(NamedTuple):
    outputs: list
    gradients: dict  # By variable name, or position among the inputs.
    variables: dict  # Their values after the step, by name.


def construct(entry):
    """A new module that has the names of the first of its kind."""
    v1.reset_default_graph()
    return entry.make()


def set_weights(entry, module):
    for variable, value in entry.weights(module):
        variable.assign(value)


def tensors(arrays):
    return tf.nest.map_structure(tf.constant, arrays)


def arrays(tensors):
    return tf.nest.map_structure(lambda tensor: tensor.numpy(), tensors)


def loss(outputs):
    return tf.add_n([tf.reduce_sum(tf.sin(y)) for y in outputs if y.dtype.is_floating])


def float_inputs(inputs):
    return {f"input {i}": x for i, x in enumerate(tf.nest.flatten(inputs)) if x.dtype.is_floating}


def sources(entry, module, inputs):
    return {**float_inputs(inputs), **entry.by_name(module.trainable_variables)}


def dense(sources, gradients):
    """Zeros stand for a missing gradient, as they do in TensorFlow's own loops and functions."""
    return {
        name: tf.zeros_like(source) if gradient is None else tf.convert_to_tensor(gradient)
        for (name, source), gradient in zip(sources.items(), gradients, strict=True)
    }


def step(entry, module, inputs, call=None):
    """Returns the outputs and the gradients, of `call` if one stands for the entry's own."""
    with tf.GradientTape() as tape:
        tape.watch(float_inputs(inputs))
        outputs = call(inputs) if call else entry.outputs(module, inputs)
        total = loss(outputs)
    targets = sources(entry, module, inputs)
    return outputs, dense(targets, tape.gradient(total, list(targets.values())))


def result_of(run, entry, module, batch_size=2):
    """Sets the weights of a connected module, and has `run` take a step from there."""
    set_weights(entry, module)
    outputs, gradients = run(tensors(entry.example(batch_size)))
    return Result(*arrays((outputs, gradients, entry.by_name(module.variables))))


def eagerly(entry, module, batch_size=2):
    return result_of(functools.partial(step, entry, module), entry, module, batch_size)


def connected(entry):
    """A new module after one eager call, with its weights set."""
    module = construct(entry)
    entry.outputs(module, tensors(entry.example()))
    set_weights(entry, module)
    return module


@functools.cache
def reference(entry):
    """The eager result, to which every mode is held."""
    return eagerly(entry, connected(entry))


def in_session(entry, batch_size):
    """The result in a new graph whose placeholders have this batch size."""
    with tf.Graph().as_default(), v1.Session() as session:
        module = entry.make()
        inputs = tf.nest.map_structure(
            lambda spec: v1.placeholder(spec.dtype, spec.shape), entry.specs(batch_size)
        )
        outputs = entry.outputs(module, inputs)
        targets = sources(entry, module, inputs)
        gradients = dense(targets, tf.gradients(loss(outputs), list(targets.values())))

        weights = entry.weights(module)
        starts = {variable.initializer.inputs[1]: value for variable, value in weights}
        session.run([v1.global_variables_initializer(), v1.tables_initializer()], starts)
        feeds = dict(zip(tf.nest.flatten(inputs), tf.nest.flatten(entry.example()), strict=True))
        updates = v1.get_collection(v1.GraphKeys.UPDATE_OPS)
        outputs, gradients, _ = session.run((outputs, gradients, updates), feeds)
        return Result(outputs, gradients, session.run(entry.by_name(module.variables)))


def assert_same(entry, actual, expected, slack=1):
    """Asserts that two nests of arrays have the same keys, shapes, types and values."""
    paths, found = (list(tf.__internal__.nest.yield_flat_paths(x)) for x in (expected, actual))
    assert found == paths, f"The names differ: {set(found) ^ set(paths)}"
    for path, got, want in zip(paths, *map(tf.nest.flatten, (actual, expected)), strict=True):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.shape, got.dtype) == (want.shape, want.dtype), path
        got, want = got.astype(float), want.astype(float)
        margin = slack * entry.tolerance * np.abs(want).max(initial=1)
        np.testing.assert_allclose(got, want, 0, margin, equal_nan=False, err_msg=str(path))


def export(entry, module, folder):
    """Writes a SavedModel whose `predict` takes the entry's inputs, at any batch size."""

    def predict(inputs):
        return entry.outputs(module, inputs)

    root = tf.Module()
    root.model = module
    root.predict = tf.function(predict, input_signature=[entry.specs(batch_size=None)])
    tf.saved_model.save(root, str(folder))
