"""The second axis: an entry under a wrapper, or differentiated in another way, against its call."""

import functools
import pickle
import pickletools
import re
import tempfile

import numpy as np
import tensorflow as tf

import sestet as snt
from tests.conformance import adapted, results, transformed, wrappers
from tests.conformance.results import Result, arrays, assert_same, reference, tensors


def under(stack, entry):
    """The entry under `stack`, whose first wrapper is the innermost."""
    module, expected = results.connected(entry), reference(entry)
    call = functools.partial(entry.outputs, module)
    for wrap in stack:
        call = wrap(wrappers.Wrapped(call, module, expected.outputs, tensors(entry.example())))
    step = functools.partial(results.step, entry, module, call=call)
    assert_same(entry, results.result_of(step, entry, module), expected)


def jacobian(entry):
    module = results.connected(entry)

    def step(inputs):
        with tf.GradientTape() as tape:
            tape.watch(results.float_inputs(inputs))
            outputs = entry.outputs(module, inputs)
            losses = results.loss(outputs) * [0.0, 1.0]
        sources = results.sources(entry, module, inputs)
        rows = tape.jacobian(losses, list(sources.values()))
        return outputs, results.dense(sources, [None if x is None else x[1] - x[0] for x in rows])

    assert_same(entry, results.result_of(step, entry, module), reference(entry))


def _directions(sources):
    rng = np.random.default_rng(0)
    return [tf.constant(rng.uniform(-1, 1, x.shape), x.dtype) for x in sources.values()]


def forward_mode(entry):
    module, inputs, expected = results.connected(entry), tensors(entry.example()), reference(entry)
    sources = results.sources(entry, module, inputs)
    directions = _directions(sources)
    with tf.autodiff.ForwardAccumulator(list(sources.values()), directions) as accumulator:
        outputs = entry.outputs(module, inputs)
        loss = results.loss(outputs)
    terms = [expected.gradients[name] * x for name, x in zip(sources, directions, strict=True)]
    size = 1 + sum(np.abs(each).sum() for each in terms)
    slope = accumulator.jvp(loss, unconnected_gradients="zero") / size
    found = arrays((outputs, slope, entry.by_name(module.variables)))
    wanted = np.float32(sum(np.sum(each) for each in terms) / size)
    assert_same(entry, found, (expected.outputs, wanted, expected.variables))


def second_derivatives(entry):
    """The Hessian times a vector: traced against eager, and that against numeric differences."""
    module, inputs = results.connected(entry), tensors(entry.example())
    sources = results.sources(entry, module, inputs)
    directions, start = _directions(sources), [tf.identity(x) for x in sources.values()]

    def step(inputs):
        with tf.GradientTape() as tape:
            tape.watch(results.float_inputs(inputs))
            outputs, gradients = results.step(entry, module, inputs)
            pairs = zip(gradients.values(), directions, strict=True)
            slope = tf.add_n([tf.reduce_sum(gradient * x) for gradient, x in pairs])
        sources = results.sources(entry, module, inputs)
        return outputs, results.dense(sources, tape.gradient(slope, list(sources.values())))

    def gradients_at(distance):
        results.set_weights(entry, module)
        moved = {
            id(source): x + distance * direction
            for source, x, direction in zip(sources.values(), start, directions, strict=True)
        }
        for variable in module.trainable_variables:
            variable.assign(moved[id(variable)])
        shifted = tf.nest.map_structure(lambda x: moved.get(id(x), x), inputs)
        return arrays(results.step(entry, module, shifted)[1])

    eager = results.result_of(step, entry, module)
    assert_same(entry, results.result_of(tf.function(step), entry, module), eager, slack=10)
    if entry.is_smooth:
        above, below = gradients_at(1e-3), gradients_at(-1e-3)
        differences = {name: (above[name] - below[name]) / np.float32(2e-3) for name in above}
        assert_same(entry, eager.gradients, differences, slack=1000)


def _assert_goes_on(entry, module, run=None):
    outputs, gradients = results.step(entry, module, tensors(entry.example()), run)
    actual = Result(outputs, gradients, entry.by_name(module.variables))
    assert_same(entry, arrays(actual), reference(entry))


def pickled(entry):
    data = pickle.dumps(results.connected(entry), protocol=2)
    named = [arg for op, arg, _ in pickletools.genops(data) if op.name == "GLOBAL"]
    private = {each for each in named if re.match(r"sestet\.\S* _", each)}
    assert not private, f"The pickle names {private}."
    _assert_goes_on(entry, pickle.loads(data))


def summary(entry):
    """A summary makes the variables, and a second one must leave their values alone."""
    module = results.construct(entry)
    holder = snt.Module(lambda inputs: entry.outputs(module, inputs), name="holder")
    snt.summary(holder, entry.specs())
    results.set_weights(entry, module)
    snt.summary(holder, tensors(entry.example()))
    _assert_goes_on(entry, module)


def variable_specs(entry):
    """Asking for the shapes leaves no trace, and they are those of the variables that are built."""
    module = results.construct(entry)
    holder = snt.Module(lambda inputs: entry.outputs(module, inputs), name="holder")
    specs = snt.variable_specs(holder, entry.specs())
    snt.build(holder, entry.specs())
    built = snt.variables_by_path(holder).items()
    assert specs == {path: tf.TensorSpec(v.shape, v.dtype) for path, v in built}
    results.set_weights(entry, module)
    _assert_goes_on(entry, module)


def round_trip(entry):
    """The loaded SavedModel has the outputs, the gradients and the updates of the module."""
    module, root = results.connected(entry), tf.Module()
    root.model, root.weights = module, list(module.variables)
    root.call = tf.function(lambda x: entry.outputs(module, x), input_signature=[entry.specs()])
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(root, folder)
        loaded = tf.saved_model.load(folder)
    twins = {id(ours): twin for ours, twin in zip(module.variables, loaded.weights, strict=True)}
    inputs = tensors(entry.example())
    sources = {k: twins.get(id(x), x) for k, x in results.sources(entry, module, inputs).items()}
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = loaded.call(inputs)
        loss = results.loss(outputs)
    gradients = results.dense(sources, tape.gradient(loss, list(sources.values())))
    variables = {name: twins[id(v)] for name, v in entry.by_name(module.variables).items()}
    assert_same(entry, arrays(Result(outputs, gradients, variables)), reference(entry))


CHECKS = {
    **{wrap.__name__: functools.partial(under, [wrap]) for wrap in wrappers.STACKABLE},
    **{
        check.__name__: check
        for check in (
            *(jacobian, second_derivatives, forward_mode, pickled, summary, round_trip),
            *(variable_specs, transformed.transform, transformed.layer_stack, adapted.merged),
        )
    },
}
