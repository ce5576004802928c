"""Keras models that hold modules, saved whole, loaded and cloned."""

import copy
import functools
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.interop import recipes
from tests import processes

X = np.random.default_rng(0).standard_normal((6, 4), np.float32)
getters, register = snt.custom_getters, keras.saving.register_keras_serializable("tests")


@register
class Scale(snt.AbstractModule):
    def __init__(self, factor, inner=None, name="scale"):
        super().__init__(name=name)
        self.factor, self.inner = factor, inner or snt.Linear(4)

    def _build(self, x, shift=0.0):
        return self.inner(x) * self.add_variable("gain", [4]) * self.factor + shift


@register
class Configured(Scale):
    def get_config(self):
        return {"twice": 2 * self.factor}

    @classmethod
    def from_config(cls, config):
        return cls(config["twice"] / 2)


@register
def cube(x):
    return x**3


class Unregistered(Scale):
    pass


def model_of(*modules, **options):
    x = inputs = keras.Input([4])
    for module in modules:
        x = snt.as_keras_layer(module, **options)(x)
    return keras.Model(inputs, x)


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.models.load_model(folder / "model.keras", safe_mode=True)


def assert_survives(model, folder, x=X):
    for weight in model.trainable_weights:
        weight.assign_add(tf.random.normal(weight.shape, stddev=0.1, dtype=weight.dtype))
    loaded, clone = reloaded(model, folder), keras.models.clone_model(model)
    assert not {id(w.value) for w in clone.weights} & {id(w.value) for w in model.weights}
    clone.set_weights(model.get_weights())
    expected = model(x)
    for other in (loaded, clone):
        assert [w.trainable for w in other.weights] == [w.trainable for w in model.weights]
        np.testing.assert_array_equal(other(x), expected)
    return loaded


def twice(module):
    return snt.Sequential([module, tf.tanh, module])


MODULES = {
    "functions": lambda: snt.Sequential(
        [
            *(snt.nets.MLP((3, np.int64(4)), activation=keras.activations.gelu), tf.nn.relu, cube),
            functools.partial(tf.clip_by_value, clip_value_min=-np.inf, clip_value_max=tf.ones(4)),
            functools.partial(tf.cast, dtype=tf.float64),
        ]
    ),
    "options": lambda: snt.Linear(
        2,
        initializers={"w": tf.random_normal_initializer(1), "b": keras.initializers.Ones()},
        regularizers={"w": keras.regularizers.L2(0.5)},
    ),
    "getters": lambda: snt.nets.MLP(
        range(2, 5),
        custom_getter={
            "linear_0": getters.chain(getters.weight_norm(), getters.lora(1, alpha=3)),
            "linear_1": getters.non_trainable,
        },
    ),
    "transforms": lambda: snt.Sequential(
        [snt.LayerStack(functools.partial(Scale, 2.0), 3), snt.remat(snt.Linear(2))]
    ),
    "positional": lambda: snt.wrap_with_spectral_norm(snt.Linear)(3),
    "shared": lambda: twice(snt.Linear(4)),
    "keras inside": lambda: twice(keras.layers.Dense(4)),
    "registered": lambda: Scale(3.0, Configured(0.5)),
}


@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_modules_survive(make, tmp_path):
    model = model_of(make())
    np.testing.assert_allclose(assert_survives(model, tmp_path).losses, model.losses)


def test_training_goes_on_from_the_file(tmp_path):
    net = snt.Sequential([snt.Linear(3), snt.BatchNormV2(decay_rate=0.5), snt.Linear(1)])
    model = keras.Sequential([keras.Input([4]), snt.as_keras_layer(net)])
    model.compile("adam", "mse")
    model.train_on_batch(X, X[:, :1])
    loaded = reloaded(model, tmp_path)
    for each in (model, loaded):
        each.train_on_batch(X, X[:, :1])
    for ours, theirs in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_layers_go_on_sharing_a_module(tmp_path):
    linear = snt.Linear(4)
    loaded = assert_survives(model_of(linear, twice(linear), linear), tmp_path)
    assert len(loaded.weights) == 2


@pytest.mark.parametrize("options", [{"trainable": False}, {"dtype": "mixed_bfloat16"}], ids=str)
def test_the_layers_options_survive(options, tmp_path):
    assert_survives(model_of(snt.Linear(2), **options), tmp_path)


@register
class Subclassed(keras.Model):
    def __init__(self, embed=None, scale=None, **options):
        super().__init__(**options)
        self.embed = embed or snt.as_keras_layer(snt.Embed(5, 4))
        self.scale = scale or snt.as_keras_layer(Scale(2.0))

    def call(self, ids):
        x = self.embed(ids)
        return self.scale(x, shift=x)

    def get_config(self):
        layers = {"embed": self.embed, "scale": self.scale}
        return keras.saving.serialize_keras_object(layers)

    @classmethod
    def from_config(cls, config):
        return cls(**keras.saving.deserialize_keras_object(config))


def test_integers_and_further_arguments_in_a_subclassed_model(tmp_path):
    model, ids = Subclassed(), np.int32([1, 4])
    expected = model(ids)
    np.testing.assert_array_equal(reloaded(model, tmp_path)(ids), expected)


NAMELESS = lambda x: x  # noqa: E731


def halved(getter, **options):
    return getter(**options) / 2


