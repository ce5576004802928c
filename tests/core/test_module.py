"""AbstractModule's contract: names, sharing, variables and errors."""

import abc
import functools
import gc
import inspect
import threading
import weakref

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

v1 = tf.compat.v1
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def names(variables):
    return [v.name for v in variables]


class Mixed(snt.AbstractModule):
    def _build(self, x, scale=3, *extra, **options):
        """Has one variable of each kind."""
        v1.get_variable("z", [1])
        v1.get_local_variable("local", [1])
        v1.get_variable("fixed", [1], trainable=False)
        return scale * snt.Linear(2)(x)


@pytest.mark.parametrize(
    ("class_name", "expected"),
    [
        ("_HTTPServer2D", "http_server_2d"),
        ("Conv2DLSTM", "conv_2dlstm"),
        ("ABC1x", "abc1x"),
        ("VQVae", "vq_vae"),
        ("LSTM2", "lstm2"),
        ("F1Score", "f1_score"),
        ("version0p1vfxObject", "version_0p1vfx_object"),
        ("My_Net", "my__net"),
    ],
)
def test_default_name_is_the_class_name_in_snake_case(class_name, expected):
    assert type(class_name, (Mixed,), {})().module_name == expected


@in_modes("graph", "eager")
def test_names_are_unique_within_a_scope(mode):
    first = [Mixed(name="m").scope_name for _ in range(2)]
    with v1.variable_scope("m_2"):
        inner = Mixed(name="m")
    with v1.variable_scope(None, default_name="m") as between:
        pass
    assert first == ["m", "m_1"]
    assert (inner.scope_name, inner.module_name, inner.name) == ("m_2/m", "m", "m")
    assert (between.name, Mixed(name="m").scope_name) == ("m_3", "m_4")


