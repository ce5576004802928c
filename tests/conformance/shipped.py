"""The modules that a user would convert to LiteRT or ONNX, called as they are for serving.

Batch sizes, the lengths of sequences and the sizes of images are unknown when they are converted.
"""

import dataclasses
from collections.abc import Callable
from functools import partial

import tensorflow as tf

import sestet as snt
from tests.conformance import results
from tests.conformance.catalogue import both_ways, evaluated, one_step, unrolled
from tests.conformance.entry import BATCH, Entry, Input, Length

getters, nets = snt.custom_getters, snt.nets

VOCABULARY, POSITIONS = 11, 12
LENGTH, OTHER = Length(), Length(1)
EVALUATING = {"is_training": False}
VECTORS, SEQUENCES = [Input(BATCH, 4)], [Input(BATCH, LENGTH, 4)]
IMAGES, VOLUMES = [Input(BATCH, LENGTH, OTHER, 4)], [Input(BATCH, LENGTH, OTHER, 3, 2)]
FIXED_IMAGES = [Input(BATCH, 4, 6, 4)]
IDS, MASK = Input(BATCH, LENGTH, among=range(VOCABULARY)), Input(BATCH, LENGTH, among=[0, 1, 1])
STEPS = [Input(LENGTH, BATCH, 4), Input(BATCH, among=range(1, 6))]


@dataclasses.dataclass(eq=False)
class Shipped(Entry):
    """An entry whose module goes through `change` once it has its weights."""

    change: Callable = lambda module: module

    def module(self):
        return self.change(results.connected(self))


def tuned(module, getter):
    """An adapted module. Its adapters have left their start, where they would change nothing."""
    module = snt.adapt(module, getter)
    for i, variable in enumerate(module.trainable_variables):
        variable.assign_add(tf.random.stateless_normal(variable.shape, [i, 0], stddev=0.2))
    return module


def padded(attention, x, is_real, memory=None):
    return attention(x, tf.expand_dims(tf.expand_dims(is_real == 1, 1), 1), memory)


def padded_by_indexing(attention, x, is_real):
    return attention(x, (is_real == 1)[:, None, None, :])


def decoding(module, x):
    """Reads all but the last position into a cache, and then the last."""
    cache = module.initial_cache(tf.shape(x)[0], POSITIONS)
    first, cache = module(x[:, :-1], cache=cache)
    return first, module(x[:, -1:], cache=cache)


def with_given_cache(attention, x, keys, values, lengths):
    return attention(x, cache=snt.AttentionCache(keys, values, lengths))


def left_padded(model, ids, mask):
    return model(ids, mask, positions=tf.cumsum(mask, 1) - 1)


def packed(model, ids, segments):
    return model(ids, segments=segments)


def translating(model, ids, decoder_ids, mask):
    cache = model.initial_cache(tf.shape(ids)[0], POSITIONS)
    return model.decode(decoder_ids, model.encode(ids, mask), cache)


def attention(inputs=SEQUENCES, call=Entry.call, **options):
    return Shipped(partial(snt.MultiHeadAttention, 4, 2, **options), inputs, call)


def text(cls, inputs=(IDS, MASK), call=Entry.call, **options):
    if cls in (nets.BERT, nets.GPT2):
        options["max_positions"] = POSITIONS
    return Shipped(partial(cls, VOCABULARY, 8, 1, 2, 6, **options), list(inputs), call)


def adapted(entry, change):
    return dataclasses.replace(entry, change=change)


def sequence(make, whole_sequence=False):
    unroll = partial(snt.dynamic_unroll, whole_sequence=whole_sequence)
    return Shipped(make, STEPS, unrolled, {"unroll": unroll})


