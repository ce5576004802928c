"""What training a model of text needs: positions, segments, vectors, padding and `remat`."""

import functools
import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sestet as snt
from sestet.nets import BERT, GPT2, Llama
from tests.published.support import answers, load_task
from tests.support import MODES, in_modes

ANSWERS = answers("decoders")
DECODERS = ["gpt2/default", "mistral/default"]  # The second has a window of 3.
MODELS = [*DECODERS, "bert/masked-lm", "roberta/masked-lm"]
IDS = np.random.default_rng(0).integers(3, 31, (2, 8), np.int32)
MASK = np.int32([[0, 0, 0, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1, 1, 0]])
SEGMENTS = np.int32([[0, 0, 0, 0, 7, 7, 7, 7], [2, 2, 2, 2, 2, 1, 1, 1]])
POSITIONS = MASK.cumsum(1, np.int32) - 1
REFUSALS = (ValueError, TypeError, snt.Error, tf.errors.InvalidArgumentError)

# Tracing and compiling a model takes seconds.
slowly_in_every_mode = in_modes(
    *(x if x == "eager" else pytest.param(x, marks=pytest.mark.slow) for x in MODES)
)
shared = functools.cache(load_task)  # For eager tests that change nothing.


def run(mode, function, *inputs):
    """Runs `function`, which is built without knowing the batch size or the length."""

    def with_unknown_sizes(columns, *tensors):
        return function(*(x[:, : tf.shape(columns)[0]] for x in tensors))

    return mode.run(with_unknown_sizes, inputs[0][0], *inputs, unknown_batch=True)


def each_text_alone(model, ids, mask, segments):
    """The outputs for each text of each row from a call of its own, and zeros for padding."""
    outputs = np.zeros([*ids.shape, model.vocab_size], np.float32)
    for row in range(len(ids)):
        for segment in set(segments[row][mask[row] == 1]):
            where = (segments[row] == segment) & (mask[row] == 1)
            outputs[row, where] = model(ids[row, where][None])[0]
    return outputs


def gradients(model, loss_of):
    """The gradient of the sum of the outputs' sines, for each trainable variable's path."""
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(loss_of()))
    trainable = {id(each) for each in model.trainable_variables}
    variables = {path: x for path, x in snt.variables_by_path(model).items() if id(x) in trainable}
    return tf.nest.map_structure(tf.convert_to_tensor, tape.gradient(loss, variables))


def assert_all_close(ours, theirs, atol=1e-4):
    tf.nest.map_structure(functools.partial(assert_allclose, atol=atol, rtol=1e-4), ours, theirs)


@pytest.fixture(scope="module")
def alone():
    """For each model, the outputs of each padded text and of each packed text, found eagerly."""
    return {
        name: [each_text_alone(shared(name), IDS, MASK, x) for x in (0 * IDS, SEGMENTS)]
        for name in MODELS
    }


@pytest.mark.parametrize("name", MODELS)
@slowly_in_every_mode
def test_padded_and_packed_texts_give_what_each_gives_alone(alone, mode, name):
    model = load_task(name)

    def call(ids, mask, positions, segments):
        assert mode.name == "eager" or ids.shape.as_list() == [None, None]
        padded, packed = model(ids, mask, positions=positions), model(ids, mask, segments=segments)
        return padded, packed, model(model.embed(ids), mask, segments=segments)

    outputs = np.stack(run(mode, call, IDS, MASK, POSITIONS, SEGMENTS))
    padded, packed = alone[name]
    assert_allclose(outputs * MASK[..., None], [padded, packed, packed], atol=5e-5)


@settings(max_examples=30)
@given(st.data())
def test_texts_may_be_scattered_over_a_row(data):
    """Qwen3's recorded model has no window. Numbers that differ only above bit 32 are apart."""
    model = shared(data.draw(st.sampled_from(["qwen3/default", "gpt2/default", *MODELS[2:]])))
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    ids = IDS[:, : data.draw(st.integers(1, 8))]
    mask, segments = rng.random(ids.shape) < 0.8, rng.choice([-1, 2**32, 2**33], ids.shape)
    outputs = model(ids, mask, segments=segments).numpy() * mask[..., None]
    assert_allclose(outputs, each_text_alone(model, ids, mask, segments), atol=5e-5)