def changed(**attributes):
    module = Scale(2.0)
    vars(module).update(attributes)
    return module


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: snt.Sequential([snt.Linear(2), NAMELESS]), "sequential .* needs .*<lambda>"),
        (lambda: snt.Sequential([Unregistered(1.0)]), "needs Unregistered"),
        (lambda: snt.Linear(2, custom_getter=halved), "needs halved"),
        (lambda: Scale(tf.Variable(2.0)), "given a variable"),
        (lambda: copy.deepcopy(snt.Linear(2)), "is a copy"),
        (lambda: changed(factor=3.0), "constructed with factor=2.0, and now has 3.0"),
        (lambda: changed(inner=snt.nets.MLP([4])), "other variables: .*inner/linear_0/w"),
    ],
)
def test_what_cannot_be_stored_is_an_error_at_saving(make, message, tmp_path):
    model = model_of(make())
    with pytest.raises(NotImplementedError, match=message):
        model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")


def test_saving_uses_up_no_name(tmp_path):
    model_of(snt.Linear(2)).save(tmp_path / "model.keras")
    assert snt.Linear(2).scope_name == "linear_1"


@pytest.mark.parametrize("name", ["tf.io.write_file", "snt.save_weights", "registered:gone"])
def test_a_file_can_name_nothing_else(name, tmp_path):
    model_of(snt.Sequential([tf.nn.relu])).save(tmp_path / "model.keras")
    config = zipfile.ZipFile(tmp_path / "model.keras").read("config.json").decode()
    with pytest.raises(ValueError, match="neither built in nor registered"):
        keras.saving.deserialize_keras_object(json.loads(config.replace("tf.nn.relu", name)))


STORED = Path(__file__).with_name("version_1.keras")
LOADING = """
import sys, keras, numpy as np
before = dict(keras.saving.get_custom_objects())
import sestet
assert before == keras.saving.get_custom_objects()
try:
    keras.models.load_model(sys.argv[1])
    sys.exit("Keras knew the layer.")
except TypeError as error:
    assert "import sestet.keras" in str(error)
import sestet.keras
print(keras.models.load_model(sys.argv[1])(np.float32([[1, -2]])).numpy().tolist())
"""


@pytest.mark.slow
def test_a_stored_file_opens_in_a_new_process():
    """It has `relu(x @ [[1, 2], [-3, 4]])`, with a weight norm on the matrix."""
    command = [sys.executable, "-c", LOADING, STORED]
    outputs = subprocess.check_output(command, env=processes.environment(), text=True)
    np.testing.assert_allclose(json.loads(outputs), [[7, 0]], atol=1e-5)


@register
class Shrunk(getters.WeightGetter):
    def __init__(self, factor):
        self.factor = factor

    def transform(self, weight, request):
        return weight * self.factor + request.add_variable("shift", weight.shape[-1:])


def test_routes_and_a_registered_getter_survive(tmp_path):
    routes = {
        snt.select("_0", role="kernel", module=snt.Linear): getters.chain(
            getters.quantize(4), getters.lora(1, dora=True)
        ),
        "linear_1/": getters.chain(getters.prune(0.5), getters.running_average()),
        ...: Shrunk(0.5),
    }
    assert_survives(model_of(snt.nets.MLP([3, 3, 2], custom_getter=routes)), tmp_path)
    unregistered = type("Local", (Shrunk,), {})(0.5)
    with pytest.raises(NotImplementedError, match="it needs Local"):
        reloaded(model_of(snt.Linear(2, custom_getter=unregistered)), tmp_path)


@pytest.mark.parametrize("getter", [getters.stop_gradient, getters.lora(1)], ids=["bare", "lora"])
def test_the_getter_of_an_adapted_module_is_not_dropped(getter, tmp_path):
    child = snt.Linear(2)
    base = model_of(snt.Sequential([child]))
    model = model_of(snt.Sequential([snt.adapt(child, getter)]))
    for store in lambda: reloaded(model, tmp_path), lambda: keras.models.clone_model(model):
        with pytest.raises(NotImplementedError, match="adapt"):
            store()
    assert_survives(base, tmp_path)


def test_an_adapted_module_trains_in_a_model_of_its_own_and_the_base_stays(tmp_path):
    adapter = getters.chain(getters.quantize(8), getters.lora(1), getters.weight_norm())
    trained, fresh = snt.nets.MLP([4, 4]), snt.nets.MLP([4, 4])
    base = model_of(trained)
    base.compile("sgd", "mse")
    base.train_on_batch(X, X)
    before, weights = base.predict_on_batch(X), [id(w.value) for w in base.weights]
    adapted = snt.adapt(trained, adapter)
    model = model_of(adapted)
    assert {id(w.value) for w in model.weights} == set(map(id, adapted.variables))
    assert [id(w.value) for w in model.trainable_weights] == [*map(id, adapted.trainable_variables)]
    model.compile("sgd", "mse")
    assert model.train_on_batch(X, X) > model.test_on_batch(X, X)
    model.save_weights(tmp_path / "adapted.weights.h5")
    fresh(X)
    (twin := model_of(snt.adapt(fresh, adapter))).load_weights(tmp_path / "adapted.weights.h5")
    np.testing.assert_allclose(twin(X), model.predict_on_batch(X), atol=1e-6)
    assert [id(w.value) for w in base.trainable_weights] == weights
    np.testing.assert_array_equal(base.predict_on_batch(X), before)


@pytest.mark.parametrize("kind", ["restore_initializer", "store getter", "store"])
def test_a_file_may_not_hold_machinery_or_a_getter_that_reads_files(kind):
    stored = {"version": 1, "recipe": {"record": [kind, {"dict": []}]}}
    with pytest.raises(ValueError, match=f"may not use '{kind}'"):
        recipes.read(stored, {})
