import collections
import inspect
import re
from unittest import mock

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

INSTALL = re.escape('pip install ".[legacy]"')


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.Session() as opened:
        yield opened


def test_behaves_as_version_1(session):
    assert tf.__version__ == tf.VERSION == tf.version.VERSION == "1.15.5"
    assert not tf.executing_eagerly()
    assert tf.placeholder(tf.float32, [None, 2]).shape[1].value == 2
    assert tf.Variable(1.0).dtype.name == "float32_ref"
    assert not hasattr(tf, "no_such_name")


def test_imports_agree_with_attributes():
    import tensorflow.compat.v1 as v1
    import tensorflow.compat.v2 as v2
    import tensorflow.contrib.layers as layers
    import tensorflow.python.util.nest
    from tensorflow.contrib.framework import nest
    from tensorflow.losses import get_regularization_loss
    from tensorflow.train import Saver

    assert Saver is v1.train.Saver is tf.train.Saver
    assert get_regularization_loss is tf.losses.get_regularization_loss
    assert layers is tf.contrib.layers
    assert nest is tensorflow.python.util.nest
    assert not hasattr(v2, "Session")
    for missing in ["tensorflow.constant", "tensorflow.no_such_name"]:
        with pytest.raises(ModuleNotFoundError):
            __import__(missing)


@pytest.mark.parametrize(("importer", "major"), [("keras.src.late", "2"), ("keras_utils", "1")])
def test_todays_libraries_keep_todays_tensorflow(importer, major):
    names = {"__name__": importer}
    exec("import tensorflow as tf", names)
    assert names["tf"].__version__[0] == major


def test_private_names_are_back(session):
    from tensorflow.python.framework import ops, tensor_shape
    from tensorflow.python.ops import array_ops, control_flow_ops
    from tensorflow.python.training import training_ops
    from tensorflow.python.training.tracking import base, util

    assert callable(training_ops.apply_adam)
    assert issubclass(util.Checkpoint, base.Trackable)
    chosen = control_flow_ops.cond(tf.constant(False), lambda: 1, lambda: 2)
    assert isinstance(chosen, ops.Tensor)
    assert session.run(array_ops.stack([chosen, 3])).tolist() == [2, 3]
    shapes = tensor_shape.scalar(), tensor_shape.vector(2), tensor_shape.matrix(2, 3)
    assert [shape.as_list() for shape in shapes] == [[], [2], [2, 3]]


def test_defun_shares_a_modules_variables(session):
    linear, x = snt.Linear(2), tf.ones([1, 3])
    outputs = [tf.contrib.eager.defun(linear)(x), linear(x)]
    session.run(tf.global_variables_initializer())
    np.testing.assert_array_equal(*session.run(outputs))


def test_data_functions(session):
    pairs = tf.data.Dataset.range(4).apply(tf.contrib.data.map_and_batch(tf.square, 3))
    assert session.run(pairs.make_one_shot_iterator().get_next()).tolist() == [0, 1, 4]


def test_diagonal_normal(session):
    normal = tf.contrib.distributions.MultivariateNormalDiag
    samples = session.run(normal([1.0, -1.0], [1.0, 2.0], 0.5).sample(5000, seed=1))
    np.testing.assert_allclose([samples.mean(0), samples.std(0)], [[1, -1], [1.5, 2.5]], atol=0.1)
    with pytest.raises(ValueError, match="loc or scale_diag"):
        normal()


def test_keras_initializers_need_no_extra(session):
    linear = snt.Linear(1, initializers={"w": tf.keras.initializers.Constant(2.0)})
    outputs = linear(tf.ones([1, 3]))
    session.run(tf.global_variables_initializer())
    assert session.run(outputs) == 6


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("layers.l2_regularizer(1)", ValueError),
        ("layers.l1_regularizer(-1.0)", ValueError),
        ("layers.apply_regularization(tf.abs)", ValueError),
        ("layers.apply_regularization(tf.abs, [tf.ones([2])])", ValueError),
        ("layers.variance_scaling_initializer(mode='fan_in')", TypeError),
        ("layers.xavier_initializer(dtype=tf.int32)", TypeError),
        ("tf.contrib.rnn.GRUBlockCellV2()", ValueError),
        ("tf.contrib.rnn.ConvLSTMCell(2, [3, 1], 1, [3])", ValueError),
        ("tf.contrib.rnn.OutputProjectionWrapper(3, 3)", TypeError),
        ("tf.contrib.rnn.stack_bidirectional_rnn([], [], [])", ValueError),
        ("tf.contrib.nn.alpha_dropout([1.0], 0)", ValueError),
        ("tf.contrib.seq2seq.sequence_loss([[1.0]], [[0]], [[1.0]])", ValueError),
        (
            "tf.contrib.seq2seq.sequence_loss([[[1.0]]], [[0]], [[1.0]], sum_over_batch=1)",
            ValueError,
        ),
        ("tf.contrib.seq2seq.dynamic_decode(None)", TypeError),
        ("tf.contrib.seq2seq.BasicDecoder(None, None, None)", TypeError),
        ("tf.contrib.seq2seq.TrainingHelper([[[1.0]]], 1)", ValueError),
        ("tf.contrib.seq2seq.tile_batch(1, 2)", ValueError),
        (
            "tf.contrib.seq2seq.BeamSearchDecoder(*[0] * 8, coverage_penalty_weight=1)",
            AttributeError,
        ),
        (
            "tf.contrib.seq2seq.BeamSearchDecoder(0, 0, 0, 0, tf.TensorArray('int32', 1), 2)",
            AttributeError,
        ),
        ("tf.contrib.eager.metrics.Mean()", RuntimeError),
    ],
)
def test_bad_arguments(code, error, session):
    with pytest.raises(error):
        eval(code, {"tf": tf, "layers": tf.contrib.layers})


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("contrib.seq2seq.LuongMonotonicAttention", "is gone.*raw_rnn"),
        ("contrib.rnn.NASCell", "NASCell is gone.*snt.LSTM"),
        ("contrib.tensor_forest", "is gone.*successor"),
        ("contrib.learn.Experiment", "is gone.*tf.estimator"),
        ("contrib.metrics.accuracy", INSTALL),
        ("examples.label_image", "is gone.*load_data"),
        ("layers.dense", INSTALL),
        ("compat.v1.layers.dense", INSTALL),
        ("nn.rnn_cell.LSTMCell", INSTALL),
        ("keras.layers", INSTALL),
        ("contrib.slim", INSTALL),
        ("contrib.layers.fully_connected", INSTALL),
        ("contrib.framework.arg_scope", INSTALL),
        ("contrib.distributions.Independent", INSTALL),
    ],
)
def test_a_missing_name_says_what_to_do(path, message):
    with pytest.raises(AttributeError, match=message):
        eval(f"tf.{path}")
    package, name = f"tensorflow.{path}".rsplit(".", 1)
    with pytest.raises(ImportError, match=message):
        exec(f"from {package} import {name}", {})


