"""Pickling. Each entry of the catalogue is pickled in tests/conformance."""

import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import sestet as snt
from tests.processes import ROOT, environment

getters = snt.custom_getters
X = np.arange(6, dtype=np.float32).reshape(2, 3) / 6
STORED = Path(__file__).parent / "version_1.pickle"


def with_everything():
    """What `STORED` holds, with its output, as `pickle.dumps((module, outputs), protocol=4)`."""
    frozen = getters.Context(getters.stop_gradient, default_getter=getters.lora(2))
    chained = getters.chain(frozen, getters.weight_norm(), getters.mixed_precision())
    routed = {"linear_0/w": chained, ".*/b": getters.override_args(trainable=False)}
    module = snt.Sequential(
        [
            snt.nets.MLP([4, 3], custom_getter=routed),
            snt.wrap_with_spectral_norm(snt.Linear)(3),
            snt.remat(snt.Linear(3)),
            snt.BatchNormV2(),
        ]
    )
    module(X, is_training=True)
    for variable in module.variables:
        variable.assign_add(tf.random.uniform(variable.shape))
    return module


def predict(module):
    return module(X, is_training=False, enable_power_iteration=False).numpy()


def describe(module):
    return [(v.name, v.trainable, v.synchronization, v.aggregation) for v in module.variables]


@pytest.mark.slow
def test_it_opens_in_another_process_and_goes_on_training(tmp_path):
    module = with_everything()
    (tmp_path / "model").write_bytes(pickle.dumps(module))
    program = f"""
import pickle, pathlib, numpy as np
module = pickle.loads(pathlib.Path("model").read_bytes())
module(np.float32({X.tolist()}), is_training=True)
pathlib.Path("model").write_bytes(pickle.dumps(module))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment(ROOT), check=True)
    module(X, is_training=True)
    twin = pickle.loads((tmp_path / "model").read_bytes())
    np.testing.assert_allclose(predict(twin), predict(module), rtol=1e-5)
    assert describe(twin) == describe(module)
    assert snt.variables_by_path(twin).keys() == snt.variables_by_path(module).keys()
    assert repr(twin) == repr(module)


def test_a_pickle_of_version_1_opens():
    module, outputs = pickle.loads(STORED.read_bytes())
    np.testing.assert_allclose(predict(module), outputs, rtol=1e-4)
    np.testing.assert_allclose(predict(snt.merged(module)), outputs, rtol=1e-4)


def test_it_names_nothing_private():
    ops = pickletools.genops(pickle.dumps(with_everything(), protocol=2))
    named = {arg for op, arg, _ in ops if op.name == "GLOBAL" and arg.startswith("sestet")}
    assert {
        each for each in named if each.split()[1] not in {*dir(snt), *dir(snt.nets), *dir(getters)}
    } == set()


def test_a_later_version_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sestet._core.pickling.VERSION", 3)
        data = pickle.dumps(snt.Linear(1))
    with pytest.raises(snt.NotSupportedError, match="Upgrade Sestet"):
        pickle.loads(data)


def test_modules_that_are_pickled_together_go_on_sharing():
    shared, dense = snt.Linear(3), tf.keras.layers.Dense(3)
    both = snt.Sequential([shared, dense]), snt.Sequential([shared, snt.Linear(1)])
    expected = both[0](X)
    first, second = pickle.loads(pickle.dumps(both))
    np.testing.assert_array_equal(first(X), expected)
    assert second(X).shape == (2, 1)
    assert first.layers[0] is second.layers[0]
    for variable in first.variables:
        variable.assign(0 * variable)
    assert (len(first.variables), first(X).numpy().any()) == (4, False)


class Calling(snt.AbstractModule):
    def _build(self, other, x):
        return other(x)


class Siblings(snt.AbstractModule):
    def __init__(self):
        super().__init__()
        self.calling, self.linear = Calling(), snt.Linear(2)

    def _build(self, x):
        return self.calling(self.linear, x)


def test_what_would_not_be_whole_is_refused():
    parent = Siblings()
    expected = parent(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(parent))(X), expected)
    with pytest.raises(snt.NotSupportedError, match="Keep that module in an attribute"):
        pickle.dumps(parent.calling)
    with tf.Graph().as_default(), pytest.raises(snt.NotSupportedError, match="Checkpoint"):
        pickle.dumps(snt.Linear(2))
