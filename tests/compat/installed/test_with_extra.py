import sys
import tempfile
from pathlib import Path

import contrib_models
import models
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
from recorded import assert_agrees

from sestet.__main__ import main

PROGRAMS = Path(__file__).parents[1] / "programs"
# Eager execution cannot be turned off again, so test_commands.py runs that program.
IN_A_GRAPH = sorted(set(PROGRAMS.glob("*.py")) - {PROGRAMS / "eager_collections.py"})
MODELS = [models.cells, models.cell_held_by_a_core, models.distributions]
MODELS += [contrib_models.contrib_cells, contrib_models.whole_sequences]
MODELS += contrib_models.MODELS_OF_THE_EXTRA


@pytest.mark.parametrize("model", MODELS + models.MODELS_OF_THE_EXTRA)
def test_agrees_with_the_old_stack(model):
    assert_agrees(model)


def test_a_divergence_that_neither_package_has_is_refused():
    with tf.Graph().as_default():
        a, b = tf.distributions.Normal(0.0, 1.0), tf.contrib.distributions.Beta(1.0, 1.0)
        for package in (tf.distributions, tf.contrib.distributions):
            with pytest.raises(NotImplementedError, match=r"Normal .* Beta"):
                package.kl_divergence(a, b)


def test_every_path_leads_to_the_same_layers():
    import tensorflow.compat.v1 as v1
    from tensorflow.compat.v1.layers import dense
    from tensorflow.keras.layers import Dense
    from tensorflow.nn.rnn_cell import LSTMStateTuple

    everything = {}
    exec("from tensorflow.keras import *", everything)
    assert everything["Model"] is tf.keras.Model is tf.compat.v2.keras.Model
    assert dense is v1.layers.dense is tf.layers.dense
    assert Dense is tf.keras.layers.Dense
    assert LSTMStateTuple is tf.contrib.rnn.LSTMStateTuple


def test_the_private_keras_is_the_public_one(tmp_path):
    code = (
        "from tensorflow.python import keras, ops\n"
        "from tensorflow.python.keras.layers import *\n"
        "from tensorflow.python.keras.layers import LSTM\n"
        "from tensorflow.python.keras.engine import base_layer\n"
    )
    names = {}
    exec(code, names)
    assert names["keras"] is tf.keras
    assert (names["LSTM"], names["GRU"]) == (tf.keras.layers.LSTM, tf.keras.layers.GRU)
    assert names["base_layer"].Layer is tf.keras.layers.Layer
    (tmp_path / "program.py").write_text(code)
    assert main(["check", str(tmp_path)]) == 0
    with pytest.raises(ImportError):
        exec("from tensorflow.python.keras.layers import Nothing", {})


def test_keras_has_its_old_methods():
    with tf.Graph().as_default(), tf.Session():
        flatten = tf.keras.layers.Flatten(input_shape=[1, 2])
        assert flatten.apply(tf.ones([3, 1, 2])).shape == [3, 2]
        model, x = tf.keras.Sequential([flatten]), np.float32([[[0.25, 0.75]]])
        assert model.predict_classes(x).tolist() == [1]
        assert model.predict_proba(x).tolist() == [[0.25, 0.75]]


def test_what_the_extra_lacks_is_gone():
    with pytest.raises(AttributeError, match=r"layers\.real_valued_column is gone.*feature_column"):
        _ = tf.contrib.layers.real_valued_column


def test_check_finds_nothing_in_programs_that_run(capsys):
    assert main(["check", contrib_models.__file__, str(PROGRAMS)]) == 0, capsys.readouterr().out


def test_check_knows_the_arguments_that_probability_has_dropped(tmp_path, capsys):
    code = "import tensorflow_probability as tfp\ntfp.mcmc.HamiltonianMonteCarlo(0, 1, 1, seed=1)"
    (tmp_path / "chain.py").write_text(code)
    assert main(["check", str(tmp_path)]) == 1
    assert "takes no argument seed. TensorFlow Probability's kernels" in capsys.readouterr().out


@pytest.mark.parametrize("program", IN_A_GRAPH, ids=lambda path: path.stem)
def test_an_old_program_runs(program, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", ["the folder of the command", *sys.path])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    try:
        with tf.Graph().as_default():
            assert main(["run", str(program)]) == 0, capsys.readouterr().err
    finally:
        tf.disable_resource_variables()


def regression(features, labels, mode):
    outputs = snt.Linear(1, initializers={"w": tf.zeros_initializer()})(features["x"])
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, predictions={"y": outputs})
    loss = tf.losses.mean_squared_error(labels, outputs)
    step = tf.train.GradientDescentOptimizer(0.1).minimize(loss, tf.train.get_global_step())
    metrics = {"error": tf.metrics.mean_absolute_error(labels, outputs)}
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step, eval_metric_ops=metrics)


def test_an_estimator_trains_evaluates_predicts_and_exports(tmp_path):
    x, y = np.float32([[1], [2]]), np.float32([[3], [5]])
    design, weights = np.hstack([x, np.ones_like(x)]), np.zeros((2, 1))
    for _ in range(3):
        weights -= 0.1 * design.T @ (design @ weights - y)
    expected = design @ weights

    class Steps(tf.estimator.SessionRunHook):
        count = 0

        def after_run(self, run_context, run_values):
            self.count += 1

    once = tf.estimator.inputs.numpy_input_fn({"x": x}, y, 2, shuffle=False)
    estimator, hook = tf.estimator.Estimator(regression, str(tmp_path)), Steps()
    estimator.train(lambda: ({"x": tf.constant(x)}, tf.constant(y)), [hook], steps=3)
    assert hook.count == 3
    assert estimator.evaluate(once)["error"] == pytest.approx(abs(expected - y).mean(), abs=1e-5)
    np.testing.assert_allclose([row["y"] for row in estimator.predict(once)], expected, 1e-5)

    with tf.Graph().as_default():
        inputs = {"x": tf.placeholder(tf.float32, [None, 1], "x")}
    receiver = tf.estimator.export.build_raw_serving_input_receiver_fn(inputs)
    folder = estimator.export_saved_model(str(tmp_path / "export"), receiver)
    with tf.Graph().as_default(), tf.Session() as session:
        signature = tf.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        np.testing.assert_allclose(
            session.run(signature.outputs["y"].name, {"x:0": x}), expected, 1e-5
        )


def test_what_an_estimator_cannot_do_is_refused(monkeypatch):
    from tensorflow.python.estimator.model_fn import EstimatorSpec

    assert EstimatorSpec is tf.estimator.EstimatorSpec
    strategy = tf.contrib.distribute.OneDeviceStrategy("/cpu:0")
    assert tf.contrib.tpu.RunConfig(train_distribute=strategy).num_worker_replicas == 1
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"chief": ["localhost:1"]}}')
    with pytest.raises(AttributeError, match="strategy across machines"):
        tf.estimator.RunConfig(train_distribute=strategy)
