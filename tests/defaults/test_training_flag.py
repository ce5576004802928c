"""A getter learns from the calls around it whether the model trains."""

import functools
import threading

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet._core import training
from tests.defaults.support import ONES
from tests.support import in_modes

X = np.ones([1, 1], np.float32)
TRAINS, EVALUATES, UNSAID = 2.0, 3.0, 5.0


def telling(getter, *args, **kwargs):
    """Scales a weight by a number that shows the answer."""
    flag = training.is_training()
    factor = UNSAID if flag is None else tf.where(flag, TRAINS, EVALUATES)
    return getter(*args, **kwargs) * factor


def probe():
    return snt.Linear(1, use_bias=False, initializers=ONES, custom_getter=telling)


class Asks(snt.AbstractModule):
    def __init__(self, inner=None):
        super().__init__()
        self.inner = inner or probe()

    def _build(self, x, is_training=None):
        return self.inner(x)

    @snt.reuse_variables
    def encode(self, x, is_training):
        return self.inner(x)


class EvaluatesByDefault(Asks):
    """Hands its flag on, as a model does to its blocks."""

    def __init__(self):
        super().__init__(Asks())

    def _build(self, x, is_training=False):
        return self.inner(x, is_training=is_training)


def answer(outputs):
    return np.asarray(outputs).item()


def test_an_argument_counts_by_position_or_keyword(mode):
    model = Asks()

    def calls(x):
        by_method = model.encode(x, False), model.encode(x, is_training=True)
        return [model(x), model(x, True), model(x, is_training=False), *by_method, model(x, None)]

    expected = [UNSAID, TRAINS, EVALUATES, EVALUATES, TRAINS, UNSAID]
    assert [answer(each) for each in mode.run(calls, X)] == expected


def test_the_flag_may_be_a_tensor(mode):
    model = Asks()
    outputs = mode.run(lambda x: [model(x, x[0, 0] > 0), model(x, x[0, 0] < 0)], X)
    assert [answer(each) for each in outputs] == [TRAINS, EVALUATES]


@pytest.mark.parametrize("wrap", [snt.Module, functools.partial(snt.make_template, "template")])
def test_the_function_of_a_module_or_template_counts(wrap):
    inner = probe()
    model = wrap(lambda x, is_training=True: inner(x))
    assert [answer(model(X)), answer(model(X, False))] == [TRAINS, EVALUATES]
    bound = wrap(functools.partial(lambda x, is_training: inner(x), is_training=False))
    assert answer(Asks(bound)(X, True)) == EVALUATES


def test_keras_s_word_counts_too():
    inner = probe()
    named, unnamed = lambda x, training=None: inner(x), lambda x, **flags: inner(x)
    assert answer(snt.Module(named)(X, False)) == EVALUATES
    assert answer(snt.Module(unnamed)(X, training=True)) == TRAINS


def test_the_nearest_argument_wins():
    teacher = EvaluatesByDefault()
    model = Asks(lambda x: teacher(x, is_training=False))
    assert answer(model(X, is_training=True)) == EVALUATES
    with training.stated(False):
        assert answer(teacher(X, is_training=True)) == TRAINS


def test_a_default_of_true_only_counts_if_nobody_has_said_anything():
    inner = probe()
    model = snt.Module(lambda x, is_training=True: inner(x))
    assert answer(Asks(model)(X, is_training=False)) == EVALUATES


def test_a_default_of_false_says_nothing():
    model = EvaluatesByDefault()
    assert answer(model(X)) == UNSAID
    assert answer(Asks(model)(X, is_training=True)) == TRAINS
    with training.stated(True):
        assert answer(model(X)) == TRAINS


def test_the_answer_ends_with_the_call_even_if_that_fails():
    with pytest.raises(ZeroDivisionError):
        Asks(lambda x: 1 / 0)(X, True)
    assert training.is_training() is None


def test_a_value_that_is_no_flag_is_left_to_the_module():
    assert answer(Asks()(X, "sometimes")) == UNSAID
    assert answer(Asks()(X, np.True_)) == answer(Asks()(X, tf.Variable(True))) == TRAINS


@in_modes("graph", "eager", "function")
def test_a_function_beneath_the_call_has_a_trace_for_each_answer(mode):
    inner = probe()
    model = Asks(tf.function(lambda x: inner(x)))

    def calls(x):
        return [model(x, flag) for flag in (None, True, False, x[0, 0] > 0, x[0, 0] < 0, None)]

    expected = [UNSAID, TRAINS, EVALUATES, TRAINS, EVALUATES, UNSAID]
    assert [answer(each) for each in mode.run(calls, X)] == expected


@pytest.mark.parametrize("is_tensor", [False, True])
def test_the_second_pass_of_remat_has_the_answer_of_the_first(mode, is_tensor):
    model = Asks(snt.remat(probe()))

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = model(x, x[0, 0] > 0 if is_tensor else True)
        return tape.gradient(outputs, x)

    assert answer(mode.run(gradient, X)) == TRAINS


def test_the_answer_reaches_the_layers_of_a_stack_and_the_steps_of_an_unroll(mode):
    stack = Asks(snt.LayerStack(probe, 2))
    core = snt.DeepRNN([probe()], skip_connections=False)
    unroll = Asks(lambda x: snt.dynamic_unroll(core, tf.stack([x, x]), ())[0][-1])
    outputs = mode.run(lambda x: [each(x, x[0, 0] < 0) for each in (stack, unroll)], X)
    assert [answer(each) for each in outputs] == [EVALUATES**2, EVALUATES]


@pytest.mark.parametrize("compile_", [lambda function: function, tf.function])
def test_replicas_have_the_answer_of_their_caller(strategy, compile_):
    with strategy.scope():
        inner = probe()
        inner(X)
    model = Asks(lambda x: strategy.experimental_local_results(strategy.run(inner, (x,))))
    assert [answer(each) for each in compile_(model)(X, True)] == [TRAINS, TRAINS]


def test_another_thread_is_not_affected():
    inner, seen = probe(), []
    thread = threading.Thread(target=lambda: seen.append(answer(inner(X))))

    def wait_for_thread(x):
        thread.start()
        thread.join()
        return inner(x)

    assert answer(Asks(wait_for_thread)(X, True)) == TRAINS
    assert seen == [UNSAID]