LAYERS = {
    "Linear": Shipped(partial(snt.Linear, 3), SEQUENCES),
    "nets.MLP": Shipped(partial(nets.MLP, [5, 3], use_dropout=True), VECTORS, options=EVALUATING),
    "BatchApply": Shipped(lambda: snt.BatchApply(snt.Linear(3)), SEQUENCES),
    "BatchFlatten": Shipped(snt.BatchFlatten, FIXED_IMAGES),
    "Embed": Shipped(partial(snt.Embed, VOCABULARY, 3), [IDS]),
    "Conv1D": Shipped(partial(snt.Conv1D, 2, 3, padding_value=snt.REFLECT_PADDING), SEQUENCES),
    "CausalConv1D": Shipped(partial(snt.CausalConv1D, 2, 2, rate=2), SEQUENCES),
    "Conv2D": Shipped(partial(snt.Conv2D, 2, 3, stride=2), IMAGES),
    "Conv2D (dilated)": Shipped(partial(snt.Conv2D, 2, 3, rate=2), IMAGES),
    "Conv2D (groups)": Shipped(partial(snt.Conv2D, 2, 3, padding=1, groups=2), IMAGES),
    "Conv3D": Shipped(partial(snt.Conv3D, 2, 2), VOLUMES),
    "Conv1DTranspose": Shipped(
        partial(snt.Conv1DTranspose, 2, kernel_shape=3, stride=2), SEQUENCES
    ),
    "Conv2DTranspose": Shipped(partial(snt.Conv2DTranspose, 2, kernel_shape=3, stride=2), IMAGES),
    "Conv3DTranspose": Shipped(partial(snt.Conv3DTranspose, 2, kernel_shape=2, stride=2), VOLUMES),
    "DepthwiseConv2D": Shipped(partial(snt.DepthwiseConv2D, 2, 3), IMAGES),
    "SeparableConv1D": Shipped(partial(snt.SeparableConv1D, 2, 2, 3), SEQUENCES),
    "SeparableConv2D": Shipped(partial(snt.SeparableConv2D, 2, 2, 3), IMAGES),
    "AvgPool": Shipped(partial(snt.AvgPool, 3, 2, snt.SAME), IMAGES),
    "AvgPool (padded)": Shipped(partial(snt.AvgPool, 3, 2, 1), IMAGES),
    "MaxPool": Shipped(partial(snt.MaxPool, 3, 2, 1), IMAGES),
    "BatchNorm": Shipped(snt.BatchNorm, SEQUENCES, options=EVALUATING),
    "BatchNormV2": Shipped(snt.BatchNormV2, IMAGES, options=EVALUATING),
    "GroupNorm (after a Linear)": Shipped(
        lambda: snt.Sequential([snt.Linear(4, use_bias=False), snt.GroupNorm(2)]), SEQUENCES
    ),
    "BatchReshape (after a Linear)": Shipped(
        lambda: snt.Sequential([snt.Linear(4, use_bias=False), snt.BatchReshape([2, -1], 2)]),
        SEQUENCES,
    ),
    "GroupNorm": Shipped(partial(snt.GroupNorm, 2), IMAGES),
    "InstanceNorm": Shipped(snt.InstanceNorm, IMAGES),
    "LayerNorm": Shipped(partial(snt.LayerNorm, -1), SEQUENCES),
    "RMSNorm": Shipped(snt.RMSNorm, SEQUENCES),
}

CACHED = [*SEQUENCES, *[Input(BATCH, 2, Length(3), 2)] * 2, Input(BATCH, among=range(4))]
ATTENTION = {
    "MultiHeadAttention": attention(),
    "MultiHeadAttention (one head)": Shipped(
        partial(snt.MultiHeadAttention, 1, 2, use_bias=False), SEQUENCES
    ),
    "MultiHeadAttention (indexed mask)": attention([*SEQUENCES, MASK], padded_by_indexing),
    "MultiHeadAttention (mask)": attention([*SEQUENCES, MASK], padded, causal=True, fused=True),
    "MultiHeadAttention (memory)": attention([Input(BATCH, OTHER, 4), MASK, *SEQUENCES], padded),
    "MultiHeadAttention (rotary, groups, window)": attention(
        rotary=True, num_key_heads=2, window=2, head_norm_eps=1e-6
    ),
    "MultiHeadAttention (cache)": attention(
        CACHED, with_given_cache, causal=True, rotary=True, num_key_heads=2
    ),
    "nets.TransformerTower": Shipped(
        partial(nets.TransformerTower, 2, 2, 1, mlp_hidden_sizes=(3,)),
        SEQUENCES,
        options=EVALUATING,
    ),
    "nets.TransformerTower (mask)": Shipped(
        partial(nets.TransformerTower, 4, 1, 1, mlp_hidden_sizes=(3,)),
        [*SEQUENCES, MASK],
        lambda tower, x, is_real: tower(x, is_training=False, mask=is_real == 1)[0],
    ),
    "nets.TransformerXL": Shipped(
        partial(
            nets.TransformerXL,
            {"value_size": 2, "num_heads": 2, "num_layers": 1, "mlp_hidden_sizes": (3,)},
            2,
            4,
        ),
        [Input(BATCH, 4, 4)],
        one_step,
        EVALUATING,
    ),
    "LayerStack": Shipped(partial(snt.LayerStack, partial(nets.MLP, [5, 4]), 3), VECTORS),
}

