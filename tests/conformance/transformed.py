"""An entry that is constructed inside a transform, against its plain eager call."""

import re

import numpy as np
import tensorflow as tf

import sestet as snt
from tests.conformance import results
from tests.conformance.results import Result, arrays, assert_same, reference, tensors


def _step(call, inputs, weights):
    """The outputs of `call`, all else that it returns, and the gradients."""
    sources = {**results.float_inputs(inputs), **weights}
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs, rest = call(inputs)
        loss = results.loss(outputs)
    return outputs, rest, results.dense(sources, tape.gradient(loss, list(sources.values())))


def _inner_names(entry, variables, scope):
    """What `entry.by_name` would give for these variables, had they been made outside `scope`."""
    named = entry.by_name(variables).items()
    return {re.sub(rf"(?<!\w){scope}/", "", name): variable for name, variable in named}


def _start(entry):
    module = results.connected(entry)
    return arrays(entry.by_name(module.variables)), entry.by_name(module.trainable_variables)


def transform(entry):
    def pure(inputs):
        return entry.outputs(entry.make(), inputs)

    start, trainable = _start(entry)
    twin, model, inputs = snt.Module(pure), snt.transform(pure), tensors(entry.example())
    twin(inputs)
    names = {id(v): name for name, v in _inner_names(entry, twin.variables, "pure").items()}
    names = {key: names[id(v)] for key, v in snt.variables_by_path(twin).items()}
    params, state = (
        {key: tf.constant(start[names[key]]) for key in each} for each in model.init(0, inputs)
    )
    values = {names[key]: value for key, value in {**params, **state}.items()}
    weights = {name: values[name] for name in trainable}
    outputs, moved, gradients = _step(lambda x: model.apply(params, state, 0, x), inputs, weights)
    values.update({names[key]: value for key, value in moved.items()})
    assert_same(entry, arrays(Result(outputs, gradients, values)), reference(entry))


def layer_stack(entry):
    """The last of three layers, in a traced loop. The others must not be noticed."""
    (start, trainable), expected = _start(entry), reference(entry)

    def make_layer():
        module = entry.make()
        return lambda _, inputs: entry.outputs(module, inputs)

    stack, inputs = snt.LayerStack(make_layer, 3, name="stack"), tensors(entry.example())
    zeros = [np.zeros_like(each) for each in expected.outputs]
    snt.build(stack, zeros, inputs)
    stacked = _inner_names(entry, stack.variables, "stack")
    stacked = {re.sub("^layer/", "", name): variable for name, variable in stacked.items()}
    for name, variable in stacked.items():
        variable.assign(np.stack([start[name], np.ones_like(start[name]), start[name]]))
    weights = {name: stacked[name] for name in trainable}
    outputs, _, gradients = tf.function(_step)(lambda x: (stack(zeros, x), ()), inputs, weights)
    gradients.update({name: gradients[name][-1] for name in weights})
    after = {name: variable[-1] for name, variable in stacked.items()}
    assert_same(entry, arrays(Result(outputs, gradients, after)), expected)
