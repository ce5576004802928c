"""Small random trees of modules give their eager result under random stacks of wrappers."""

import functools
import os

import hypothesis
import hypothesis.strategies as st
import tensorflow as tf

import sestet as snt
from tests.conformance import user_modules, wrapped_checks, wrappers
from tests.conformance.catalogue import VECTORS
from tests.conformance.entry import Entry

getters = snt.custom_getters


class Training(snt.AbstractModule):
    def _build(self, x):
        return snt.BatchNormV2(decay_rate=0.5, eps=0.1)(x, is_training=True)


def with_dropout():
    mlp = snt.nets.MLP([4, 3], tf.tanh, use_dropout=True)
    return snt.Module(lambda x: mlp(x, is_training=True))


# Each maps `[batch, 3]` to the same. A tree is one of their names, or `(joint, tree, tree)`.
WITHOUT_STATE = {
    "linear": lambda: snt.Linear(3),
    "lora": lambda: snt.Linear(3, custom_getter=getters.lora(1)),
    "weight norm": lambda: snt.Linear(3, custom_getter=getters.weight_norm()),
    "layer norm": lambda: snt.LayerNorm(eps=0.1),
    "dropout": with_dropout,
    "old": lambda: snt.Module(lambda x: x * tf.compat.v1.get_variable("gain", [3])),
}
WITH_STATE = {
    "batch norm": Training,
    "spectral norm": lambda: snt.wrap_with_spectral_norm(snt.Linear)(3),
    "own": lambda: snt.Sequential([user_modules.Jitter(), snt.Linear(3)]),
}


def handed_in(first, second):
    return snt.Sequential([first(), tf.tanh, second()])


def made_in_each_call(first, second):
    return snt.Module(lambda x: first()(x) * second()(x))


def shared(first, second):
    twice, once = first(), second()
    return snt.Module(lambda x: twice(tf.tanh(once(twice(x)))))


def recomputed(first, second):
    return snt.Module(lambda x: snt.remat(lambda h: first()(h) + x)(second()(x)))


JOINTS = {each.__name__: each for each in (handed_in, made_in_each_call, shared, recomputed)}


def construct(tree):
    if isinstance(tree, str):
        return (WITHOUT_STATE | WITH_STATE)[tree]()
    joint, *parts = tree
    return JOINTS[joint](*(functools.partial(construct, part) for part in parts))


def trees(leaves):
    def joined(parts):
        return st.tuples(st.sampled_from(list(JOINTS)), parts, parts)

    return joined(st.recursive(st.sampled_from(list(leaves)), joined, max_leaves=2))


def stacks(kinds):
    return st.lists(st.sampled_from(kinds), min_size=1, max_size=3)


# The listed limits: a map moves no state, and remat cannot repeat state that a trace has moved.
UNMAPPED = [each for each in wrappers.STACKABLE if each is not wrappers.vectorized_map]
TRACING = {wrappers.inner_function, wrappers.while_loop, wrappers.cond}
CASES = st.tuples(trees(WITHOUT_STATE), stacks(wrappers.STACKABLE)) | st.tuples(
    trees(WITHOUT_STATE | WITH_STATE),
    stacks(UNMAPPED).map(lambda stack: sorted(stack, key=TRACING.__contains__)),
)


@hypothesis.settings(max_examples=120 if os.getenv("CONFORMANCE_ALL") else 15)
@hypothesis.example((("recomputed", "linear", "linear"), [wrappers.inner_function, wrappers.cond]))
@hypothesis.example((("recomputed", "lora", "old"), [wrappers.inner_function, wrappers.while_loop]))
@hypothesis.given(CASES)
def test_a_tree_under_a_stack_of_wrappers(case):
    tree, stack = case
    entry = Entry(functools.partial(construct, tree), VECTORS, seed=1, tolerance=1e-4)
    wrapped_checks.under(stack, entry)
