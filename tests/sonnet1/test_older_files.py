"""Pickles and Keras files of Sestet 0.1 compute what they did, also once they are saved again."""

import pickle

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.sonnet1.stored_models import KERAS_FILE, MODELS, PICKLE, X, outputs_of


def assert_same(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert_allclose(one, other, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_pickle(name):
    stored, names, expected = pickle.loads(PICKLE.read_bytes())[name]
    module = pickle.loads(stored)
    again = pickle.loads(pickle.dumps(module))
    for each in module, again:
        assert_same(outputs_of(name, each), expected)
        assert [variable.name for variable in each.variables] == names


def test_a_keras_file(tmp_path):
    model = keras.models.load_model(KERAS_FILE)
    model.save(tmp_path / "again.keras")
    with np.load(KERAS_FILE.with_suffix(".npz")) as expected:
        for each in model, keras.models.load_model(tmp_path / "again.keras"):
            assert_same(each(X), expected.values())
