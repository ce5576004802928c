"""Adapters as people really save them, and configs that would take too long to follow."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sestet as snt
from sestet.nets import Settings, from_peft, from_pretrained
from sestet.nets.published.peft_patterns import matching
from tests.checkpoints.helpers import values
from tests.published.support import RECORDED, assert_gives_answers, change_tensors, copy

PARTS = [f"self_attn.{x}_proj" for x in "qkvo"] + [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
LAYERS = [f"model.layers.{i}.{part}" for i in range(80) for part in PARTS]


@pytest.fixture(scope="module")
def llama():
    return from_pretrained(RECORDED / "llama")


def as_peft_matches(patterns, layers):
    compiled = {each: re.compile(rf"(.*\.)?({each})$") for each in patterns}
    found = {layer: [x for x in patterns if compiled[x].match(layer)] for layer in layers}
    return {layer: each[0] for layer, each in found.items() if each}


@pytest.mark.parametrize(
    "changed",
    [
        *({"init_lora_weights": x} for x in ("nora", "mica", "MiCA", "Gaussian", "eva", False)),
        {"ensure_weight_tying": True, "modules_to_tie": None},
        {"corda_config": {"corda_method": "ipm"}, "loftq_config": {"loftq_bits": 4}},
        {"modules_to_save": ["classifier", "score"]},
        {"rank_pattern": {"": 7, "v_proj": 3}},
    ],
    ids=str,
)
def test_settings_that_leave_it_plain_lora_are_read(llama, changed, tmp_path):
    assert_gives_answers(from_peft(llama, copy("llama_lora", tmp_path, **changed)), "llama_lora")


@pytest.mark.parametrize("start", ["pissa_niter_4", "OLoRA", "loftq", "corda", "lora_ga", ["eva"]])
def test_a_start_that_changes_the_base_is_refused(llama, start, tmp_path):
    with pytest.raises(snt.NotSupportedError, match="init_lora_weights"):
        from_peft(llama, copy("llama_lora", tmp_path, init_lora_weights=start))


@pytest.mark.parametrize(
    "rename",
    [
        lambda key: f"_orig_mod.{key}",
        lambda key: f"module.{key}",
        lambda key: key.replace("base_model.model.", "base_model.model._orig_mod."),
        lambda key: key.replace(".self_attn", "._orig_mod.self_attn"),
    ],
)
def test_keys_of_a_compiled_or_wrapped_model_load(llama, rename, tmp_path):
    folder = change_tensors(copy("llama_lora", tmp_path), lambda x: {rename(k): x[k] for k in x})
    assert_gives_answers(from_peft(llama, folder), "llama_lora")


def test_copies_of_the_tables_are_checked_and_take_no_memory(llama, tmp_path):
    def with_tables(table):
        more = {f"base_model.model.{x}.weight": table for x in ("lm_head", "model.embed_tokens")}
        return change_tensors(copy("llama_lora", tmp_path), lambda tensors: tensors | more)

    table = values(llama)["tokens/embeddings"]
    model = from_peft(llama, with_tables(table))
    assert_gives_answers(model, "llama_lora")
    assert set(map(id, llama.variables)) <= set(map(id, model.variables))
    with pytest.raises(snt.NotSupportedError, match="other values"):
        from_peft(llama, with_tables(table + 0.1))
    with pytest.raises(ValueError, match=r"\(32, 8\).*\(31, 8\).*new tokens"):
        from_peft(llama, with_tables(np.concatenate([table, table[:1]])))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"r": 2**31 - 1}, "does not fit"),
        ({"r": 10**30}, "r must be"),
        ({"rank_pattern": {"q_proj": 10**9}}, "does not fit"),
        ({"rank_pattern": {f"layer_{i}": 2 for i in range(3000)}}, "3,000 patterns"),
        ({"modules_to_save": "score"}, "list of names"),
        *(
            ({setting: {pattern: 2}}, f"{setting} .* backtracks")
            for setting in ("rank_pattern", "alpha_pattern")
            for pattern in ["(.*)*x", r"([\w.]+)+!", "(.|.)*x", ".*" * 20 + "x", ".?" * 40 + "x"]
        ),
        ({"rank_pattern": {"(?=(.+)+x)": 2}}, "backtracks"),
        ({"rank_pattern": {r".*\.1(.+)+x": 2}}, "backtracks"),
        ({"rank_pattern": {"(|)" * 60 + "x": 2}}, "backtracks"),
        ({"rank_pattern": {"(){999999999}": 2}}, "backtracks"),
        ({"rank_pattern": {"a{99999999999999999999}": 2}}, "faulty pattern"),
        ({"rank_pattern": {"(" * 5000 + ")" * 5000: 2}}, "faulty pattern"),
        ({"rank_pattern": {"(?x:(. +) +x)": 2}}, "faulty pattern"),
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_config_that_would_take_too_long_is_refused(llama, changed, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_peft(llama, copy("llama_lora", tmp_path, **changed))


@pytest.mark.parametrize(
    "patterns",
    [
        LAYERS,
        [rf".*layers\.{i}\..*" for i in range(80)],
        [r"^model\.layers\.[0-3]\.self_attn\.(q|v)_proj", r"layers\.\d{2}\.mlp\.\w+"],
        [r".*\.layers\.(1[0-9]|2\d)\..*\.(?:q|k|v)_proj", r"(?!.*mlp).*_proj", ".*"],
        [r"(\w+\.)*up_proj", r"(?<=mlp\.)[^.]+?", "q_proj|v_proj"],
    ],
    ids=["names", "one for each block", "sets", "choices", "groups"],
)
def test_ordinary_patterns_match_in_a_large_model(patterns):
    found = matching(Settings(dict.fromkeys(patterns, 1), "patterns"), LAYERS)
    assert found
    assert found == as_peft_matches(patterns, LAYERS)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"().|*+?[]^${},1q\\", r"\w", "(?:", "(?=", "_proj"]), max_size=8))
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_any_pattern_matches_as_in_peft_or_is_refused(pieces):
    pattern, layers = "".join(pieces), LAYERS[6:8]
    try:
        found = matching(Settings({pattern: 1}, "patterns"), layers)
    except ValueError as error:
        assert "faulty pattern" in str(error)  # noqa: PT017
    else:
        assert found == as_peft_matches([pattern], layers)
