"""Training steps in a `tf.function`, where a framework should cost nothing at all."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

import sestet as snt
from timing import OURS, Result, assign, race, random_arrays

SHAPES = [(3, 3, 3, 16), (16,), (3, 3, 16, 32), (32,), (8 * 8 * 32, 10), (10,)]
BY_HAND = "hand-written"


def _ours(values: list[tf.Tensor], vectors: list[tf.Tensor], x: tf.Tensor) -> tuple[Any, Any]:
    wrap = snt.wrap_with_spectral_norm if vectors else lambda cls: cls
    layers = [wrap(snt.Conv2D)(16, 3, 2), wrap(snt.Conv2D)(32, 3, 2), wrap(snt.Linear)(10)]
    network = snt.Sequential(
        [layers[0], tf.nn.relu, layers[1], tf.nn.relu, snt.BatchFlatten(), layers[2]]
    )
    network(x)
    variables = [v for layer in layers for v in reversed(layer.trainable_variables)]
    assign(variables, values)
    assign([v for layer in layers for v in layer.non_trainable_variables], vectors)
    return network, variables


def _by_hand(values: list[tf.Tensor], vectors: list[tf.Tensor]) -> tuple[Any, Any]:
    variables = [tf.Variable(value) for value in values]
    stored = [tf.Variable(vector, trainable=False) for vector in vectors]

    def weight(layer: int) -> tf.Tensor:
        w = variables[2 * layer]
        if not stored:
            return w
        matrix = tf.reshape(w, [-1, w.shape[-1]])
        v = tf.stop_gradient(
            tf.math.l2_normalize(tf.matmul(stored[layer], matrix, transpose_b=True))
        )
        u = tf.stop_gradient(tf.math.l2_normalize(v @ matrix))
        stored[layer].assign(u)
        return w / tf.reduce_sum((v @ matrix) * u)

    def network(x: tf.Tensor) -> tf.Tensor:
        for layer in (0, 1):
            x = tf.nn.conv2d(x, weight(layer), 2, "SAME")
            x = tf.nn.relu(tf.nn.bias_add(x, variables[2 * layer + 1]))
        return tf.nn.bias_add(tf.reshape(x, [x.shape[0], -1]) @ weight(2), variables[5])

    return network, variables


def _train_step(network: Callable[..., Any], variables: Any, x: tf.Tensor) -> Callable[[], Any]:
    @tf.function
    def step(x: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softplus(network(x)))
        gradients = tape.gradient(loss, variables)
        for variable, gradient in zip(variables, gradients, strict=True):
            variable.assign_sub(1e-4 * gradient)
        return loss, gradients

    return lambda: step(x)


def convnet(budget: float, spectral_norm: bool) -> Result:
    """Gradient descent on two convolutions and a linear layer, with 64 images of 32 by 32."""
    values, x = random_arrays(*SHAPES), 256 * random_arrays((64, 32, 32, 3))[0]
    vectors = random_arrays((1, 16), (1, 32), (1, 10)) if spectral_norm else []
    contenders = {
        OURS: _train_step(*_ours(values, vectors, x), x),
        BY_HAND: _train_step(*_by_hand(values, vectors), x),
    }
    work = "training step, convnet" + (" with spectral norm" if spectral_norm else "")
    return race(work, contenders, (BY_HAND,), 1.03, 2 * budget)


def training_steps(budget: float) -> Iterator[Result]:
    """`convnet`, without and with spectral norm."""
    for spectral_norm in (False, True):
        yield convnet(budget, spectral_norm)
