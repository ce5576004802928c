"""`variables_by_path`, and which variables count as a module's."""

import collections
import copy
import dataclasses
import threading
import types

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.core.test_checkpoint import Everything
from tests.support import in_modes

v1 = tf.compat.v1
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def paths(module):
    by_path = snt.variables_by_path(module)
    assert sorted(map(id, by_path.values())) == sorted(map(id, module.variables))
    return list(by_path)


def test_each_way_to_a_variable():
    module = Everything()
    module(X)
    assert paths(module) == [
        *("0/w", "bare", "far", "handed/in/0/w", "lazy"),
        *("linear/w/part_0", "linear/w/part_1", "w", "w/extra"),
    ]


class Scale(tf.Module):
    def __init__(self):
        self._w = tf.Variable(tf.random.normal([3]))


class Borrowing(snt.AbstractModule):
    """Has variables whose names hold those of other modules."""

    def __init__(self):
        super().__init__()
        self.encoder, self.linear = snt.Linear(3, False), snt.Linear(3, False)
        self.core, self.dense, self.scale = snt.GRU(3), tf.keras.layers.Dense(3), Scale()

    def _build(self, x):
        x = self.dense(self.linear(self.encoder(x))) + self.core.initial_state(2, trainable=True)
        x = snt.nets.VectorQuantizerEMA(3, 2, 0.25, 0.9, name="vq")(x, True)["quantize"]
        return snt.Linear(3, False)(self.encoder.transpose()(x))


def test_paths_do_not_depend_on_the_modules_made_before(mode):
    modules = [Borrowing(), Borrowing()]
    for module in modules:
        mode.run(module, X)
    assert paths(modules[0]) == paths(modules[1])
    assert {
        *("encoder/w", "encoder_transpose/w", "linear/w", "@linear/w", "state/w"),
        *("dense/kernel", "scale/w", "vq/accumulators/ema_dw/biased"),
    } <= set(paths(modules[1]))


def test_call_with_takes_paths():
    net = snt.Sequential([snt.Linear(1, False)])
    net(X)
    assert snt.call_with(net, {"layers/0/w": tf.ones([3, 1])}, X)[0] == 3


def test_misuse():
    with pytest.raises(TypeError, match="variables_by_path takes a module"):
        snt.variables_by_path(tf.Module())
    with pytest.raises(snt.NotConnectedError):
        snt.variables_by_path(snt.Linear(1))


class Headed(snt.AbstractModule):
    def __init__(self, in_scope=False):
        super().__init__()
        self.spare = snt.Linear(3, False)
        with self._enter_variable_scope() if in_scope else snt.observe_connections(id):
            self.head = snt.Linear(2, False, name="head")

    def _build(self, x, more=False):
        return self.head(self.spare(x) if more else x)


@in_modes("graph", "eager", "function")
@pytest.mark.parametrize("in_scope", [False, True])
def test_a_replaced_child_is_gone_and_a_skipped_one_is_not(mode, in_scope):
    net = Headed(in_scope)
    parent = snt.Module(lambda x, more: net(x, more))
    mode.run(lambda x: parent(x, True), X)
    old, net.head = net.head, snt.Linear(7, False)
    assert any(v is old.w for v in net.variables)
    mode.run(lambda x: parent(x, False), X)
    assert (paths(parent), paths(net)) == (["1/w", "2/w"], ["head/w", "spare/w"])
    assert snt.variables_by_path(net)["head/w"].shape == (3, 7)


def test_a_child_is_replaced_in_a_copy_in_a_list_or_by_no_module():
    original = snt.nets.MLP([3, 3], use_bias=False)
    original(X)
    mlp = copy.deepcopy(original)
    mlp.layers[1] = tf.identity
    mlp(X)
    assert (paths(mlp), len(original.variables)) == (["linear_0/w"], 2)


def test_children_that_take_turns_within_one_call_of_a_parent_stay():
    net, heads = Headed(), [snt.Linear(1, False), snt.Linear(1, False)]

    def both(x):
        return [setattr(net, "head", head) or net(x) for head in heads]

    parent = snt.Module(both)
    parent(X), parent(X)
    assert len(parent.variables) == 2


def test_a_child_that_is_wrapped_later_gets_its_new_path():
    net = Headed()
    net(X)
    net.head = snt.Sequential([net.head, snt.Linear(7, False)])
    net(X)
    assert paths(net) == ["head/layers/0/w", "head/layers/1/w"]


def test_a_replaced_keras_layer_is_gone():
    net = Headed()
    net.head = tf.keras.layers.Dense(2, use_bias=False)
    net(X)
    net.head = snt.Linear(7, False)
    net(X)
    assert paths(net) == ["head/w"]


def test_children_that_only_some_calls_construct_or_are_given_stay():
    class Choosing(snt.AbstractModule):
        @snt.auto_reuse_variables
        def _build(self, x, name, given):
            self.last = snt.Linear(3, False, name=name)
            return given(self.last(x))

    net = Choosing()
    net(X, "a", snt.Linear(3, False)), net(X, "b", tf.identity)
    assert paths(net) == ["0/w", "a/w", "b/w"]


@dataclasses.dataclass(slots=True)
class Parts:
    part: object


HOLDERS = {
    "_self_attention": lambda part: part,
    "dataclass": Parts,
    "namespace": lambda part: types.SimpleNamespace(part=part),
    "deque": lambda part: collections.deque([part]),
}


class Holding(snt.AbstractModule):
    def __init__(self, attribute):
        super().__init__()
        scale, linear, other = Scale(), snt.Linear(3), snt.Linear(3)
        self.compute = lambda x: other(linear(x * scale._w))
        setattr(self, attribute, HOLDERS[attribute]([scale, linear]))

    def _build(self, x):
        return self.compute(x)


@pytest.mark.parametrize("attribute", HOLDERS)
def test_what_is_held_indirectly_is_trained_and_saved(attribute, tmp_path):
    source, target = Holding(attribute), Holding(attribute)
    expected = source(X)
    assert len(source.trainable_variables) == len(paths(source)) == 5
    path = tf.train.Checkpoint(m=source).write(str(tmp_path / "c"))
    status = tf.train.Checkpoint(m=target).read(path)
    np.testing.assert_array_equal(target(X), expected)
    status.assert_consumed()
    assert {"@0", "@1"} <= source._trackable_children().keys()  # As in files of format 1.


def test_what_a_helper_thread_makes_in_the_scope_is_the_modules():
    def make(scope):
        with v1.variable_scope(scope):
            snt.Linear(1, False)(X * v1.get_variable("gain", []))

    def build():
        thread = threading.Thread(target=make, args=[v1.get_variable_scope()])
        thread.start()
        thread.join()

    module = snt.Module(build)
    module(), module()
    assert paths(module) == ["gain", "linear/w"]


def new_linear():
    return snt.Linear(3)


@pytest.mark.parametrize("make", [snt.Linear, lambda _: new_linear()], ids=["inline", "helper"])
def test_a_child_that_is_kept_is_not_confused_with_a_new_one(mode, make):
    class Lazy(snt.AbstractModule):
        first = None

        def _build(self, x):
            self.first = self.first or make(3)
            self.second = make(3)
            return self.second(self.first(x))

    net = Lazy()
    first = mode.run(net, X)
    np.testing.assert_allclose(mode.run(lambda x: net(x), X), first, rtol=1e-5)
    if mode.name != "graph":
        np.testing.assert_allclose(net(X), first, rtol=1e-5)
    assert len(net.variables) == 4