@pytest.mark.parametrize("name", ["gpt2/default", "roberta/masked-lm"])
def test_a_packed_row_may_be_longer_than_the_table_of_positions(name):
    model, ids = shared(name), np.tile(IDS[:1], 4)
    packed = model(ids, segments=np.arange(32)[None] // 8)
    assert_allclose(packed, np.tile(model(IDS[:1]), [1, 4, 1]), atol=5e-5)


@pytest.mark.parametrize("name", MODELS)
def test_packed_texts_have_the_sum_of_their_gradients(name):
    model, ids = shared(name), IDS[:1]
    packed = gradients(model, lambda: model(ids, segments=SEGMENTS[:1]))
    assert_all_close(packed, gradients(model, lambda: model(ids.reshape(2, 4))))


def test_a_window_refuses_only_the_gaps_that_would_change_a_text():
    model, ids = shared("mistral/default"), IDS[:1, :4]
    segments, whole = np.array([[0, 1, 0, 2]]), np.ones_like(ids)
    expected = each_text_alone(model, ids, whole, segments)
    assert_allclose(model(ids, segments=segments), expected, atol=5e-5)
    for mask, segments in [(None, [[0, 1, 1, 0]]), ([[1, 0, 1, 1]], whole)]:
        with pytest.raises(tf.errors.InvalidArgumentError, match="in one piece"):
            model(ids, mask, segments=segments)


@pytest.mark.parametrize("name", ["llama/default", "gpt2/default"])
def test_given_positions_count_and_one_row_serves_the_batch(name):
    """A text with a gap in its positions is a text with masked tokens in that gap."""
    model, kept = shared(name), [0, 1, 5, 7]
    expected = model(IDS, np.isin(np.arange(8), kept)[None]).numpy()[:, kept]
    for options in {}, {"segments": [[3] * 4]}:
        assert_allclose(model(IDS[:, kept], positions=kept, **options), expected, atol=5e-5)


@pytest.mark.parametrize("name", DECODERS)
@slowly_in_every_mode
def test_padding_on_the_left_with_a_cache(alone, mode, name):
    model = load_task(name)

    def in_steps(ids, mask, positions):
        cache, parts = model.initial_cache(tf.shape(ids)[0], 10), []
        for start, end in (0, 2), (2, 5), (5, 6), (6, 8):
            inputs, at = ids[:, start:end], positions[:, start:end]
            inputs = model.embed(inputs) if start == 2 else inputs
            so_far = tf.pad(mask, [(0, 0), (0, 2)]) if start == 5 else mask[:, :end]
            logits, cache = model(inputs, so_far, cache=cache, positions=at)
            parts.append(logits)
        return tf.concat(parts, 1)

    outputs = run(mode, in_steps, IDS, MASK, POSITIONS)
    assert_allclose(outputs * MASK[..., None], alone[name][0], atol=5e-5)


@pytest.mark.parametrize("name", DECODERS)
def test_a_padding_mask_works_together_with_a_cache(name):
    model = shared(name)
    logits, cache = model(IDS, MASK, cache=model.initial_cache(2, 16))
    assert_allclose(logits, model(IDS, MASK), atol=5e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="each token so far"):
        model(IDS[:, :1], [[1], [1]], cache=cache)
    with pytest.raises(snt.NotSupportedError, match="segments and a cache"):
        model(IDS, cache=cache, segments=SEGMENTS)


@pytest.mark.parametrize(
    ("name", "position"),
    [*((x, -1) for x in MODELS), (MODELS[0], 24), (MODELS[1], 2**32), (MODELS[3], 9)],
)
@slowly_in_every_mode
def test_a_position_out_of_range_is_an_error(mode, name, position):
    model, positions = load_task(name), np.int64([[0, 1], [0, position]])
    call = functools.partial(run, mode, lambda ids, at: model(ids, positions=at), IDS[:, :2])
    if mode.name == "xla":  # It cannot raise.
        assert np.isnan(call(positions)).all((1, 2)).tolist() == [False, True]
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match="positions of real tokens"):
            call(positions)


