"""Every public module takes `custom_getter`, which then sees each of its variables once."""

import collections
import functools
import inspect

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.conformance.catalogue import CATALOGUE
from tests.conformance.results import tensors
from tests.conformance.test_catalogue import MODULE_CLASSES

# The first two are abstract, and the keywords of the others are those of what they wrap.
LEFT_OUT = {"AbstractModule", "RNNCore", "RNNCellWrapper", "SpectralNormWrapper"}


@pytest.mark.parametrize("name", sorted(MODULE_CLASSES.keys() - LEFT_OUT))
def test_it_reaches_every_variable(name, monkeypatch):
    cls, entry, reading = MODULE_CLASSES[name], CATALOGUE[name], collections.Counter()

    def getter(get, name, **kwargs):
        assert not reading[name], f"{name} passes the getter twice."
        reading[name] += 1
        variable = get(name, **kwargs)
        reading[name] -= 1
        return variable

    parameters = inspect.signature(cls.__init__).parameters
    assert "custom_getter" in parameters or "kwargs" in parameters
    monkeypatch.setattr(
        cls, "__init__", functools.partialmethod(cls.__init__, custom_getter=getter)
    )
    module = entry.make()
    entry.outputs(module, tensors(entry.example()))
    expected = {variable.name for variable in module.variables}
    if name == "BatchNormLSTM":  # As in Sonnet 1, its batch norms lie outside of its scope.
        expected = {each for each in expected if each.startswith(f"{module.scope_name}/")}
    assert {f"{each}:0" for each in reading} == expected


def test_a_wrapper_routes_by_path_and_leaves_its_layers_as_they_are_elsewhere(mode):
    def double(getter, *args, **kwargs):
        return 2 * getter(*args, **kwargs)

    first, second = (snt.Linear(1, False, {"w": tf.ones_initializer()}) for _ in range(2))
    layers = [first, snt.Residual(tf.function(second))]
    everywhere = snt.Sequential(layers, custom_getter=double)
    routed = snt.Sequential(
        [snt.Sequential([first]), second], custom_getter={"layers/0/layers/0/w": double}
    )
    results = mode.run(
        lambda x: [net(x) for net in (second, everywhere, routed, first)],
        np.ones((1, 1), np.float32),
    )
    assert [each.item() for each in results] == [1, 6, 2, 1]


def test_lora_for_the_layers_of_a_sequential():
    net = snt.Sequential([snt.Linear(2, False)], custom_getter=snt.custom_getters.lora(1))
    net(tf.ones([1, 3]))
    trainable = [path for path, v in snt.variables_by_path(net).items() if v.trainable]
    assert trainable == ["layers/0/w_lora_a", "layers/0/w_lora_b"]


def test_a_wrapper_routes_to_a_child_in_a_closure():
    linear = snt.Linear(1, False, {"w": tf.ones_initializer()})
    getters = {"0/w": lambda getter, *args, **kwargs: 2 * getter(*args, **kwargs)}
    assert snt.Sequential([lambda x: linear(x)], custom_getter=getters)(tf.ones([1, 1])) == 2


def test_a_wrapper_cannot_freeze_what_is_trainable_already():
    linear, x = snt.Linear(1), tf.ones([1, 1])
    linear(x)
    with pytest.raises(ValueError, match="stop_gradient"):
        snt.Sequential([linear], custom_getter=snt.custom_getters.non_trainable)(x)
