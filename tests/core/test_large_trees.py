"""Whatever can be called can be copied, listed, saved and drawn, in work that grows as it does."""

import copy
import cProfile
import pickle
import pstats

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

X = tf.ones([1, 1])


def leaf():
    return snt.Linear(1, False, {"w": tf.random_uniform_initializer(0.99, 1.01)})


class Level(snt.AbstractModule):
    """Constructs the levels below it in its own scope, in each call."""

    def __init__(self, depth):
        super().__init__(name="l")
        self.depth = depth

    def _build(self, x):
        x = x * self.add_variable("w", [], initializer=tf.random_uniform_initializer(0.99, 1.01))
        return Level(self.depth - 1)(x) if self.depth > 1 else x


def handed_in(depth):
    model = leaf()
    for _ in range(depth - 1):
        model = snt.Sequential([leaf(), model])
    return model


def wide(size):
    return snt.Sequential([leaf() for _ in range(size)])


def enclosed(size):
    layers = [leaf() for _ in range(size)]
    return snt.Module(lambda x: snt.Sequential(layers)(x))


@pytest.mark.slow
@pytest.mark.parametrize("make", [handed_in, Level])
def test_a_tree_200_deep(make, tmp_path):
    model, fresh = make(200), make(200)
    expected = model(X)
    tf.train.Checkpoint(m=fresh).read(tf.train.Checkpoint(m=model).write(str(tmp_path / "c")))
    for twin in (fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin(X), expected)
        assert len(snt.variables_by_path(twin)) == 200
    assert len(repr(model)) < 1000
    assert snt.summary(model, X).num_parameters == 200
    assert snt.to_dot(model, X).count("subgraph cluster") >= 199


def test_a_copy_of_a_child_leaves_out_its_siblings():
    mlp, memo = snt.nets.MLP([1, 1]), {}
    mlp(X)
    twin = copy.deepcopy(mlp.layers[0], memo)
    np.testing.assert_array_equal(twin(X), mlp.layers[0](X))
    assert [id(layer.w) in memo for layer in mlp.layers] == [True, False]


def calls_of_the_library(make, size, path):
    """How many of Sestet's functions each piece of work runs, which is the same on any machine."""

    def count(work):
        with cProfile.Profile() as profile:
            work()
        rows = pstats.Stats(profile).stats.items()
        return sum(row[1] for (file, _, _), row in rows if file.startswith(snt.__path__[0]))

    model, fresh = make(size), make(size)
    return [
        count(lambda: model(X)),
        count(lambda: (model.variables, snt.variables_by_path(model))),
        count(lambda: tf.train.Checkpoint(m=model).write(path)),
        count(lambda: (tf.train.Checkpoint(m=fresh).read(path), fresh(X))),
        count(lambda: copy.deepcopy(model)),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("make", [wide, enclosed, handed_in])
def test_four_times_the_modules_take_about_four_times_the_work(make, tmp_path):
    small, large = (calls_of_the_library(make, size, str(tmp_path / "c")) for size in (20, 80))
    assert min(small) > 0
    np.testing.assert_array_less(np.divide(large, small), 5)
