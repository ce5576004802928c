"""Calls and modules leave nothing behind. The check `freed` does the same for traced functions."""

import gc
import sys
import weakref

import tensorflow as tf

import sestet as snt

SLACK = 50  # For caches that are still filling. A leak would give at least 100.


def growth(action, times):
    """How many more blocks of memory Python holds after `action` has been done so often."""

    def blocks_after(count):
        for _ in range(count):
            action()
        gc.collect()
        sys._clear_type_cache()  # It holds up to 4,096 attribute names.
        return sys.getallocatedblocks()

    before = blocks_after(30)
    return blocks_after(times) - before


class Parent(snt.AbstractModule):
    """Makes its child anew in each call."""

    def _build(self, x):
        return snt.Linear(2, False, {"w": tf.ones_initializer()}, regularizers={"w": tf.norm})(x)


def test_a_leak_would_be_seen():
    kept = []
    assert growth(lambda: kept.append(object()), 100) > SLACK


def test_10_000_eager_calls():
    module, x = snt.nets.MLP([2]), tf.ones([1, 2])
    assert growth(lambda: module(x), 10_000) < SLACK


def test_training_steps_with_state_a_getter_and_a_child_made_in_each_call():
    norm, critic = snt.BatchNormV2(), Parent(custom_getter=snt.custom_getters.spectral_norm())
    x = tf.eye(2)

    def step():
        with tf.GradientTape() as tape:
            outputs = norm(critic(x), is_training=True)
        tape.gradient(outputs, critic.trainable_variables)

    assert growth(step, 100) < SLACK


def test_1_000_modules_made_and_dropped():
    x, last = tf.ones([1, 2]), []

    def make_and_drop():
        module = Parent()
        module(x)
        last[:] = map(weakref.ref, (module, *module.variables))

    # One string stays for each: its name, in TensorFlow's table of the names that are taken.
    assert growth(make_and_drop, 1_000) < 1_000 + SLACK
    assert [each() for each in last] == [None, None]
