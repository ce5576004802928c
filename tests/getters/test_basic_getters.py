import logging
import threading

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

v1 = tf.compat.v1
getters = snt.custom_getters
X = np.ones((1, 3), np.float32)
ONES = {"w": tf.ones_initializer(), "b": tf.ones_initializer()}


def times(factor):
    return lambda getter, *args, **kwargs: factor * getter(*args, **kwargs)


def test_patterns_match_the_start_of_the_relative_name(mode):
    with v1.variable_scope("w"):
        routed = {"linear_0/w": times(2), "linear_1": times(3)}
        mlp = snt.nets.MLP([1, 1], initializers=ONES, custom_getter=routed)
    assert mode.run(mlp, X) == (2 * 3 + 1) * 3 + 3


def test_a_name_that_matches_two_patterns():
    linear = snt.Linear(1, custom_getter={"w": times(2), ".": times(3)})
    with pytest.raises(KeyError, match=r"'linear/w'.*more than one"):
        linear(X)
    with pytest.raises(TypeError, match="'w' must be callable"):
        snt.custom_getter_router({"w": 1}, str)


def test_context_nests_and_is_per_thread(caplog):
    context = getters.Context(times(2), verbose=True, default_getter=times(10))
    linear, elsewhere = snt.Linear(1, initializers=ONES, custom_getter=context), []
    with context, caplog.at_level(logging.INFO, "absl"):
        with context:
            thread = threading.Thread(target=lambda: elsewhere.append(linear(X)))
            thread.start()
            thread.join()
        assert linear(X) == 8
    assert linear(X) == elsewhere[0] == 40
    assert "linear/w is read inside" in caplog.text
    with pytest.raises(TypeError, match="getters"):
        getters.Context(None)


@in_modes("graph", "eager")
def test_override_args_replaces_and_override_default_args_fills_in(mode):
    def build():
        return v1.get_variable("set", [], initializer=tf.ones_initializer()), v1.get_variable(
            "unset", []
        )

    seven = {"initializer": v1.constant_initializer(7), "aggregation": tf.VariableAggregation.MEAN}
    filled = snt.Module(build, custom_getter=getters.override_default_args(**seven))
    assert mode.run(snt.Module(build, custom_getter=getters.override_args(**seven))) == (7, 7)
    assert mode.run(filled) == (1, 7)
    assert filled.variables[0].aggregation == tf.VariableAggregation.MEAN


@pytest.mark.parametrize("given", [{"dtype": tf.float64}, {"trainable": False}])
def test_override_default_args_says_what_it_cannot_do(given):
    with pytest.raises(ValueError, match="override_args"):
        getters.override_default_args(**given)


@pytest.fixture
def checkpoint(tmp_path):
    values = {"old/w": np.arange(8.0, dtype=np.float32).reshape(4, 2), "old/n": np.float64(5)}
    v1.train.Saver({k: tf.Variable(x) for k, x in values.items()}).save(None, str(tmp_path / "c"))
    return tmp_path / "c", values["old/w"]


def test_restore_initializer(checkpoint, mode):
    path, w = checkpoint

    def build():
        here = snt.restore_initializer(path, b"w")
        absolute = snt.restore_initializer.from_config(
            snt.restore_initializer(path, "w", scope="old").get_config()
        )
        with v1.variable_scope("deeper", partitioner=v1.fixed_size_partitioner(2)):
            parts = v1.get_variable("parts", [4, 2], initializer=absolute)
        return v1.get_variable("w", [4, 2], initializer=here), tf.convert_to_tensor(parts)

    np.testing.assert_array_equal(mode.run(snt.Module(build, name="old")), [w, w])


@in_modes("graph", "eager", "function")
def test_restore_initializer_getter(checkpoint, mode):
    path, w = checkpoint
    collections = ["variables", "pretrained"]

    def build():
        return (
            v1.get_variable("w", [4, 2], collections=collections),
            v1.get_variable(
                "n", initializer=np.float64(0), collections=collections, trainable=False
            ),
            v1.get_variable("fresh", initializer=1.0),
        )

    getter = getters.restore_initializer(path, lambda n: n.replace("build", "old"), "pretrained")
    np.testing.assert_equal(mode.run(snt.Module(build, custom_getter=getter)), (w, 5, 1))
    assert collections == ["variables", "pretrained"]
