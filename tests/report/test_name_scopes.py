"""TensorBoard's graph view nests ops by the parts of their names."""

import pytest
import tensorflow as tf

import sestet as snt


class Net(snt.AbstractModule):
    def _build(self, x):
        shared = snt.Linear(3, name="shared")
        head = snt.Module(lambda x: snt.Linear(1)(x), snt.custom_getters.lora(1), "head")
        return head(shared(shared(x)))


def in_a_graph(function):
    with tf.Graph().as_default() as graph:
        function(Net(), tf.compat.v1.placeholder(tf.float32, [1, 3], name="x"))
    return graph


def in_a_function(function):
    net = Net()
    net(tf.ones([1, 3]))
    return tf.function(lambda x: function(net, x)).get_concrete_function(tf.ones([1, 3])).graph


@pytest.mark.parametrize("build", [in_a_graph, in_a_function])
def test_ops_are_grouped_by_module_call(build):
    nodes = build(lambda net, x: net(x)).as_graph_def().node
    groups = [node.name.rpartition("/")[0] for node in nodes if node.op == "MatMul"]
    assert groups == [
        "net/shared",
        "net/shared_1",
        *["net/head/linear"] * 3,  # The weight and LoRA's two factors.
    ]
    assert {node.name for node in nodes if not node.name.startswith("net/")} <= {
        "x",
        "Identity",
        "NoOp",
    }
