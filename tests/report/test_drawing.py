import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

X = np.ones((2, 3), np.float32)


def texts(markup):
    return [text.strip() for text in ElementTree.fromstring(f"<a>{markup}</a>").itertext()]


def edges(source):
    """Each edge as `from -shapes-> to`, with nodes called by the first line of their label."""
    names = {id_: texts(x)[0] for id_, x in re.findall(r"(?m)^ *(n\d+) \[.*label=<(.*)>\]", source)}
    found = re.findall(r"(n\d+) -> (n\d+)(?: \[label=<(.*)>\])?", source)
    return sorted(f"{names[a]} -{''.join(texts(label))}-> {names[b]}" for a, b, label in found)


def paths(source):
    """Each module's box, with the boxes around it."""
    around, found = [], []
    for line in source.splitlines():
        if name := re.search("<b>(.*)</b>", line):
            found.append("/".join([*around, name[1]]))
            around += [name[1]] * line.lstrip().startswith("graph")
        elif line.strip() == "}":
            around = around[:-1]
    return found


class Block(snt.AbstractModule):
    def _build(self, x):
        y = tf.nn.relu(snt.Linear(5, name="up", custom_getter=snt.custom_getters.lora(1))(x))
        y = snt.Sequential([snt.Linear(3, name="down")])(y)
        return tf.tanh(x + y * self.add_variable("gain", [3]))


def test_a_residual_block(mode):
    block, sources = Block(), []

    def draw_and_call(x):
        sources.append(snt.to_dot(block, x))
        return block(x)

    mode.run(draw_and_call, X)
    assert paths(sources[-1]) == ["block", "block/up", "block/sequential", "block/sequential/down"]
    assert edges(sources[-1]) == [
        "Mul, Add, Tanh -[2, 3]-> output",
        "Relu -[2, 5]-> down",
        "down -[2, 3]-> Mul, Add, Tanh",
        "up -[2, 5]-> Relu",
        "x -[2, 3]-> Mul, Add, Tanh",
        "x -[2, 3]-> up",
    ]
    assert "frozen, lora" in sources[-1]


def test_boxes_with_the_same_weights_have_the_same_colour():
    encoder, head = snt.Linear(4, name="encoder"), snt.Linear(1, name="head")
    source = snt.to_dot(snt.Module(lambda a, b: head(encoder(a) - encoder(b))), X, X)
    first, second, third = re.findall(r'shape=box.*fillcolor="(.*?)"', source)
    assert first == second != third
    assert source.count("shared") == 2
    assert "input[1] -[2, 3]-> encoder" in edges(source)


@pytest.mark.parametrize("unroll", [snt.static_unroll, snt.dynamic_unroll])
@pytest.mark.parametrize("lengths", [None, [2, 5]])
def test_an_unrolled_core_is_one_box_that_feeds_itself(unroll, lengths):
    core = snt.LSTM(4)
    model = snt.Module(lambda x: unroll(core, x, core.initial_state(2), lengths)[0])
    found = edges(snt.to_dot(model, tf.zeros([5, 2, 3])))
    state = "lstm" if lengths is None else "Select"
    steps = "Unstack" if lengths is None else "IsFinite, LogicalOr, Select, Unstack"
    assert {f"{steps} -[2, 3]-> lstm", f"{state} -[2, 4]-> lstm"} <= set(found)
    assert {"Stack -[5, 2, 4]-> output", f"{state} -[2, 4]-> Stack"} <= set(found)
    assert len(found) == (5 if lengths is None else 7)


def test_branches_and_inner_functions():
    left, right, last = (snt.Linear(3, name=name) for name in ("left", "right", "last"))

    @tf.function
    def inner(x):
        return last(x)

    def choose(x, flag):
        return inner(tf.cond(flag, lambda: left(x), lambda: right(x)))

    assert edges(snt.to_dot(snt.Module(choose), X, flag=tf.constant(True))) == [
        "input -[2, 3]-> left",
        "input -[2, 3]-> right",
        "last -[2, 3]-> output",
        "left -[2, 3]-> last",
        "right -[2, 3]-> last",
    ]


def test_modules_without_ops_or_without_inputs():
    def model(x):
        x = snt.Module(lambda x: x, name="same")(x)
        y = snt.TrainableVariable([3], name="table")() * tf.ones(tf.shape(x))
        return x, tf.exp(tf.sin(tf.cos(tf.abs(x + y))))

    assert edges(snt.to_dot(snt.Module(model), tf.TensorSpec([None, 3]))) == [
        "Mul, Add, ..., Exp -[?, 3]-> output[1]",
        "input -[?, 3]-> same",
        "same -[?, 3]-> Mul, Add, ..., Exp",
        "same -[?, 3]-> output[0]",
        "table -[3]-> Mul, Add, ..., Exp",
    ]


NAME = '</font>"\\N\\l&amp;{|}\n'


def hostile_source():
    return snt.to_dot(type(NAME, (snt.Sequential,), {})([type(NAME, (Block,), {})(name="b")]), X)


def test_names_stay_text():
    labels = re.findall(r"label=<(.*)>\]", hostile_source())
    shown = '</font>"\\\\N\\\\l&amp;{|}\\\\n'
    assert sum(shown in texts(label) for label in labels) == 2


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_the_names_as_they_are():
    result = subprocess.run(["dot", "-Tsvg"], input=hostile_source().encode(), capture_output=True)
    assert result.returncode == 0, result.stderr
    drawn = [each.text for each in ElementTree.fromstring(result.stdout).findall(".//{*}text")]
    assert drawn.count(NAME.replace("\n", "\\n")) == 2


def test_a_getters_ops_make_no_edges():
    linear = snt.Linear(3, custom_getter=snt.custom_getters.spectral_norm())
    expected = ["linear -[2, 3]-> linear", "linear -[2, 3]-> output"]
    assert edges(snt.to_dot(linear, X)) == ["inputs -[2, 3]-> linear", expected[1]]
    apart = snt.Module(lambda x: [linear(x), linear(x)])
    assert expected[0] not in edges(snt.to_dot(apart, X))
