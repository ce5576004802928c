"""Sharing across methods, re-entering scopes, and looking variables up."""

import inspect

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

v1 = tf.compat.v1
X = np.ones((2, 3), np.float32)


def names(variables):
    return [v.name[:-2] for v in variables]


class Methods(snt.AbstractModule):
    def _build(self, x):
        return self.scale(x)

    @snt.reuse_variables
    def scale(self, x):
        """Doubles."""
        return x * v1.get_variable("w", initializer=2.0)

    @snt.reuse_variables
    def clash(self):
        return v1.get_variable("w", initializer=2.0)

    @property
    @snt.reuse_variables
    def inner(self):
        return v1.get_variable("a", [])

    @snt.reuse_variables
    @property
    def outer(self):
        return v1.get_variable("b", [])

    @snt.auto_reuse_variables
    def any_of(self, name):
        return v1.get_variable(name, initializer=5.0)


@in_modes("graph", "eager", "function")
def test_methods_and_properties_share_their_variables(mode):
    module = Methods()
    np.testing.assert_array_equal(mode.run(lambda x: module(module.scale(x)), X), 4 * X)
    assert module.inner is module.inner
    assert module.outer is module.outer
    assert names(module.variables) == ["methods/a", "methods/b", "methods/w"]
    with pytest.raises(ValueError, match="auto_reuse_variables"):
        mode.run(module.clash)
    assert str(inspect.signature(module.scale)) == "(x)"
    assert module.scale.__doc__ == "Doubles."


def test_auto_reuse_makes_what_is_new_and_shares_what_is_not(mode):
    module = Methods()
    mode.run(module, X)
    assert mode.run(lambda: [module.any_of(name) for name in "wkk"]) == [2, 5, 5]
    assert mode.run(lambda: module.any_of("late")) == 5
    assert names(module.variables) == ["methods/k", "methods/late", "methods/w"]


def test_an_override_and_its_base_each_have_a_first_call(mode):
    class Extended(Methods):
        @snt.reuse_variables
        def scale(self, x):
            return super().scale(x) * v1.get_variable("more", initializer=3.0)

    module = Extended()
    np.testing.assert_array_equal(mode.run(lambda x: module.scale(module.scale(x)), X), 36 * X)


class Slotted:
    __slots__ = ("__weakref__", "variable_scope")

    def __init__(self):
        with v1.variable_scope(None, "plain") as self.variable_scope:
            pass

    @snt.reuse_variables
    def applyTwice(self, x):
        return snt.Linear(3)(x)


class Plain(Slotted):
    pass


@pytest.mark.parametrize("kind", [Plain, Slotted])
def test_any_object_with_a_variable_scope(mode, kind):
    first, second = kind(), kind()
    a, b, c = mode.run(lambda x: [each.applyTwice(x) for each in (first, first, second)], X)
    np.testing.assert_array_equal(a, b)
    assert not np.array_equal(a, c)
    assert names(snt.get_variables_in_scope(first)) == ["plain/linear/w", "plain/linear/b"]


def test_name_scopes_of_methods_are_those_of_sonnet():
    with tf.Graph().as_default():
        module, plain, x = Methods(name="r"), Plain(), tf.constant(X)
        outputs = [module.scale(x), module.scale(x), module(x), plain.applyTwice(x)]
        assert module.name_scopes == ("r/scale/", "r/scale_1/", "r_2/r/scale/", "r_2")
    assert outputs[1].op.name == "r/scale_1/mul"
    assert outputs[3].op.name == "plain/apply_twice/linear/add"


def test_reuse_variables_needs_a_method_of_an_object_with_a_scope():
    for not_a_method in (lambda x: x, lambda: 1, 3):
        with pytest.raises(TypeError, match="make_template"):
            snt.reuse_variables(not_a_method)
    plain = Plain()
    plain.variable_scope = "name"
    with pytest.raises(TypeError, match=r"Plain\.variable_scope"):
        plain.applyTwice(X)


def test_an_observers_attribute_error_is_raised():
    with snt.observe_connections(lambda subgraph: subgraph.nope), pytest.raises(AttributeError):
        Methods().scale(X)


def test_reopen_variable_scope():
    with tf.Graph().as_default():
        with v1.variable_scope("s") as scope:
            made = v1.get_variable("w", [])
        with v1.variable_scope("s") as second:
            pass
        linear = snt.Linear(1)
        with v1.variable_scope("a"):
            nested = snt.Linear(1)
        nested(X), linear(X)
        ops = []
        for target in (scope, scope, second, nested.variable_scope):
            with v1.variable_scope("far"), snt.reopen_variable_scope(target, reuse=True):
                ops.append(tf.constant(0, name="op").op.name)
                found = v1.get_variable("w")
                assert (found is made) == (target.name == "s")
    assert ops == ["s/op", "s/op_1", "s_1/op", "a/linear/op"]
    with pytest.raises(TypeError, match="VariableScope"), snt.reopen_variable_scope("s"):
        pass


