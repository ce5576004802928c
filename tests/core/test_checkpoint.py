"""`tf.train.Checkpoint` of modules. The keys asserted here are a stored format."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

v1 = tf.compat.v1
X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Everything(snt.AbstractModule):
    """Gets at a variable in each way that there is."""

    def __init__(self, name=None):
        super().__init__(name=name)
        self._handed = {"in": [snt.Linear(3, use_bias=False)]}
        self.bare = tf.Variable(tf.random.normal([]))
        hidden = snt.Linear(3, use_bias=False)
        self.call_hidden = lambda x: snt.Sequential([hidden])(x)
        self.lazy = None
        with self._enter_variable_scope():
            self.chain = snt.Sequential([self._handed["in"][0], tf.tanh])

    def _build(self, x):
        if self.lazy is None:
            self.lazy = tf.Variable(lambda: tf.random.normal([]), name="lazy")
        x = self.call_hidden(self.chain(x)) * self.bare * self.lazy
        x += self.add_variable("w", [3]) + self.add_variable("w/extra", [3])
        with snt.root_variable_scope():
            x += v1.get_variable("far", [3])
        halves = {"w": v1.fixed_size_partitioner(2)}
        return snt.Linear(2, use_bias=False, partitioners=halves)(x)


def save(module, tmp_path):
    return tf.train.Checkpoint(model=module).write(str(tmp_path / "checkpoint"))


def test_keys(tmp_path):
    module = Everything()
    module(X)
    keys = [
        key.split("/.ATTRIBUTES")[0] for key, _ in tf.train.list_variables(save(module, tmp_path))
    ]
    assert sorted(keys) == [
        "_CHECKPOINTABLE_OBJECT_GRAPH",
        "model/@.Sfar",
        "model/@0/w",
        "model/@bare",
        "model/@handed[in][0]/w",
        "model/lazy",
        "model/linear/w/part_0",
        "model/linear/w/part_1",
        "model/w",
        "model/w:1/extra",
    ]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("before_first_call", [False, True])
def test_restore_into_a_module_of_another_name(tmp_path, before_first_call, traced):
    source, target = Everything(), Everything(name="other")
    expected = source(X)
    call = tf.function(target) if traced else target
    if not before_first_call:
        assert not np.allclose(call(X), expected)
    status = tf.train.Checkpoint(model=target).read(save(source, tmp_path))
    np.testing.assert_allclose(call(X), expected, rtol=1e-5)
    status.assert_consumed()


def test_held_children_do_not_depend_on_the_order_of_calls(tmp_path):
    class Two(snt.AbstractModule):
        def __init__(self):
            super().__init__()
            self.a, self.b = snt.Linear(2), snt.Linear(2)

        def _build(self, x, which):
            return getattr(self, which)(x)

    source, target = Two(), Two()
    expected = {which: source(X, which) for which in "ab"}
    tf.train.Checkpoint(model=target).read(save(source, tmp_path))
    for which in "ba":
        np.testing.assert_array_equal(target(X, which), expected[which])


def test_a_template_restores_before_it_has_a_scope(tmp_path):
    source, target = (snt.Template("t", lambda x: snt.Linear(2)(x)) for _ in range(2))
    expected = source(X)
    tf.train.Checkpoint(model=target).read(save(source, tmp_path))
    np.testing.assert_array_equal(target(X), expected)


def test_a_checkpoint_goes_from_a_graph_to_eager_mode(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        source = Everything()
        outputs = source(X)
        session.run(v1.global_variables_initializer())
        expected, path = session.run(outputs), save(source, tmp_path)
    target = Everything()
    tf.train.Checkpoint(model=target).read(path)
    np.testing.assert_allclose(target(X), expected, rtol=1e-5)


def test_a_name_based_checkpoint_restores_before_the_first_call(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        outputs = snt.nets.MLP([2])(X)
        session.run(v1.global_variables_initializer())
        expected, path = session.run(outputs), v1.train.Saver().save(session, str(tmp_path / "c"))
    target = snt.nets.MLP([2])
    tf.train.Checkpoint(model=target).read(path)
    np.testing.assert_allclose(target(X), expected, rtol=1e-5)
