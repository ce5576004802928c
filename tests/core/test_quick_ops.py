"""The quicker ways around TensorFlow's Python give just what its public functions do."""

import contextlib
import functools
import operator

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet._core.private_tf import tf_graphs, tf_ops
from sestet.layers.conv import ops

v1 = tf.compat.v1
IDS = tf.constant([[2, 0], [2, 1]])


def normal(*shape):
    return tf.constant(np.random.default_rng(len(shape)).normal(size=shape), tf.float32)


def convolution(rank, stride, padding):
    steps = [stride] * rank
    layout = f"N{'DHW'[-rank:]}C"
    return (
        lambda x, w: ops.convolve(x, w, steps, [1] * rank, padding),
        lambda x, w: tf.nn.convolution(x, w, steps, padding, layout),
        (2, *[5] * rank, 3),
        (*[2] * rank, 3, 4),
    )


def evaluating(batch_norm):
    return lambda x, w: batch_norm(x, w, w, w, w * w, is_training=False, epsilon=0.1)[0]


PAIRS = {
    "matmul": (tf_ops.matmul, tf.matmul, (2, 3), (3, 4)),
    "matmul on rank 4": (tf_ops.matmul, tf.matmul, (2, 1, 2, 3), (3, 4)),
    "add": (tf_ops.add, operator.add, (2, 3), (3,)),
    "multiply": (tf_ops.multiply, operator.mul, (2, 1), (3,)),
    "add a number": (lambda x, w: tf_ops.add(x * w, 0.1), lambda x, w: x * w + 0.1, (3,), (3,)),
    "look up": (
        lambda x, w: x * tf_ops.look_up(w, IDS),
        lambda x, w: x * tf.nn.embedding_lookup(w, IDS),
        (4,),
        (3, 4),
    ),
    "dropout": (
        lambda x, w: tf_ops.dropout(x * w, 0.3),
        lambda x, w: tf.nn.dropout(x * w, 0.3),
        (20, 3),
        (3,),
    ),
    "batch norm": (
        evaluating(tf_ops.fused_batch_norm),
        evaluating(v1.nn.fused_batch_norm),
        (2, 1, 2, 3),
        (3,),
    ),
    "conv 1d": convolution(1, 2, "SAME"),
    "conv 1d, valid": convolution(1, 1, "VALID"),
    "conv 3d": convolution(3, 2, "SAME"),
    "depthwise": (
        lambda x, w: ops.convolve_depthwise(x, w, [2, 2], [1, 1], "SAME"),
        lambda x, w: tf.nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"),
        (2, 5, 5, 3),
        (2, 2, 3, 2),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_outputs_and_gradients_are_the_same_bits(name):
    *functions, x_shape, w_shape = PAIRS[name]
    x, w, results = normal(*x_shape), tf.Variable(normal(*w_shape)), []
    for function in functions:
        tf.random.set_seed(3)
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = function(x, w)
            loss = tf.reduce_sum(outputs**2)
        gradients = tape.gradient(loss, [x, w])
        results.append([(type(g), tf.convert_to_tensor(g).numpy()) for g in (outputs, *gradients)])
    tf.random.set_seed(None)
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", ["matmul", "matmul on rank 4", "add"])
def test_a_graph_gets_the_same_ops_under_the_same_names(name, traced):
    *functions, x_shape, w_shape = PAIRS[name]

    def graph_def(function):
        with tf.Graph().as_default() as graph:
            w = tf.Variable(tf.ones(w_shape))

            def twice(x):
                with tf.name_scope("outer"):
                    return function(x, w), function(x, w)

            if traced:
                graph = tf.function(twice).get_concrete_function(tf.TensorSpec(x_shape)).graph
            else:
                twice(v1.placeholder(tf.float32, x_shape))
        return [*graph.as_graph_def().node]

    ours, public = map(graph_def, functions)
    assert ours == public


BLOCKS = {
    "none": contextlib.nullcontext,
    "name scope": lambda: tf.name_scope("outer"),
    "device": lambda: tf.device("/job:worker"),
    "control dependencies": lambda: tf.control_dependencies([tf.no_op()]),
    "tape": tf.GradientTape,
}


@pytest.mark.parametrize("block", BLOCKS)
def test_init_scope_is_only_skipped_where_it_does_nothing(block):
    def outcome(init_scope):
        with tf.Graph().as_default() as graph:
            w = tf.Variable(1.0)
            with BLOCKS[block]() as entered, init_scope():
                tf.square(w)
        watched = entered.watched_variables() if block == "tape" else ()
        return graph.as_graph_def(), len(watched)

    assert outcome(tf_graphs.init_scope) == outcome(tf.init_scope)


def test_an_id_outside_the_table_is_still_an_error():
    embed = snt.Embed(3, 2)
    embed([0])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"must lie in \[0, 3\)"):
        embed([3])


SCOPES = {
    "bare": {},
    "with defaults": {
        "initializer": v1.ones_initializer(),
        "regularizer": tf.nn.l2_loss,
        "dtype": tf.float64,
    },
}
OPTIONS = {
    "bare": {},
    "frozen": {"trainable": False, "collections": ["mine"], "constraint": tf.abs},
    "typed": {"dtype": np.float16, "initializer": v1.zeros_initializer(), "use_resource": False},
    "per replica": {"synchronization": tf.VariableSynchronization.ON_READ},
    "from a value": {"initializer": np.ones(2, np.float32), "shape": None},
}


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("options", OPTIONS)
def test_a_getter_is_asked_in_a_later_call_as_in_the_first(scope, options):
    requests = []

    def record(getter, **request):
        requests.append((request.pop("reuse"), tf.get_current_name_scope(), request))
        return getter(**request, reuse=requests[-1][0])

    build = functools.partial(v1.get_variable, "w", **{"shape": [2], **OPTIONS[options]})
    with v1.variable_scope("outer", **SCOPES[scope]):
        module = snt.Module(lambda: build(), custom_getter=record)
    first = module()
    assert module() is first
    with tf.name_scope("train"):
        assert module() is first
    expected = requests[0][2]
    assert requests == [(False, "", expected), (True, "", expected), (True, "", expected)]
