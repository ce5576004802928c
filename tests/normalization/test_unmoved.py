"""The warnings for batch norm and spectral norm that are evaluated before their state has moved."""

import copy
import functools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

X = tf.constant(np.random.default_rng(0).normal(1.0, 2.0, (6, 3)).astype(np.float32))
pytestmark = pytest.mark.filterwarnings("error:.*is evaluated")


class Net(snt.AbstractModule):
    def __init__(self, kind):
        super().__init__(name="net")
        self._kind = kind

    def _build(self, x, is_training):
        if self._kind == "wrapper":
            mlp = snt.wrap_with_spectral_norm(snt.nets.MLP)([4, 2])
            return mlp(x, enable_power_iteration=is_training)
        if self._kind == "getter":
            with snt.use_getter(GETTERS[is_training]):
                core = snt.GRU(2)
                return core(x, tf.zeros([tf.shape(x)[0], 2]))[0]
        norm = snt.BatchNormV2() if self._kind == "fused" else snt.BatchNorm()
        return norm(x, is_training, test_local_stats=False)


GETTERS = {flag: snt.custom_getters.spectral_norm(update=flag) for flag in (False, True)}
CURES = {
    "plain": "is_training=True",
    "fused": "is_training=True",
    "wrapper": "enable_power_iteration=True",
    "getter": "update=True",
}
every_kind = pytest.mark.parametrize("kind", CURES)
both_families = pytest.mark.parametrize("kind", ["fused", "wrapper"])
function = functools.partial(tf.function, autograph=False)


def warned(call, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*args)
    return [each for each in caught if "is evaluated" in str(each.message)]


def built(kind):
    """A net with variables, none of which has moved."""
    net = Net(kind)
    function(net).get_concrete_function(X, True)
    return net


@every_kind
@pytest.mark.parametrize("wrap", [lambda f: f, function], ids=["eager", "function"])
def test_it_warns_once_with_the_cure(kind, wrap):
    net = Net(kind)
    (warning,) = warned(wrap(net), X, False)
    assert str(warning.message).startswith(f"{net.scope_name}/")
    assert CURES[kind] in str(warning.message)
    assert warning.filename == __file__
    assert not warned(net, X, False)


@every_kind
@pytest.mark.parametrize("wrap", [lambda f: f, function], ids=["eager", "function"])
def test_not_after_training(kind, wrap):
    net = Net(kind)
    wrap(net)(X, True)
    assert not warned(net, X, False)


def test_not_after_training_on_a_standard_batch():
    net = Net("plain")
    net(tf.constant([[-1.0], [1.0]]), True)
    assert not warned(net, X[:, :1], False)


@both_families
def test_not_with_state_from_elsewhere(kind, tmp_path):
    trained, restored, assigned = built(kind), Net(kind), built(kind)
    function(trained)(X, True)
    tf.train.Checkpoint(net=restored).read(tf.train.Checkpoint(net=trained).write(tmp_path / "c"))
    for variable in assigned.non_trainable_variables:
        variable.assign(tf.fill(variable.shape, 2.0))
    for net in restored, assigned, copy.deepcopy(trained):
        assert not warned(net, X, False)


@both_families
def test_not_with_state_that_call_with_gives(kind):
    net = built(kind)
    given = {path: v + 1 for path, v in snt.variables_by_path(net).items()}
    assert not warned(snt.call_with, net, given, X, False)


@both_families
def test_not_from_a_trace_that_may_run_after_training(kind):
    net = built(kind)
    train, evaluate = function(lambda: net(X, True)), lambda: net(X, False)
    assert not warned(function(evaluate).get_concrete_function)
    assert not warned(function(lambda go: tf.cond(go, evaluate, lambda: X)), tf.constant(False))
    train.get_concrete_function()
    assert not warned(function(lambda: (train(), evaluate())))


@both_families
def test_summary_and_keras_leave_the_warning_to_a_real_call(kind):
    net = Net(kind)
    assert not warned(snt.summary, net, X, False)
    assert not warned(snt.summary, net, X, True)
    layer = snt.as_keras_layer(net)
    assert not warned(keras.Sequential, [keras.Input([3]), layer])
    assert len(warned(layer, X)) == 1


def test_not_from_a_summary_that_has_to_run_the_module():
    net = Net("fused")
    assert not warned(snt.summary, snt.Module(lambda x: net(x.numpy(), False)), X)
    assert len(warned(net, X, False)) == 1


@both_families
@pytest.mark.parametrize(
    "make", [tf.distribute.MirroredStrategy, tf.distribute.experimental.CentralStorageStrategy]
)
def test_once_for_all_replicas(kind, make):
    strategy = make(["CPU:0", "CPU:1"])
    with strategy.scope():
        net = Net(kind)
    assert len(warned(strategy.run, net, (X, False))) == 1


@both_families
def test_not_in_graph_mode_where_values_come_later(kind):
    with tf.Graph().as_default():
        assert not warned(Net(kind), tf.ones([2, 3]), False)
