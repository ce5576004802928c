"""What a user would ship gives its eager results in LiteRT and ONNX, and hides no bad input."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from tests.conformance.converters import converted
from tests.conformance.exceptions import CONVERTERS, expectation
from tests.conformance.results import arrays, assert_same, tensors
from tests.conformance.shipped import IDS, MASK, POSITIONS, SHIPPED, VOCABULARY, nets, text

pytestmark = pytest.mark.parametrize("converter", CONVERTERS)

QUICK = ("Linear", "MultiHeadAttention", "nets.BERT")  # The others are marked as slow.
SIZES = [(2, 5), (3, 8), (1, 6)]  # Batch sizes and lengths.


def assert_converts(converter, entry):
    module = entry.module()
    run = converted(converter, entry, module)
    for batch_size, length in SIZES:
        inputs = entry.example(batch_size, length=length)
        assert_same(entry, run(inputs), arrays(entry.outputs(module, tensors(inputs))))


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in SHIPPED]
)
def test_entry(name, converter):
    with expectation(name, converter):
        assert_converts(converter, SHIPPED[name])


def test_a_size_that_was_fixed_in_the_conversion_is_noticed(converter):
    def scaled(module, x):
        return module(x) * (x.shape[1] or 5)

    with pytest.raises(AssertionError, match="Not equal"):
        assert_converts(converter, dataclasses.replace(SHIPPED["Linear"], call=scaled))


def assert_fails(run, *inputs, match):
    with pytest.raises(Exception, match=f"(?i){match}"):
        run(inputs)


@pytest.mark.slow
def test_an_unknown_id_and_too_long_a_text_are_errors(converter):
    entry = SHIPPED["nets.GPT2"]
    run = converted(converter, entry, entry.module())
    for bad in (-1, VOCABULARY, tf.int32.min):
        ids, mask = entry.example()
        ids[0, 2] = bad
        assert_fails(run, ids, mask, match="gather")
    assert_fails(run, *entry.example(length=POSITIONS + 1), match="reshape")
    assert np.isfinite(run(entry.example(length=POSITIONS))[0]).all()


@pytest.mark.slow
def test_too_small_a_cache_is_an_error(converter):
    entry = SHIPPED["MultiHeadAttention (cache)"]
    *others, lengths = entry.example()
    assert_fails(converted(converter, entry, entry.module()), *others, lengths + 4, match="scatter")


@pytest.mark.slow
@pytest.mark.parametrize(
    "entry",
    [
        text(nets.BERT, task="embedding", head_options={"pooling": ["mean", "max", "first"]}),
        SHIPPED["nets.T5"],
    ],
    ids=["BERT", "T5"],
)
def test_a_wrong_mask_gives_nan(entry, converter):
    run = converted(converter, entry, entry.module())
    *ids, mask = entry.example(3, length=8)
    for wrong in (2 * mask, -10_000 * (1 - mask), np.ones_like(mask[:, :1])):
        assert np.isnan(run([*ids, wrong])[0]).all()


@pytest.mark.slow
def test_a_wrong_position_gives_nan_in_its_row(converter):
    entry = text(nets.Llama, [IDS, MASK], lambda model, ids, at: model(ids, positions=at))
    ids, positions = entry.example()
    positions[0, 2] = -1
    (logits,) = converted(converter, entry, entry.module())([ids, positions])
    assert np.isnan(logits[0]).all()
    assert np.isfinite(logits[1]).all()
