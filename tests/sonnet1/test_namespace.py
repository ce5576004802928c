"""`sestet.sonnet1` is a whole library beside `sestet`, and each keeps to its own defaults."""

import copy
import pickle
import subprocess
import sys

import keras
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import sestet as snt
import sestet.keras
from sestet import sonnet1
from tests.defaults.support import normal
from tests.processes import environment

X = normal(2, 3, 4)

IMPORTING = """
import sys, tensorflow as tf, numpy as np
before = [dict(vars(each)) for each in (tf, tf.compat.v1, tf.Graph, tf.TensorShape, np)]
import sestet.sonnet1 as snt
after = [vars(each) for each in (tf, tf.compat.v1, tf.Graph, tf.TensorShape, np)]
assert all(now[name] is value for old, now in zip(before, after) for name, value in old.items())
assert not {"sonnet", "sestet.compat"} & sys.modules.keys()
print(snt.Linear(2)(tf.ones([1, 3])).numpy().shape)
"""


@pytest.mark.slow
def test_it_runs_on_unpatched_tensorflow():
    done = subprocess.run(
        [sys.executable, "-c", IMPORTING], env=environment(), capture_output=True, text=True
    )
    assert done.stdout == "(1, 2)\n", done.stderr


@pytest.mark.parametrize(("new", "old"), [(snt, sonnet1), (snt.nets, sonnet1.nets)])
def test_it_has_every_name(new, old):
    assert [name for name in new.__all__ if not hasattr(old, name)] == []


def test_isinstance_takes_either_kind():
    assert isinstance(sonnet1.Linear(1), snt.Linear)
    assert isinstance(snt.Linear(1), sonnet1.Linear)
    assert isinstance(snt.Sequential([]), sonnet1.AbstractModule)
    assert not isinstance(snt.Linear(1), sonnet1.Conv2D)

    class Mine(sonnet1.Linear):
        pass

    assert not isinstance(snt.Linear(1), Mine)


def test_children_clones_and_transposes_are_of_their_makers_kind():
    for library in snt, sonnet1:
        mlp = library.nets.MLP([2])
        mlp(X[0])
        made = [mlp.layers[0], mlp.layers[0].clone(), mlp.transpose().layers[0]]
        assert {type(each) for each in made} == {library.Linear}


def through_keras(module, tmp_path):
    keras.Sequential([keras.Input(X.shape[1:]), snt.as_keras_layer(module)]).save(
        tmp_path / "model.keras"
    )
    return keras.models.load_model(tmp_path / "model.keras")


@pytest.mark.parametrize(
    "stored",
    [lambda x, _: copy.deepcopy(x), lambda x, _: pickle.loads(pickle.dumps(x)), through_keras],
    ids=["copy", "pickle", "keras"],
)
def test_a_stored_module_keeps_the_old_defaults(stored, tmp_path):
    centred = X - X.mean((1, 2), keepdims=True)
    expected = centred / (X.var((1, 2), keepdims=True) + 1e-5) ** 0.5
    assert_allclose(stored(sonnet1.LayerNorm(), tmp_path)(tf.constant(X)), expected, atol=1e-5)
