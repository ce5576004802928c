"""Downloads real models, 3 GB in all, and compares them with transformers.

`make test-pretrained` runs it. The file's name keeps it out of `make test`.
"""

import json

import numpy as np
import pytest

import sestet as snt
from tests.published.real_inputs import CASES, picture, sample_of
from tests.published.support import RECORDED
from tests.published.test_recorded_generation import assert_generates, describe, read_cases


def test_the_logits_and_thirty_tokens_are_those_of_transformers():
    recorded = json.loads((RECORDED / "real.json").read_text())
    model, ids = snt.nets.from_pretrained(recorded["name"]), recorded["ids"]
    np.testing.assert_allclose(model(ids)[0, :, ::1000], recorded["every_1000th_logit"], atol=2e-3)
    new = snt.nets.generate(model, ids, 30, stop_token=())
    assert new[0].numpy().tolist() == recorded["generated"]
    assert model.stop_tokens == (2,)


@pytest.mark.parametrize("case", read_cases("real"), ids=describe)
def test_penalised_and_beam_searched_tokens_are_those_of_transformers(case):
    assert_generates(snt.nets.from_pretrained(case["model"]), case)


@pytest.mark.parametrize(("name", "task"), CASES.items())
def test_a_padded_batch_gives_the_answers_of_transformers(name, task):
    inputs = dict(np.load(RECORDED / "real" / f"{name.partition('/')[2]}.npz"))
    theirs = inputs.pop("outputs")
    first = inputs.pop("ids") if inputs else picture()
    ours = sample_of(snt.nets.from_pretrained(name, task=task)(first, **inputs).numpy())
    where = inputs["mask"] == 1 if task in ("token-classification", "masked-lm") else ...
    np.testing.assert_allclose(ours[where], theirs[where], rtol=0, atol=2e-3)
    print(f"{name}: {np.abs(ours - theirs)[where].max():.1e}")
