import collections
import inspect
import re

import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

INSTALL = re.escape('pip install "sestet[legacy]"')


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
    ],
)
def test_bad_arguments(code, error, session):
    with pytest.raises(error):
        eval(code, {"tf": tf, "layers": tf.contrib.layers})


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("contrib.seq2seq", "is gone.*raw_rnn"),
        ("contrib.rnn.NASCell", "NASCell is gone.*snt.LSTM"),
        ("contrib.tensor_forest", "is gone.*successor"),
        ("estimator", "is gone.*MonitoredTrainingSession"),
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