@in_modes("graph", "eager")
def test_numbering_starts_again_in_a_reopened_scope(mode):
    for _ in range(2):
        with v1.variable_scope("s"):
            assert [Mixed().module_name for _ in range(3)] == ["mixed", "mixed_1", "mixed_2"]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Mixed(name=3), TypeError, "string"),
        (lambda: Mixed(name="a b"), ValueError, "letters"),
        (lambda: Mixed("name"), ValueError, "name=name"),
        (lambda: Mixed(custom_getter=3), TypeError, "mixed: custom_getter"),
        (lambda: Mixed(custom_getter={"w": None}), TypeError, "mixed: custom_getter"),
        (lambda: snt.Module(3), TypeError, "callable"),
        (snt.AbstractModule, TypeError, "abstract"),
    ],
)
def test_bad_construction(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_calls_share_variables(mode):
    module = Mixed()
    first, second = mode.run(lambda x: (module(x), module(x, scale=1)), X)
    b, w = mode.evaluate(module.trainable_variables[:2])
    np.testing.assert_allclose(second, X @ w + b, rtol=1e-5)
    np.testing.assert_allclose(first, 3 * second, rtol=1e-5)
    assert names(module.trainable_variables) == [
        "mixed/linear/b:0",
        "mixed/linear/w:0",
        "mixed/z:0",
    ]
    assert names(module.non_trainable_variables) == ["mixed/fixed:0", "mixed/local:0"]
    assert len(module.variables) == 5


def test_variables_by_collection(mode):
    module = Mixed()
    mode.run(module, X)
    assert names(module.get_variables()) == ["mixed/z:0", "mixed/linear/w:0", "mixed/linear/b:0"]
    assert names(module.get_all_variables()) == names(module.trainable_variables)
    for lookup in (module.get_variables, module.get_all_variables):
        assert names(lookup("local_variables")) == ["mixed/local:0"]
        assert len(lookup("variables")) == 4


def test_a_child_from_elsewhere_counts_but_is_not_in_scope(mode):
    shared, unused = snt.Linear(2, name="shared"), snt.Linear(2, name="unused")
    parent = snt.Module(lambda x: shared(x), name="parent")
    parent.spare = unused
    mode.run(lambda x: (shared(x), unused(x), parent(x)), X)
    assert names(parent.variables) == ["shared/b:0", "shared/w:0"]
    assert parent.get_variables() == ()


def test_variables_are_found_while_another_graph_is_the_default():
    with tf.Graph().as_default() as graph:
        module = Mixed()
        module(tf.constant(X))
    with tf.Graph().as_default():
        assert len(module.get_all_variables()) == len(module.get_variables()) == 3
    assert module.graph is graph


@pytest.mark.parametrize(
    "read",
    [
        lambda m: m.variables,
        lambda m: m.variable_scope,
        lambda m: m.get_variables(),
        lambda m: m.get_all_variables(),
        lambda m: m.last_connected_subgraph,
        snt.regularization_losses,
    ],
)
def test_not_connected(read):
    with tf.Graph().as_default(), pytest.raises(snt.NotConnectedError, match="mixed"):
        read(Mixed())


def test_first_call_in_a_function_then_eager_and_in_another():
    module = snt.nets.MLP([4, 2], custom_getter=lambda getter, **kwargs: 2 * getter(**kwargs))
    traced = tf.function(module)(X)
    np.testing.assert_allclose(module(X), traced, rtol=1e-5)
    np.testing.assert_allclose(tf.function(module)(X[:1]), traced[:1], rtol=1e-5)


@in_modes("graph", "eager", "function")
def test_a_first_call_that_raises_can_be_retried(mode):
    class Flaky(snt.AbstractModule):
        def _build(self, x, fail):
            y = snt.Linear(2)(x) * v1.get_variable("gain", [])
            if fail:
                raise ValueError("not yet")
            return y + v1.get_variable("shift", [])

    module = Flaky()
    with pytest.raises(ValueError, match="not yet"):
        mode.run(lambda x: module(x, True), X)
    assert not module.is_connected
    assert mode.run(lambda x: module(x, False), X).shape == (2, 2)
    assert names(module.variables) == [
        f"flaky/{name}:0" for name in ("gain", "linear/b", "linear/w", "shift")
    ]


@pytest.mark.parametrize("partitioner", [None, v1.fixed_size_partitioner(2)])
def test_a_failed_eager_first_call_does_not_fix_the_shapes(partitioner, tmp_path):
    def build(x):
        w = v1.get_variable("w", x.shape[1:], partitioner=partitioner)
        return x * w + tf.ones([4])

    module = snt.Module(build)
    with pytest.raises(tf.errors.InvalidArgumentError, match="in build, defined at"):
        module(tf.ones([1, 3]))
    module(tf.ones([1, 4]))
    assert sum(v.shape[0] for v in module.variables) == 4
    assert names(module.get_variables()) == names(module.variables)


def test_eight_threads_making_the_first_call_get_one_set_of_variables():
    barrier, outputs, made = threading.Barrier(8), [], []

    def initializer(shape, dtype):
        made.append(shape)
        return tf.random.normal(shape)

    def build(x):
        barrier.wait(30)  # All eight are inside the first call before any makes a variable.
        x = snt.Linear(4, initializers={"w": initializer})(x)
        return x * v1.get_variable("gain", [4], initializer=initializer)

    module = snt.Module(build)
    threads = [threading.Thread(target=lambda: outputs.append(module(X))) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(outputs), len(made), len(module.variables)) == (8, 2, 3)
    for output in outputs:
        np.testing.assert_array_equal(output, outputs[0])


def test_a_deleted_eager_module_frees_its_variables_without_a_collection():
    module = snt.nets.MLP([4, 2], regularizers={"w": tf.nn.l2_loss})
    module(X), module(X)
    references = [weakref.ref(v) for v in module.variables]
    gc.disable()
    try:
        del module
        assert [reference() is None for reference in references] == [True] * 4
    finally:
        gc.enable()
    assert v1.get_default_graph().get_all_collection_keys() == []


def test_a_module_first_called_in_a_function_is_freed_with_it():
    module = Mixed()
    tf.function(module)(X)
    reference = weakref.ref(module.variables[0])
    del module
    gc.collect()
    assert reference() is None


def in_cond(module, x):
    return tf.cond(x[0, 0] < 1, lambda: module(x), lambda: -module(x))


def in_loop(module, x):
    return tf.while_loop(lambda i, _: i < 1, lambda i, y: (i + 1, module(y)), (0, x))[1]


@pytest.mark.parametrize("control_flow", [in_cond, in_loop])
def test_first_call_inside_control_flow(mode, control_flow):
    linear = snt.Linear(3, regularizers={"w": tf.nn.l2_loss})
    result = mode.run(lambda x: control_flow(linear, x), X)
    w = mode.evaluate(linear.w)
    np.testing.assert_allclose(result, X @ w, rtol=1e-5)
    penalties = snt.regularization_losses(linear)
    if mode.name == "graph":
        penalties += v1.losses.get_regularization_losses()
        assert len(penalties) == 2
    for penalty in penalties:
        np.testing.assert_allclose(mode.evaluate(tf.identity(penalty)), (w**2).sum() / 2, rtol=1e-5)


def test_python_control_flow_on_tensors_is_converted_in_a_function():
    class Branching(snt.AbstractModule):
        @snt.reuse_variables
        def halve(self, x):
            while x > 1:
                x /= 2
            return x

        def _build(self, x):
            if x > 0:
                return self.halve(x)
            return -x

    def magnitude(x):
        return x if x > 0 else -x

    for module, expected in [(Branching(), 0.75), (snt.Sequential([snt.Module(magnitude)]), 3)]:
        step = tf.function(module)
        assert [float(step(tf.constant(x))) for x in (3.0, -2.0)] == [expected, 2.0]


def test_subclasses_keep_their_attributes(mode):
    class Old(snt.AbstractModule):
        def __init__(self):
            self.early = []
            super().__init__(name="old")
            self.name, self._name, self.losses = "mine", "also mine", {1: [], "a": 2}
            self.name_scope = self.submodules = None
            self._flatten = snt.BatchFlatten()

        def _build(self, x):
            return snt.Linear(1)(self._flatten(x))

    module = Old()
    mode.run(module, X)
    assert (module.name, module._name, module.module_name) == ("mine", "also mine", "old")
    assert (type(module.losses), type(module.losses[1]), type(module.early)) == (dict, list, list)
    assert len(module.variables) == 2
    del module.name
    assert module.name == "old"


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m(X),
        lambda m: m.variables,
        lambda m: m.scope_name,
        lambda m: m.add_variable("w", []),
        lambda m: m._enter_variable_scope().__enter__(),
    ],
)
def test_forgotten_super_init(use):
    class Forgetful(snt.AbstractModule):
        def __init__(self):
            pass

        def _build(self, x):
            return x

    with pytest.raises(snt.NotInitializedError, match=r"(?s)Forgetful.*super\(\).__init__"):
        use(Forgetful())


