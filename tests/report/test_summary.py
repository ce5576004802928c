import dataclasses
import re
from xml.etree import ElementTree

import keras
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

v1 = tf.compat.v1
getters = snt.custom_getters
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def cells(summary):
    """The rows of the HTML table, which has to be well formed."""
    table = ElementTree.fromstring(summary._repr_html_())
    return [[cell.text or "" for cell in row] for row in table.iter("tr")]


def notes(summary):
    return {row[0].lstrip("│├└─ "): row[-1] for row in cells(summary)}


def twice(x):
    encoder = snt.Linear(4, name="encoder", custom_getter={"b": getters.non_trainable})
    return snt.Linear(1, custom_getter=getters.spectral_norm())(encoder(x) + encoder(x))


TWICE = """\
Module               Inputs  Outputs  Parameters  Bytes  Notes
──────────────────────────────────────────────────────────────────────────────────────────────
twice (Module)       [2, 3]  [2, 1]           22   88 B
├─ encoder (Linear)  [2, 3]  [2, 4]           16   64 B
│  ├─ w [3, 4]                                12   48 B  shared
│  └─ b [4]                                    4   16 B  shared, frozen, getter: non_trainable
├─ encoder (Linear)  [2, 3]  [2, 4]           16   64 B
│  ├─ w [3, 4]                                12   48 B  shared
│  └─ b [4]                                    4   16 B  shared, frozen, getter: non_trainable
└─ linear (Linear)   [2, 4]  [2, 1]            6   24 B
   ├─ w [4, 1]                                 4   16 B  getter: spectral_norm
   ├─ u0 [1, 1]                                1    4 B  state
   └─ b [1]                                    1    4 B
──────────────────────────────────────────────────────────────────────────────────────────────
Trainable                                     17   68 B
Not trainable                                  5   20 B
Total                                         22   88 B"""


def test_the_table_before_and_after_the_first_call(mode):
    module, seen = snt.Module(twice), []

    def inspect_and_call(x):
        seen.append(snt.summary(module, x))
        return module(x)

    assert mode.run(inspect_and_call, X).shape == (2, 1)
    summary = snt.summary(module, X)
    assert {str(each) for each in (*seen, summary)} == {TWICE}
    assert (summary.num_parameters, summary.num_trainable, summary.num_bytes) == (22, 17, 88)
    assert cells(summary)[2] == ["├─ encoder (Linear)", "[2, 3]", "[2, 4]", "16", "64 B", ""]


class Restless(snt.AbstractModule):
    """Changes state in every way that a call can."""

    def _build(self, x):
        count = self.add_variable("count", [], trainable=False, initializer=0.0)
        with tf.control_dependencies([count.assign_add(1.0)]):
            x = snt.BatchNorm(update_ops_collection="updates")(x, is_training=True)
        v1.add_to_collection("activations", x)
        x = snt.wrap_with_spectral_norm(snt.Linear)(3)(x)
        return snt.MovingAverage()(x)


def test_nothing_changes(mode):
    module = Restless()
    mode.run(lambda x: [snt.summary(module, x).num_bytes], X)
    values = mode.evaluate({v.name: v for v in module.variables})
    assert values["restless/count:0"] == 0
    assert not values["restless/batch_norm/moving_mean:0"].any()
    snt.to_dot(module, X)
    np.testing.assert_equal(mode.evaluate({v.name: v for v in module.variables}), values)
    assert v1.get_collection("updates") == v1.get_collection("activations") == []
    mode.run(module, X)
    assert mode.evaluate(next(v for v in module.variables if "count" in v.name)) == 1


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_graph_is_left_as_it_was(use_resource):
    with tf.Graph().as_default() as graph, v1.variable_scope("s", use_resource=use_resource):
        module = Restless()
        outputs = module(tf.constant(X))
    size, updates = graph.version, graph.get_collection("updates")
    assert snt.summary(module, X).num_parameters == 1 + 9 + 15 + 7
    assert "batch_norm" in snt.to_dot(module, X)
    assert graph.get_collection("updates") == updates
    assert (graph.version == size) == use_resource
    assert [subgraph.outputs for subgraph in module.connected_subgraphs] == [outputs]


def test_a_weight_can_be_read_after_a_summary():
    linear = snt.Linear(2, custom_getter=getters.weight_norm())
    linear(X)
    w = linear.w
    snt.summary(linear, X)
    np.testing.assert_array_equal(linear.w, w)


@pytest.mark.parametrize("is_connected", [False, True])
def test_a_module_that_only_works_eagerly_is_run_and_put_back(is_connected):
    inner = Restless()
    module = snt.Module(lambda x: inner(x * x.numpy().max()))
    if is_connected:
        module(tf.constant(X))
    assert notes(snt.summary(module, tf.constant(X)))["moving_mean [1, 3]"] == "state"
    before = [v.numpy() for v in module.variables]
    assert next(v for v in inner.variables if "count" in v.name) == float(is_connected)
    snt.summary(module, tf.constant(X))
    np.testing.assert_equal([v.numpy() for v in module.variables], before)
    with pytest.raises(AttributeError, match="numpy"):
        snt.to_dot(module, X)


