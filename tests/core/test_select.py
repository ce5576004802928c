"""Every function that chooses variables or modules takes the same selections."""

import pickle
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import sestet as snt

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def model():
    net = snt.Sequential([snt.nets.MLP([3, 3]), snt.LayerNorm(), snt.Linear(2, use_bias=False)])
    net(X)
    return net


def activations(net, select):
    with snt.collect_activations(net, select) as seen:
        net(X)
    return list(seen)


@pytest.mark.parametrize(
    ("select", "paths"),
    [
        ("linear_1", "0/linear_1/b 0/linear_1/w"),
        (re.compile("GAMMA", re.IGNORECASE), "1/gamma"),
        (snt.LayerNorm, "1/beta 1/gamma"),
        (snt.select(role="kernel"), "0/linear_0/w 0/linear_1/w 2/w"),
        (snt.select("_0", role="bias", module=snt.nets.MLP), "0/linear_0/b"),
    ],
    ids=str,
)
def test_variables_by_path_picks_what_save_weights_writes(select, paths, tmp_path):
    net, expected = model(), [f"layers/{path}" for path in paths.split()]
    chosen, everything = snt.variables_by_path(net, select=select), snt.variables_by_path(net)
    assert list(chosen) == expected
    assert all(everything[path] is variable for path, variable in chosen.items())
    left = snt.load_weights(net, snt.save_weights(net, tmp_path / "w", select=select))
    assert sorted(everything.keys() - left) == expected


def test_the_parts_of_a_variable_go_together():
    linear = snt.Linear(2, partitioners={"w": tf.compat.v1.fixed_size_partitioner(2)})
    with tf.Graph().as_default():
        linear(tf.ones([1, 4]))
    assert list(snt.variables_by_path(linear, select="w$")) == ["w/part_0", "w/part_1"]


def test_the_weights_of_a_keras_layer_have_roles_too():
    net = snt.Sequential([keras.layers.Dense(2), keras.layers.LayerNormalization()])
    net(X)
    spared = snt.variables_by_path(net, select=snt.select(role=["bias", "scale"]))
    assert list(spared) == ["layers/0/bias", "layers/1/beta", "layers/1/gamma"]


def test_one_line_spares_biases_and_norms_from_weight_decay():
    net = model()
    for variable in net.variables:
        variable.assign(tf.ones_like(variable))
    optimizer = keras.optimizers.AdamW(learning_rate=0.5, weight_decay=0.5)
    spared = snt.variables_by_path(net, select=snt.select(role=["bias", "scale"]))
    optimizer.exclude_from_weight_decay(list(spared.values()))
    optimizer.apply_gradients([(tf.zeros_like(v), v) for v in net.trainable_variables])
    for path, variable in snt.variables_by_path(net).items():
        assert_allclose(variable, 0.75 if path.endswith("/w") else 1)


@pytest.mark.parametrize(
    ("select", "paths"),
    [
        ("linear_1", "0/linear_1"),
        (snt.Linear, "0/linear_0 0/linear_1 2"),
        (snt.nets.MLP, "0"),
        (snt.select(role="scale"), "1"),
        (snt.select("^layers/0", module=[snt.Linear, snt.LayerNorm]), "0/linear_0 0/linear_1"),
    ],
    ids=str,
)
def test_collect_activations_picks_modules(select, paths):
    assert activations(model(), select) == [f"layers/{path}" for path in paths.split()]


@pytest.mark.parametrize("choose", [snt.variables_by_path, activations])
def test_bad_selections(choose):
    net = model()
    with pytest.raises(ValueError, match=r"sequential; the nearest names are \['layers/0/linear_1"):
        choose(net, "layers/0/liner_1")
    with pytest.raises(ValueError, match=r"select\(module=Conv2D\) matches no"):
        choose(net, snt.Conv2D)
    with pytest.raises(ValueError, match="no regular expression"):
        choose(net, "(")
    with pytest.raises(TypeError, match=r"a module class or snt\.select"):
        choose(net, ["w"])


@pytest.mark.parametrize(
    ("pattern", "layers"),
    [
        (snt.Linear, [0, 1]),
        (snt.select(role="kernel"), [0, 1]),
        (snt.select("^mlp/linear_1"), [1]),
    ],
    ids=str,
)
def test_spectral_norm_takes_a_selection(pattern, layers):
    net = snt.wrap_with_spectral_norm(snt.nets.MLP, pattern=pattern)([3, 2])
    outputs = net(X, is_training=False)
    assert list(snt.variables_by_path(net, "u0")) == [f"mlp/linear_{i}/u0" for i in layers]
    assert_allclose(pickle.loads(pickle.dumps(net))(X, is_training=False), outputs, atol=1e-6)


def test_spectral_norm_refuses_a_selection_of_nothing():
    net = snt.wrap_with_spectral_norm(snt.Linear, pattern=snt.Conv2D)(2)
    with pytest.raises(ValueError, match=r"select\(module=Conv2D\).*linear/w"):
        net(X)
