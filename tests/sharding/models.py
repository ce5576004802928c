"""Small published architectures, a tensor-parallel getter for each, and a loop that trains them."""

import keras
import numpy as np
import tensorflow as tf

import sestet as snt
from tests.meshes import on_mesh

shard = snt.custom_getters.shard
VOCAB_SIZE, NUM_CLASSES = 128, 10

# Each has weights of 8,192 elements or more, which the default spec splits.
MODELS = {
    "GPT2": lambda **more: snt.nets.GPT2(VOCAB_SIZE, 64, 1, 4, max_positions=16, **more),
    "Llama": lambda **more: snt.nets.Llama(
        VOCAB_SIZE, 64, 1, 4, mlp_size=128, num_key_heads=2, attention_dropout_rate=0.1, **more
    ),
    "BERT": lambda **more: snt.nets.BERT(
        VOCAB_SIZE, 64, 1, 4, max_positions=16, task="masked-lm", **more
    ),
    "ResNet": lambda **more: snt.nets.ResNet(
        NUM_CLASSES, depths=[1], channels=[32], stem_channels=32, bottleneck=False, **more
    ),
}


def tensor_parallel(name, mesh):
    """Splits the first of two layers by its outputs and the second by its inputs, over "model"."""
    if name == "ResNet":
        return {
            ".*layer_0/conv/w": shard(mesh, [None, None, None, "model"]),
            ".*layer_1/conv/w": shard(mesh, [None, None, "model", None]),
        }
    columns, rows = shard(mesh, [None, "model"]), shard(mesh, ["model", None])
    first = {
        "GPT2": ["query_key_value", "mlp_up"],
        "Llama": ["query", "key", "value", "mlp_gate", "mlp_up", "head"],
        "BERT": ["query", "key", "value", "mlp_up"],
    }[name]
    return {
        **{f".*{layer}/w": columns for layer in first},
        **dict.fromkeys([".*attention/output/w", ".*mlp_down/w", "tokens/embeddings"], rows),
    }


def batch(name, step):
    """The inputs and labels of a step, as arrays."""
    random = np.random.default_rng(step)
    if name == "ResNet":
        images = random.normal(size=[4, 16, 16, 3]).astype(np.float32)
        return images, random.integers(NUM_CLASSES, size=4, dtype=np.int32)
    ids = random.integers(VOCAB_SIZE, size=[4, 7], dtype=np.int32)
    return ids[:, :-1], ids[:, 1:]


def built(name, getter=None, **options):
    """A model with its variables, which start from the same values whatever the getter."""
    tf.random.set_seed(0)
    model = MODELS[name](custom_getter=getter, **options)
    model(batch(name, 0)[0], is_training=False)
    return model


def adamw(model, mesh=None):
    optimizer = keras.optimizers.AdamW(1e-3)
    return optimizer if mesh is None else snt.shard_optimizer(optimizer, model)


def train(name, model, optimizer, mesh=None, steps=range(10), split="batch"):
    """The loss of each step. The mesh's dimension `split`, if any, splits the batch."""

    @tf.function
    def update(inputs, labels):
        with tf.GradientTape() as tape:
            logits = model(inputs, is_training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return loss

    def loss_of(step):
        arrays = batch(name, step)
        with snt.use_seed(step):
            if mesh is None:
                return update(*arrays)
            with tf.experimental.dtensor.default_mesh(mesh):
                return update(*(on_mesh(each, mesh, split) for each in arrays))

    return np.array([float(loss_of(step)) for step in steps])
