"""The checks that an entry goes through in this process. Each raises if the entry fails it."""

import copy
import functools
import gc
import json
import tempfile
import weakref

import numpy as np
import tensorflow as tf

from tests.conformance import results
from tests.conformance.catalogue import CATALOGUE, FIXTURES
from tests.conformance.results import arrays, assert_same, reference, tensors


def _traced_step(entry, module, **options):
    def step(inputs):
        return results.step(entry, module, inputs)

    return tf.function(step, **options)


def graph(entry):
    assert_same(entry, results.in_session(entry, batch_size=2), reference(entry))


def _first_called_in_a_function(entry):
    """The module, a function that calls it, and that function's first trace."""
    module = results.construct(entry)
    traced = _traced_step(entry, module)
    return module, traced, traced.get_concrete_function(entry.specs())


def function(entry):
    module, _, concrete = _first_called_in_a_function(entry)
    assert_same(entry, results.result_of(concrete, entry, module), reference(entry))


def retrace(entry):
    module, traced, _ = _first_called_in_a_function(entry)
    concrete = traced.get_concrete_function(entry.specs(batch_size=None))
    assert_same(entry, results.result_of(concrete, entry, module), reference(entry))
    larger = results.result_of(concrete, entry, module, batch_size=3)
    assert_same(entry, larger, results.eagerly(entry, module, batch_size=3))


def freed(entry):
    module, traced, concrete = _first_called_in_a_function(entry)
    graphs = [concrete.graph, traced.get_concrete_function(entry.specs(batch_size=None)).graph]
    graphs = [weakref.ref(each) for each in graphs]
    del traced, concrete
    gc.collect()
    assert not any(each() for each in graphs), f"A graph that called {module.name} is still alive."


def xla(entry):
    module = results.connected(entry)
    compiled = _traced_step(entry, module, jit_compile=True)
    assert_same(entry, results.result_of(compiled, entry, module), reference(entry))


@functools.cache
def _strategy():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def mirrored(entry):
    strategy, expected = _strategy(), reference(entry)
    local = strategy.experimental_local_results
    tf.compat.v1.reset_default_graph()
    with strategy.scope():
        module = entry.make()

    def replica(inputs):
        return results.step(entry, module, inputs)

    @tf.function
    def on_both(first, second):
        def shard(context):
            return [first, second][context.replica_id_in_sync_group]

        shards = strategy.experimental_distribute_values_from_function(shard)
        return local(strategy.run(replica, (shards,)))

    example = tensors(entry.example())
    on_both(example, example)  # This makes the variables.
    names = {id(variable): name for name, variable in entry.by_name(module.variables).items()}
    assert {*names.values()} == expected.variables.keys(), f"It has {sorted(names.values())}."
    results.set_weights(entry, module)
    replicas = arrays(on_both(example, example))
    for each in replicas if entry.seed is None else replicas[:1]:  # The other has its own draws.
        assert_same(entry, each, (expected.outputs, expected.gradients))

    results.set_weights(entry, module)
    on_both(example, tensors(entry.example(seed=1)))
    for variable, start in entry.weights(module):
        first, second = arrays(local(variable))
        np.testing.assert_array_equal(first, second, err_msg=variable.name)
        is_state = not np.array_equal(expected.variables[names[id(variable)]], start)
        assert np.array_equal(first, start) != is_state, variable.name


def _assert_predicts(entry, module):
    outputs = entry.outputs(module, tensors(entry.example()))
    assert_same(entry, arrays(outputs), reference(entry).outputs)


def checkpoint_keys(path):
    keys = (key.partition("/.ATTRIBUTES") for key, _ in tf.train.list_variables(path))
    return sorted(key.removeprefix("model/") for key, is_value, _ in keys if is_value)


@functools.cache
def _recorded_keys():
    recorded = json.loads((FIXTURES / "keys.json").read_text())
    return {CATALOGUE[name]: keys for name, keys in recorded.items()}


def checkpoint(entry):
    source = results.connected(entry)
    with tempfile.TemporaryDirectory() as folder:
        path = tf.train.Checkpoint(model=source).write(f"{folder}/checkpoint")
        assert checkpoint_keys(path) == _recorded_keys().get(entry), "See record.py."
        assert len(checkpoint_keys(path)) >= len(source.variables)

        with tf.compat.v1.variable_scope("elsewhere"):
            new = entry.make()
        called = entry.make()  # Its name has a suffix.
        entry.outputs(called, tensors(entry.example(seed=1)))
        for target in (new, called):
            status = tf.train.Checkpoint(model=target).read(path)
            _assert_predicts(entry, target)
            status.assert_consumed()


def deepcopy(entry):
    module = results.connected(entry)
    twin = copy.deepcopy(module)
    for variable in module.variables:
        variable.assign(tf.zeros_like(variable))
    outputs, gradients = results.step(entry, twin, tensors(entry.example()))
    actual = results.Result(outputs, gradients, entry.by_name(twin.variables))
    assert_same(entry, arrays(actual), reference(entry))
    assert not any(variable.numpy().any() for variable in module.variables)
