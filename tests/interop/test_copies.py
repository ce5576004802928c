"""`copy.deepcopy` and `copy_variables`."""

import copy
import functools
import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

v1 = tf.compat.v1
X = np.arange(6, dtype=np.float32).reshape(2, 3) / 6


class Net(snt.AbstractModule):
    def __init__(self, name=None):
        squashed = {"own/|s/": lambda getter, name, **kwargs: tf.tanh(getter(name, **kwargs))}
        super().__init__(name=name, custom_getter=squashed)
        self.chain = snt.Sequential([snt.Linear(3) for _ in range(6)])  # The copy's pass linear_9.
        self.dense = tf.keras.layers.Dense(3)
        with self._enter_variable_scope(check_same_graph=False):
            self.own = snt.Linear(3, name="own", partitioners={"w": v1.fixed_size_partitioner(2)})

    def _build(self, x):
        with v1.variable_scope("s", custom_getter=lambda getter, **kwargs: -getter(**kwargs)):
            return snt.Linear(2)(self.own(self.dense(self.chain(x))))


@pytest.mark.parametrize("traced", [False, True])
def test_a_deep_copy_is_equal_and_independent(traced, tmp_path):
    net = Net()
    if traced:
        net.defun()
    expected = net(X)
    with tf.name_scope("elsewhere"):
        twin = copy.deepcopy(net)
    assert not {id(v) for v in net.variables} & {id(v) for v in twin.variables}
    assert (
        snt.get_normalized_variable_map(twin).keys() == snt.get_normalized_variable_map(net).keys()
    )
    for variable in net.variables:
        variable.assign(0 * variable)
    np.testing.assert_allclose(twin(X), expected, rtol=1e-5)
    tf.train.Checkpoint(model=twin).read(tf.train.Checkpoint(model=net).write(str(tmp_path / "c")))
    np.testing.assert_array_equal(twin(X), 0 * expected)
    assert repr(twin) == repr(net)


def test_a_copy_made_before_the_first_call_gets_its_own_variables():
    mlp = snt.nets.MLP([2])
    twin = copy.deepcopy(mlp)
    assert not np.allclose(mlp(X), twin(X))
    assert twin._template(X).shape == (2, 2)


def test_a_dropped_copy_gives_back_its_weights_at_once():
    model = snt.nets.MLP([3, 2])
    model(tf.ones([1, 2]))
    gc.disable()
    try:
        weights = [weakref.ref(variable) for variable in copy.deepcopy(model).variables]
        assert [each() for each in weights] == [None] * 4
    finally:
        gc.enable()


def test_what_cannot_be_copied():
    handed_a_module = snt.Module(lambda linear, x: linear(x))
    handed_a_module(snt.Linear(2), X)
    with pytest.raises(snt.NotSupportedError, match="would share 'linear/w'"):
        copy.deepcopy(handed_a_module)
    names = {"dense": tf.keras.layers.Dense(2)}
    names_a_global = snt.Module(eval("lambda x: dense(x)", names))
    names_a_global(X)
    with pytest.raises(snt.NotSupportedError, match=r"would share '.*kernel'"):
        copy.deepcopy(names_a_global)
    with tf.Graph().as_default(), pytest.raises(snt.NotSupportedError, match="copy_variables"):
        copy.deepcopy(snt.Linear(2))


@pytest.mark.parametrize("kind", [snt.Linear, tf.keras.layers.Dense])
def test_a_layer_that_only_a_closure_holds_is_copied_too(kind):
    layer = kind(3)
    net = snt.Module(lambda x: layer(x))
    expected, twin = net(X), copy.deepcopy(net)
    for variable in net.variables:
        variable.assign_add(tf.ones_like(variable))
    np.testing.assert_array_equal(twin(X), expected)
    snt.copy_variables(net, twin)
    np.testing.assert_array_equal(twin(X), net(X))


def chain():
    return snt.Sequential([snt.Linear(3) for _ in range(6)] + [snt.nets.MLP([2])])


def test_copy_variables_pairs_by_place_and_not_by_name(mode):
    source, target = chain(), chain()
    run = mode.compile(lambda x: (source(x), target(x)))
    assert not np.allclose(*run(X))
    mode.run(lambda: snt.copy_variables(source, target))
    np.testing.assert_allclose(*run(X), rtol=1e-5)


def test_copy_variables_with_keras_layers_inside():
    source, target = Net(), Net()
    source(X), target(X)
    snt.copy_variables(source, target)
    np.testing.assert_array_equal(source(X), target(X))


def test_blending(mode):
    class Counter(snt.AbstractModule):
        def _build(self, start):
            return [self.add_variable(t.name, [], t, False, start) for t in (tf.float64, tf.int64)]

    source, target = Counter(), Counter()
    mode.run(lambda: (source(10), target(20)))
    mode.run(lambda: snt.copy_variables(source, target, 0.1))
    assert mode.evaluate(target.variables) == (19, 10)
    mode.run(lambda rate: snt.copy_variables(source, target, rate), 0.5)
    assert mode.evaluate(target.variables + source.variables) == (14.5, 10, 10, 10)


