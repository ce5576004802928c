"""T5, against the answers that transformers gave. test_tasks.py has those of its heads."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt
from sestet.nets import T5, from_pretrained, generate
from sestet.nets.architectures.t5 import buckets
from tests.published.support import (
    RECORDED,
    answers,
    assert_does_task,
    change_tensors,
    copy,
    load_task,
    task_outputs,
)

GATED, FIRST = "t5/gated", "tasks/t5/default"
ANSWERS = answers(GATED)
INPUTS = IDS, DECODER_IDS, MASK = [ANSWERS[x] for x in ("ids", "decoder_ids", "mask")]
LENGTHS = MASK.sum(1)
getters = snt.custom_getters


@pytest.fixture(scope="module")
def model():
    return from_pretrained(RECORDED / GATED)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=5e-5)


def copy_without(name, folder, absent, **settings):
    file = copy(name, folder, **settings) / "config.json"
    values = json.loads(file.read_text())
    file.write_text(json.dumps({key: x for key, x in values.items() if key not in absent}))
    return folder


def gradients(model, **options):
    variables = snt.variables_by_path(model)
    with tf.GradientTape() as tape, snt.use_seed(3):
        loss = tf.reduce_mean(model(*INPUTS, **options) ** 2)
    return {path: tf.convert_to_tensor(x) for path, x in tape.gradient(loss, variables).items()}


def test_a_gated_model_with_its_own_head_has_the_logits_and_gradients_of_transformers(model):
    assert_close(model(*INPUTS), ANSWERS["outputs"])
    found = gradients(model)
    assert_close(found["tokens/embeddings"], ANSWERS["table_gradient"])
    assert_close(found["encoder/position_bias"], ANSWERS["bias_gradient"])


def test_the_buckets_are_those_of_transformers():
    with np.load(RECORDED / GATED / "buckets.npz") as recorded:
        assert len(recorded) == 14
        for key, theirs in recorded.items():
            _, count, most, kind = key.split()
            np.testing.assert_array_equal(buckets(int(count), int(most), kind == "decoder"), theirs)


def test_the_configs_of_earlier_releases_mean_the_same(tmp_path):
    newer = ["scale_decoder_outputs", "dense_act_fn", "is_gated_act"]
    flan = copy_without(GATED, tmp_path / "flan", newer, tie_word_embeddings=False, n_positions=512)
    assert_close(from_pretrained(flan)(*INPUTS), ANSWERS["outputs"])
    absent = [*newer, "tie_word_embeddings", "feed_forward_proj", "num_decoder_layers"]
    first = from_pretrained(copy_without(FIRST, tmp_path / "first", absent))
    assert_does_task(task_outputs(first, "t5/default"), "t5/default")


@pytest.mark.parametrize("is_tied", [True, False])
def test_a_tied_model_need_not_scale_its_logits(tmp_path, is_tied):
    copy(FIRST, tmp_path, scale_decoder_outputs=False, tie_word_embeddings=is_tied)
    assert_does_task(task_outputs(from_pretrained(tmp_path), "t5/default") / 8**0.5, "t5/default")


@pytest.mark.parametrize(
    "names",
    [
        ["encoder.embed_tokens"],
        ["decoder.embed_tokens"],
        ["lm_head"],
        ["shared", "encoder.embed_tokens", "decoder.embed_tokens", "lm_head"],
    ],
)
def test_the_table_may_have_any_of_its_names_beside_the_stray_bias_of_old_files(tmp_path, names):
    def renamed(tensors):
        table = tensors.pop("shared.weight")
        stray = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
        return tensors | {f"{x}.weight": table.copy() for x in names} | {stray: np.ones([32, 2])}

    model = from_pretrained(change_tensors(copy(FIRST, tmp_path), renamed))
    assert "head/w" not in snt.variables_by_path(model)
    assert_does_task(task_outputs(model, "t5/default"), "t5/default")


def test_a_decoder_with_another_table_than_the_encoder_is_refused(tmp_path):
    other = {"decoder.embed_tokens.weight": np.ones([31, 8], np.float32)}
    change_tensors(copy(GATED, tmp_path), lambda x: x | other)
    with pytest.raises(snt.NotSupportedError, match=r"decoder\.embed_tokens"):
        from_pretrained(tmp_path)


def test_the_generation_config_names_the_start_token(tmp_path):
    (copy(GATED, tmp_path) / "generation_config.json").write_text('{"decoder_start_token_id": 7}')
    assert from_pretrained(tmp_path).decoder_start_token == 7
    assert (
        from_pretrained(tmp_path, task="question-answering", num_labels=2).decoder_start_token == 5
    )


def test_an_embedding_needs_only_the_encoder(tmp_path):
    expected = (ANSWERS["encoded"] * MASK[..., None]).sum(1) / LENGTHS[:, None]
    copy(GATED, tmp_path, architectures=["T5EncoderModel"], is_encoder_decoder=False)
    change_tensors(tmp_path, lambda x: {k: x[k] for k in x if k.startswith(("shared", "encoder"))})
    for folder in RECORDED / GATED, tmp_path:
        model = from_pretrained(folder, task="embedding")
        assert_close(model(IDS, MASK), expected)
        assert not any("decoder" in path for path in snt.variables_by_path(model))


def test_a_file_of_the_encoder_alone_names_its_task(tmp_path):
    copy(FIRST, tmp_path, architectures=["T5EncoderModel"])
    change_tensors(tmp_path, lambda x: {k: x[k] for k in x if k.startswith(("shared", "encoder"))})
    with pytest.raises(ValueError, match="task='embedding'"):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("feed_forward_proj", "gated-mish"),
        ("is_decoder", True),
        ("num_decoder_layers", 900),
        ("decoder_start_token_id", 31),
        ("relative_attention_max_distance", 2**30),
        ("relative_attention_max_distance", 4),
        ("relative_attention_num_buckets", 2),
    ],
)
def test_a_bad_setting_is_named(tmp_path, setting, value):
    with pytest.raises((ValueError, snt.NotSupportedError), match=setting.split("attention_")[-1]):
        from_pretrained(copy(GATED, tmp_path, **{setting: value}))


def test_float16_is_refused_and_bfloat16_is_about_as_close_as_in_transformers():
    with pytest.raises(snt.NotSupportedError, match="dtype='bfloat16'"):
        from_pretrained(RECORDED / GATED, dtype="float16")
    logits = from_pretrained(RECORDED / GATED, dtype="bfloat16")(*INPUTS)
    assert logits.dtype == tf.bfloat16
    assert np.abs(np.float32(logits) - ANSWERS["outputs"]).mean() < 2 * ANSWERS["bfloat16_error"]


def test_padding_on_the_left_changes_nothing(model):
    ids, mask = (
        [np.roll(row, 12 - n) for row, n in zip(x, LENGTHS, strict=True)] for x in (IDS, MASK)
    )
    decoder_ids, decoder_mask = (
        np.pad(x, [(0, 0), (2, 0)]) for x in (DECODER_IDS, DECODER_IDS > 0)
    )
    logits = model(np.array(ids), decoder_ids, np.array(mask), decoder_mask=decoder_mask)
    assert_close(logits[:, 2:], ANSWERS["outputs"])


@pytest.mark.parametrize("task", ["classification", "token-classification", "question-answering"])
def test_a_task_takes_padding_on_the_left_and_vectors_with_nan_for_it(task):
    model, recorded = load_task(f"t5/{task}"), answers(f"tasks/t5/{task}")
    ids = np.pad(recorded["ids"], [(0, 0), (3, 0)], constant_values=model.end_token or 9)
    mask = np.pad(recorded["mask"], [(0, 0), (3, 0)])
    for inputs in ids, np.where(mask[..., None], model.embed(ids), np.nan):
        outputs = model(inputs, mask)
        assert_does_task(outputs if task == "classification" else outputs[:, 3:], f"t5/{task}")


def test_a_text_is_classified_at_its_last_end_token():
    model, recorded = load_task("t5/classification"), answers("tasks/t5/classification")
    ids = np.array([[5, 2, 7, 2, 9]])
    assert not np.allclose(model(ids), model(model.embed(ids)), atol=1e-3)
    assert_close(model(ids[:, :4]), model(model.embed(ids[:, :4])))
    with pytest.raises(tf.errors.InvalidArgumentError, match="end token, 2"):
        model(recorded["ids"][:, :3])


TEXTS = st.lists(st.integers(0, 30), min_size=1, max_size=6)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=2, max_size=3))
def test_packed_texts_get_the_logits_that_they_have_alone(model, pairs):
    def packed(texts):
        numbers = np.repeat(np.arange(len(texts)), [len(x) for x in texts])
        return np.concatenate(texts)[None], numbers[None]

    (ids, segments), (targets, numbers) = map(packed, zip(*pairs, strict=True))
    logits = model(ids, targets, segments=segments, decoder_segments=numbers)
    assert_close(logits, np.concatenate([model([x], [y]) for x, y in pairs], 1))


def test_packed_questions_get_the_answers_that_they_have_alone():
    model, recorded = load_task("t5/question-answering"), answers("tasks/t5/question-answering")
    is_real = recorded["mask"] == 1
    outputs = model(recorded["ids"][is_real][None], segments=np.nonzero(is_real)[0][None])
    assert_close(outputs[0], recorded["outputs"][is_real])


def test_positions_and_vectors_stand_for_columns_and_ids(model):
    order = np.random.default_rng(0).permutation(12)
    x, y = model.embed(IDS[:, order]), model.embed(DECODER_IDS)
    assert_close(model(x, y, MASK[:, order], positions=order + 40), ANSWERS["outputs"])


def test_remat_repeats_the_dropout_and_keeps_the_gradients(model):
    plain, again = (gradients(model, is_training=True, remat=x) for x in (False, True))
    tf.nest.map_structure(assert_close, again, plain)
    assert not np.allclose(plain["head/w"], gradients(model)["head/w"], atol=1e-3)


@pytest.mark.parametrize(("remat", "passes"), [(False, 1), (True, 2)])
def test_remat_runs_each_block_again(remat, passes):
    calls = []
    model = T5(31, 4, 2, 2, activation=lambda x: calls.append(0) or x, remat=remat)
    model(*INPUTS)
    calls.clear()
    gradients(model)
    assert len(calls) == 4 * passes


def test_one_pattern_selects_both_kinds_of_attention_and_quantising_spares_the_biases(model):
    adapted = snt.adapt(model, {".*/attention/": getters.lora(1)})
    assert sum("_lora_a" in path for path in snt.variables_by_path(adapted)) == (1 + 2 * 2) * 4
    quantised = snt.variables_by_path(snt.adapt(model, getters.quantize(8)))
    assert quantised["decoder/position_bias"].dtype == tf.float32


@pytest.mark.parametrize(
    ("task", "call", "message"),
    [
        (None, lambda m: m([[1]], mask=[[1]]), "needs decoder_ids"),
        (None, lambda m: m([[1]], [[1]], segments=[[0]]), "decoder_segments"),
        (None, lambda m: m([[1]], [[1], [2]]), "same batch size"),
        (None, lambda m: m.decode([[1], [2]], m.encode([[1]])), "same batch size"),
        ("embedding", lambda m: m([[1]], [[1]], [[1]]), r"model\(ids, mask\)"),
        ("embedding", lambda m: m.encode([[1]]), "gives no logits"),
        ("embedding", lambda m: generate(m, [[1]], 2), "needs a language model"),
    ],
)
def test_a_wrong_call_is_refused_and_leaves_the_model_usable(task, call, message):
    model = T5(5, 4, 1, 2, task=task)
    with pytest.raises((ValueError, snt.Error), match=message):
        call(model)
    assert np.isfinite(model([[1]], [[1]])).all()


def test_decoding_in_pieces_gives_the_logits_of_the_whole(model):
    memory, cache, pieces = model.encode(IDS, MASK), model.initial_cache(3, 13), []
    for ids in np.split(DECODER_IDS, [1, 5, 10], 1):
        logits, cache = model.decode(ids, memory, cache)
        pieces.append(logits)
    assert_close(np.concatenate(pieces, 1), ANSWERS["outputs"])
    assert_close(model.decode(DECODER_IDS, memory), ANSWERS["outputs"])


def test_a_step_reads_no_weight_of_the_encoder_or_of_the_memorys_projections(model):
    memory, variables = model.encode(IDS, MASK), snt.variables_by_path(model)
    with tf.GradientTape() as tape:
        model.decode(DECODER_IDS[:, :1], memory, model.initial_cache(3, 2))
    read = {each.ref() for each in tape.watched_variables()}
    once = ("encoder/", "cross/attention/key", "cross/attention/value")
    for path, variable in variables.items():
        assert (variable.ref() in read) != any(x in path for x in once), path


@pytest.mark.slow
def test_generate_gives_the_tokens_of_transformers_and_ends_at_a_stop_token(model):
    ids, expected = np.where(MASK, IDS, -100), ANSWERS["generated"]
    np.testing.assert_array_equal(generate(model, ids, 14, LENGTHS, stop_token=()), expected)
    stop = expected[0, 3]
    stopped = np.where(np.cumsum(expected == stop, 1) > 0, stop, expected)
    assert (stopped != expected).any()
    np.testing.assert_array_equal(generate(model, ids, 14, LENGTHS, stop_token=stop), stopped)
    assert generate(model, ids, 0, LENGTHS).shape == (3, 0)


@pytest.mark.slow
def test_generate_samples_from_an_adapted_model_without_its_dropout(model):
    adapted = snt.adapt(model, getters.lora(2, dropout=0.5))
    for i, factor in enumerate(adapted.trainable_variables):
        factor.assign(np.random.default_rng(i).normal(size=factor.shape, scale=0.2))
    new = generate(adapted, IDS, 14, LENGTHS, top_k=2, temperature=9, seed=1, stop_token=()).numpy()
    with getters.evaluating():
        logits = adapted(IDS, np.pad(new[:, :-1], [(0, 0), (1, 0)], constant_values=5), MASK)
    ranks = np.sum(logits > np.take_along_axis(logits.numpy(), new[..., None], -1), -1)
    assert set(ranks.ravel()) == {0, 1}


@pytest.mark.slow
def test_generate_takes_prompts_of_unknown_shape_in_a_graph():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        ids, lengths = v1.placeholder(tf.int32, [None, None]), v1.placeholder(tf.int32, [None])
        new = generate(from_pretrained(RECORDED / GATED), ids, 14, lengths)
        session.run(v1.global_variables_initializer())
        tokens = session.run(new, {ids: IDS, lengths: LENGTHS})
    np.testing.assert_array_equal(tokens, ANSWERS["generated"])


@pytest.mark.slow
def test_generate_connects_a_new_model():
    model = T5(9, 4, 1, 2, decoder_start_token=3)
    assert generate(model, [[1, 2]], 1)[0, 0] == np.argmax(model([[1, 2]], [[3]]))