def test_root_variable_scope_inherits_reuse_initializer_and_getter(mode):
    def build():
        with v1.variable_scope("deep", initializer=v1.ones_initializer()):
            with snt.root_variable_scope() as root:
                assert (root.name, tf.get_current_name_scope()) == ("", "")
                step = v1.get_variable("step", [])
            assert v1.get_variable_scope().name == "build/deep"
        return step

    module = snt.Module(build, custom_getter=lambda getter, **kwargs: 2 * getter(**kwargs))
    assert mode.run(lambda: (module(), module())) == (2, 2)
    assert names(module.variables) == ["step"]


def test_root_variable_scope_does_not_leak_reuse_or_forget_names():
    with tf.Graph().as_default():
        assert snt.Linear(1).scope_name == "linear"
        with v1.variable_scope("a"), snt.root_variable_scope(reuse=True):
            assert snt.Linear(1).scope_name == "linear_1"
            with pytest.raises(ValueError, match="does not exist"):
                v1.get_variable("w", [])
        assert not v1.get_variable_scope().reuse


@pytest.fixture
def mlp(mode):
    with v1.variable_scope("top"):
        mlp = snt.nets.MLP([2], partitioners={"w": v1.fixed_size_partitioner(2)})
        neighbour = snt.nets.MLP([2])
    mode.run(lambda x: (mlp(x), neighbour(x)), X)
    return mlp


@in_modes("graph", "eager")
def test_variable_lookups_and_maps(mode, mlp):
    parts = ["top/mlp/linear_0/w/part_0", "top/mlp/linear_0/w/part_1"]
    for found in map(snt.get_variables_in_scope, (mlp, mlp.variable_scope)):
        assert names(found) == [*parts, "top/mlp/linear_0/b"]
    assert snt.get_variables_in_module(mlp) == mlp.get_variables()
    grouped = snt.get_normalized_variable_map(mlp)
    assert (list(grouped), names(grouped["linear_0/w"])) == (["linear_0/w", "linear_0/b"], parts)
    assert [key for key, _ in snt.variable_map_items(grouped)] == ["linear_0/w"] * 2 + [
        "linear_0/b"
    ]
    flat = snt.get_normalized_variable_map(mlp, context="top", group_sliced_variables=False)
    assert next(iter(flat)) == "mlp/linear_0/w/part_0"
    assert snt.has_variable_scope(snt.Linear(1))
    assert not snt.has_variable_scope(3)
    with pytest.raises(ValueError, match="must contain"):
        snt.get_normalized_variable_map(mlp, context="to")
    with pytest.raises(ValueError, match="got 3"):
        snt.get_variables_in_scope(3)
    if mode.name == "graph":
        assert len(snt.get_variables_in_scope("top/mlp")) == 3
        assert snt.get_variables_in_scope("t.p") == ()
    else:
        with pytest.raises(ValueError, match="Pass the module"):
            snt.get_variables_in_scope("top/mlp")


@in_modes("graph", "eager")
def test_saver_moves_weights_to_a_module_of_another_name(mode, mlp, tmp_path):
    other = snt.nets.MLP([2], name="other")
    expected, before = mode.run(lambda x: (mlp(x), other(x)), X)
    path = snt.get_saver(mlp).save(mode.session, str(tmp_path / "model"))
    assert tf.train.list_variables(path) == [("linear_0/b", [2]), ("linear_0/w", [3, 2])]
    snt.get_saver(other).restore(mode.session, path)
    assert not np.allclose(before, expected)
    np.testing.assert_allclose(mode.run(other, X), expected, rtol=1e-6)


def test_in_a_graph_objects_with_one_scope_name_share():
    class Holder:
        def __init__(self):
            with v1.variable_scope("held") as self.variable_scope:
                pass

        @snt.reuse_variables
        def gain(self):
            return v1.get_variable("gain", [2])

    with tf.Graph().as_default():
        assert Holder().gain() is Holder().gain()


class Heads(snt.AbstractModule):
    @snt.reuse_variables
    def head(self, x, which):
        with v1.variable_scope(which, reuse=v1.AUTO_REUSE):
            return snt.Linear(1, use_bias=False)(x) * v1.get_variable("g", [])

    def _build(self, x, which="left"):
        return self.head(x, which) + self.head(x, "right")


@in_modes("graph", "eager", "function")
def test_a_later_call_of_a_method_makes_variables_in_an_auto_reuse_scope(mode):
    heads = Heads()
    np.testing.assert_array_equal(mode.run(heads, X), mode.run(heads, X))
    assert names(heads.variables) == [
        f"heads/{side}/{name}" for side in ("left", "right") for name in ("g", "linear/w")
    ]
    with pytest.raises(ValueError, match="in its first call"):
        mode.run(lambda x: heads(x, "middle"), X)