CORES = {
    "LSTM (one step)": Shipped(partial(snt.LSTM, 3), VECTORS, one_step),
    "LSTM": sequence(partial(snt.LSTM, 3)),
    "LSTM (whole sequence)": sequence(partial(snt.LSTM, 3), whole_sequence=True),
    "GRU": sequence(partial(snt.GRU, 3)),
    "DeepRNN": dataclasses.replace(
        sequence(
            lambda: snt.DeepRNN(
                [snt.Embed(VOCABULARY, 3), snt.VanillaRNN(2)], skip_connections=False
            )
        ),
        inputs=[Input(LENGTH, BATCH, among=range(VOCABULARY)), STEPS[1]],
    ),
    "static_unroll": Shipped(
        partial(snt.GRU, 3),
        [Input(2, BATCH, 4), Input(BATCH, among=[1, 2])],
        unrolled,
        {"unroll": snt.static_unroll},
    ),
    "BidirectionalRNN": Shipped(
        lambda: snt.BidirectionalRNN(snt.GRU(2), snt.GRU(2), backward_order="time"),
        [Input(2, BATCH, 4)],
        both_ways,
    ),
}

TRANSLATION = [IDS, Input(BATCH, OTHER, among=range(VOCABULARY)), MASK]
LLAMA = text(nets.Llama, num_key_heads=1, tie_embeddings=True)
ARCHITECTURES = {
    "nets.GPT2": text(nets.GPT2),
    "nets.GPT2 (positions)": text(nets.GPT2, call=left_padded),
    "nets.GPT2 (cache)": text(nets.GPT2, [IDS], decoding),
    "nets.Llama": LLAMA,
    "nets.Llama (cache)": text(nets.Llama, [IDS], decoding, window=3, head_norms=True),
    "nets.Llama (segments)": text(nets.Llama, call=packed),
    "nets.Llama (classification)": text(
        nets.Llama, task="classification", labels=3, padding_token=0
    ),
    "nets.BERT": text(nets.BERT, [IDS, MASK, MASK]),
    "nets.BERT (classification)": text(nets.BERT, task="classification", labels=3),
    "nets.BERT (token-classification)": text(
        nets.BERT,
        task="token-classification",
        labels=3,
        padding_token=1,
        positions_skip_padding=True,
    ),
    "nets.BERT (question-answering)": text(nets.BERT, [IDS], task="question-answering"),
    "nets.BERT (masked-lm)": text(nets.BERT, task="masked-lm"),
    "nets.BERT (embedding)": text(
        nets.BERT,
        task="embedding",
        head_options={"pooling": nets.architectures.heads.POOLINGS, "normalize": True},
    ),
    "nets.T5": text(nets.T5, TRANSLATION, gated=True, num_buckets=4),
    "nets.T5 (cache)": text(nets.T5, TRANSLATION, translating),
    "nets.T5 (classification)": text(nets.T5, task="classification", labels=3),
    "nets.ViT": Shipped(
        partial(nets.ViT, (4, 6), 2, 4, 1, 2, 3, num_channels=4, task="classification", labels=3),
        FIXED_IMAGES,
    ),
    "nets.ViT (any size)": Shipped(
        partial(nets.ViT, 4, 2, 4, 1, 2, 3, num_channels=4),
        IMAGES,
        options={"interpolate_positions": True},
    ),
    "nets.ResNet": Shipped(partial(nets.ResNet, 3, [1, 1], [4, 8], 4), IMAGES, options=EVALUATING),
}

ADAPTED = {
    "lora": adapted(LLAMA, lambda model: tuned(model, getters.lora(2))),
    "lora (DoRA)": adapted(LAYERS["Linear"], lambda x: tuned(x, getters.lora(2, dora=True))),
    "merged": adapted(LLAMA, lambda model: snt.merged(tuned(model, getters.lora(2)))),
    "quantize (8 bits)": adapted(LLAMA, lambda model: snt.adapt(model, getters.quantize(8))),
    "quantize (4 bits)": adapted(
        LLAMA, lambda model: tuned(model, getters.chain(getters.quantize(4), getters.lora(2)))
    ),
    "spectral_norm": Shipped(
        lambda: snt.Conv2D(2, 3, custom_getter=getters.spectral_norm()), IMAGES, evaluated
    ),
}

GENERATING = {
    "nets.generate": text(
        nets.Llama,
        [IDS, Input(BATCH, among=[2, 5])],
        lambda model, ids, lengths: nets.generate(model, ids, 3, lengths, repetition_penalty=1.5),
    ),
    "nets.generate (beams)": text(nets.Llama, [IDS], partial(nets.generate, n=3, num_beams=2)),
    "nets.generate (sampling)": text(
        nets.Llama, [IDS], partial(nets.generate, n=3, top_k=3, seed=1)
    ),
}

SHIPPED = LAYERS | ATTENTION | CORES | ARCHITECTURES | ADAPTED | GENERATING
