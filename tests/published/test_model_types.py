"""A type of model that a user adds, against the same model in NumPy."""

import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file

import sestet as snt
from sestet.nets import Head, ModelType, from_pretrained, register_model_type
from sestet.nets.published.registry import MODEL_TYPES

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 4)).astype(np.float32)
SHAPES = {
    "toy.start.offset": (4,),
    "toy.start.mask_token": (1, 4),
    **{f"toy.stack.{i}.fc.weight": (4, 4) for i in range(2)},
    **{f"toy.stack.{i}.fc.bias": (4,) for i in range(2)},
    "classifier.weight": (3, 4),
    "classifier.bias": (3,),
}
TENSORS = {key: RNG.normal(size=shape).astype(np.float32) for key, shape in SHAPES.items()}
CONFIG = {"model_type": "toy", "architectures": ["ToyClassifier"], "width": 4, "depth": 2}


def in_numpy(tensors=TENSORS, has_head=True):
    x = X + tensors["toy.start.offset"]
    for i in range(2):
        x = np.tanh(x @ tensors[f"toy.stack.{i}.fc.weight"].T + tensors[f"toy.stack.{i}.fc.bias"])
    return x @ tensors["classifier.weight"].T + tensors["classifier.bias"] if has_head else x


class ChildrenInBuild(snt.AbstractModule):
    def __init__(self, width, depth, num_labels):
        super().__init__(name="toy")
        self.width, self.depth, self.num_labels = width, depth, num_labels

    def offset(self):
        return self.add_variable("offset", [self.width])

    def layers(self):
        return [snt.Linear(self.width, name=f"layer_{i}") for i in range(self.depth)]

    def _build(self, x):
        x += self.offset()
        for layer in self.layers():
            x = tf.tanh(layer(x))
        return snt.Linear(self.num_labels, name="head")(x) if self.num_labels else x


class ChildrenInConstructor(ChildrenInBuild):
    def __init__(self, width, depth, num_labels):
        super().__init__(width, depth, num_labels)
        with snt.scope_of(self):
            self._layers = super().layers()

    def layers(self):
        return self._layers


class ChildrenOutsideTheScope(ChildrenInBuild):
    def __init__(self, width, depth, num_labels):
        super().__init__(width, depth, num_labels)
        self._layers = super().layers()

    def layers(self):
        return self._layers


class WithKeras(ChildrenInConstructor):
    def __init__(self, width, depth, num_labels):
        import keras

        super().__init__(width, depth, num_labels)
        self._layers.append(keras.layers.Dense(width, name="last"))


class WithEarlyVariable(ChildrenInBuild):
    def __init__(self, width, depth, num_labels):
        super().__init__(width, depth, num_labels)
        self.offset()


def arguments(config, task, labels):
    width, depth = config.count("width", 8), config.num_layers("depth", 1)
    return {"width": width, "depth": depth, "num_labels": len(labels)}


UNUSED = ["start.mask_token"]
TOY = ModelType(
    "toy",
    ChildrenInBuild,
    arguments,
    {"offset": "start.offset", "layer_{}": "stack.{}.fc"},
    {
        None: Head("ToyModel", unused=UNUSED),
        "classification": Head("ToyClassifier", "toy.", {"head": "classifier"}, UNUSED),
    },
    lambda config: [np.zeros([1, config.count("width", 8)], np.float32)],
)
BY_ATTRIBUTE = TOY.layers | {"layers/{}": "stack.{}.fc"}


@pytest.fixture
def load(tmp_path):
    """Registers `TOY` with some changes, and loads its files."""
    folder, before = tmp_path / "toy", dict(MODEL_TYPES)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    save_file(TENSORS, folder / "model.safetensors")

    def register_and_load(changes=(), task="classification", **options):
        register_model_type(dataclasses.replace(TOY, **dict(changes)))
        return from_pretrained(folder, task=task, **options)

    yield register_and_load
    MODEL_TYPES.clear()
    MODEL_TYPES.update(before)


@pytest.mark.parametrize("module", [ChildrenInBuild, ChildrenInConstructor])
def test_it_loads_eagerly_and_in_a_graph(load, module):
    np.testing.assert_allclose(load({"module": module})(X), in_numpy(), atol=1e-5)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        logits = load({"module": module})(tf.constant(X))
        session.run(tf.compat.v1.global_variables_initializer())
        np.testing.assert_allclose(session.run(logits), in_numpy(), atol=1e-5)


