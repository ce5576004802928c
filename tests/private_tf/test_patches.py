"""TensorFlow is as it was once a block has closed, and other tools' wrappers survive."""

import concurrent.futures
import contextlib
import functools
import gc
import subprocess
import sys
import threading
import types

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import tracing_compilation
from tensorflow.python.ops import gen_random_ops, gen_stateless_random_ops_v2

import sestet as snt
from tests.processes import environment

X = np.ones([1, 2], np.float32)
PATIENCE = 60  # Seconds. Only a hang should reach it.


def functions():
    modules = tracing_compilation, gen_random_ops, gen_stateless_random_ops_v2
    return [{name: id(value) for name, value in vars(module).items()} for module in modules]


def double(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


class Traces:
    """A block of `use_getter`, and a traced layer that shows whether one is in force."""

    place = tracing_compilation, "_maybe_define_function"

    def __init__(self):
        self._layer = tf.function(snt.Linear(1, initializers={"w": tf.ones_initializer()}))
        self._layer(X)

    def in_block(self, act):
        with snt.use_getter(double):
            act()

    def is_in_force(self):
        return {2: False, 4: True}[self._layer(X)[0, 0].numpy()]


class Draws:
    """A call of a transformed function, and a draw that shows whether one is running."""

    place = gen_random_ops, "random_uniform"

    def __init__(self):
        self._first = snt.transform(lambda: tf.random.uniform([8])).apply({}, {}, 0)[0]

    def in_block(self, act):
        snt.transform(lambda: (act(), tf.zeros([]))[1]).apply({}, {}, 0)

    def is_in_force(self):
        return np.array_equal(tf.random.uniform([8]), self._first)


@pytest.fixture(params=[Traces, Draws])
def patch(request, monkeypatch):
    monkeypatch.setattr(*request.param.place, getattr(*request.param.place))  # For cleaning up.
    return request.param()


def wrap(place):
    """Does what a profiler would. Returns its wrapper, which counts the calls."""
    inner = getattr(*place)

    @functools.wraps(inner)
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return inner(*args, **kwargs)

    wrapper.calls = 0
    setattr(*place, wrapper)
    return wrapper


def depth(place):
    function, count = getattr(*place), 0
    while function := getattr(function, "__wrapped__", None):
        count += 1
    return count


def in_force_within(patch):
    found = []
    patch.in_block(lambda: found.append(patch.is_in_force()))
    return found[0]


def test_nothing_stays_replaced_after_nested_blocks_or_an_error(patch):
    before = functions()
    assert in_force_within(patch)
    with pytest.raises(ZeroDivisionError):
        patch.in_block(lambda: patch.in_block(lambda: 1 / 0))
    assert not patch.is_in_force()
    assert functions() == before


def test_a_wrapper_from_before_the_block_stays(patch):
    theirs = wrap(patch.place)
    assert in_force_within(patch)
    assert getattr(*patch.place) is theirs


def test_a_wrapper_from_within_the_block_stays_and_ours_do_not_pile_up(patch):
    patch.in_block(lambda: wrap(patch.place))
    theirs, layers = getattr(*patch.place), depth(patch.place)
    assert not patch.is_in_force()
    assert theirs.calls == 1
    for _ in range(3):
        assert in_force_within(patch)
    assert getattr(*patch.place) is theirs
    assert depth(patch.place) == layers


def test_our_wrapper_beneath_another_has_no_effect_even_in_a_later_block(patch):
    patch.in_block(lambda: wrap(patch.place))
    theirs = getattr(*patch.place)

    def without_the_new_wrapper():
        ours = getattr(*patch.place)
        setattr(*patch.place, theirs)
        # Under `transform`, a random op that is not answered is refused.
        with contextlib.suppress(snt.NotSupportedError):
            assert not patch.is_in_force()
        setattr(*patch.place, ours)

    patch.in_block(without_the_new_wrapper)
    assert theirs.calls == 1


def test_ours_goes_when_the_other_tool_puts_it_back(patch):
    before = functions()
    patch.in_block(lambda: wrap(patch.place))
    setattr(*patch.place, getattr(*patch.place).__wrapped__)
    assert not patch.is_in_force()
    assert functions() == before


def test_a_block_works_after_a_tool_has_removed_our_wrapper_with_its_own(patch):
    original = getattr(*patch.place)
    wrap(patch.place)
    patch.in_block(lambda: setattr(*patch.place, original))
    assert getattr(*patch.place) is original
    assert in_force_within(patch)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_blocks_of_two_threads_may_close_in_the_order_in_which_they_opened(patch, is_wrapped):
    before = functions()
    first_is_open, second_is_open, first_is_closed = (threading.Event() for _ in range(3))
    found = []

    def first():
        patch.in_block(lambda: (first_is_open.set(), second_is_open.wait(PATIENCE)))
        found.append(patch.is_in_force())
        first_is_closed.set()

    def in_second():
        if is_wrapped:
            wrap(patch.place)
        second_is_open.set()
        assert first_is_closed.wait(PATIENCE)
        found.append(patch.is_in_force())

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(first)
        assert first_is_open.wait(PATIENCE)
        patch.in_block(in_second)
        running.result()
    assert found == [False, True]
    if is_wrapped:
        assert getattr(*patch.place).calls > 0
    else:
        assert functions() == before


def test_many_threads_leave_nothing_behind(patch):
    before = functions()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda _: (in_force_within(patch), patch.is_in_force()), range(60))
        assert set(runs) == {(True, False)}
    assert functions() == before