def test_a_module_belongs_to_one_graph():
    in_graph, eager, stateless = snt.Linear(2), snt.Linear(2), snt.BatchFlatten()
    eager(stateless(X))
    with tf.Graph().as_default() as first:
        in_graph(stateless(X))  # Eager calls without variables tie a module to nothing.
        with pytest.raises(snt.DifferentGraphError, match="linear_1 was first used eagerly"):
            eager(X)
    with tf.Graph().as_default(), pytest.raises(snt.DifferentGraphError, match="another graph"):
        in_graph(X)
    with pytest.raises(snt.DifferentGraphError, match="outside it"):
        in_graph(X)
    with first.as_default():
        assert in_graph(X).shape == (2, 2)


LATE = {
    "get_variable": lambda m: v1.get_variable("late", []),
    "not_trainable": lambda m: v1.get_variable("late", [], trainable=False),
    "add_variable": lambda m: m.add_variable("late", []),
    "child": lambda m: snt.Linear(1, name="late")(X),
    "child_in_scope": lambda m: in_scope(lambda: snt.Linear(1)(X)),
    "auto_reuse": lambda m: in_scope(lambda: v1.get_variable("w", []), reuse=v1.AUTO_REUSE),
    "raw": lambda m: tf.Variable(1.0, name="late"),
}


def in_scope(function, **kwargs):
    with v1.variable_scope("late", **kwargs):
        return function()


@in_modes("graph", "eager", "function")
@pytest.mark.parametrize("late", LATE.values(), ids=LATE)
def test_a_new_variable_in_a_later_call(mode, late):
    class Growing(snt.AbstractModule):
        def _build(self, x, grow):
            if grow:
                late(self)
            return x * self.add_variable("w", [], initializer=2.0)

    module = Growing()
    mode.run(lambda x: module(x, False), X)
    with pytest.raises(ValueError, match=r"(?s)late.*later"):
        mode.run(lambda x: module(x, True), X)
    np.testing.assert_array_equal(mode.run(lambda x: module(x, False), X), 2 * X)
    assert names(module.variables) == ["growing/w:0"]


@in_modes("graph", "eager", "function")
def test_the_same_name_twice_in_a_first_call(mode):
    twice = snt.Module(lambda x: v1.get_variable("w", []) + v1.get_variable("w", []))
    with pytest.raises(ValueError, match="'module/w' already exists"):
        mode.run(twice, X)

    class Clashing(snt.AbstractModule):
        def __init__(self):
            super().__init__()
            with self._enter_variable_scope():
                self.first = snt.Linear(3)

        def _build(self, x):
            return snt.Linear(3)(self.first(x))

    with pytest.raises(ValueError, match="'clashing/linear/w' already exists"):
        mode.run(Clashing(), X)