def test_getters_are_named_from_the_variable_outwards():
    class Scaled:
        def __call__(self, getter, *args, **kwargs):
            return 2 * getter(*args, **kwargs)

    zeros = getters.override_args(initializer=tf.zeros_initializer())
    chained = getters.chain(getters.lora(1), Scaled(), getters.mixed_precision())
    linear = snt.Linear(2, custom_getter={"w": chained, "b": zeros})
    with snt.use_getter({"b": lambda getter, *args, **kwargs: -getter(*args, **kwargs)}):
        found = notes(snt.summary(linear, X.astype(np.float16)))
    assert found["w [3, 2]"] == "frozen, getter: lora + Scaled + mixed_precision"
    assert found["w_lora_a [3, 1]"] == ""
    assert found["b float16[2]"] == "getter: lambda + override_args"


def test_variables_that_no_getter_sees_and_partitioned_ones():
    class Mixed(snt.AbstractModule):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(5, trainable=False)
            self.offset = tf.Variable([0.0] * 7, dtype=tf.float64, name="offset")

        def _build(self, x):
            halves = {"w": v1.fixed_size_partitioner(2)}
            return snt.Linear(4, False, partitioners=halves)(self.dense(x))

    summary = snt.summary(Mixed(), X)
    assert (summary.num_parameters, summary.num_trainable) == (20 + 7 + 20, 7 + 20)
    assert summary.num_bytes == 4 * 20 + 8 * 7 + 4 * 20
    assert {"w [5, 4]", "offset float64[7]"} <= notes(summary).keys()


def test_kinds_of_input():
    @dataclasses.dataclass
    class Options:
        scale: float

    def first(batch, options, ids=None):
        return batch["z"] * options.scale

    batch = {"z": tf.TensorSpec([None, 3]), "any": tf.TensorSpec(None), "text": np.array(["a"])}
    ids = [tf.ragged.constant([[1], [2, 3]]), tf.Variable(True)]
    row = cells(snt.summary(snt.Module(first), batch, Options(2.0), ids=ids))[1]
    assert row[1:3] == ["[?, 3] [...] string[1] int32[2, ?] bool[]", "[?, 3]"]


@pytest.mark.parametrize(
    ("unroll", "note"), [(snt.static_unroll, "5 calls"), (snt.dynamic_unroll, "in a loop")]
)
def test_the_steps_of_a_loop_take_one_row(unroll, note):
    core = snt.DeepRNN([snt.LSTM(2), snt.Linear(1)], skip_connections=False)
    model = snt.Module(lambda x: unroll(core, x, core.initial_state(1)))
    summary = snt.summary(model, tf.zeros([5, 1, 3]))
    assert str(summary).count("(LSTM)") == 1
    assert notes(summary)["deep_rnn (DeepRNN)"] == note
    assert summary.num_parameters == (3 + 2 + 1) * 8 + 3


def test_a_loop_over_several_modules_and_a_compiled_child():
    first, second = snt.Linear(3, name="first"), snt.Linear(3, name="second")
    second.defun()
    second(X)
    summary = snt.summary(snt.Sequential([first, second] * 4 + [first]), X)
    calls = re.findall(r"(\w+) \(Linear\).* B *(.*)", str(summary))
    assert calls == [("first", "4 calls"), ("second", "4 calls"), ("first", "")]


def test_names_stay_text():
    name = '<script>&"\x1b[31m\nx'
    hostile = type(name, (snt.Linear,), {})
    summary = snt.summary(hostile(1), X)
    shown = 'linear (<script>&"\\x1b[31m\\nx)'
    assert cells(summary)[1][0] == shown
    assert str(summary).splitlines()[2].startswith(shown)


def test_misuse_leaves_the_module_usable():
    linear = snt.Linear(2)
    with pytest.raises(TypeError, match=r"summary takes a module.*snt\.Module"):
        snt.summary(tf.nn.relu, X)
    for wrong in (X[0], tf.TensorSpec([3])):
        with pytest.raises(snt.IncompatibleShapeError, match="batch axis"):
            snt.summary(linear, wrong)
    assert linear(X).shape == (2, 2)


def test_a_module_whose_start_depends_on_the_data_stays_usable():
    class Centre(snt.AbstractModule):
        def _build(self, x):
            return snt.Linear(1)(x - self.add_variable("mean", [3], initializer=x[0]))

    net = Centre()
    with pytest.raises(ValueError, match="Call the module on real inputs first"):
        snt.summary(net, tf.TensorSpec([2, 3]))
    assert not net.is_connected
    assert snt.summary(net, X).num_parameters == 7
    np.testing.assert_array_equal(net(X)[0], [0])
