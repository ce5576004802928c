"""The vector quantizers against NumPy."""

import copy

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import Mode, in_modes

BATCHES = np.random.default_rng(0).normal(size=(3, 8, 3)).astype(np.float32)
DECAY, EPSILON = 0.7, 0.01


def plain():
    return snt.nets.VectorQuantizer(3, 4, 0.25)


def averaging(**options):
    return snt.nets.VectorQuantizerEMA(3, 4, 0.25, DECAY, EPSILON, **options)


def nearest(vectors, codebook):
    return np.square(vectors[:, :, None].astype(np.float64) - codebook).sum(1).argmin(1)


def trained(codebook, batches):
    """The codebook after an update for each batch, from weighted means over all of them."""
    counts, sums = [], []
    for batch in batches:
        chosen = np.eye(4)[nearest(batch, codebook)]
        counts.append(chosen.sum(0))
        sums.append(batch.T @ chosen)
        weights = DECAY ** np.arange(len(counts))[::-1]
        count, total = (np.average(each, 0, weights) for each in (counts, sums))
        codebook = total / ((count + EPSILON) / (count.sum() + 4 * EPSILON) * count.sum())
    return codebook


def test_averages_follow_the_batches(mode):
    quantizer = averaging()
    start = mode.evaluate(quantizer.embeddings)
    mode.run(lambda x: quantizer(x, False), BATCHES[0])  # Training need not come first.
    step = mode.compile(lambda x: quantizer(x, True), unknown_batch=True)
    first = step(BATCHES[0])
    np.testing.assert_allclose(first["quantize"], start.T[nearest(BATCHES[0], start)], atol=1e-6)
    for batch in BATCHES[1:]:
        step(batch)
    np.testing.assert_allclose(
        mode.evaluate(quantizer.embeddings), trained(start, BATCHES), atol=1e-5
    )


@in_modes("graph", "function")
def test_a_tensor_switches_training(mode):
    quantizer = averaging()
    start = mode.evaluate(quantizer.embeddings)
    step = mode.compile(quantizer)
    for batch, is_training in zip(BATCHES, [True, False, True], strict=True):
        step(batch, is_training)
    expected = trained(start, BATCHES[::2])
    np.testing.assert_allclose(mode.evaluate(quantizer.embeddings), expected, atol=1e-5)


@in_modes("graph", "eager")
def test_sums_start_at_the_codebook(mode):
    quantizer = averaging()
    mode.run(lambda x: quantizer(x, False), BATCHES[0])
    _, sums, codebook = mode.evaluate(quantizer.variables)
    np.testing.assert_array_equal(sums, codebook)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_replicas_learn_from_the_global_batch(wrap):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        quantizer = averaging()
    start = quantizer.embeddings.numpy()

    def share(batch):
        index = tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group)
        return quantizer(batch[3:] if index else batch[:3], True)["loss"]

    step = wrap(lambda batch: strategy.run(share, (batch,)))
    for batch in BATCHES:
        step(tf.constant(batch))
    np.testing.assert_allclose(quantizer.embeddings.numpy(), trained(start, BATCHES), atol=1e-5)
    assert len(quantizer.variables) == 7
    for variable in quantizer.variables:
        np.testing.assert_array_equal(*strategy.experimental_local_results(variable))


@pytest.mark.parametrize("called_first", [False, True])
def test_training_resumes_under_another_name(tmp_path, called_first):
    def model(name):
        return snt.Module(lambda x: averaging()(x, True), name=name)

    saved, restored = model("saved"), model("restored")
    saved(BATCHES[0])
    path = tf.train.Checkpoint(model=saved).write(str(tmp_path / "model"))
    if called_first:
        restored(BATCHES[2])
    status = tf.train.Checkpoint(model=restored).read(path)
    saved(BATCHES[1])
    restored(BATCHES[1])
    status.assert_consumed()
    for got, expected in zip(restored.variables, saved.variables, strict=True):
        np.testing.assert_array_equal(got, expected)
    key = "model/VectorQuantizerEMA/accumulators/ema_dw/biased/.ATTRIBUTES/VARIABLE_VALUE"
    assert key in dict(tf.train.list_variables(path))


def test_a_copy_learns_alone():
    quantizer = averaging()
    start = quantizer.embeddings.numpy()
    quantizer(BATCHES[0], True)
    twin = copy.deepcopy(quantizer)
    twin(BATCHES[1], True)
    np.testing.assert_allclose(quantizer.embeddings, trained(start, BATCHES[:1]), atol=1e-5)
    np.testing.assert_allclose(twin.embeddings, trained(start, BATCHES[:2]), atol=1e-5)


@pytest.mark.parametrize("make", [plain, averaging])
@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_float_types(make, dtype):
    quantizer = make()
    codebook = quantizer.embeddings.assign(300 * BATCHES[0, :4].T).numpy()
    inputs = (300 * BATCHES[1]).astype(dtype.as_numpy_dtype)  # Their squares overflow float16.
    results = quantizer(inputs, True)
    indices = results.pop("encoding_indices")
    np.testing.assert_array_equal(indices, nearest(inputs, codebook))
    assert {value.dtype for value in results.values()} == {dtype}
    np.testing.assert_allclose(tf.cast(results["quantize"], tf.float32), codebook.T[indices], 1e-2)


def test_every_call_reads_through_the_getters():
    factor = [1.0]
    with tf.compat.v1.variable_scope(
        "scaled", custom_getter=lambda getter, *a, **k: getter(*a, **k) * factor[0]
    ):
        quantizer = plain()
    codebook = quantizer.embeddings.numpy()
    factor[0] = -2.0
    expected = -2 * codebook.T[nearest(BATCHES[0], -2 * codebook)]
    np.testing.assert_allclose(quantizer(BATCHES[0], True)["quantize"], expected, atol=1e-6)


def test_an_unknown_width_is_checked_when_it_runs():
    with Mode("graph") as mode:
        quantizer, inputs = plain(), tf.compat.v1.placeholder(tf.float32)
        indices = quantizer(inputs, True)["encoding_indices"]
        expected = nearest(BATCHES[0], mode.evaluate(quantizer.embeddings))
        np.testing.assert_array_equal(mode.session.run(indices, {inputs: BATCHES[0]}), expected)
        with pytest.raises(tf.errors.InvalidArgumentError, match="vq_layer takes inputs"):
            mode.session.run(indices, {inputs: np.zeros([2, 6])})


def test_bad_arguments():
    with pytest.raises(ValueError, match="at least 1"):
        snt.nets.VectorQuantizer(3, 0, 0.25)
    with pytest.raises(ValueError, match="decay must lie"):
        snt.nets.VectorQuantizerEMA(3, 4, 0.25, decay=1.0)