@in_modes("graph", "eager", "function")
def test_a_changed_size_or_type(mode):
    module = snt.Module(lambda x: x * v1.get_variable("w", x.shape[1:], x.dtype))
    mode.run(module, X)
    with pytest.raises(ValueError, match=r"'module/w' has shape \(3,\), not \(2,\)"):
        mode.run(module, X.T)
    with pytest.raises(ValueError, match="dtype float32, not float64"):
        mode.run(module, X.astype(np.float64))


@in_modes("graph", "eager", "function")
def test_raw_variables_made_once_are_the_modules(mode):
    class Raw(snt.AbstractModule):
        def __init__(self):
            super().__init__()
            self.lazy = None
            with self._capture_variables():
                self.early = tf.Variable(2.0, name="early")

        def _build(self, x):
            if self.lazy is None:
                self.lazy = tf.Variable(3.0, name="lazy")
            return x * self.early * self.lazy

    module = Raw()
    np.testing.assert_array_equal(mode.run(lambda x: module(module(x)), X), 36 * X)
    assert {id(v) for v in module.trainable_variables} == {id(module.early), id(module.lazy)}


def test_scratch_variables_of_later_eager_calls_do_not_pile_up():
    module = snt.Module(lambda: tf.Variable(0.0, trainable=False))
    for _ in range(3):
        module()
    assert len(module.variables) == 1


def test_call_shows_the_signature_and_docstring_of_build():
    module = Mixed()
    assert module.__call__.__doc__ == "Has one variable of each kind."
    assert str(inspect.signature(module.__call__)) == "(x, scale=3, *extra, **options)"
    assert inspect.signature(module) == inspect.signature(module.__call__)


def test_an_overridden_call_and_mixins_work():
    class Doubling(snt.AbstractModule):
        def __call__(self, x):
            return 2 * super().__call__(x)

    class Both(snt.BatchFlatten, Doubling, abc.ABC):
        pass

    np.testing.assert_array_equal(Both()(X), 2 * X)


@in_modes("graph", "eager")
def test_defun(mode):
    traces = []
    module = snt.Module(lambda x: (traces.append(1), snt.Linear(2)(x))[1])
    assert not module.defun_wrapped
    module.defun()
    module.defun()
    first = mode.run(module, X)
    parent, count = snt.Module(module, name="parent"), len(traces)
    np.testing.assert_array_equal(mode.run(parent, X), first)
    assert module.defun_wrapped
    assert count == 1
    assert mode.name == "graph" or len(traces) == count
    assert names(parent.variables) == ["module/linear/b:0", "module/linear/w:0"]


def test_build_may_be_a_tf_function():
    class Compiled(snt.AbstractModule):
        @tf.function
        def _build(self, x):
            return x * v1.get_variable("w", initializer=2.0)

    module = Compiled()
    np.testing.assert_array_equal(module(module(X)), 4 * X)
    assert len(module.variables) == 1


def test_module_names_come_from_functions():
    builds = [lambda x: x, functools.partial(tf.tanh), Mixed(), tf.nn.relu]
    assert [snt.Module(b).module_name for b in builds] == ["module", "tanh", "module_1", "relu"]


def test_it_is_a_tf_module():
    parent = tf.Module()
    parent.net = snt.Sequential([Mixed()])
    parent.net(X)
    assert sorted(names(parent.variables)) == names(parent.net.variables)
    assert any(module is parent.net.layers[0] for module in parent.net.submodules)
    with parent.net.name_scope as opened:
        assert opened == "sequential/"


def test_repr_is_the_constructor_call_without_defaults():
    class Open(Mixed):
        def __init__(self, *parts, **options):
            super().__init__()

    net = snt.Sequential([snt.Linear(3, True, name="a"), tf.tanh])
    assert repr(net) == "Sequential(layers=[Linear(output_size=3, name='a'), tanh])"
    assert repr(Open(X, object(), k={"w": (int,)})) == (
        "Open(<float32 of shape (2, 3)>, <object>, k={'w': (int,)})"
    )
    assert "use_bias" in inspect.signature(snt.Linear).parameters


def test_an_error_says_where_a_child_was_defined_in_converted_code():
    module = snt.Module(lambda x: snt.Linear(1)(x), name="outer")
    with pytest.raises(snt.IncompatibleShapeError, match=r"linear, defined at \S*test_module.py"):
        tf.function(module)(tf.ones([3]))
