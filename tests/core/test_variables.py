"""`add_variable`, and all that `get_variable` and `variable_scope` can do inside `_build`."""

import threading

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import in_modes

v1 = tf.compat.v1
X = np.arange(6, dtype=np.float32).reshape(2, 3)


pytestmark = in_modes("graph", "eager", "function")


def names(module):
    return [v.name[:-2] for v in module.variables]


def twice(mode, build, **kwargs):
    """Calls `build` as a module twice, and returns the module and the second result."""
    module = snt.Module(build, name="m", **kwargs)
    first, second = mode.run(lambda: (module(), module()))
    np.testing.assert_equal(first, second)
    return module, second


def double(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


def test_add_variable_from_constructor_build_and_method(mode):
    class Everywhere(snt.AbstractModule):
        def __init__(self):
            super().__init__(custom_getter={"gain": double})
            self.add_variable("gain", [], initializer=3.0)

        def shift(self):
            return self.add_variable("shift", [3], initializer=[1.0, 2.0, 3.0])

        def _build(self, x):
            return x * self.add_variable("gain", []) + self.shift() + self.shift()

    module = Everywhere()
    assert not module.is_connected
    shift = module.shift()
    assert names(module) == ["everywhere/gain", "everywhere/shift"]
    result = mode.run(lambda x: (module(x), module(x))[1], X)
    np.testing.assert_array_equal(result, 6 * X + [2, 4, 6])
    assert module.shift() is shift


def test_add_variable_arguments(mode):
    class Varied(snt.AbstractModule):
        def _build(self):
            return [
                self.add_variable("count", [], tf.int64, trainable=False, initializer=7),
                self.add_variable("tensor", [2], initializer=tf.constant(1.5)),
                self.add_variable("unshaped", None, initializer=np.ones(2)),
                tf.convert_to_tensor(
                    self.add_variable(
                        "parts", [2], initializer=[1, 2], partitioner=v1.fixed_size_partitioner(2)
                    )
                ),
            ]

    module = Varied()
    values = mode.run(lambda: (module(), module())[1])
    np.testing.assert_equal(values, [7, [1.5, 1.5], [1, 1], [1, 2]])
    assert [v.dtype.base_dtype for v in module.non_trainable_variables] == [tf.int64]


def test_nested_and_default_named_scopes(mode):
    def build():
        values = []
        for _ in range(2):
            with v1.variable_scope(None, "block"), v1.variable_scope("inner"):
                values.append(v1.get_variable("w", [2]))
        return values

    module, (first, second) = twice(mode, build)
    assert names(module) == ["m/block/inner/w", "m/block_1/inner/w"]
    assert not np.array_equal(first, second)


def test_reuse_within_a_call(mode):
    def build():
        with v1.variable_scope("s", reuse=v1.AUTO_REUSE):
            first, second = v1.get_variable("w", [2]), v1.get_variable("w", [2])
        with v1.variable_scope("s", reuse=True):
            third = v1.get_variable("w")
        own = v1.get_variable("own", [])
        v1.get_variable_scope().reuse_variables()
        assert first is second is third
        assert v1.get_variable("own") is own
        return first

    assert names(twice(mode, build)[0]) == ["m/own", "m/s/w"]


def test_scope_settings(mode):
    def build():
        with v1.variable_scope(
            "s",
            initializer=v1.constant_initializer(3),
            dtype=tf.float64,
            regularizer=tf.reduce_sum,
            constraint=tf.abs,
        ):
            w = v1.get_variable("w", [2])
        with v1.variable_scope("p", partitioner=v1.fixed_size_partitioner(2)):
            return w, tf.convert_to_tensor(v1.get_variable("w", [4]))

    module, (w, parts) = twice(mode, build)
    assert names(module) == ["m/p/w/part_0", "m/p/w/part_1", "m/s/w"]
    assert (w.tolist(), w.dtype, parts.shape) == ([3, 3], np.float64, (4,))
    assert module.variables[2].constraint is tf.abs
    assert mode.evaluate(snt.regularization_losses(module)) == [6]


def test_a_module_inherits_the_scope_it_was_constructed_in(mode):
    settings = {"initializer": v1.ones_initializer(), "dtype": tf.float64, "custom_getter": double}
    with v1.variable_scope("outer", **settings):
        module = snt.Module(lambda: v1.get_variable("w", []))
    with v1.variable_scope("elsewhere", reuse=True, initializer=v1.zeros_initializer()):
        value = mode.run(module)
    assert (value, value.dtype, names(module)) == (2, np.float64, ["outer/module/w"])


def test_caching_device(mode):
    def build():
        w = v1.get_variable("w", initializer=1.0, caching_device="/cpu:1")
        assert mode.name != "graph" or w.value().device == "/device:CPU:1"
        return w

    assert twice(mode, build)[1] == 1


def test_getters_nest_with_the_innermost_scope_outermost(mode):
    def add_one(getter, name, shape, **kwargs):
        return getter(name, shape, **kwargs) + 1

    def build():
        with v1.variable_scope("s", custom_getter=add_one):
            return v1.get_variable("w", initializer=5.0)

    assert twice(mode, build, custom_getter=double)[1] == 11


def test_getters_that_count_on_tensorflows_calling_convention(mode):
    def by_keyword(**kwargs):
        return 2 * kwargs.pop("getter")(**kwargs)

    def without_constraint(
        true_getter, name, shape, dtype, initializer, regularizer, reuse, trainable, collections,
        caching_device, partitioner, validate_shape, use_resource, synchronization, aggregation,
    ):  # fmt: skip
        return 2 * true_getter(name, shape, dtype, initializer, reuse=reuse)

    for getter in (by_keyword, without_constraint):
        assert (
            twice(mode, lambda: v1.get_variable("w", initializer=5.0), custom_getter=getter)[1]
            == 10
        )


def test_variable_creators_see_each_variable_once(mode):
    seen = []

    def creator(next_creator, **kwargs):
        seen.append(kwargs["name"])
        return next_creator(**kwargs)

    def build():
        with tf.variable_creator_scope(creator):
            return v1.get_variable("w", [])

    twice(mode, build)
    assert seen == ["m/w"]


def test_initializer_that_is_a_tensor(mode):
    def build(x):
        constant = v1.get_variable("constant", initializer=tf.ones([3]))
        drawn = v1.get_variable("drawn", initializer=tf.random.uniform([3], 1.0, 2.0))
        return x * constant * drawn

    module = snt.Module(build)
    result = mode.run(module, X)
    np.testing.assert_allclose(result, X * mode.evaluate(module.variables[1]))
    np.testing.assert_allclose(mode.run(module, X), result)


def test_one_keras_initializer_gives_different_values_unless_seeded(mode):
    for seed in (None, 1):
        initializer = tf.keras.initializers.GlorotUniform(seed)
        mlp = snt.nets.MLP([3, 3], initializers={"w": initializer}, use_bias=False)
        mode.run(mlp, X)
        assert np.array_equal(*mode.evaluate(mlp.variables)) == (seed is not None)


def test_entering_another_modules_scope_ties_weights(mode):
    encoder = snt.Linear(2, use_bias=False)

    def decode(z):
        with v1.variable_scope(encoder.variable_scope, reuse=True):
            return tf.matmul(z, v1.get_variable("w"), transpose_b=True)

    decoder = snt.Module(decode)
    result = mode.run(lambda x: decoder(encoder(x)), X)
    w = mode.evaluate(encoder.w)
    np.testing.assert_allclose(result, X @ w @ w.T, rtol=1e-5, atol=1e-6)
    assert names(decoder) == ["linear/w"]


def test_enter_variable_scope(mode):
    class Ahead(snt.AbstractModule):
        def __init__(self):
            super().__init__()
            with self._enter_variable_scope():
                self.w = v1.get_variable("w", initializer=2.0)

        def again(self):
            with self._enter_variable_scope(reuse=True):
                return v1.get_variable("w")

        def _build(self, x):
            with self._enter_variable_scope():
                return x * self.again() * v1.get_variable("k", initializer=3.0)

    module = Ahead()
    np.testing.assert_array_equal(mode.run(lambda x: module(module(x)), X), 36 * X)
    assert module.again() is module.w
    assert names(module) == ["ahead/k", "ahead/w"]


def test_modules_of_one_name_in_two_threads_stay_apart(mode):
    graph, modules = v1.get_default_graph(), [snt.Linear(1)]
    thread = threading.Thread(target=lambda: modules.append(snt.Linear(1)))
    thread.start()
    thread.join()
    assert modules[0].scope_name == modules[1].scope_name
    if mode.name == "graph":  # As ever, a graph has one variable of a name.
        with graph.as_default(), pytest.raises(ValueError, match="already exists"):
            mode.run(lambda x: [module(x) for module in modules], X)
    else:
        mode.run(lambda x: [module(x) for module in modules], X)
        assert modules[0].w is not modules[1].w


def test_reuse_refuses_a_misspelt_name(mode):
    def build():
        with v1.variable_scope("encoder"):
            v1.get_variable("w", [])
        with v1.variable_scope("encodr", reuse=True), v1.variable_scope("inner"):
            return v1.get_variable("w", [])

    with pytest.raises(ValueError, match="'m/encodr/inner/w' does not exist"):
        twice(mode, build)


def test_getters_are_told_of_reuse_in_later_calls(mode):
    seen = []

    def getter(get, *args, **kwargs):
        seen.append(kwargs["reuse"])
        return get(*args, **kwargs)

    def build():
        with v1.variable_scope("s", custom_getter=getter):
            return v1.get_variable("w", [])

    twice(mode, build, custom_getter=getter)
    assert seen[:4] == [False, False, True, True]


def test_a_partitioner_holds_for_a_computed_start(mode):
    def build():
        start, halves = tf.random.uniform([4], 1.0, 2.0), v1.fixed_size_partitioner(2)
        return tf.identity(v1.get_variable("a", initializer=start, partitioner=halves))

    module, value = twice(mode, build)
    assert names(module) == ["m/a/part_0", "m/a/part_1"]
    np.testing.assert_array_equal(np.concatenate(mode.evaluate(module.variables)), value)


def test_state_in_a_scope_from_outside_is_kept_or_refused(mode):
    with v1.variable_scope("outside") as outside:
        pass

    def build():
        with v1.variable_scope(outside, reuse=v1.AUTO_REUSE):
            return v1.get_variable("n", initializer=0.0, trainable=False)

    module = snt.Module(build)
    if mode.name == "eager":
        with pytest.raises(ValueError, match="root_variable_scope"):
            module(), module()
    else:
        assert mode.run(lambda: tf.constant(module() is module()))
