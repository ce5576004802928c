import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

v1 = tf.compat.v1


def scale(x, start=2.0):
    v1.get_local_variable("calls", [])
    v1.get_variable("fixed", [], trainable=False)
    return x * v1.get_variable("gain", initializer=start)


def names(variables):
    return [v.name[:-2] for v in variables]


@pytest.mark.parametrize("graph_function", [False, True])
@in_modes("graph", "eager", "function")
def test_first_call_creates_and_later_calls_share(mode, graph_function):
    template = snt.make_template("t", scale, create_graph_function_=graph_function, start=3.0)
    assert (template.variable_scope, template.variable_scope_name) == (None, None)
    assert template.variables == []
    assert mode.run(lambda x: template(template(x)), 1.0) == 9
    assert names(template.variables) == ["t/fixed", "t/gain", "t/calls"]
    assert names(template.trainable_variables) == ["t/gain"]
    assert names(template.non_trainable_variables) == ["t/fixed"]
    assert (template.name, template.variable_scope_name, template.func.func) == ("t", "t/", scale)


@in_modes("graph", "eager")
def test_where_the_scope_is_made(mode):
    with v1.variable_scope("defined"):
        now, later = snt.Template("t", scale, create_scope_now=True), snt.Template("t", scale)
        exact = snt.Template("t", scale, create_scope_now=True, unique_name="t")
    with v1.variable_scope("called"):
        now(1.0), later(1.0)
    scopes = [template.variable_scope.name for template in (now, later, exact)]
    assert scopes == ["defined/t", "called/t", "defined/t"]


def test_unique_name_shares_only_with_reuse_in_a_graph():
    with tf.Graph().as_default():
        first = snt.Template("t", scale, unique_name="same")
        first(1.0)
        with pytest.raises(ValueError, match="already exists"):
            snt.Template("t", scale, unique_name="same")(1.0)
        with v1.variable_scope(v1.get_variable_scope(), reuse=True):
            second = snt.Template("t", scale, unique_name="same")
            second(1.0)
            with pytest.raises(ValueError, match="reuse=True"):
                snt.Template("t", scale)(1.0)
        assert second.trainable_variables[0] is first.trainable_variables[0]


def test_a_getter_given_to_get_variable_or_set_on_the_scope_still_shares(mode):
    def double(getter, *args, **kwargs):
        return 2 * getter(*args, **kwargs)

    def build():
        first = v1.get_variable("a", [], custom_getter=double)
        v1.get_variable_scope().set_custom_getter(double)
        return first, v1.get_variable("b", [])

    template = snt.Template("t", build)
    first, second = mode.run(lambda: (template(), template()))
    assert first == second == tuple(2 * x for x in mode.evaluate(template.variables))


def test_nested_templates_made_anew_on_each_call(mode):
    outer = snt.Template("outer", lambda x: snt.Template("t", scale)(snt.Template("t", scale)(x)))
    assert mode.run(lambda x: outer(outer(x)), 1.0) == 16
    assert names(outer.trainable_variables) == ["outer/t/gain", "outer/t_1/gain"]


def test_a_template_with_variables_refuses_a_second_graph():
    template = snt.Template("t", scale)
    template(1.0)
    with tf.Graph().as_default(), pytest.raises(snt.DifferentGraphError, match="t/calls"):
        template(1.0)


class CodedError(Exception):
    def __init__(self, code, detail):
        super().__init__(code, detail)


@pytest.mark.parametrize(
    "error", [ValueError("bad"), KeyError("key"), RuntimeError(), CodedError(3, "x")]
)
def test_an_error_keeps_its_type_and_says_where_the_template_was_defined(error):
    def fail():
        raise error

    template = snt.Template("failing", fail)
    for _ in range(2):
        with pytest.raises(type(error)) as caught:
            template()
    assert caught.value is error
    text = str(error) + "".join(getattr(error, "__notes__", []))
    assert text.count(f"in failing, defined at {__file__}:") == 1


def test_errors_keep_their_type_through_a_function():
    linear = snt.Linear(2)
    with pytest.raises(snt.IncompatibleShapeError, match=r"test_template\.py"):
        tf.function(lambda x: snt.Module(lambda y: linear(y))(x))(np.ones(3, np.float32))


@pytest.mark.parametrize(("args", "error"), [((None, scale), ValueError), (("t", 3), TypeError)])
def test_bad_arguments(args, error):
    with pytest.raises(error):
        snt.Template(*args)


def test_an_empty_name():
    template = snt.make_template("", lambda: tf.compat.v1.get_variable("w", []))
    with tf.compat.v1.variable_scope("outer"):
        template()
    assert template.variable_scope_name == "outer/"


@pytest.mark.parametrize(
    "use",
    [
        lambda model: snt.adapt(model, snt.custom_getters.non_trainable),
        lambda model: snt.save_weights(model, "weights.npz"),
        lambda model: snt.copy_variables(model, model),
    ],
)
def test_tools_for_modules_say_what_to_use_in_place_of_a_template(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    template, module = snt.make_template("t", scale), snt.Module(scale)
    template(1.0), module(1.0)
    with pytest.raises(TypeError, match=r"Wrap a function in snt\.Module"):
        use(template)
    use(module)


def test_an_argument_of_make_template_that_lacks_its_underscore():
    frozen = snt.custom_getters.non_trainable
    with pytest.raises(TypeError, match="t: make_template passes custom_getter= on to scale"):
        snt.make_template("t", scale, custom_getter=frozen)
    assert snt.make_template("t", lambda custom_getter: custom_getter, custom_getter=3)() == 3
    template = snt.make_template("t", scale, custom_getter_=frozen)
    template(1.0)
    assert template.trainable_variables == []