@in_modes("eager", "function")
@pytest.mark.parametrize("what", ["positions", "segments"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 8)])
def test_positions_and_segments_do_not_broadcast_over_the_ids(mode, what, shape):
    model = load_task("gpt2/default")

    def call(ids, size):
        return model(ids, **{what: tf.zeros([size[0], size[1]], tf.int32)})

    with pytest.raises(
        REFUSALS, match=f"{what} (must have the shape|needs a column|needs one row)"
    ):
        mode.run(call, IDS[:1], np.int32(shape))


@pytest.mark.parametrize(
    ("name", "inputs", "options", "message"),
    [
        ("llama/default", IDS, {"positions": POSITIONS / 2}, "must be integers"),
        ("llama/default", np.zeros([2, 8, 5]), {}, r"\[batch, length, 8\]"),
        ("llama/classification", IDS, {"segments": SEGMENTS}, "one result for each row"),
        ("bert/classification", IDS, {"segments": SEGMENTS}, "one result for each row"),
        ("bert/default", np.tile(IDS, 2), {"segments": [[0] * 16]}, r"lie in \[0, 11\)"),
    ],
)
def test_mistakes_are_named(name, inputs, options, message):
    with pytest.raises(REFUSALS, match=message):
        shared(name)(inputs, **options)


@pytest.mark.parametrize("name", MODELS)
def test_vectors_have_gradients_and_their_padding_may_be_anything(name):
    model, is_real = shared(name), MASK[..., None] == 1
    vectors = tf.where(is_real, model.embed(IDS), np.nan)
    with tf.GradientTape() as tape:
        tape.watch(vectors)
        loss = tf.reduce_sum(model(vectors, MASK, positions=POSITIONS)[MASK == 1] ** 2)
    gradient, *others = tape.gradient(loss, [vectors, *model.trainable_variables])
    assert_array_equal(np.any(gradient, -1), MASK == 1)
    assert all(np.isfinite(tf.convert_to_tensor(x)).all() for x in others if x is not None)


@pytest.mark.parametrize("cls", [GPT2, Llama, BERT])
def test_any_first_call_makes_the_same_variables(cls):
    by_ids, by_vectors, by_embed = models = [cls(31, 8, 1, 2) for _ in range(3)]
    by_ids(IDS), by_vectors(np.zeros([1, 2, 8]), remat=True), by_embed(by_embed.embed(IDS))
    first, *others = (list(snt.variables_by_path(each)) for each in models)
    assert others == [first, first]


def test_vectors_keep_the_keras_mask_of_their_ids():
    model, ids = shared("bert/default"), tf.constant(IDS)
    ids._keras_mask = tf.constant(MASK == 1)
    assert_allclose(model(model.embed(ids)), model(IDS, MASK), atol=1e-6)


@pytest.mark.parametrize("getter", [snt.custom_getters.lora(2), snt.custom_getters.quantize(4)])
def test_embed_reads_the_table_as_the_model_does(getter):
    base = load_task("llama/default")
    for model in (
        snt.adapt(base, {"tokens/": getter}),
        load_task("llama/default", custom_getter={"tokens/": getter}),
    ):
        for variable in model.trainable_variables:
            if "lora" in variable.name:
                variable.assign_add(tf.ones_like(variable))
        assert not np.allclose(model.embed(IDS), base.embed(IDS))
        assert_allclose(model(model.embed(IDS)), model(IDS), atol=1e-6)


def recorded_gradients(name):
    tables = {f"{x}/embeddings": ANSWERS.get(f"{name}/{x}") for x in ("tokens", "positions")}
    return {path: x for path, x in tables.items() if x is not None}


@pytest.mark.parametrize("name", [x.removesuffix("/tokens") for x in ANSWERS if "/tokens" in x])
def test_the_tables_get_the_gradients_that_transformers_gives(name):
    model, expected = shared(name), recorded_gradients(name)
    found = gradients(model, lambda: model(ANSWERS["padded"]))
    assert_all_close({path: found[path] for path in expected}, expected)


