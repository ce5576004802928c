"""`generate` with penalties, beams and filters, against what record_generation.py recorded."""

import json

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.published.support import RECORDED


def read_cases(name):
    lines = (RECORDED / "generation" / f"{name}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def describe(case):
    options = [f"{name}={value}" for name, value in case["options"].items()]
    return "-".join([case.get("model", "filters"), *options]).replace(" ", "")


def assert_generates(model, case):
    """Transformers had each prompt alone. Ours are one batch, whose rows repeat a stop token."""
    n = case["options"]["n"]
    expected = [row + row[-1:] * (n - len(row)) for row in case["tokens"]]
    assert snt.nets.generate(model, case["prompts"], **case["options"]).numpy().tolist() == expected


CASES = read_cases("tokens")
FILTER_INPUT, *FILTER_CASES = read_cases("filters")


@pytest.fixture(scope="module")
def models():
    names = {case["model"] for case in CASES}
    return {name: snt.nets.from_pretrained(RECORDED / name) for name in names}


@pytest.fixture(scope="module")
def table():
    """A model that answers the token i with row i of the recorded logits."""
    logits = np.resize(np.float32(FILTER_INPUT["logits"]), (31, 31))
    return snt.Module(lambda ids: tf.gather(logits, ids))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=describe)
def test_a_ragged_batch_gets_the_tokens_of_transformers(models, case):
    assert_generates(models[case["model"]], case)


@pytest.mark.slow
@pytest.mark.parametrize("case", FILTER_CASES, ids=describe)
def test_the_filters_keep_the_tokens_that_transformers_keeps(table, case):
    draws, options = 4000, case["options"]
    ids = np.repeat(np.arange(len(case["kept"])), draws)[:, None]
    drawn = snt.nets.generate(table, ids, 1, seed=0, **options).numpy().reshape(-1, draws)
    for logits, kept, tokens in zip(FILTER_INPUT["logits"], case["kept"], drawn, strict=True):
        weights = np.exp(np.array(logits)[kept] / options["temperature"])
        shares = weights / weights.sum()
        # A token that is expected 20 times is all but sure to come.
        assert set(np.array(kept)[shares * draws > 20]) <= set(tokens) <= set(kept)
        found = np.bincount(tokens, minlength=len(logits))[kept] / draws
        np.testing.assert_allclose(found, shares, atol=0.04)
