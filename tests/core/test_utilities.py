"""Tables, argument checks, signatures and `nest`."""

import collections
import functools
import logging
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet.report import variable_tables as tables
from tests.support import in_modes

v1 = tf.compat.v1


def test_tables_in_a_graph_are_laid_out_as_sonnets_are():
    with tf.Graph().as_default():
        with tf.device("/cpu:0"):
            scalar = v1.get_variable("top/r", [])
        legacy = v1.get_variable("s", [1, 2], tf.int32, collections=["k"], use_resource=False)
    assert snt.format_variables([scalar, legacy]).splitlines() == [
        "Variable  Shape  Type     Collections                            Device",
        "s         1x2    int32    k, trainable_variables                 (legacy)",
        "top/r            float32  global_variables, trainable_variables  /device:CPU:0 (resource)",
    ]
    assert list(snt.format_variable_map({"key": [legacy]}, join_lines=False)) == [
        "Key  Variable  Shape  Type   Collections             Device",
        "key  s         1x2    int32  k, trainable_variables  (legacy)",
    ]


@in_modes("graph", "eager")
def test_counts_and_logs(mode, caplog):
    linear = snt.Linear(100)
    mode.run(linear, np.ones((1, 3), np.float32))
    counts = {tf.float32: {"num_variables": 2, "num_scalars": 400}}
    assert snt.count_variables_by_type(v for v in linear.variables) == counts
    given = [] if mode.name == "graph" else [linear.variables]
    with caplog.at_level(logging.INFO, "absl"):
        snt.log_variables(*given)
        snt.summarize_variables(*given)
    assert "linear/w  3x100  float32" in caplog.text
    assert "total: 2 variables, 400 scalars, 1.562 KiB" in caplog.text


def test_all_variables_are_only_known_in_a_graph():
    with pytest.raises(ValueError, match=r"module\.variables"):
        snt.count_variables_by_type()


def test_bytes():
    assert list(map(tables.format_bytes, (0, 1024, 3 << 30))) == ["0 B", "1 KiB", "3 GiB"]


@pytest.mark.parametrize(
    "check", [snt.check_initializers, snt.check_partitioners, snt.check_regularizers]
)
def test_checks(check):
    given = {"w": {"inner": len}}
    assert check(None, {"w"}) == {}
    assert check(given, ["w"]) == given
    assert check(given, ["w"]) is not given
    for bad, error in [({"v": len}, KeyError), ({"w": {"a": 1}}, TypeError), (len, TypeError)]:
        with pytest.raises(error):
            check(bad, {"w"})


@pytest.mark.parametrize(
    ("make", "keywords", "answer"),
    [
        (lambda: lambda a, *, b: 0, ["a", "b"], "supported"),
        (lambda: lambda a, /: 0, "a", "not_supported"),
        (lambda: lambda a, **rest: 0, ["a", "b"], "maybe_supported"),
        (lambda: functools.partial(lambda a, b: 0, 1), "b", "supported"),
        (lambda: snt.nets.MLP([1]), "is_training", "supported"),
        (lambda: snt.Linear, "use_bias", "supported"),
        (lambda: snt.Module(lambda x, k: x), "k", "maybe_supported"),
        (lambda: snt.Sequential([snt.Linear(1)]), "k", "not_supported"),
        (lambda: tf.keras.layers.Dense(1), "is_training", "not_supported"),
        (lambda: tf.keras.layers.Dense(1), "training", "maybe_supported"),
        (lambda: max, "key", "maybe_supported"),
    ],
)
def test_supports_kwargs(make, keywords, answer):
    assert snt.supports_kwargs(make(), keywords) == answer


def test_remove_unsupported_kwargs():
    assert snt.remove_unsupported_kwargs(lambda a: 0, {"a": 1, "b": 2}) == {"a": 1}
    assert snt.remove_unsupported_kwargs(len, None) == {}
    with pytest.raises(ValueError, match="dict"):
        snt.remove_unsupported_kwargs(len, [1])
    with pytest.raises(TypeError, match="got 3"):
        snt.supports_kwargs(3, "a")


def test_parse_string_to_constructor():
    for name in ("Linear", "snt.Linear", "sonnet.Linear", "sestet.Linear"):
        assert snt.parse_string_to_constructor(name) is snt.Linear
    assert snt.parse_string_to_constructor("collections.deque") is collections.deque
    with pytest.raises(ValueError, match="Nope"):
        snt.parse_string_to_constructor("Nope")


def test_deprecation_warning():
    with pytest.warns(DeprecationWarning, match="old"):
        snt.deprecation_warning("old")


def test_nest():
    assert snt.nest.flatten_iterable({"b": 1, "a": [2]}) == [2, 1]
    assert snt.nest.pack_iterable_as({"b": 1, "a": [2]}, [5, 6]) == {"b": 6, "a": [5]}
    assert snt.nest.map_up_to([0], len, [[1, 2]]) == [2]
    assert snt.nest.flatten_up_to([0], [[1, 2]]) == [[1, 2]]
    assert snt.nest.flatten_dict_items({(1, 2): (3, 4)}) == {1: 3, 2: 4}
    assert [snt.nest.is_iterable(x) for x in ("a", [], np.ones(1))] == [False, True, False]


@pytest.mark.slow
def test_importing_prints_nothing_and_leaves_tensorflow_as_it_was():
    program = """
import contextlib, io, sys
import tensorflow as tf
before = dict(vars(tf)), dict(vars(tf.compat.v1))
said = io.StringIO()
with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
    import sestet
assert not said.getvalue(), said.getvalue()
for namespace, old in zip((tf, tf.compat.v1), before):
    assert all(vars(namespace)[name] is value for name, value in old.items())
assert tf.executing_eagerly() and "sonnet" not in sys.modules
assert "sestet.nets" not in sys.modules and {"batched", "nets"} <= set(dir(sestet))
assert sestet.nets.MLP and sestet.batched.__all__
tf.config.threading.set_inter_op_parallelism_threads(1)  # Raises once TensorFlow has started.
"""
    path = f"import sys; sys.path[:0] = {sys.path!r}"
    subprocess.run([sys.executable, "-c", path + program], check=True)