def test_tasks_and_new_heads(load):
    np.testing.assert_allclose(load(task=None)(X), in_numpy(has_head=False), atol=1e-5)
    by_default = load({"default_task": "classification"}, task=None)
    np.testing.assert_allclose(by_default(X), in_numpy(), atol=1e-5)
    new = load(labels=["a", "b"])
    assert (new.labels, new(X).shape) == (("a", "b"), [2, 2])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"module": lambda **_: None}, "must be a subclass of snt.AbstractModule"),
        ({"heads": {"classification": TOY.heads["classification"]}}, "with the key None"),
        ({"heads": {None: "ToyModel"}}, "a dict of snt.nets.Head"),
        ({"heads": Head("ToyModel")}, "a dict of snt.nets.Head"),
        ({"heads": {None: Head("ToyModel", unused="pooler")}}, r"such as \['pooler'\]"),
        ({"heads": TOY.heads | {"classification": Head("Toy")}}, "needs the names of its layers"),
        ({"default_task": "classify"}, r"default_task must be .*\[None, 'classification'\]"),
        ({"layers": {"layer_0": "stack.{}.fc"}}, "for which 'layer_0' has no number"),
    ],
)
def test_a_description_that_makes_no_sense_is_refused_at_once(changes, message):
    with pytest.raises((TypeError, ValueError), match=f"ModelType 'toy'.*{message}"):
        dataclasses.replace(TOY, **changes)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"layers": {"layer_{}": "stack.{}.fc"}}, {}, "no name for 'offset'"),
        ({"layers": TOY.layers | {"offset": "start.ofset"}}, {}, "ofset'.*start.offset"),
        ({"heads": {None: Head("ToyModel", "toy.")}}, {"task": None}, "mask_token.*no place"),
        ({"module": WithKeras}, {}, "no name for 'layers/2/bias'"),
        ({"module": WithKeras, "layers": BY_ATTRIBUTE}, {}, "Keras layer"),
        ({"module": ChildrenOutsideTheScope}, {}, "no name for 'layers/0/w'"),
        (
            {"module": ChildrenOutsideTheScope, "layers": BY_ATTRIBUTE},
            {},
            "cannot start 'layers/0/w'",
        ),
        ({"module": WithEarlyVariable}, {}, "makes the variable 'offset'.* in _build"),
        ({}, {"dtype": tf.bfloat16}, "dtype=tf.bfloat16.*ChildrenInBuild.* no such argument"),
        ({}, {"remat": True}, "remat=True.*no such argument"),
        ({"arguments": lambda *_: {}}, {}, "depth = 2"),
        ({"inputs": lambda _: X}, {}, "must return a list"),
    ],
)
def test_a_description_that_does_not_fit_is_refused_by_the_load(load, changes, options, message):
    with pytest.raises((TypeError, ValueError, snt.NotSupportedError), match=message):
        load(changes, **options)


def test_only_a_description_can_be_registered():
    with pytest.raises(TypeError, match=r"takes a snt\.nets\.ModelType"):
        register_model_type(ChildrenInBuild)


@pytest.mark.parametrize("module", [ChildrenInBuild, ChildrenInConstructor])
def test_saving_gives_back_every_tensor_even_one_that_the_module_lacks(load, module, tmp_path):
    snt.nets.save_pretrained(load({"module": module}), tmp_path / "saved")
    np.testing.assert_equal(load_file(tmp_path / "saved/model.safetensors"), TENSORS)
    assert json.loads((tmp_path / "saved/config.json").read_text()).items() >= CONFIG.items()


@pytest.mark.parametrize("module", [ChildrenInBuild, ChildrenInConstructor])
def test_an_adapter_is_saved_under_the_names_of_the_description(load, module, tmp_path):
    tuned = snt.adapt(
        load({"module": module}),
        {r"layer_\d/w": snt.custom_getters.lora(2, alpha=2), ...: snt.custom_getters.non_trainable},
    )
    for variable in tuned.trainable_variables:
        variable.assign(np.random.default_rng(1).normal(size=variable.shape))
    snt.nets.save_peft(tuned, tmp_path / "adapter")
    factors, merged = load_file(tmp_path / "adapter/adapter_model.safetensors"), dict(TENSORS)
    for layer in "toy.stack.0.fc", "toy.stack.1.fc":
        a, b = (factors[f"base_model.model.{layer}.lora_{x}.weight"] for x in "AB")
        merged[f"{layer}.weight"] = merged[f"{layer}.weight"] + b @ a
    snt.nets.save_pretrained(tuned, tmp_path / "merged")
    again = snt.nets.from_peft(load({"module": module}), tmp_path / "adapter")
    for model in tuned, again, from_pretrained(tmp_path / "merged", task="classification"):
        np.testing.assert_allclose(model(X), in_numpy(merged), atol=1e-5)
