"""An entry's own module under `snt.adapt` and `snt.merged`, against its plain eager call."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.conformance import checks, results, wrappers
from tests.conformance.results import arrays, assert_same, reference, tensors

MODES = ("graph", "function", "xla", "mirrored", "deepcopy")


def _built(entry):
    """A new module with its variables, and with state that no call has moved."""
    module = entry.make()
    if tf.executing_eagerly():
        holder = snt.Module(lambda inputs: entry.outputs(module, inputs), name="holder")
        snt.build(holder, entry.specs())
    else:
        entry.outputs(module, tensors(entry.example()))  # Nothing runs these ops.
    return module


def _skip_what_no_getter_reaches(entry):
    if not reference(entry).variables or entry.foreign:
        pytest.skip("It has no weights, or only those of Keras.")
    if not isinstance(entry.make(), snt.AbstractModule):
        pytest.skip("It is no module.")


def in_mode(mode, entry):
    """With a getter that changes nothing, the adapted module passes the check of that mode."""
    _skip_what_no_getter_reaches(entry)
    reads, selected = set(), set()

    def make():
        module = wrappers.adapt_unchanged(_built(entry), reads)
        selected.update(reads)
        reads.clear()
        return module

    adapted = dataclasses.replace(entry, make=make)
    assert_same(entry, reference(adapted), reference(entry))
    assert reads >= selected > set()
    getattr(checks, mode)(adapted)
    assert reads >= selected


class Shifted(snt.custom_getters.WeightGetter):
    """Adds a variable of its own to every weight, whatever its shape."""

    freezes = True

    def applies_to(self, request):
        return True

    def transform(self, weight, request):
        return weight + request.add_variable("shift", weight.shape)


def merged(entry):
    """Getters that change the result leave the base as it was, and can be merged."""
    _skip_what_no_getter_reaches(entry)
    base, expected = results.connected(entry), reference(entry)
    variables, start = entry.by_name(base.variables), arrays(entry.by_name(base.variables))
    getters = [Shifted()]
    if not any("_lora_" in name for name in variables):
        getters.append(snt.custom_getters.lora(1))
    adapted = snt.adapt(base, snt.custom_getters.chain(*getters))
    assert type(adapted) is type(base)
    assert_same(entry, arrays(variables), start)
    assert set(map(id, base.variables)) <= set(map(id, adapted.variables))

    results.set_weights(entry, adapted)
    plain, inputs = snt.merged(adapted), tensors(entry.example())
    assert set(map(id, plain.variables)).isdisjoint(map(id, adapted.variables))
    assert not any("_lora_" in v.name or "_shift" in v.name for v in plain.variables)
    outputs = arrays(entry.outputs(adapted, inputs))
    if len(adapted.variables) > len(variables):
        assert not all(map(np.allclose, outputs, expected.outputs)), "The getters changed nothing."
    assert_same(entry, results.eagerly(entry, base), expected)

    for variable in adapted.variables:
        variable.assign(tf.zeros_like(variable))
    assert_same(entry, {"merged": arrays(entry.outputs(plain, inputs))}, {"merged": outputs})
