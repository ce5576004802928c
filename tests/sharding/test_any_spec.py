"""The architectures and their layers give the numbers of one device, however they are split."""

import random
import re

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.meshes import dtensor, gathered, make_mesh, on_mesh, spec_of
from tests.sharding import models

RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(32, size=[4, 8], dtype=np.int32)
MASK = (np.arange(8) < [[8], [5], [3], [7]]).astype(np.int32)
SEGMENTS = np.array([[0, 0, 0, 1, 1, 2, 2, 2]] * 4, np.int32)
SEQUENCES, IMAGES = (RANDOM.normal(size=x).astype(np.float32) for x in ([4, 8, 4], [4, 8, 8, 4]))


def random_specs(model, mesh, seed):
    """A getter that splits each variable in some way that fits."""
    choose, routes = random.Random(seed), {}
    for variable in model.variables:
        spec = [None] * variable.shape.rank
        for dimension in reversed(mesh.dim_names):
            size = mesh.dim_size(dimension)
            free = [i for i, n in enumerate(variable.shape) if n % size == 0 and not spec[i]]
            if free and choose.random() < (0.8 if dimension == "model" else 0.4):
                spec[choose.choice(free)] = dimension
        name = variable.name.removeprefix(f"{model.scope_name}/").removesuffix(":0")
        routes[f"{re.escape(name)}$"] = snt.custom_getters.shard(mesh, spec)
    return routes


def check(model, call, inputs, mesh, wrap=tf.function):
    """Compares outputs, gradients and state, with the batch split over the first dimension."""
    call(model, *map(tf.constant, inputs))
    for variable in model.trainable_variables:  # So that no bias is zero.
        variable.assign_add(tf.random.normal(variable.shape, stddev=0.1))
    sharded = snt.adapt(model, random_specs(model, mesh, seed="1"))

    def step(module, *arguments):
        with tf.GradientTape() as tape:
            outputs = call(module, *arguments)
            loss = tf.reduce_sum(tf.sin(outputs + 1))
        gradients = tape.gradient(loss, module.trainable_variables)
        return [outputs, *map(tf.convert_to_tensor, gradients)]

    with snt.use_seed(3):
        expected = step(model, *map(tf.constant, inputs))
    with snt.use_seed(3), dtensor.default_mesh(mesh):
        found = wrap(step)(sharded, *(on_mesh(x, mesh, mesh.dim_names[0]) for x in inputs))
    for ours, theirs in zip(
        [*found, *sharded.variables], [*expected, *model.variables], strict=True
    ):
        theirs = gathered(theirs).astype(float)
        np.testing.assert_allclose(gathered(ours), theirs, atol=1e-4 * (1 + abs(theirs).max()))


def trains(model, *inputs):
    return model(*inputs, is_training=True)


def decodes(model, ids, mask):
    first, cache = model(ids[:, :4], mask[:, :4], cache=model.initial_cache(4, 8))
    return tf.concat([first, model(ids[:, 4:5], mask[:, :5], cache=cache)[0]], 1)


QWEN = {"window": 4, "head_norms": True, "attention_bias": True, "tie_embeddings": True}
ARCHITECTURES = {
    "packed Qwen": (
        lambda: snt.nets.Llama(32, 16, 1, 4, mlp_size=32, num_key_heads=2, **QWEN),
        lambda model, ids, segments: model(ids, segments=segments),
        [IDS, SEGMENTS],
    ),
    "GPT2 of three heads with a cache": (lambda: snt.nets.GPT2(32, 24, 1, 3), decodes, [IDS, MASK]),
    "BERT": (lambda: snt.nets.BERT(32, 16, 1, 4, task="masked-lm"), trains, [IDS, MASK, MASK]),
    "T5": (lambda: snt.nets.T5(32, 16, 1, 4, gated=True), trains, [IDS, IDS, MASK]),
    "ViT": (
        lambda: snt.nets.ViT(4, 2, 16, 1, 4, num_channels=4),
        lambda model, images: model(images, interpolate_positions=True),
        [IMAGES],
    ),
    "ResNet under remat": (
        lambda: snt.nets.ResNet(4, [1], [8], 8, bottleneck=False, remat=True),
        trains,
        [IMAGES],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(mesh, name):
    make, call, inputs = ARCHITECTURES[name]
    check(make(), call, inputs, mesh)


LAYERS = {
    "dilated": (lambda: snt.Conv2D(4, 3, rate=(2, 3)), IMAGES),
    "causal": (lambda: snt.Conv1D(4, 2, rate=3, padding=snt.CAUSAL), SEQUENCES),
    "reflected": (lambda: snt.Conv2D(4, (3, 4), padding_value=snt.REFLECT_PADDING), IMAGES),
    "symmetric": (lambda: snt.Conv1D(4, 5, padding_value=snt.SYMMETRIC_PADDING), SEQUENCES),
    "transposed": (lambda: snt.Conv2DTranspose(4, kernel_shape=3, stride=2), IMAGES),
    "depthwise": (lambda: snt.DepthwiseConv2D(2, 3, stride=(2, 1)), IMAGES),
    "average": (lambda: snt.AvgPool(3, 2, snt.SAME), IMAGES),
    "group norm": (lambda: snt.GroupNorm(2), IMAGES),
    "moving average": (snt.MovingAverage, SEQUENCES),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer_after_a_split_linear(mesh, name):
    make, inputs = LAYERS[name]
    model = snt.Module(lambda x: make()(snt.Linear(4)(x)))
    check(model, lambda module, x: module(x), [inputs], mesh)


@pytest.mark.parametrize(
    "make",
    [
        lambda: snt.BatchNorm(scale=True, decay_rate=0.5, fused=True),
        lambda: snt.BatchNormV2("NCHW", decay_rate=0.5, fused=False, cross_replica=True),
    ],
)
def test_batch_norm_takes_the_whole_batch_and_updates_once(mesh, make):
    check(make(), trains, [IMAGES], mesh, wrap=lambda step: step)


def test_batch_norm_takes_a_tensor_for_is_training(mesh):
    check(snt.BatchNormV2(), lambda norm, x: norm(x, tf.reduce_sum(x * x) > 0), [IMAGES], mesh)


def test_one_dimension_may_split_both_the_batch_and_the_weights():
    attention = snt.MultiHeadAttention(4, 2, causal=True, rotary=True, dropout_rate=0.1)
    check(attention, trains, [SEQUENCES], make_mesh(model=4))


def test_tensor_parallel_llama_keeps_heads_and_hidden_units_split(mesh):
    hidden = []

    def activation(x):
        hidden.append(spec_of(x))
        return x

    model = models.built("Llama", models.tensor_parallel("Llama", mesh), activation=activation)
    with dtensor.default_mesh(mesh):
        logits, (cache,) = model(on_mesh(IDS, mesh, "batch"), cache=model.initial_cache(4, 8))

    assert hidden[-1] == ["batch", None, "model"]
    assert spec_of(cache.keys) == spec_of(cache.values) == ["batch", "model", None, None]
    assert spec_of(logits) == ["batch", None, None]