def test_estimator_can_be_named_and_subclassed_without_the_extra():
    class Mine(tf.estimator.tpu.TPUEstimator):
        pass

    assert tf.estimator.ModeKeys.PREDICT == tf.contrib.learn.ModeKeys.INFER == "infer"
    assert tf.compat.v1.estimator.StopAtStepHook is tf.train.StopAtStepHook
    for construct in (Mine, tf.estimator.Estimator, tf.estimator.inputs.numpy_input_fn):
        with pytest.raises(AttributeError, match=INSTALL):
            construct(None)


def test_alpha_dropout_keeps_mean_and_variance(session):
    x = np.random.RandomState(0).normal(size=20_000).astype(np.float32)
    dropped = session.run(tf.contrib.nn.alpha_dropout(x, 0.7, seed=1))
    np.testing.assert_allclose([dropped.mean(), dropped.std()], [0, 1], atol=0.03)
    assert np.mean(dropped == np.median(dropped[dropped < -0.8])) == pytest.approx(0.3, abs=0.02)


def test_summaries_are_written(session, tmp_path):
    summary = tf.contrib.summary
    step = tf.train.get_or_create_global_step()
    with summary.create_file_writer(str(tmp_path)).as_default(), summary.always_record_summaries():
        summary.scalar("loss", 2.0)
        session.run(step.initializer)
        summary.initialize(graph=session.graph)
        session.run(summary.all_summary_ops())
        session.run(summary.flush())
    events = [e for file in tmp_path.iterdir() for e in tf.train.summary_iterator(str(file))]
    assert [(v.tag, v.simple_value) for e in events for v in e.summary.value] == [("loss", 2.0)]


def test_mnist_comes_from_keras_if_the_folder_is_empty_and_a_bad_file_is_named(tmp_path):
    split = np.full((3, 28, 28), 255, np.uint8), np.arange(3)
    read = tf.contrib.learn.datasets.mnist.read_data_sets
    with mock.patch("keras._tf_keras.keras.datasets.mnist.load_data", return_value=(split, split)):
        assert read(tmp_path, validation_size=1).train.images.tolist() == [[1.0] * 784] * 2
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(b"<html>")
    with pytest.raises(ValueError, match=r"train-images.* is not one of MNIST's"):
        read(tmp_path)


def test_networkx_has_its_ordered_graphs(tmp_path, monkeypatch):
    (tmp_path / "networkx.py").write_text("Graph, DiGraph, MultiGraph, MultiDiGraph = range(4)")
    monkeypatch.syspath_prepend(tmp_path)
    import networkx

    assert networkx.OrderedMultiDiGraph == 3


def test_todays_libraries_keep_todays_numpy():
    names = {"__name__": "pandas", "__file__": "/lib/site-packages/pandas/__init__.py", "np": np}
    assert type(eval("np.meshgrid([1])", names)) is tuple
    with pytest.raises(ValueError, match="inhomogeneous"):
        eval("np.array([[1], []])", names)
    assert eval("np.array([[1], []])", {**names, "tf": tf}).dtype == object


def test_a_missing_package_says_what_to_do():
    with pytest.raises(ModuleNotFoundError, match=INSTALL):
        import tensorflow_probability  # noqa: F401


def test_what_python_and_numpy_removed():
    assert isinstance({}, collections.Mapping)
    assert not isinstance(1, collections.Iterable)
    spec = inspect.getargspec(lambda a, b=1, *c, **d: None)
    assert (spec, spec.keywords) == ((["a", "b"], "c", "d", (1,)), "d")
    assert (np.int, np.float, np.object, np.Inf) == (int, float, object, float("inf"))
    assert np.product([2, 3]) == np.asscalar(np.array([6]))
    assert np.asfarray([1], int).dtype == np.float64
