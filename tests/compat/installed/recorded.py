"""Comparing with what the old stack gave."""

import json

import models
import numpy as np

ANSWERS = json.loads(models.ANSWERS.read_text())


def assert_agrees(model):
    found, expected = models.run(model), ANSWERS[model.__name__]
    assert found["variables"] == expected["variables"]
    for output, answer in zip(found["outputs"], expected["outputs"], strict=True):
        assert np.shape(output) == np.shape(answer)
        np.testing.assert_allclose(output, answer, rtol=1e-4, atol=1e-5)
