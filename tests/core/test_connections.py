"""Connected subgraphs, observers, and the `sonnet` collection of a meta graph."""

import collections
import gc
import gzip
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

v1 = tf.compat.v1
X = np.ones((2, 3), np.float32)
Pair = collections.namedtuple("Pair", ["second", "first"])


class Echo(snt.AbstractModule):
    def _build(self, x, flag=3, *extra, **options):
        return x


def test_each_call_in_a_graph_is_recorded():
    with tf.Graph().as_default():
        echo, x = Echo(), tf.constant(X)
        assert echo.connected_subgraphs == echo.name_scopes == ()
        echo(x)
        with tf.name_scope("again"):
            echo(x, 4, 5, key=6)
    first, second = echo.connected_subgraphs
    assert first == (echo, "echo", {"x": x, "flag": 3, "extra": (), "options": {}}, x)
    assert second.inputs == {"x": x, "flag": 4, "extra": (5,), "options": {"key": 6}}
    assert (echo.name_scopes, echo.last_connected_subgraph) == (("echo", "again/echo"), second)


def test_eager_calls_leave_no_record():
    echo = Echo()
    echo(X)
    with pytest.raises(snt.NotSupportedError, match="observe_connections"):
        echo.connected_subgraphs  # noqa: B018


def test_subgraphs_go_with_their_traced_function():
    echo = Echo()
    traced = tf.function(echo).get_concrete_function(tf.TensorSpec([3]))
    assert echo.name_scopes == ("echo",)
    graph = weakref.ref(traced.graph)
    del traced
    gc.collect()
    assert graph() is None
    with pytest.raises(snt.NotSupportedError):
        echo.connected_subgraphs  # noqa: B018


def test_observers_nest_and_see_only_their_thread(mode):
    mlp, outer, inner = snt.nets.MLP([2]), [], []
    mode.run(mlp, X)

    def watch(x):
        outer.clear()
        with snt.observe_connections(outer.append):
            with snt.observe_connections(inner.append):
                mlp(x)
            thread = threading.Thread(target=Echo(), args=(1,))
            thread.start()
            thread.join()
            mlp.layers[0](x)
        return mlp(x)

    mode.run(watch, X)
    assert [each.module for each in inner] == [mlp.layers[0], mlp]
    assert [each.module for each in outer] == [mlp.layers[0], mlp, mlp.layers[0]]
    with pytest.raises(TypeError, match="callable"), snt.observe_connections([]):
        pass


def reimported(build, export_scope=None, import_scope=None):
    with tf.Graph().as_default():
        build()
        exported = v1.train.export_meta_graph(export_scope=export_scope)
    with tf.Graph().as_default() as graph:
        v1.train.import_meta_graph(exported, import_scope=import_scope)
    return graph, graph.get_collection(snt.SONNET_COLLECTION_NAME)


def test_the_collection_survives_export_and_import():
    def build():
        x, loop = tf.constant(X, name="x"), []
        loop.append(loop)
        sparse = tf.SparseTensor([[0]], [1.0], [2])
        Echo()({"pair": Pair(x, [x]), 1: sparse, "other": (X, None, loop, {})})

    graph, (info,) = reimported(build, import_scope="copy")
    assert info[:3] == ("echo", "copy/echo", f"{__name__}.Echo")
    (subgraph,) = info.connected_subgraphs
    x = graph.get_tensor_by_name("copy/x:0")
    assert (subgraph.name_scope, subgraph.module is info) == ("copy/echo", True)
    assert subgraph.outputs["pair"]._asdict() == {"second": x, "first": [x]}
    assert subgraph.inputs["x"]["pair"].second is x
    assert isinstance(subgraph.outputs["1"], tf.SparseTensor)
    assert not any(map(tf.is_tensor, tf.nest.flatten(subgraph.outputs["other"])))


def test_export_of_one_scope():
    def build():
        Echo(name="outside")(tf.constant(1))
        with v1.variable_scope("part"):
            Echo()(tf.constant(1, name="x"))

    graph, (info,) = reimported(build, export_scope="part")
    assert info.scope_name == "echo"
    assert info.connected_subgraphs[0].outputs is graph.get_tensor_by_name("x:0")


def test_a_meta_graph_written_by_sonnet_is_read():
    path = Path(__file__).with_name("data") / "sonnet_1_36.meta.gz"
    with tf.Graph().as_default() as graph:
        v1.train.import_meta_graph(v1.MetaGraphDef.FromString(gzip.decompress(path.read_bytes())))
    infos = {info.scope_name: info for info in graph.get_collection("sonnet")}
    assert infos["captioner"].class_name == "__main__.Captioner"
    call = infos["captioner"].connected_subgraphs[-1]
    assert (call.inputs["images"].shape, call.outputs.shape) == ((4, 8, 8, 1), (4, 5, 11))
    step = infos["captioner/lstm"].connected_subgraphs[0]
    assert step.outputs[1].cell.shape == step.outputs[1].hidden.shape == (4, 7)


def test_an_unknown_special_type_and_a_pruned_tensor():
    with tf.Graph().as_default():
        Echo()(tf.SparseTensor([[0]], tf.constant([1.0], name="values"), [2]))
        exported = v1.train.export_meta_graph()
    entries = exported.collection_def["sonnet"].bytes_list.value
    entries[0] = entries[0].replace(b"values:0", b"pruned:0")
    with tf.Graph().as_default() as graph:
        v1.train.import_meta_graph(exported)
    assert not tf.is_tensor(graph.get_collection("sonnet")[0].connected_subgraphs[0].outputs)
    entries[0] = entries[0].replace(b"\x0cSparseTensor", b"\x0cRaggedTensor")
    with tf.Graph().as_default(), pytest.raises(snt.ModuleInfoError, match="RaggedTensor"):
        v1.train.import_meta_graph(exported)
