"""Files that Sestet 0.1 wrote from a model with attached getters. See `format_2/record.py`."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.getters.helpers import built, close, getters, trainable_paths

FOLDER = Path(__file__).parent / "format_2"
X = np.sin(np.arange(24, dtype=np.float32)).reshape(3, 8)
FACTORS = ["linear_0/w_lora_a", "linear_0/w_lora_b"]


@pytest.fixture
def opened():
    model, _, outputs = pickle.loads((FOLDER / "attached.pickle").read_bytes())
    return model, outputs


def test_a_pickle_opens_as_the_adapted_model(opened):
    model, outputs = opened
    assert trainable_paths(model) == FACTORS
    close(snt.merged(model)(X), outputs["recipes"])
    close(model(X), outputs["recipes"])
    assert snt.stored_adapters(snt.adapt(model, getters.prune(0.1))) == {}


@pytest.mark.parametrize("pickled_again", [False, True])
def test_its_disabled_adapters_are_still_there(opened, pickled_again):
    model, outputs = opened
    adapters = snt.stored_adapters(pickle.loads(pickle.dumps(model)) if pickled_again else model)
    assert adapters.keys() == outputs.keys() == {None, 1, "poems", "recipes"}
    assert trainable_paths(adapters["poems"]) == FACTORS
    assert trainable_paths(adapters[None]) == list(snt.variables_by_path(adapters[None]))
    assert len({id(snt.variables_by_path(each)["linear_0/b"]) for each in adapters.values()}) == 1
    for name, adapter in adapters.items():
        close(adapter(X), outputs[name])
    close(model(X), outputs["recipes"])


@pytest.mark.parametrize("kind", ["checkpoint", "weights"])
def test_its_weights_load_into_an_adapted_model(opened, kind):
    small = snt.adapt(built(snt.nets.MLP([4, 2]), X), getters.quantize(8))
    model = snt.adapt(small, {"linear_0/": getters.lora(2), ...: getters.non_trainable})
    if kind == "checkpoint":
        tf.train.Checkpoint(model=model).read(str(FOLDER / "attached")).assert_consumed()
    else:
        assert snt.load_weights(model, FOLDER / "attached.safetensors") == []
    close(model(X), opened[1]["recipes"])
