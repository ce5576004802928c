"""The entries for attention, the layers around it, and the architectures of published models."""

from functools import partial

import tensorflow as tf

import sestet as snt
from tests.conformance.entry import BATCH, Entry, Input

SEQUENCES, IMAGES = [Input(BATCH, 3, 4)], [Input(BATCH, 4, 4, 4)]
TOKENS = [Input(BATCH, 3, among=range(5)), Input(BATCH, 3, among=[0, 1, 1])]
TRAINING = {"is_training": True}


def masked(attention, x, memory, is_real):
    mask = tf.expand_dims(tf.expand_dims(tf.cast(is_real, tf.bool), 1), 1)
    return attention(x, mask, memory, is_training=True)


def decoding(attention, x):
    _, cache = attention(x[:, :2], cache=attention.initial_cache(tf.shape(x)[0], 4))
    return attention(x[:, 2:], cache=cache)[0]


MODERN = {
    "AvgPool": Entry(partial(snt.AvgPool, 3, 2, snt.SAME), IMAGES),
    "MaxPool": Entry(partial(snt.MaxPool, 3, 2, 1), IMAGES),
    "Conv2D (groups)": Entry(partial(snt.Conv2D, 2, 3, padding=1, groups=2), IMAGES),
    "Dropout": Entry(partial(snt.Dropout, 0.25), SEQUENCES, options=TRAINING, seed=8),
    "GroupNorm": Entry(partial(snt.GroupNorm, 2), IMAGES),
    "InstanceNorm": Entry(snt.InstanceNorm, IMAGES),
    "RMSNorm": Entry(snt.RMSNorm, SEQUENCES),
    "MultiHeadAttention": Entry(
        partial(snt.MultiHeadAttention, 2, 2, dropout_rate=0.25),
        [*SEQUENCES, Input(BATCH, 2, 3), Input(BATCH, 2, among=[0, 1, 1])],
        masked,
        seed=9,
    ),
    "MultiHeadAttention (cache)": Entry(
        partial(snt.MultiHeadAttention, 2, 2, num_key_heads=1, causal=True, rotary=True),
        SEQUENCES,
        decoding,
    ),
    "nets.BERT": Entry(partial(snt.nets.BERT, 5, 4, 1, 2, 3, max_positions=3), TOKENS),
    "nets.GPT2": Entry(partial(snt.nets.GPT2, 5, 4, 1, 2, 3, max_positions=3), TOKENS),
    "nets.Llama": Entry(partial(snt.nets.Llama, 5, 4, 1, 2, 3, tie_embeddings=True), TOKENS),
    "nets.ResNet": Entry(
        partial(snt.nets.ResNet, 2, [1], [2], 2, bottleneck=False),
        IMAGES,
        options={"is_training": False},
        is_smooth=False,
    ),
    "nets.T5": Entry(
        partial(snt.nets.T5, 5, 4, 1, 2, 3, activation=tf.tanh, gated=True, num_buckets=4),
        [TOKENS[0], Input(BATCH, 2, among=range(5)), TOKENS[1]],
    ),
    "nets.ViT": Entry(partial(snt.nets.ViT, 4, 2, 4, 1, 2, 3, num_channels=4), IMAGES),
}
