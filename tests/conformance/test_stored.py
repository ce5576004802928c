"""Files that an earlier release wrote still open. If one does not, fix the code, not the file."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.conformance.catalogue import FIXTURES
from tests.conformance.user_modules import critic

ANSWERS = {k: np.float32(v) for k, v in json.loads((FIXTURES / "answers.json").read_text()).items()}
X = ANSWERS["x"]


def assert_gives_the_answers(module):
    np.testing.assert_allclose(module(X), ANSWERS["training"], atol=1e-5)
    np.testing.assert_allclose(module(X, is_training=False), ANSWERS["then_inference"], atol=1e-5)


@pytest.mark.parametrize("before_first_call", [False, True])
def test_the_checkpoint_restores(before_first_call):
    module = critic(name="renamed")
    if not before_first_call:
        module(X)
    status = tf.train.Checkpoint(model=module).read(str(FIXTURES / "checkpoint"))
    assert_gives_the_answers(module)
    status.assert_consumed()


def test_the_weights_load():
    module = critic(name="renamed")
    module(X)
    assert snt.load_weights(module, FIXTURES / "weights") == []
    assert_gives_the_answers(module)


def test_the_saved_model_predicts():
    loaded = tf.saved_model.load(str(FIXTURES / "saved_model"))
    (outputs,) = loaded.predict([tf.constant(X)])
    np.testing.assert_allclose(outputs, ANSWERS["training"], atol=1e-5)


def test_the_variables_of_the_saved_model_restore_into_a_module():
    module = critic()
    path = FIXTURES / "saved_model" / "variables" / "variables"
    status = tf.train.Checkpoint(model=module).read(str(path))
    assert_gives_the_answers(module)
    status.expect_partial().assert_existing_objects_matched()


def test_no_fixture_names_a_source_file_or_a_folder():
    for file in filter(lambda path: path.is_file(), FIXTURES.rglob("*")):
        assert not re.search(rb"\.py\b|/(tmp|home|Users)/", file.read_bytes()), file


@pytest.mark.parametrize("before_first_call", [False, True])
def test_a_learned_state_that_is_keyed_by_its_name_alone_restores(before_first_call):
    def step(x):
        core = snt.GRU(2)
        return core(x, core.initial_state(1, trainable=True))[0]

    agent = snt.Module(step, name="agent")
    if not before_first_call:
        agent(tf.ones([1, 1]))
    status = tf.train.Checkpoint(model=agent).read(str(FIXTURES / "state_by_name"))
    agent(tf.ones([1, 1]))
    status.assert_consumed()
    assert [np.unique(variable).tolist() for variable in agent.variables] == [[0.5]] * 10