def test_copy_variables_refuses_other_structures_and_changes_nothing():
    source, target = snt.nets.MLP([3, 2]), snt.nets.MLP([3, 4, 1])
    source(X)
    with pytest.raises(snt.NotConnectedError):
        snt.copy_variables(source, target)
    before = target(X)
    with pytest.raises(
        ValueError, match=r"(?s)linear_1/w: .*\(3, 2\).*\(3, 4\).*linear_2/b: nothing"
    ):
        snt.copy_variables(source, target)
    np.testing.assert_array_equal(target(X), before)
    with pytest.raises(ValueError, match="rate"):
        snt.copy_variables(source, source, 2)
    with pytest.raises(TypeError, match="modules"):
        snt.copy_variables(source.variables, target)


def test_a_child_may_call_a_sibling_that_it_is_given():
    class Parent(snt.AbstractModule):
        def __init__(self):
            super().__init__()
            with self._enter_variable_scope():
                self.apply, self.linear = snt.Module(lambda f, x: f(x)), snt.Linear(2)

        def _build(self, x):
            return self.apply(self.linear, x)

    parent = Parent()
    expected = parent(X)
    np.testing.assert_array_equal(copy.deepcopy(parent)(X), expected)


def test_a_deep_copy_with_keras_layers_inside_can_be_a_target_network():
    net = Net()
    net(X)
    twin = copy.deepcopy(net)
    assert len(twin.variables) == len(net.variables)
    net.dense.kernel.assign(2 * net.dense.kernel)
    snt.copy_variables(net, twin)
    np.testing.assert_array_equal(twin(X), net(X))


def test_functions_that_close_over_the_module_follow_the_copy():
    class Closing(snt.AbstractModule):
        def __init__(self, scale):
            super().__init__()
            self.linear = snt.Linear(2)
            self.chain = snt.Sequential([lambda x, *, shift=1: scale * self.linear(x) + shift])

        def _build(self, x):
            return self.chain(x)

    module = Closing(tf.constant([2.0, 3.0]))
    expected, twin = module(X), copy.deepcopy(module)
    module.linear.b.assign([5.0, 5.0])
    np.testing.assert_array_equal(twin(X), expected)


class Indirect(snt.AbstractModule):
    """Reaches its weights only through what `reach` makes."""

    def __init__(self, reach):
        super().__init__()
        self.linear, self.dense = snt.Linear(2), tf.keras.layers.Dense(2)
        self.gain = tf.Variable(3.0)
        self.linear(X), self.dense(X)
        self.function = reach(self)

    def _build(self, x):
        return self.function(x)

    def method(self, x):
        return self.linear(x)

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def decorated(self, x):
        return self.linear(x)


def closing_over(value, use):
    return lambda x: use(value, x)


def recursive(module):
    def descend(x, depth=1):
        return descend(x, depth - 1) if depth else module.linear(x)

    return descend


REACHES = {
    "list": lambda m: closing_over([m.linear], lambda layers, x: layers[0](x)),
    "method": lambda m: closing_over(m.method, lambda method, x: method(x)),
    "function": lambda m: closing_over(lambda x: m.linear(x), lambda inner, x: inner(x)),
    "recursive": recursive,
    "variable": lambda m: closing_over(m.gain, tf.multiply),
    "stored variable": lambda m: closing_over(m.add_variable("w", [], initializer=2), tf.multiply),
    "keras": lambda m: closing_over(m.dense, lambda dense, x: dense(x)),
    "default": lambda m: lambda x, linear=m.linear: linear(x),
    "keyword default": lambda m: lambda x, *, linear=m.linear: linear(x),
    "partial": lambda m: functools.partial(lambda scale, x: scale * m.linear(x), 2),
    "traced module": lambda m: tf.function(m.linear),
    "traced method": lambda m: tf.function(m.method),
    "traced closure": lambda m: tf.function(lambda x: m.linear(x), autograph=False),
    "decorated method": lambda m: m.decorated,
}


@pytest.mark.parametrize("reach", REACHES.values(), ids=REACHES)
def test_a_copy_reads_its_own_weights_however_it_reaches_them(reach):
    module = Indirect(reach)
    expected, twin = module(X), copy.deepcopy(module)
    for variable in module.variables:
        variable.assign(0 * variable)
    assert not np.any(module(X))
    np.testing.assert_allclose(twin(X), expected, rtol=1e-6)
    assert np.any(expected)


def test_a_concrete_function_cannot_follow_a_copy():
    module = Indirect(lambda m: m.decorated.get_concrete_function())
    with pytest.raises(snt.NotSupportedError, match=r"Hold the tf\.function"):
        copy.deepcopy(module)
