"""`snt.scope_of` is the public way to construct children in a constructor."""

import importlib
import inspect
import re

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt


class Parent(snt.AbstractModule):
    def __init__(self, **options):
        super().__init__(**options)
        with snt.scope_of(self):
            self.child = snt.Linear(2)

    def _build(self, x):
        return self.child(x)


def test_a_child_has_its_parents_scope_and_getter():
    parent = Parent(custom_getter={"linear/b": snt.custom_getters.non_trainable})
    parent(tf.ones([1, 3]))
    assert [v.name for v in parent.trainable_variables] == ["parent/linear/w:0"]


def test_it_ties_the_module_to_no_graph():
    with tf.Graph().as_default():
        parent = Parent()
    with tf.Graph().as_default() as graph:
        parent(tf.ones([1, 3]))
    assert parent.graph is graph


@pytest.mark.parametrize("other", [None, "parent", Parent, tf.Module()])
def test_it_refuses_what_is_no_module(other):
    with pytest.raises(TypeError, match="scope_of takes a Sestet module"):
        snt.scope_of(other)


def test_it_says_when_the_base_constructor_has_not_run():
    with pytest.raises(snt.NotInitializedError), snt.scope_of(object.__new__(Parent)):
        pass


TEXT = {"vocab_size": 8, "hidden_size": 4, "num_layers": 1, "num_heads": 2}


@pytest.mark.parametrize("name", ["Llama", "GPT2", "BERT"])
def test_a_model_can_be_copied_into_a_users_file(name, tmp_path, monkeypatch):
    original = getattr(snt.nets, name)
    source = inspect.getsource(inspect.getmodule(original))
    private = {x for x in dir(snt.AbstractModule) if re.match("_[a-z]", x)}
    assert not private.intersection(re.findall(r"self\.(\w+)", source))

    def absolute(match):
        return f"from {importlib.util.resolve_name(match[1], 'sestet.nets.architectures')} "

    (tmp_path / f"my_{name}.py").write_text(re.sub(r"from (\.\S*) ", absolute, source))
    monkeypatch.syspath_prepend(tmp_path)
    ours, theirs = original(**TEXT), getattr(importlib.import_module(f"my_{name}"), name)(**TEXT)
    expected, _ = ours([[1, 2]]), theirs([[1, 2]])
    snt.copy_variables(ours, theirs)
    tf.nest.map_structure(np.testing.assert_array_equal, theirs([[1, 2]]), expected)
