"""Downloads a real model of 270 MB, and compares it with transformers: `make test-pretrained`.

The file's name keeps it out of `make test`.
"""

import json

import numpy as np

import sestet as snt
from tests.published.support import RECORDED


def test_the_logits_and_thirty_tokens_are_those_of_transformers():
    recorded = json.loads((RECORDED / "real.json").read_text())
    model, ids = snt.nets.from_pretrained(recorded["name"]), recorded["ids"]
    np.testing.assert_allclose(model(ids)[0, :, ::1000], recorded["every_1000th_logit"], atol=2e-3)
    new = snt.nets.generate(model, ids, 30, stop_token=())
    assert new[0].numpy().tolist() == recorded["generated"]
    assert model.stop_tokens == (2,)
