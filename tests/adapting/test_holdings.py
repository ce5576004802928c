"""However a model holds a child, the adapted model calls the adapted child."""

import copy
import dataclasses
import functools
import pickle
import threading
import types
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.getters.helpers import (
    X,
    built,
    close,
    doubled,
    getters,
    gradients,
    shake,
    trainable_paths,
)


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
        with snt.scope_of(self):
            self.call = hold(snt.Linear(2, use_bias=False))

    def _build(self, x):
        return self.call(x)


@pytest.mark.parametrize("hold", WAYS.values(), ids=WAYS)
def test_a_child_is_adapted_however_it_is_held(hold):
    base = Holder(hold)
    tf.config.run_functions_eagerly(True)  # A trace that is used again does not show its modules.
    try:
        built(base)
    finally:
        tf.config.run_functions_eagerly(False)
    before = built(base)(X)
    model = snt.adapt(base, doubled)
    close(model(X), 2 * before)
    close(base(X), before)
    assert len(model.variables) == 1


class AsksOnce(snt.AbstractModule):
    def __init__(self):
        super().__init__()
        self.kept = {}

    def _build(self, x):
        if not self.kept:
            self.kept["weights"] = (self.add_variable("w", [3, 2]),)
        return x @ self.kept["weights"][0]

    def decode(self, y):
        return tf.matmul(y, self.kept["weights"][0], transpose_b=True)


@pytest.mark.parametrize("getter", [getters.lora(2), getters.weight_norm(), getters.quantize(4)])
def test_a_weight_that_is_kept_in_an_attribute_goes_through_the_getter(getter):
    base = built(AsksOnce())
    before, model = base(X), snt.adapt(base, getter)
    shake(model, "w_")
    w = snt.effective_weights(model)["w"].numpy()
    assert not np.allclose(w, base.variables[0])
    for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), snt.merged(model):
        close(each.decode(X[:, :2]), X[:, :2] @ w.T)
        close(tf.function(each)(X), X @ w)
        assert all(np.any(x) for x in gradients(lambda f=each: f(X), each.trainable_variables))
    close(snt.adapt(model, doubled)(X), 2 * X @ w)
    close(base(X), before)
    plain = snt.merged(base)
    shake(plain)
    close(plain(X), X @ plain.variables[0])


def test_a_weight_in_a_closure_goes_through_the_getter():
    linear = built(snt.Linear(3, use_bias=False))
    w = linear.w
    base = built(snt.Sequential([linear, lambda x: tf.matmul(x, w, transpose_b=True)]))
    model = snt.adapt(base, doubled)
    for each in model, snt.merged(model):
        close(each(X), 4 * X @ w.numpy() @ w.numpy().T)
    close(base(X), X @ w.numpy() @ w.numpy().T)


class WithHead(snt.AbstractModule):
    """Only a plain method calls its heads."""

    def __init__(self, given):
        super().__init__()
        self.given = given
        with snt.scope_of(self):
            self.body, self.head = (snt.Linear(3, False, name=x) for x in ("body", "head"))
        self.body.parent = self

    def _build(self, x):
        return self.body(x)

    def logits(self, x):
        return self.given(self.head(self(x)))


def test_children_that_only_a_plain_method_calls_are_adapted_and_merged():
    base = WithHead(snt.Linear(2, False))
    before = base.logits(X)
    for getter, factor in (doubled, 8), ({"head/": doubled}, 2), ({"given/": doubled}, 2):
        model = snt.adapt(base, getter)
        plain = snt.merged(model)
        close(model.logits(X), factor * before)
        close(plain.logits(X), factor * before)
        shake(plain.head), shake(plain.given)
        close(base.logits(X), before)
    close(snt.adapt(base.body, doubled).parent.logits(X), 2 * before)


def test_a_parent_notices_at_once_that_its_child_was_adapted():
    parent = built(Holder(lambda layer: layer))
    parent.call = snt.adapt(parent.call, getters.lora(1))
    assert trainable_paths(parent) == ["call/w_lora_a", "call/w_lora_b"]
    shake(parent, "_lora_")
    plain = snt.merged(parent)
    assert len(plain.variables) == 1
    close(plain(X), parent(X))


@pytest.mark.parametrize("refer", [lambda x: x, weakref.proxy], ids=["name", "proxy"])
def test_a_call_of_the_bases_child_is_refused(refer):
    child = snt.Linear(2)
    other_way = refer(child)

    class Roundabout(snt.AbstractModule):
        def _build(self, x):
            return other_way(x)

    base = Roundabout()
    base.child = child
    before = base(X)
    for each in snt.adapt(base, doubled), snt.merged(base):
        with pytest.raises(snt.NotSupportedError, match="calls the linear of its base"):
            each(X)
    close(base(X), before)


def test_a_tf_module_between_a_parent_and_an_adapted_child():
    child = snt.adapt(built(snt.Linear(2)), getters.lora(1))
    shake(child)
    parent = built(snt.Sequential([Foreign(child)]))
    assert (len(parent.variables), len(parent.trainable_variables)) == (4, 2)
    close(snt.merged(parent)(X), parent(X))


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
