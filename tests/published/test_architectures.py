"""The classes as models to train from nothing."""

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt

IDS = np.array([[1, 2, 3, 4]])


@pytest.mark.parametrize("cls", [snt.nets.GPT2, snt.nets.Llama, snt.nets.BERT])
def test_dropout_applies_only_in_training_and_every_variable_gets_a_gradient(cls):
    model = cls(9, 8, 1, 2, attention_dropout_rate=0.5)
    with tf.GradientTape() as tape, snt.use_seed(0):
        noisy = model(IDS, is_training=True)
    assert all(each is not None for each in tape.gradient(noisy, model.variables))
    np.testing.assert_array_equal(model(IDS), model(IDS))
    assert not np.allclose(noisy, model(IDS))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: snt.nets.BERT(9, 4, 1, 1)(IDS, token_types=[[0]]), "token_types must"),
        (lambda: snt.nets.BERT(9, 4, 1, 1, max_positions=3)(IDS), "3 positions"),
        (lambda: snt.nets.Llama(9, 4, 1, 1)(IDS, mask=[1, 1, 1, 1]), r"\[batch, length\]"),
        (lambda: snt.nets.ResNet(depths=[1]), "one entry for each stage"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((snt.Error, ValueError), match=message):
        call()
