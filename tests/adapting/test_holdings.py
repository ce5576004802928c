"""However a model holds a child, the adapted model calls the adapted child."""

import dataclasses
import functools
import threading
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.getters.helpers import X, built, close, doubled, getters, trainable_paths


@dataclasses.dataclass
class Record:
    layer: snt.Linear

    def __call__(self, x):
        return self.layer(x)


class Helper:
    def __init__(self, layer):
        self.lock, self.parts = threading.Lock(), {"layers": [layer]}

    def __call__(self, x):
        return self.parts["layers"][0](x)


class Foreign(tf.Module):
    def __init__(self, layer):
        self.layers = [layer]

    def __call__(self, x):
        return self.layers[0](x)


def traced(layer):
    function = tf.function(lambda x: layer(x))
    function(X)
    return function


def functional(layer):
    inputs = keras.Input([3])
    return keras.Model(inputs, snt.as_keras_layer(layer)(inputs))


WAYS = {
    "closure": lambda layer: lambda x: layer(x),
    "default": lambda layer: lambda x, layer=layer: layer(x),
    "partial": lambda layer: functools.partial(lambda layer, x: layer(x), layer),
    "method": lambda layer: Record(layer).__call__,
    "namespace": lambda layer: (lambda held: lambda x: held.x(x))(types.SimpleNamespace(x=layer)),
    "object with a lock": Helper,
    "closure in an object": lambda layer: Helper(lambda x: layer(x)),
    "tf.Module": Foreign,
    "tf.function": traced,
    "tf.function in an object": lambda layer: Helper(traced(layer)),
    "remat": snt.remat,
    "Keras layer": snt.as_keras_layer,
    "Keras Sequential": lambda layer: keras.Sequential([snt.as_keras_layer(layer)]),
    "Keras functional model": functional,
}


class Holder(snt.AbstractModule):
    def __init__(self, hold):
        super().__init__()
        with self._enter_variable_scope():
            self.call = hold(snt.Linear(2, use_bias=False))

    def _build(self, x):
        return self.call(x)


@pytest.mark.parametrize("hold", WAYS.values(), ids=WAYS)
def test_a_child_is_adapted_however_it_is_held(hold):
    base = Holder(hold)
    if hold is traced or hold is WAYS["tf.function in an object"]:
        with tf.name_scope("eagerly"):  # A trace that is used again does not show its modules.
            tf.config.run_functions_eagerly(True)
            try:
                built(base)
            finally:
                tf.config.run_functions_eagerly(False)
    before = built(base)(X)
    model = snt.adapt(base, doubled)
    close(model(X), 2 * before)
    close(base(X), before)
    assert len(model.variables) == 1


def test_arrays_and_other_objects_are_shared_and_lists_are_not():
    base = built(snt.Linear(2))
    base.table, base.lock, base.history = np.zeros(1000), threading.Lock(), [1]
    model = snt.adapt(base, doubled)
    model.history.append(2)
    assert model.table is base.table
    assert model.lock is base.lock
    assert base.history == [1]


def test_getters_and_wrappers_that_each_call_makes_anew():
    handed_in = snt.Linear(3, name="handed_in")

    def build(x):
        x = snt.Linear(3, custom_getter=doubled)(x)
        x = snt.Sequential([handed_in], custom_getter=doubled)(x)
        return snt.wrap_with_spectral_norm(snt.Linear)(2)(x, enable_power_iteration=False)

    base = built(snt.Module(build))
    model = snt.adapt(base, getters.lora(1))
    close(model(X), base(X))
    plain = snt.merged(snt.adapt(base, getters.lora(1)))
    close(plain(X), base(X))
    assert len(plain.variables) == 6


def test_a_module_that_is_only_named_is_shared_or_refused():
    names = {"snt": snt, "encoder": snt.Linear(3, name="encoder")}
    base = built(snt.Module(eval("lambda x: snt.Linear(2, name='head')(encoder(x))", names)))
    with pytest.raises(snt.NotSupportedError, match="encoder, which module calls without holding"):
        snt.adapt(base, doubled)
    model = snt.adapt(base, {"head/": getters.lora(1)})
    close(model(X), base(X))
    assert trainable_paths(model) == ["0/b", "0/w", "head/w_lora_a", "head/w_lora_b"]
    with pytest.raises(snt.NotSupportedError, match="without holding it"):
        snt.merged(model)


def test_a_concrete_function_of_the_model_is_refused():
    base = built(snt.Linear(2))
    base.serve = tf.function(base).get_concrete_function(X)
    with pytest.raises(snt.NotSupportedError, match=r"Hold the tf\.function"):
        snt.adapt(base, doubled)


def test_a_deep_model_needs_no_deep_recursion():
    model = snt.Linear(3, use_bias=False)
    for _ in range(60):
        model = snt.Sequential([model])
    close(snt.adapt(built(model), doubled)(X), 2 * model(X))
