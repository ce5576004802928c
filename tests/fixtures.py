"""Set-up shared by the tests and the docstring examples. `conftest.py` loads it."""

import gc
import os
import random
import zlib

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.util import tf_stack

import sestet as snt
from sestet.custom_getters.bayes_by_backprop import ledger
from tests.meshes import make_mesh
from tests.support import MODES, Mode

# These devices are for `tf.distribute` and meshes. They must be set before TensorFlow runs an op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
)

# DTensor numbers its groups of devices from 0, and a strategy would from 1.
tf.distribute.MirroredStrategy._collective_key_base = 10**8

# Noting where each op was made is slow under pytest's deep stack. A serial run, as for debugging,
# still does.
if "PYTEST_XDIST_WORKER" in os.environ:
    _ONE_STACK = tf_stack.extract_stack()
    tf_stack.extract_stack = lambda *args, **kwargs: _ONE_STACK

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


# These run again, in many combinations or for many steps, the code that the other tests have run.
_COMBINING = ("tests/conformance/", "tests/examples/", "tests/getters/test_pairs.py")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """Marks those as slow, and the XLA variant of any test that has variants."""
    for item in items:
        if item.nodeid.startswith(_COMBINING) or "xla" in item.name.partition("[")[2]:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Spares the garbage collector from walking all of TensorFlow again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def _measure_subprocesses_of_compat_only(request):
    """Only `compat` cannot be tested in this process, and measuring makes imports far slower."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name != "compat":
            patch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)
        yield


@pytest.fixture(autouse=True)
def _fresh_names():
    """Makes the first `Linear` of every test `linear`: scope counts live in the default graph."""
    tf.compat.v1.reset_default_graph()


@pytest.fixture(autouse=True)
def _fresh_collective_keys():
    """Keeps a test's strategy from taking a group's number that an earlier one or a mesh has."""
    tf.distribute.MirroredStrategy._collective_key_base += 100
    yield
    tf.distribute.MirroredStrategy._collective_key_base += 100  # For a module's fixture.


@pytest.fixture(autouse=True)
def _fresh_kl_cost():
    """Forgets the Bayesian weights of other tests, which TensorFlow 2.16 may never free."""
    ledger.accounts._open.clear()


@pytest.fixture(autouse=True)
def _same_random_numbers(_fresh_names, request):
    """Gives a test the same initial weights in every run, also in the graphs that it makes."""
    make_graph = tf.Graph.__init__

    def make_seeded_graph(graph):
        make_graph(graph)
        graph.seed = 1

    random.seed(1)
    np.random.seed(1)
    # `set_seed` drops every kernel to restart the random ones, and making the rest again is slow.
    # With a seed of its own, a test gets new random kernels anyway.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pywrap_tfe, "TFE_ContextClearCaches", lambda context: None)
        tf.random.set_seed(zlib.crc32(f"{request.path.name} {request.node.name}".encode()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tf.Graph, "__init__", make_seeded_graph)
        yield


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(np=np, snt=snt, tf=tf)


@pytest.fixture(params=MODES)
def mode(request, _same_random_numbers):
    """Runs the test once in each mode, inside that `Mode`."""
    with Mode(request.param) as entered:
        yield entered


@pytest.fixture(scope="module")
def strategy():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(scope="session")
def mesh():
    return make_mesh(batch=2, model=2)
