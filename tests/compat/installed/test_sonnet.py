import functools
import importlib
import inspect
from unittest import mock

import contrib_models
import models
import pytest
import questions
import sonnet as snt
import tensorflow as tf
from recorded import ANSWERS, assert_agrees

import sestet
from sestet import sonnet1

FILES = [name for name in ANSWERS if name.partition(".")[0] == "sonnet"]


@pytest.mark.parametrize("model", models.MODELS + contrib_models.MODELS)
def test_agrees_with_the_old_stack(model):
    assert_agrees(model)


@pytest.mark.parametrize("question", questions.QUESTIONS)
def test_answers_as_the_old_stack_does(question):
    assert questions.ask(question) == ANSWERS[question]


@pytest.mark.parametrize("path", FILES)
def test_a_file_has_its_old_names(path):
    module = importlib.import_module(path)
    assert [name for name in ANSWERS[path].split() if not hasattr(module, name)] == []
    by_attribute = functools.reduce(getattr, path.split(".")[1:], snt)
    is_hidden_by_getter = inspect.isfunction(by_attribute)
    assert by_attribute is (getattr(module, path.split(".")[-1]) if is_hidden_by_getter else module)


def test_the_names_are_sestets():
    from sonnet.nets import MLP
    from sonnet.python.modules.basic import Linear

    assert (Linear, MLP) == (sonnet1.Linear, sonnet1.nets.MLP)
    assert snt.load_weights is sestet.load_weights
    assert snt.__version__ == "1.36"
    assert "LSTM" in dir(snt)
    everything = {}
    exec("from sonnet import *", everything)
    assert everything["LSTM"] is sonnet1.LSTM


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("from sonnet.examples import rnn_shakespeare", "Copy the example"),
        ("import sonnet.protos.module_pb2", "meta graph"),
        ("from sonnet.python.modules.conv import _fill_shape", "public names"),
        ("from sonnet import Conv4D", "public names"),
    ],
)
def test_other_names_are_explained(statement, advice):
    with pytest.raises(ImportError, match=advice):
        exec(statement, {})


def test_decorators():
    documented = snt.python.modules.rnn_core.with_doc(len)(lambda: 1)
    assert (documented(), documented.__doc__) == (1, len.__doc__)
    with pytest.warns(DeprecationWarning, match="abs is deprecated. Stop."):
        assert snt.nest.with_deprecation_warning(abs, "Stop.")(-2) == 2


def test_sestets_own_spectral_norm_keeps_its_default():
    with tf.Graph().as_default(), tf.Session() as session:
        weight = 0.01 * tf.eye(2)
        sigma = sestet.Module(lambda: sestet.spectral_norm(weight)["sigma"])()
        session.run(tf.global_variables_initializer())
        assert session.run(sigma) == pytest.approx(0.01)


@pytest.mark.parametrize("earlier_calls", [0, 1])
def test_mocking_get_variable_reaches_inside_modules(earlier_calls):
    plain = tf.get_variable
    with tf.Graph().as_default(), tf.Session() as session:
        linear, x = snt.Linear(1), tf.ones([1, 2])
        for _ in range(earlier_calls):
            linear(x)
        twos = functools.partial(plain, custom_getter=lambda _, shape, **__: tf.fill(shape, 2.0))
        with mock.patch("tensorflow.get_variable", twos):
            outputs = linear(x)
        session.run(tf.global_variables_initializer())
        assert session.run(outputs) == 6
    assert tf.get_variable is tf.compat.v1.get_variable is plain
