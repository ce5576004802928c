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
from sestet import _upgrading, sonnet1
from sestet.nets.transformer.attention import MultiheadAttention
from sestet.sonnet1.counterparts import counterpart_of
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


@pytest.mark.parametrize("name", ["BatchNorm", "snt.BatchNorm", "sonnet.BatchNorm"])
def test_a_name_gives_the_class_of_the_namespace_that_is_asked(name):
    for library in snt, sonnet1:
        assert library.parse_string_to_constructor(name) is library.BatchNorm


def test_an_mlp_of_an_older_file_is_in_training_unless_told_otherwise():
    mlp = _upgrading.as_it_was(snt.nets.MLP)([64], activate_final=True, use_dropout=True)
    assert (mlp(X[0]).numpy() != mlp(X[0], is_training=False).numpy()).any()


def test_the_towers_attention_trains_in_half_precision_by_itself():
    module = counterpart_of(MultiheadAttention)(2, 2, 2)
    module(tf.cast(X, tf.float16))
    weight = module.trainable_variables[0]
    before = weight.numpy()
    keras.optimizers.SGD(1.0).apply_gradients([(tf.ones_like(weight), weight)])
    assert_allclose(weight, before - 1, atol=2e-3)


TOWER = {"value_size": 2, "num_heads": 2, "num_layers": 1, "dropout_rate": 0.5}


@pytest.mark.parametrize(
    "make",
    [
        lambda nets: nets.MLP([8, 2], use_dropout=True),
        lambda nets: nets.TransformerTower(**TOWER),
        lambda nets: nets.TransformerXL(TOWER, 2, 3),
        lambda nets: nets.CompressiveTransformer(TOWER, 3, 3, 3, 3),
    ],
)
def test_none_for_is_training_means_evaluation(make):
    net = make(sonnet1.nets)
    state = [net.initial_state(2)] if isinstance(net, snt.RNNCore) else []
    inputs = X[0] if isinstance(net, snt.nets.MLP) else X
    first, second = (net(inputs, *state, is_training=flag)[0] for flag in (None, False))
    assert_allclose(first, second)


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