def test_remat_in_a_branch_leaves_no_method_on_a_graph():
    layer, graphs = snt.Linear(2), []
    layer(X)

    def block(x):
        graphs.append(tf.compat.v1.get_default_graph())
        return layer(x)

    @tf.function
    def gradient(x):
        with tf.GradientTape() as tape:
            y = tf.cond(x[0, 0] > 0, lambda: snt.remat(block)(x), lambda: x)
        return tape.gradient(y, layer.w)

    np.testing.assert_array_equal(gradient(tf.constant(X)), np.ones([2, 2]))
    assert len(set(graphs)) == 2
    assert all(graph.capture is not graph.capture for graph in graphs)  # Bound by the class.


def test_recompute_grad_gets_its_function_back_when_the_last_tape_has_gone():
    layer, x = snt.Linear(1, initializers={"w": tf.ones_initializer()}), tf.constant(X)
    layer(x)

    def block(x):
        return layer(x)

    def recorded():
        with tf.GradientTape() as tape, snt.use_getter(double):
            return tape, recomputed(x)

    recomputed = tf.recompute_grad(block)
    (cell,) = (x for x in gc.get_referrers(block) if isinstance(x, types.CellType))
    first, (tape, y) = recorded(), recorded()
    del first
    gc.collect()
    np.testing.assert_array_equal(tape.gradient(y, layer.variables[1]), [[2], [2]])
    del tape, y
    gc.collect()
    assert cell.cell_contents is block


def averaged(size):
    layer = snt.Linear(size, custom_getter=snt.custom_getters.running_average())
    layer(X)
    return layer


def has_patched_variables(module):
    methods = {"_restore_from_tensors", "_gather_saveables_for_checkpoint"}
    return any(methods & vars(each).keys() for each in module.variables)


def saved(module, path):
    module(X)
    return tf.train.Checkpoint(model=module).write(path)


@pytest.mark.parametrize("use_bias", [True, False], ids=["whole", "partial"])
def test_a_restore_leaves_no_method_on_a_variable(tmp_path, use_bias):
    layer, source = averaged(3), snt.Linear(3, use_bias=use_bias)
    tf.train.Checkpoint(model=layer).read(saved(source, tmp_path / "a")).expect_partial()
    np.testing.assert_array_equal(layer.w, source.w)
    assert not has_patched_variables(layer)


def test_a_restore_on_replicas_restarts_the_average_and_leaves_no_method(tmp_path, strategy):
    with strategy.scope():
        layer = averaged(3)
    source = snt.Linear(3)
    tf.train.Checkpoint(model=layer).read(saved(source, tmp_path / "a")).expect_partial()
    with snt.custom_getters.evaluating():
        np.testing.assert_allclose(layer(X), source(X), rtol=1e-6)
    assert not has_patched_variables(layer)


@pytest.mark.slow
def test_the_restart_needs_no_import_but_that_of_sestet(tmp_path):
    path = saved(snt.Linear(1, initializers={"w": tf.ones_initializer()}), tmp_path / "a")
    program = f"""
import sestet as snt, tensorflow as tf
layer = snt.Linear(1, custom_getter=snt.custom_getters.running_average())
layer(tf.ones([1, 2]))
tf.train.Checkpoint(model=layer).read({path!r}).expect_partial()
with snt.custom_getters.evaluating():
    print(layer(tf.ones([1, 2])).numpy().item())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True)
    assert float(printed) == 2


def test_a_restore_that_fails_leaves_no_method_on_a_variable(tmp_path):
    layer = averaged(3)
    with pytest.raises(ValueError, match="shape"):
        tf.train.Checkpoint(model=layer).read(saved(snt.Linear(4), tmp_path / "a"))
    assert not has_patched_variables(layer)


def test_a_restore_that_finds_no_variable_does_not_disturb_the_next(tmp_path):
    layer, source = averaged(3), snt.Linear(3)
    checkpoint = tf.train.Checkpoint(model=layer)
    other = saved(snt.Module(lambda x: x * tf.compat.v1.get_variable("a", [])), tmp_path / "a")
    for _ in range(3):
        checkpoint.read(other).expect_partial()
    assert all(depth((each, "_restore_from_tensors")) <= 1 for each in layer.variables)
    checkpoint.read(saved(source, tmp_path / "b")).expect_partial()
    with snt.custom_getters.evaluating():
        np.testing.assert_allclose(layer(X), source(X), rtol=1e-6)
    assert not has_patched_variables(layer)
