"""After `tf.enable_eager_execution()`."""

import pytest
import sonnet as snt
import tensorflow as tf

tfe = tf.contrib.eager


def ones_layer(**options):
    return snt.Linear(1, use_bias=False, initializers={"w": tf.ones_initializer()}, **options)


@pytest.mark.parametrize("wrap", [lambda module: module, tfe.defun], ids=["plain", "defun"])
def test_a_penalty_in_the_collection_follows_its_variable(wrap):
    tf.reset_default_graph()
    layer = ones_layer(regularizers={"w": tf.nn.l2_loss})
    for _ in range(2):
        wrap(layer)(tf.ones([1, 2]))
    assert tf.trainable_variables() == tf.global_variables() == [layer.w]
    layer.w.assign([[3.0], [4.0]])
    with tf.GradientTape() as tape:
        penalty = tf.losses.get_regularization_loss()
    assert float(penalty) == 12.5
    assert tape.gradient(penalty, layer.w).numpy().tolist() == [[3], [4]]


def test_state_is_not_trainable_and_local_variables_are_not_global():
    tf.reset_default_graph()
    snt.BatchNorm(offset=False)(tf.ones([2, 1]), is_training=True)
    snt.Module(lambda: tf.get_local_variable("count", []))()
    sizes = map(len, [tf.global_variables(), tf.local_variables(), tf.trainable_variables()])
    assert list(sizes) == [2, 1, 0]


def test_defun_traces_once_and_converts_control_flow():
    layer, traces = ones_layer(), []

    @tfe.defun(input_signature=[tf.TensorSpec([None, 2])])
    def apply(x):
        traces.append(x)
        if tf.reduce_sum(x) < 0:
            x = -x
        return layer(x)

    assert [float(apply(tf.fill([1, 2], sign))[0, 0]) for sign in (1.0, -1.0)] == [2, 2]
    assert len(traces) == 1
    assert isinstance(tf.ones([]), tf.Tensor)


def test_gradients_and_the_saver(tmp_path):
    layer = ones_layer()
    ((gradient, variable),) = tfe.implicit_gradients(layer)(tf.constant([[2.0, 3.0]]))
    assert (gradient.numpy().tolist(), variable) == ([[2], [3]], layer.w)
    saver = tfe.Saver([variable])
    prefix = saver.save(str(tmp_path / "model"), global_step=3)
    variable.assign_add(gradient)
    saver.restore(prefix)
    assert variable.initialized_value().numpy().tolist() == [[1], [1]]
    assert tfe.list_devices()[0].endswith("CPU:0")


def test_metrics():
    mean, accuracy = tfe.metrics.Mean(), tfe.metrics.Accuracy()
    mean([1, 2])
    mean([6], weights=[2])
    accuracy([0, 1, 2, 3], [0, 1, 2, 0])
    assert (float(mean.result()), float(accuracy.result(write_summary=False))) == (3.75, 0.75)
