"""Training steps of a small transformer and a small ResNet, against Keras and plain TensorFlow.

A step is gradient descent in a `tf.function`. The rivals start from the weights of Sestet's model,
which they find by path.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

import sestet as snt
from timing import OURS, Result, assign, compare, random_arrays

VOCABULARY, WIDTH, DEPTH, HEADS, BATCH, LENGTH = 256, 128, 2, 4, 8, 64
STAGES, IMAGES, CLASSES = (16, 32, 64), (16, 64, 64, 3), 10
EPS, DECAY = 1e-5, 0.9
BY_HAND = "hand-written"

Network = Callable[[tf.Tensor], tf.Tensor]
Weights = Mapping[str, tf.Variable]


def _transformer_by_hand(v: Weights, ids: tf.Tensor) -> tf.Tensor:
    def norm(x: tf.Tensor, name: str) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, -1, keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + EPS) * v[f"{name}/gamma"] + v[f"{name}/beta"]

    def dense(x: tf.Tensor, name: str) -> tf.Tensor:
        return tf.tensordot(x, v[f"{name}/w"], 1) + v[f"{name}/b"]

    x = tf.gather(v["tokens/embeddings"], ids) + v["positions/embeddings"]
    visible = np.tri(LENGTH, dtype=bool)
    for block in (f"block_{index}/" for index in range(DEPTH)):
        joined = dense(norm(x, block + "attention_norm"), block + "attention/query_key_value")
        queries, keys, values = (
            tf.transpose(tf.reshape(part, [BATCH, LENGTH, HEADS, -1]), [0, 2, 1, 3])
            for part in tf.split(joined, 3, -1)
        )
        scores = tf.matmul(queries * (WIDTH // HEADS) ** -0.5, keys, transpose_b=True)
        read = tf.nn.softmax(tf.where(visible, scores, -1e30)) @ values
        read = tf.reshape(tf.transpose(read, [0, 2, 1, 3]), x.shape)
        x += dense(read, block + "attention/output")
        hidden = tf.nn.gelu(dense(norm(x, block + "mlp_norm"), block + "mlp_up"), approximate=True)
        x += dense(hidden, block + "mlp_down")
    return tf.matmul(norm(x, "norm"), v["tokens/embeddings"], transpose_b=True)


def _transformer_in_keras(v: Weights) -> keras.Model:
    def norm(x: keras.KerasTensor, name: str) -> keras.KerasTensor:
        layer = keras.layers.LayerNormalization(epsilon=EPS)
        return _applied(layer, [v[f"{name}/gamma"], v[f"{name}/beta"]], x)

    def dense(x: keras.KerasTensor, name: str) -> keras.KerasTensor:
        w, b = v[f"{name}/w"], v[f"{name}/b"]
        return _applied(keras.layers.Dense(w.shape[1]), [w, b], x)

    ids = keras.Input([LENGTH], BATCH, "int32")
    tokens = keras.layers.ReversibleEmbedding(VOCABULARY, WIDTH)
    x = _applied(tokens, [v["tokens/embeddings"]], ids)
    x = _applied(_Positions(), [v["positions/embeddings"]], x)
    for block in (f"block_{index}/" for index in range(DEPTH)):
        joined = [tf.split(v[f"{block}attention/query_key_value/{key}"], 3, -1) for key in "wb"]
        weights = [each for pair in zip(*joined, strict=True) for each in pair]
        weights += [v[f"{block}attention/output/{key}"] for key in "wb"]
        attention, y = (
            keras.layers.MultiHeadAttention(HEADS, WIDTH // HEADS),
            norm(x, block + "attention_norm"),
        )
        x += _applied(attention, weights, y, y, use_causal_mask=True)
        hidden = dense(norm(x, block + "mlp_norm"), block + "mlp_up")
        x += dense(keras.activations.gelu(hidden, approximate=True), block + "mlp_down")
    return keras.Model(ids, tokens(norm(x, "norm"), reverse=True))


class _Positions(keras.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(shape[1:])

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + self.table


def _applied(
    layer: keras.Layer, values: Sequence[tf.Tensor], *inputs: keras.KerasTensor, **options: bool
) -> keras.KerasTensor:
    """The outputs of a new Keras layer, which then gets these values for its weights."""
    outputs = layer(*inputs, **options)
    assign(layer.weights, map(tf.reshape, values, [each.shape for each in layer.weights]))
    return outputs


def _residual_blocks(x: tf.Tensor, conv_norm: Callable[..., tf.Tensor]) -> tf.Tensor:
    for stage in range(len(STAGES)):
        block, stride = f"stage_{stage}_block_0/", 2 if stage else 1
        y = keras.ops.relu(conv_norm(x, block + "layer_0", stride))
        y = conv_norm(y, block + "layer_1", 1)
        x = keras.ops.relu(y + (conv_norm(x, block + "shortcut", stride) if stage else x))
    return keras.ops.mean(x, [1, 2])


def _resnet_by_hand(v: Weights, images: tf.Tensor) -> tf.Tensor:
    def margins(size: int) -> list[list[int]]:
        return [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]]

    def conv_norm(x: tf.Tensor, name: str, stride: int) -> tf.Tensor:
        w, gamma, beta = (v[f"{name}/{key}"] for key in ("conv/w", "norm/gamma", "norm/beta"))
        x = tf.nn.conv2d(x, w, stride, margins(w.shape[0]))
        x, *statistics = tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, epsilon=EPS)
        for key, value in zip(("moving_mean", "moving_variance"), statistics, strict=True):
            average = v[f"{name}/norm/{key}"]
            average.assign_sub((1 - DECAY) * (average - value))
        return x

    x = tf.nn.max_pool2d(tf.nn.relu(conv_norm(images, "stem", 2)), 3, 2, margins(3))
    return _residual_blocks(x, conv_norm) @ v["head/w"] + v["head/b"]


def _resnet_in_keras(v: Weights) -> keras.Model:
    def conv_norm(x: keras.KerasTensor, name: str, stride: int) -> keras.KerasTensor:
        size, _, _, channels = (w := v[f"{name}/conv/w"]).shape
        x = keras.layers.ZeroPadding2D(size // 2)(x) if size > 1 else x
        x = _applied(keras.layers.Conv2D(channels, size, stride, use_bias=False), [w], x)
        weights = [
            v[f"{name}/norm/{key}"] for key in ("gamma", "beta", "moving_mean", "moving_variance")
        ]
        return _applied(keras.layers.BatchNormalization(momentum=DECAY, epsilon=EPS), weights, x)

    images = keras.Input(IMAGES[1:], IMAGES[0])
    x = keras.layers.ZeroPadding2D(1)(keras.ops.relu(conv_norm(images, "stem", 2)))
    x = _residual_blocks(keras.layers.MaxPool2D(3, 2)(x), conv_norm)
    return keras.Model(images, _applied(keras.layers.Dense(CLASSES), [v["head/w"], v["head/b"]], x))


def _step(
    network: Network, variables: Sequence[tf.Variable], x: tf.Tensor, labels: tf.Tensor
) -> Callable[[], tf.Tensor]:
    @tf.function
    def step(x: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(labels, network(x))
            )
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            variable.assign_sub(1e-3 * tf.convert_to_tensor(gradient))
        return loss

    first = step(x)  # The fall of the loss shows that the gradients agree too.
    return lambda: (first, first - step(x))


def _race(
    name: str,
    model: snt.AbstractModule,
    by_hand: Callable[[Weights, tf.Tensor], tf.Tensor],
    in_keras: Callable[[Weights], keras.Model],
    batch: tuple[tf.Tensor, tf.Tensor],
    budget: float,
) -> Iterator[Result]:
    snt.build(model, batch[0], is_training=True)
    weights = snt.variables_by_path(model)
    copies = {
        path: tf.Variable(tf.squeeze(each) if "/norm/" in path else each, each.trainable)
        for path, each in weights.items()
    }
    twin = in_keras(weights)
    networks = {
        OURS: (functools.partial(model, is_training=True), model.trainable_variables),
        "Keras": (functools.partial(twin, training=True), twin.trainable_weights),
        BY_HAND: (functools.partial(by_hand, copies), [v for v in copies.values() if v.trainable]),
    }
    steps = {contender: _step(*each, *batch) for contender, each in networks.items()}
    yield from compare(f"training step, {name}", steps, {"Keras": 1.0, BY_HAND: 1.03}, 2 * budget)


def transformer(budget: float) -> Iterator[Result]:
    """`snt.nets.GPT2` with 2 blocks of width 128, on 8 sequences of 64 tokens."""
    generator = np.random.default_rng(0)
    ids = tf.constant(generator.integers(VOCABULARY, size=(BATCH, LENGTH + 1)), tf.int32)
    rates = dict.fromkeys(["dropout_rate", "attention_dropout_rate", "embedding_dropout_rate"], 0.0)
    model = snt.nets.GPT2(VOCABULARY, WIDTH, DEPTH, HEADS, max_positions=LENGTH, **rates)
    rivals = _transformer_by_hand, _transformer_in_keras
    yield from _race("transformer", model, *rivals, (ids[:, :-1], ids[:, 1:]), budget)


def resnet(budget: float) -> Iterator[Result]:
    """`snt.nets.ResNet` with 3 blocks, on 16 images of 64 by 64."""
    generator = np.random.default_rng(0)
    batch = 256 * random_arrays(IMAGES)[0], generator.integers(CLASSES, size=IMAGES[0])
    model = snt.nets.ResNet(CLASSES, [1] * len(STAGES), STAGES, STAGES[0], bottleneck=False)
    yield from _race("ResNet", model, _resnet_by_hand, _resnet_in_keras, batch, budget)
