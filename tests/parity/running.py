"""Runs a case with seeded weights and inputs. Graph mode also runs on the old stack."""

import re
import zlib

import numpy as np
import tensorflow.compat.v1 as tf

from tests.parity.answers import COLLECTION, Answer

_INITIALIZATIONS = 40  # Enough draws to estimate the size of a small variable's initial value.


def run_case(case, mode):
    return _run_in_graph(case) if mode == "graph" else _run_without_session(case, mode)


def run_misuse(misuse):
    """Returns the exception that the snippet raises in a new graph, or None."""
    with tf.Graph().as_default():
        try:
            misuse.snippet()
        except Exception as error:
            return error
    return None


def _run_in_graph(case):
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        inputs = _input_tensors(case)
        with tf.variable_scope(case.name):
            made = case.make()
            outputs = case.call(made, *inputs)
        variables = sorted(tf.global_variables() + tf.local_variables(), key=lambda v: v.name)
        collected, owned = _describe(variables), _describe(_variables_of(made))
        if collected != owned:
            raise AssertionError(f"The graph has {collected}, but the modules list {owned}.")
        fetches = _measure(case, outputs, inputs, variables, tf.gradients)
        fetches.update(_collections(variables))
        initial_rms = _initial_rms(session, variables, _INITIALIZATIONS if case.gradients else 1)
        session.run(
            [v.initializer for v in variables],
            {v.initializer.inputs[1]: _seeded_value(v) for v in variables},
        )
        arrays = session.run(fetches)
        session.run(tf.get_collection(tf.GraphKeys.UPDATE_OPS))
        arrays.update(session.run(_state(variables)))
        return Answer(collected, initial_rms, arrays)


def _run_without_session(case, mode):
    inputs = _input_tensors(case)
    with tf.variable_scope(case.name):
        made = case.make()

    def step(*xs):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([x for x in xs if x.dtype.is_floating])
            outputs = case.call(made, *xs)

            def differentiate(loss, sources):
                with tape.stop_recording():
                    return tape.gradient(loss, sources)

            return _measure(case, outputs, xs, _variables_of(made), differentiate)

    if mode != "eager":
        step = tf.function(step, jit_compile=mode == "xla")
    step(*inputs)
    variables = _variables_of(made)
    for variable in variables:
        variable.assign(_seeded_value(variable))
    results = {**step(*inputs), **_state(variables)}
    return Answer(_describe(variables), {}, {key: x.numpy() for key, x in results.items()})


def _measure(case, outputs, inputs, variables, differentiate):
    """Names the outputs, and the gradients of a weighted sum of them."""
    outputs = [tf.convert_to_tensor(y) for y in tf.nest.flatten(outputs)]
    named = {f"output {i}": y for i, y in enumerate(outputs)}
    if case.gradients:
        loss = sum(_weighted_sum(y, i) for i, y in enumerate(outputs) if y.dtype.is_floating)
        sources = {f"input {i}": x for i, x in enumerate(inputs) if x.dtype.is_floating}
        sources.update((v.name, v) for v in variables if v.trainable)
        gradients = differentiate(loss, list(sources.values()))
        for (key, source), gradient in zip(sources.items(), gradients):
            dense = tf.zeros_like(source) if gradient is None else tf.convert_to_tensor(gradient)
            named[f"gradient {key}"] = dense
    return named


def _collections(variables):
    """Programs index the trainable variables by position, and add up the penalties."""
    names = [v.name for v in variables]
    found = {
        "trainable order": [names.index(v.name) for v in tf.trainable_variables()],
        "penalties": [
            tf.cast(tf.reduce_sum(x), tf.float32) for x in tf.losses.get_regularization_losses()
        ],
    }
    return {COLLECTION + key: tf.stack(values) for key, values in found.items() if values}


def _weighted_sum(tensor, phase):
    weights = tf.cos(tf.cast(tf.range(tf.size(tensor)) + phase, tf.float32))
    return tf.reduce_sum(tf.cast(tf.reshape(tensor, [-1]), tf.float32) * weights)


def _initial_rms(session, variables, draws):
    initialize, squares = tf.variables_initializer(variables), []
    for _ in range(draws):
        session.run(initialize)
        squares.append([np.mean(np.square(x, dtype=np.float64)) for x in session.run(variables)])
    return dict(zip((v.name for v in variables), np.sqrt(np.mean(squares, 0)).tolist()))


def _seeded(key, shape):
    generator = np.random.RandomState(zlib.crc32(key.encode()))
    return np.asarray(generator.normal(size=tuple(shape)), np.float32)


def _seeded_value(variable):
    shape, dtype = variable.shape.as_list(), variable.dtype.base_dtype
    if not dtype.is_floating:
        return np.ones(shape, dtype.as_numpy_dtype)
    value = _seeded(variable.name, shape) / np.sqrt(max(np.prod(shape[:-1]), 4))
    if re.search("variance|cluster_size", variable.name):  # These must be positive.
        value = np.abs(value) + 0.5
    return np.asarray(value, dtype.as_numpy_dtype)


def _input_tensors(case):
    return [
        tf.constant(_seeded(f"{case.name}/{i}", x) if isinstance(x, tuple) else x)
        for i, x in enumerate(case.inputs)
    ]


def _variables_of(made):
    modules = [module for module in tf.nest.flatten(made) if getattr(module, "is_connected", False)]
    found = {v.name: v for module in modules for v in module.variables}
    return [found[name] for name in sorted(found)]


def _describe(variables):
    return {
        v.name: [v.shape.as_list(), v.dtype.base_dtype.name, bool(v.trainable)] for v in variables
    }


def _state(variables):
    return {f"state {v.name}": v for v in variables if not v.trainable}
