"""Every public module and getter, with example inputs.

A key is a name under `snt`, followed by a remark in brackets if that name has several entries. Some
entries are modules as users write them: `AbstractModule` is a critic with batch norm and spectral
norm, and `next_seed` is a module with state. Entries that draw random numbers run under `use_seed`.

`make conformance` runs every check on every entry. `make test-all` runs every mode, but only a
sample of the wrappers. The checks compare an entry with its own eager run:

- In each mode and under each wrapper, the variable names are the same. Outputs, gradients and
  updated state agree to 2e-5, or to 2**-6 in bfloat16. For values above 1 that is relative.
- Second derivatives agree between a trace and an eager run to 2e-4. They also agree with finite
  differences of the gradients to 2e-2, unless the entry changes or stops gradients on purpose, or
  is near the kink of a ReLU.
- After `snt.adapt` with a getter that changes nothing, the results are the same: eagerly, in a
  graph, in a `tf.function`, under XLA and `MirroredStrategy`, and as a deep copy.
- If getters can reach the entry's weights, `snt.merged` gives the outputs of the adapted module
  from variables of its own, and the base module stays as it was.
- A restored checkpoint gives the same outputs, and so does a SavedModel that runs without Sestet.
- Under `MirroredStrategy`, on two logical devices, state is updated and stays equal on both.
- On a 2x2 mesh, with `shard` splitting even the smallest weights, a step in a `tf.function` with
  a split batch gives the same results. So do an eager step, a batch that is not split, and specs
  that split each weight's first or last axis; `make test-all` runs a sample of those.
- Random trees of modules give the same results under random stacks of wrappers, to 1e-4.
- The entries of shipped.py are converted to LiteRT and ONNX once, with unknown sizes, and give
  their eager outputs for three batch sizes and lengths.

The AlexNets are checked with fewer and narrower layers. Keras names its own variables differently
in a graph, so only the last part of those names is compared. test_memory.py counts Python's blocks
of memory over 10,000 calls and 1,000 modules.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import tensorflow as tf

import sestet as snt
from sestet.nets.convolutional import alexnet
from tests.conformance import user_modules
from tests.conformance.entry import BATCH, Entry, Input
from tests.conformance.modern import MODERN

FIXTURES = Path(__file__).parent / "fixtures"
TRAINING = {"is_training": True}
VECTORS, SIGNALS = [Input(BATCH, 3)], [Input(BATCH, 4, 2)]
IMAGES, VOLUMES = [Input(BATCH, 4, 4, 2)], [Input(BATCH, 3, 3, 3, 2)]
TRANSFORMER = {
    "value_size": 2,
    "num_heads": 2,
    "num_layers": 1,
    "mlp_hidden_sizes": (3,),
    "dropout_rate": 0.0,
}

getters, nets, columns = snt.custom_getters, snt.nets, tf.feature_column
bayes = getters.bayes_by_backprop


def one_step(core, x, **options):
    start = core.initial_state(tf.shape(x)[0])
    flat = [part + 0.25 if part.dtype.is_floating else part for part in tf.nest.flatten(start)]
    return core(x, tf.nest.pack_sequence_as(start, flat), **options)


def both_ways(rnn, xs):
    return rnn(xs, rnn.initial_state(tf.shape(xs)[1]))


def unrolled(core, xs, lengths, unroll=snt.dynamic_unroll):
    return unroll(core, xs, core.initial_state(tf.shape(xs)[1]), lengths)


def compressing(core, x):
    return one_step(core, x), core.compression_loss


def on_the_mean(module, x):
    return module(tf.reduce_mean(x, 0))


def times_input(module, x):
    return [x * part for part in tf.nest.flatten(module())]


def warping(warper, images, coefficients):
    return snt.resampler(images, warper(coefficients))


def inside_context(module, x):
    with FREEZING:
        frozen = module(x)
    return frozen, module(-x)


def doubled(getter, *args, **kwargs):
    return 2 * getter(*args, **kwargs)


def trained(module, x):
    with getters.training():
        return module(x)


def evaluated(module, x):
    with getters.evaluating():
        return module(x)


def using_getter(module, x):
    with snt.use_getter({"w": doubled}):
        changed = module(x)
    return changed, module(x)


def with_other_weights(module, x, w):
    return module(x), snt.call_with(module, {"linear_0/w": w}, x)


def in_bfloat16(module, x):
    return tf.cast(module(tf.cast(x, tf.bfloat16)), tf.float32)


def small(make, *args, depth=1):
    """Constructs an AlexNet of `depth` convolutions and 3 units a layer, not 21 million weights."""
    stages = {k: [s._replace(channels=3) for s in v[:depth]] for k, v in alexnet._STAGES.items()}
    with mock.patch.multiple(alexnet, _STAGES=stages, _FEATURES=dict.fromkeys(stages, 3)):
        return make(*args)


def numeric_features():
    size = columns.numeric_column("size", [3])
    return snt.DenseFeatures([size, columns.bucketized_column(size, [0.0])])


def categorical_features():
    colour = columns.categorical_column_with_vocabulary_list("colour", ["red", "blue"])
    shop = columns.categorical_column_with_identity("shop", 4)
    return snt.DenseFeatures([columns.embedding_column(c, 2) for c in (colour, shop)])


def core(make, inputs=VECTORS, **options):
    return Entry(make, inputs, one_step, options)


def sequence(make, steps, **options):
    lengths = Input(BATCH, among=range(1, steps + 1))
    return Entry(make, [Input(steps, BATCH, 3), lengths], unrolled, options)


def linear_with(make_getter, **fields):
    return Entry(lambda: snt.Linear(2, custom_getter=make_getter()), VECTORS, **fields)


FREEZING = getters.Context(getters.stop_gradient)

USERS = {
    "AbstractModule": Entry(user_modules.critic, VECTORS),
    "RNNCore": core(user_modules.Accumulator),
    "GridWarper": Entry(partial(user_modules.Shift, [8], [3], 1, "shift"), [Input(BATCH, 1)]),
    "Module": Entry(partial(snt.Module, user_modules.head), VECTORS),
    "Template": Entry(partial(snt.Template, "head", user_modules.head, True), VECTORS),
    "scale_gradient": Entry(partial(snt.Module, user_modules.scaled), VECTORS),
    "clip_gradient": Entry(partial(snt.Module, user_modules.clipped), VECTORS),
    "OptimizationConstraints": Entry(partial(snt.Module, user_modules.constrained), VECTORS),
}

LAYERS = {
    "AddBias": Entry(snt.AddBias, VECTORS),
    "AffineGridWarper": Entry(
        partial(snt.AffineGridWarper, (4, 4), (2, 2)), [*IMAGES, Input(BATCH, 6)], warping
    ),
    "AttentiveRead": Entry(lambda: snt.AttentiveRead(snt.Linear(1)), SIGNALS + VECTORS),
    "BatchApply": Entry(lambda: snt.BatchApply(snt.Linear(2)), SIGNALS),
    "BatchFlatten": Entry(snt.BatchFlatten, IMAGES),
    "BatchNorm": Entry(partial(snt.BatchNorm, decay_rate=0.5), SIGNALS, options=TRAINING),
    "BatchNormV2": Entry(partial(snt.BatchNormV2, decay_rate=0.5), IMAGES, options=TRAINING),
    "BatchNormV2 (inference)": Entry(snt.BatchNormV2, IMAGES, options={"is_training": False}),
    "BatchReshape": Entry(partial(snt.BatchReshape, [2, -1]), IMAGES),
    "BlockDiagonalMatrix": Entry(partial(snt.BlockDiagonalMatrix, (1, 1), 3), VECTORS),
    "BlockTriangularMatrix": Entry(partial(snt.BlockTriangularMatrix, (1, 1), 2), VECTORS),
    "CausalConv1D": Entry(partial(snt.CausalConv1D, 2, 2, rate=2), SIGNALS),
    "ConcatLinear": Entry(partial(snt.ConcatLinear, 2), [VECTORS * 2]),
    "Conv1D": Entry(partial(snt.Conv1D, 2, 3, padding_value=snt.REFLECT_PADDING), SIGNALS),
    "Conv1DTranspose": Entry(partial(snt.Conv1DTranspose, 2, [8], 2, stride=2), SIGNALS),
    "Conv2D": Entry(partial(snt.Conv2D, 2, 3, stride=2), IMAGES),
    "Conv2DTranspose": Entry(partial(snt.Conv2DTranspose, 2, kernel_shape=2, stride=2), IMAGES),
    "Conv3D": Entry(partial(snt.Conv3D, 2, 2), VOLUMES),
    "Conv3DTranspose": Entry(partial(snt.Conv3DTranspose, 2, kernel_shape=2), VOLUMES),
    "DenseFeatures": Entry(numeric_features, [{"size": Input(BATCH, 3)}]),
    "DenseFeatures (categorical columns)": Entry(
        categorical_features,
        [{"colour": Input(BATCH, 2, among=["red", "blue"]), "shop": Input(BATCH, among=range(4))}],
    ),
    "DepthwiseConv2D": Entry(partial(snt.DepthwiseConv2D, 2, 2), IMAGES),
    "Embed": Entry(partial(snt.Embed, 4, 2), [Input(BATCH, 3, among=range(4))]),
    "FlattenTrailingDimensions": Entry(partial(snt.FlattenTrailingDimensions, 2), IMAGES),
    "InPlaneConv2D": Entry(partial(snt.InPlaneConv2D, 2), IMAGES),
    "LayerNorm": Entry(snt.LayerNorm, VECTORS),
    "Linear": Entry(partial(snt.Linear, 2), VECTORS),
    "Linear (partitioned)": Entry(
        partial(snt.Linear, 2, partitioners={"w": tf.compat.v1.fixed_size_partitioner(2)}), VECTORS
    ),
    "MergeDims": Entry(partial(snt.MergeDims, 0, 2), IMAGES),
    "MovingAverage": Entry(partial(snt.MovingAverage, 0.5), VECTORS, on_the_mean),
    "Residual": Entry(lambda: snt.Residual(snt.Linear(3)), VECTORS),
    "SelectInput": Entry(partial(snt.SelectInput, 1), VECTORS * 2),
    "SeparableConv1D": Entry(partial(snt.SeparableConv1D, 2, 2, 2), SIGNALS),
    "SeparableConv2D": Entry(partial(snt.SeparableConv2D, 2, 2, 2), IMAGES),
    "Sequential": Entry(lambda: snt.Sequential([snt.Linear(2), tf.tanh, snt.Linear(2)]), VECTORS),
    "SliceByDim": Entry(partial(snt.SliceByDim, [1], [1], [2]), SIGNALS),
    "SpectralNormWrapper": Entry(partial(snt.wrap_with_spectral_norm(snt.Conv2D), 2, 2), IMAGES),
    "TileByDim": Entry(partial(snt.TileByDim, [1], [2]), SIGNALS),
    "TrainableVariable": Entry(partial(snt.TrainableVariable, [3]), VECTORS, times_input),
}

CORES = {
    "ACTCore": core(lambda: snt.ACTCore(snt.VanillaRNN(2), 2, 0.9, tf.identity, max_steps=3)),
    "BatchNormLSTM": core(partial(snt.BatchNormLSTM, 2, max_unique_stats=2), **TRAINING),
    "BidirectionalRNN": Entry(
        lambda: snt.BidirectionalRNN(snt.VanillaRNN(2), snt.VanillaRNN(2), backward_order="time"),
        [Input(2, BATCH, 3)],
        both_ways,
    ),
    "Conv1DLSTM": core(
        partial(snt.Conv1DLSTM, input_shape=(4, 2), output_channels=2, kernel_shape=2), SIGNALS
    ),
    "Conv2DLSTM": core(
        partial(snt.Conv2DLSTM, input_shape=(4, 4, 2), output_channels=2, kernel_shape=2), IMAGES
    ),
    "DeepRNN": core(lambda: snt.DeepRNN([snt.VanillaRNN(2), snt.VanillaRNN(2)])),
    "GRU": core(partial(snt.GRU, 2)),
    "HighwayCore": core(partial(snt.HighwayCore, 2, 1)),
    "LSTM": core(
        partial(snt.LSTM, 3, use_peepholes=True, output_peephole="gate", projection_size=2)
    ),
    "LSTMBlockCell": core(partial(snt.LSTMBlockCell, 2)),
    "ModelRNN": core(lambda: snt.ModelRNN(snt.Linear(2))),
    "RNNCellWrapper": Entry(user_modules.keras_core, VECTORS, one_step, foreign=True),
    "RelationalMemory": core(partial(snt.RelationalMemory, 2, 3, attention_mlp_layers=1)),
    "ResidualCore": core(lambda: snt.ResidualCore(snt.VanillaRNN(3))),
    "SkipConnectionCore": core(lambda: snt.SkipConnectionCore(snt.VanillaRNN(2), [3])),
    "TrainableInitialState": Entry(
        lambda: snt.TrainableInitialState(snt.LSTM(3).initial_state(1)), VECTORS, times_input
    ),
    "VanillaRNN": core(partial(snt.VanillaRNN, 2)),
    "highway_core_with_recurrent_dropout": core(
        lambda: snt.highway_core_with_recurrent_dropout(2, 1, keep_prob=1.0)[0]
    ),
    "lstm_with_recurrent_dropout": core(lambda: snt.lstm_with_recurrent_dropout(2, 1.0)[0]),
    "lstm_with_zoneout": core(lambda: snt.lstm_with_zoneout(2)[1]),
    "static_unroll": sequence(user_modules.Accumulator, 2, unroll=snt.static_unroll),
    "dynamic_unroll": sequence(user_modules.Accumulator, 3),
    "dynamic_unroll (whole sequence)": sequence(partial(snt.LSTM, 2), 8),
}

NETS = {
    "nets.AlexNet": Entry(
        partial(small, nets.AlexNet, "MINI", depth=5),
        [Input(BATCH, 17, 17, 1)],
        options={"keep_prob": 1.0, **TRAINING},
    ),
    "nets.AlexNetFull": Entry(partial(small, nets.AlexNetFull), [Input(BATCH, 19, 19, 1)]),
    "nets.AlexNetMini": Entry(partial(small, nets.AlexNetMini), [Input(BATCH, 5, 5, 1)]),
    "nets.CompressiveTransformer": Entry(
        partial(nets.CompressiveTransformer, TRANSFORMER, 4, 4, 2), SIGNALS, compressing
    ),
    "nets.ConvNet2D": Entry(
        partial(nets.ConvNet2D, [2, 2], [2], [1], [snt.SAME], normalization_ctor=snt.BatchNorm),
        IMAGES,
        options=TRAINING,
    ),
    "nets.ConvNet2DTranspose": Entry(
        partial(nets.ConvNet2DTranspose, [2], [(8, 8)], [2], [2], [snt.SAME]), IMAGES
    ),
    "nets.Dilation": Entry(partial(nets.Dilation, 2), IMAGES),
    "nets.MLP": Entry(partial(nets.MLP, [3, 2]), VECTORS),
    "nets.TransformerTower": Entry(
        partial(nets.TransformerTower, **TRANSFORMER), [Input(BATCH, 3, 4)]
    ),
    "nets.TransformerXL": core(partial(nets.TransformerXL, TRANSFORMER, 2, 4), SIGNALS),
    "nets.VectorQuantizer": Entry(
        partial(nets.VectorQuantizer, 2, 3, 0.25), SIGNALS, options=TRAINING
    ),
    "nets.VectorQuantizerEMA": Entry(
        partial(nets.VectorQuantizerEMA, 2, 3, 0.25, 0.5), SIGNALS, options=TRAINING
    ),
}

GETTERS = {
    "custom_getters.Context": linear_with(lambda: {"w": FREEZING}, call=inside_context),
    "custom_getters.WeightGetter": linear_with(user_modules.ColumnGain),
    "custom_getters.WeightRequest": linear_with(user_modules.CountedReads),
    "custom_getters.bayes_by_backprop": linear_with(
        partial(bayes.bayes_by_backprop_getter, sampling_mode_tensor=bayes.EstimatorModes.mean)
    ),
    "custom_getters.chain": linear_with(
        lambda: getters.chain(getters.lora(1), getters.spectral_norm())
    ),
    "custom_getters.evaluating": linear_with(partial(getters.lora, 1, dropout=0.5), call=evaluated),
    "custom_getters.lora": linear_with(partial(getters.lora, 1)),
    "custom_getters.lora (DoRA)": linear_with(partial(getters.lora, 1, dora=True)),
    # XLA may skip a rounding to bfloat16, whose steps are up to 2 ** -7 of a value.
    "custom_getters.mixed_precision": linear_with(
        getters.mixed_precision, call=in_bfloat16, tolerance=2**-6
    ),
    "custom_getters.non_trainable": linear_with(lambda: {"w": getters.non_trainable}),
    "custom_getters.override_args": linear_with(
        lambda: {"w": getters.override_args(initializer=tf.ones_initializer())},
        preset=("linear/w:0",),
    ),
    "custom_getters.override_default_args": Entry(
        lambda: snt.Module(
            user_modules.head, getters.override_default_args(initializer=tf.ones_initializer())
        ),
        VECTORS,
        preset=("head/gain:0",),
    ),
    "custom_getters.prune": linear_with(partial(getters.prune, 0.5)),
    "custom_getters.quantize": linear_with(
        lambda: getters.chain(getters.quantize(4), getters.lora(1))
    ),
    "custom_getters.restore_initializer": linear_with(
        lambda: {"w": getters.restore_initializer(FIXTURES / "weights", user_modules.saved_key)},
        preset=("linear/w:0",),
    ),
    "custom_getters.running_average": linear_with(getters.running_average),
    "custom_getters.spectral_norm": linear_with(getters.spectral_norm),
    "custom_getters.stop_gradient": linear_with(lambda: {"w": getters.stop_gradient}),
    "custom_getters.training": linear_with(partial(getters.lora, 1), call=trained),
    "custom_getters.weight_norm": linear_with(getters.weight_norm),
    "use_getter": Entry(partial(snt.Linear, 2), VECTORS, using_getter),
    "read_once": Entry(lambda: snt.Module(user_modules.read_twice), VECTORS),
    "call_with": Entry(partial(nets.MLP, [2]), [*VECTORS, Input(3, 2)], with_other_weights),
}

NOISY_LAYER = partial(nets.MLP, [8, 3], tf.tanh, use_dropout=True)
RANDOM = {
    "next_seed": Entry(user_modules.Jitter, VECTORS, seed=1),
    "nets.MLP (dropout)": Entry(
        partial(nets.MLP, [8, 2], use_dropout=True), VECTORS, options=TRAINING, seed=2
    ),
    "nets.TransformerTower (dropout)": Entry(
        partial(nets.TransformerTower, **{**TRANSFORMER, "dropout_rate": 0.25}),
        [Input(BATCH, 3, 4)],
        options=TRAINING,
        seed=3,
    ),
    "lstm_with_recurrent_dropout (training)": replace(
        sequence(lambda: snt.lstm_with_recurrent_dropout(4)[0], 3), seed=4
    ),
    "lstm_with_zoneout (training)": replace(
        sequence(lambda: snt.lstm_with_zoneout(4)[0], 3), seed=5
    ),
    "custom_getters.bayes_by_backprop (sampling)": linear_with(
        bayes.bayes_by_backprop_getter, seed=6
    ),
    "custom_getters.lora (dropout)": linear_with(
        partial(getters.lora, 1, dropout=0.5), call=trained, seed=10
    ),
    "remat": Entry(lambda: snt.Module(user_modules.recomputed), VECTORS, seed=7),
    "LayerStack": Entry(partial(snt.LayerStack, NOISY_LAYER, 3), VECTORS, options=TRAINING, seed=8),
    "LayerStack (remat)": Entry(
        partial(snt.LayerStack, NOISY_LAYER, 3, True), VECTORS, options=TRAINING, seed=9
    ),
}

CATALOGUE = USERS | LAYERS | MODERN | CORES | NETS | GETTERS | RANDOM

# Their gradients are changed or stopped on purpose, or the example lies at the kink of a ReLU.
for _name in (
    *("AbstractModule", "scale_gradient", "OptimizationConstraints", "SpectralNormWrapper"),
    *("nets.CompressiveTransformer", "nets.VectorQuantizer", "nets.VectorQuantizerEMA"),
    *("custom_getters.Context", "custom_getters.chain", "custom_getters.spectral_norm"),
    *("custom_getters.stop_gradient", "nets.AlexNet", "nets.ConvNet2D"),
):
    CATALOGUE[_name].is_smooth = False
