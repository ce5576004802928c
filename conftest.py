"""Set-up shared by the tests and the docstring examples."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import hypothesis
import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.support import MODES, Mode

# Two devices let `tf.distribute` be tested. They can only be set before TensorFlow runs an op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[
        hypothesis.HealthCheck.too_slow,
        hypothesis.HealthCheck.function_scoped_fixture,
    ],
)
hypothesis.settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def _fresh_names():
    """Makes the first `Linear` of every test `linear`: scope counts live in the default graph."""
    tf.compat.v1.reset_default_graph()


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, snt=snt, tf=tf)


@pytest.fixture(params=MODES)
def mode(request, _fresh_names):
    """Runs the test once in each mode, inside that `Mode`."""
    with Mode(request.param) as entered:
        yield entered
