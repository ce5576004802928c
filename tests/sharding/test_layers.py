"""Layers on a mesh, with the options and neighbours that the conformance suite leaves out."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from sestet._core import dtensors
from tests.conformance import sharded
from tests.conformance.catalogue import TRAINING, TRANSFORMER, one_step, unrolled
from tests.conformance.entry import BATCH, Entry, Input
from tests.meshes import gathered, on_mesh

STEPS, LENGTHS = Input(2, BATCH, 4), Input(BATCH, among=[1, 2])
SIGNALS, MASK = Input(BATCH, 4, 4), Input(BATCH, 4, among=[0, 1, 1, 1])


def after_linear(make_core):
    """With weights split by columns, the core gets inputs and a state that are split."""

    def make():
        return snt.DeepRNN([snt.Linear(4), make_core()], skip_connections=False)

    return Entry(make, [STEPS, LENGTHS], unrolled)


def behind_linear(make_layer, inputs=SIGNALS):
    return Entry(lambda: snt.Sequential([snt.Linear(4), make_layer()]), [inputs])


def with_lengths(rnn, xs, lengths):
    return rnn(xs, rnn.initial_state(2), lengths)


def masked_read(read, memory, query, mask):
    return read(memory, query, tf.cast(mask, tf.bool))


def masked_tower(tower, x, mask, condition):
    return tower(x, condition=condition, mask=tf.cast(mask, tf.bool))[0]


def quantized(quantizer, x):
    found = quantizer(x, is_training=True)
    return found, quantizer.quantize(found["encoding_indices"])


def learned_start(core, x):
    return core(x, core.initial_state(2, trainable=True))


def from_whole_state(core, xs, lengths, hidden, cell):
    return snt.dynamic_unroll(core, xs, snt.LSTMState(hidden, cell), lengths)


def warping_back(warper, coefficients):
    return warper(coefficients), warper.inverse()(
        coefficients + 2 * tf.constant([1.0, 0, 0, 0, 1, 0])
    )


CASES = {
    "LSTM": after_linear(partial(snt.LSTM, 4)),
    "LSTM with all options": after_linear(
        partial(
            snt.LSTM,
            4,
            use_peepholes=True,
            output_peephole="gate",
            use_layer_norm=True,
            projection_size=2,
            cell_clip_value=0.5,
        )
    ),
    "LSTMBlockCell": after_linear(partial(snt.LSTMBlockCell, 4, use_peephole=True)),
    "BatchNormLSTM": after_linear(lambda: snt.BatchNormLSTM(4).with_batch_norm_control(True)),
    "GRU": after_linear(partial(snt.GRU, 4)),
    "HighwayCore": after_linear(partial(snt.HighwayCore, 4, 1)),
    "RelationalMemory": after_linear(partial(snt.RelationalMemory, 2, 2, num_heads=2)),
    "skip connections": after_linear(lambda: snt.DeepRNN([snt.VanillaRNN(4), snt.GRU(2)])),
    "learned initial state": Entry(partial(snt.LSTM, 4), [Input(BATCH, 4)], learned_start),
    "a state that is not split": Entry(
        lambda: snt.lstm_with_zoneout(4)[0],
        [STEPS, LENGTHS, Input(2, 4), Input(2, 4)],
        from_whole_state,
        seed=1,
    ),
    "BidirectionalRNN with lengths": Entry(
        lambda: snt.BidirectionalRNN(snt.VanillaRNN(2), snt.VanillaRNN(2), backward_order="time"),
        [Input(3, BATCH, 4), LENGTHS],
        with_lengths,
    ),
    "AttentiveRead with a mask": Entry(
        lambda: snt.AttentiveRead(snt.nets.MLP([4, 1])),
        [SIGNALS, Input(BATCH, 2), MASK],
        masked_read,
    ),
    "TransformerTower with a mask": Entry(
        partial(snt.nets.TransformerTower, **TRANSFORMER),
        [SIGNALS, MASK, Input(BATCH, 2)],
        masked_tower,
    ),
    "TransformerXL on single steps": Entry(
        partial(snt.nets.TransformerXL, TRANSFORMER, 2, 0), [Input(BATCH, 4)], one_step
    ),
    "CompressiveTransformer on single steps": Entry(
        partial(snt.nets.CompressiveTransformer, TRANSFORMER, 0, 4, 2), [Input(BATCH, 4)], one_step
    ),
    "VectorQuantizerEMA": Entry(
        partial(snt.nets.VectorQuantizerEMA, 4, 4, 0.25, 0.5), [SIGNALS], quantized
    ),
    "MLP with an odd size": Entry(
        partial(snt.nets.MLP, [4, 4, 3], use_dropout=True), [SIGNALS], options=TRAINING, seed=1
    ),
    "BatchFlatten": behind_linear(snt.BatchFlatten),
    "BatchReshape": behind_linear(partial(snt.BatchReshape, [2, 8])),
    "BatchApply": behind_linear(lambda: snt.BatchApply(snt.Linear(2))),
    "MergeDims": behind_linear(partial(snt.MergeDims, 1, 2)),
    "SliceByDim": behind_linear(partial(snt.SliceByDim, [2], [1], [2])),
    "TileByDim": behind_linear(partial(snt.TileByDim, [2], [2])),
    "AddBias": behind_linear(snt.AddBias),
    "BlockDiagonalMatrix": behind_linear(
        partial(snt.BlockDiagonalMatrix, (1, 2), 2), Input(BATCH, 4)
    ),
    "inverse warp": Entry(
        partial(snt.AffineGridWarper, (4, 4), (2, 2)), [Input(BATCH, 6)], warping_back
    ),
    "AffineGridWarper": behind_linear(
        partial(snt.AffineGridWarper, (4, 4), (2, 2), [[None, 0, None], [0, None, None]]),
        Input(BATCH, 4),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_weights_that_are_split_by_columns_give_the_results_of_one_device(name):
    sharded.check(CASES[name], axis=-1)


def test_a_product_can_have_an_odd_number_of_outputs():
    sharded.check(Entry(partial(snt.Linear, 3), [Input(BATCH, 4)]))


@pytest.mark.parametrize("unroll", [snt.static_unroll, snt.dynamic_unroll])
def test_an_unroll_enters_the_mesh_of_its_core(mesh, unroll):
    xs, lengths = np.random.default_rng(0).normal(size=(8, 2, 4)).astype(np.float32), [8, 3]
    xs[3:, 1] = np.nan
    plain = snt.LSTM(2)
    expected = unroll(plain, xs, plain.initial_state(2), lengths)
    core = snt.adapt(plain, snt.custom_getters.shard(mesh))
    found = unroll(core, xs, core.initial_state(2), lengths)
    for got, want in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(gathered(got), want, atol=1e-5, equal_nan=False)


def test_an_unknown_number_of_steps_is_refused(mesh):
    core = snt.GRU(2, custom_getter=snt.custom_getters.shard(mesh))
    run = tf.function(
        lambda xs: snt.dynamic_unroll(core, xs, core.initial_state(2)),
        input_signature=[tf.TensorSpec([None, 2, 4])],
    )
    with dtensors.on(mesh), pytest.raises(Exception, match="number of steps is unknown"):
        run(on_mesh(np.ones((3, 2, 4), np.float32), mesh))


def test_a_saved_model_is_refused(mesh, tmp_path):
    linear = snt.Linear(2, custom_getter=snt.custom_getters.shard(mesh))
    linear(tf.ones([2, 4]))
    with pytest.raises(snt.NotSupportedError, match="a SavedModel of it would not run"):
        tf.saved_model.save(linear, str(tmp_path))


def test_a_strategy_is_refused(mesh, strategy):
    linear = snt.Linear(2, custom_getter=snt.custom_getters.shard(mesh))
    with strategy.scope(), pytest.raises(snt.NotSupportedError, match="Drop the strategy"):
        linear(tf.ones([2, 4]))
    assert linear(tf.ones([2, 4])).shape == [2, 2]
