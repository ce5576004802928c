"""Modules in clusters of real processes. It is one test, so that parallel runs launch them once."""

import numpy as np
import pytest
import tensorflow as tf

from tests.distribute import programs


@pytest.mark.slow
def test_clusters_train_as_one_process_does(start, tmp_path):
    with start(programs.__file__, tmp_path) as program:
        program.finish()
    results = {path.stem: dict(np.load(path)) for path in tmp_path.glob("*.npz")}

    for name in programs.MODELS:
        assert_close(results[f"{name}-0"], results[f"{name}-1"], tolerance=0)
    for name in ("spectral", "averages"):  # Batch norm sees only its replica's half of a batch.
        tf.random.set_seed(0)
        alone = programs.train_mirrored(tf.distribute.get_strategy(), programs.MODELS[name])
        tf.random.set_seed(None)
        assert_close(results[f"{name}-0"], alone, tolerance=1e-5)
    assert "model/hidden_wrapper/hidden/u0:0" in results["spectral-0"]
    assert results["averages-0"]["model/codes/ema_cluster_size:0"].sum().round(3) == 8

    check_moving_statistics(results["batch_norm-0"])
    check_parameter_servers(results["partitioned"], results["devices"])


def assert_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert np.isfinite(value).all(), name
        np.testing.assert_allclose(actual[name], value, rtol=0, atol=tolerance, err_msg=name)


def check_moving_statistics(values):
    """Those of the inputs follow the mean over both workers."""
    mean, variance = 0.0, 1.0
    for halves in programs.BATCHES.reshape(-1, 2, 4, 5):
        mean += (1 - programs.DECAY) * (halves.mean((0, 1)) - mean)
        variance += (1 - programs.DECAY) * (halves.var(1, ddof=1).mean(0) - variance)
    for name, expected in {"moving_mean": mean, "moving_variance": variance}.items():
        np.testing.assert_allclose(values[f"model/first_norm/{name}:0"], expected, atol=1e-5)
    assert values["model/second_norm/moving_mean:0"].any()


def check_parameter_servers(values, devices):
    """The parts of each variable lie on different servers, and train as they do without any."""
    places = {name: tf.DeviceSpec.from_string(str(device)) for name, device in devices.items()}
    assert {place.job for place in places.values()} == {"ps"}
    for whole in ("net/embed/embeddings", "sn_wrapper/linear/w", "batch_norm/beta"):
        assert {places[f"{whole}/part_{index}:0"].task for index in range(2)} == {0, 1}
    assert values["batch_norm/beta/part_1:0"].any()
    assert values["batch_norm/moving_mean:0"].any()
    assert_close(values, programs.train_partitioned()[0], tolerance=1e-5)