@pytest.mark.slow
@in_modes("graph", "function", "xla")
@pytest.mark.parametrize("name", ["roberta/masked-lm", "llama/default"])
def test_the_padding_row_gets_no_gradient_in_any_mode(mode, name):
    model, expected = load_task(name, remat=True), recorded_gradients(name)
    found = run(mode, lambda ids: gradients(model, lambda: model(ids)), ANSWERS["padded"])
    assert_all_close({path: found[path] for path in expected}, expected)


def test_a_negative_padding_token_counts_from_the_end():
    model = Llama(31, 8, 1, 2, padding_token=-1)
    for call in (lambda: model([[30, 4]]), lambda: model(model.embed([[30, 4]]))):
        assert np.flatnonzero(np.any(gradients(model, call)["tokens/embeddings"], 1)).tolist() == [
            4
        ]


@pytest.mark.parametrize("cls", [GPT2, Llama, BERT])
@slowly_in_every_mode
def test_remat_changes_no_gradient_with_lora_dropout_and_segments(mode, cls):
    getters = {"block_.*/w": snt.custom_getters.lora(2, dropout=0.25)}
    base = cls(31, 8, 1, 2, attention_dropout_rate=0.25, remat=True)
    base(IDS)
    model = snt.adapt(base, getters)
    for variable in model.trainable_variables:
        if "lora_b" in variable.name:
            mode.assign(variable, np.random.default_rng(0).normal(size=variable.shape))

    def step(ids, mask, segments, seed=0, **options):
        with snt.use_seed(seed):
            return gradients(
                model, lambda: model(ids, mask, is_training=True, segments=segments, **options)
            )

    inputs = IDS, MASK, SEGMENTS
    ours, plain = run(mode, lambda *x: (step(*x), step(*x, remat=False)), *inputs)
    assert_all_close(ours, plain, atol=1e-3)
    if mode.name == "eager":  # The draws do matter.
        path = "block_0/mlp_up/w_lora_a"
        assert not np.allclose(plain[path], step(*inputs, seed=1)[path], atol=1e-3)


@pytest.mark.parametrize("name", DECODERS)
@slowly_in_every_mode
def test_gradients_pass_through_a_cache_under_remat(mode, name):
    model = load_task(name, remat=True)

    def in_two_steps(ids):
        first, cache = model(ids[:, :5], cache=model.initial_cache(2, 8))
        return tf.concat([first, model(ids[:, 5:], cache=cache)[0]], 1)

    def both(ids):
        calls = in_two_steps, functools.partial(model, remat=False)
        return [gradients(model, functools.partial(each, ids)) for each in calls]

    assert_all_close(*mode.run(both, IDS))


def test_a_model_with_remat_generates():
    plain, ours = (load_task("gpt2/default", remat=x) for x in (False, True))
    assert_array_equal(snt.nets.generate(ours, IDS, 4), snt.nets.generate(plain, IDS, 4))


@pytest.mark.parametrize("cls", [GPT2, Llama, BERT])
@pytest.mark.parametrize(
    ("by_default", "in_call", "kept"),
    [(False, None, 3), (True, None, 0), (False, True, 0), (True, False, 3)],
)
def test_under_remat_the_tape_keeps_no_activation_of_a_block(cls, by_default, in_call, kept):
    class Watch:
        """An activation function whose result lives on only if the tape keeps its gradient."""

        def __call__(self, x):
            alive.add(token := Watch())
            return tf.custom_gradient(lambda x: (tf.identity(x), lambda dy: token and dy))(x)

    alive = weakref.WeakSet()
    model = cls(31, 8, 3, 2, activation=Watch(), remat=by_default)
    model(IDS)
    with tf.GradientTape() as tape:
        outputs = model(IDS, remat=in_call)
    gc.collect()
    assert len(alive) == kept
    assert all(x is not None for x in tape.gradient(outputs, model.trainable_variables))
