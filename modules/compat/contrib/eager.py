"""`tf.contrib.eager`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from ..._core.hints import Argument, DTypeLike, Nest, TensorLike
from ..._core.private_tf import tf_functions
from .. import _tf_internals
from ..namespaces import Namespace, pick
from .parts import part


def defun(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[tf.TensorSpec] | None = None,
    autograph: bool = True,
    experimental_autograph_options: Argument = None,
    experimental_relax_shapes: bool = False,
) -> Callable[..., Any]:
    """`tf.function` under its former name and arguments. It does not trace again for variables."""
    options = input_signature, autograph, experimental_autograph_options, experimental_relax_shapes
    if func is None:
        return lambda function: defun(function, *options)

    def traced(*args: Argument, **kwargs: Argument) -> Nest:
        with tf_functions.without_second_trace():
            # AutoGraph puts its conversion of `func` in this attribute.
            return decorated.__wrapped__(*args, **kwargs)

    decorated: Any = _tf_internals.decorate(func, traced)
    return tf.function(
        decorated,
        input_signature=input_signature,
        autograph=autograph,
        experimental_autograph_options=experimental_autograph_options,
        reduce_retracing=experimental_relax_shapes,
    )


def list_devices() -> list[str]:
    """The full names of the devices."""
    return list(_tf_internals.context.context().devices())


class Saver:
    """`tf.train.Saver` without a session."""

    def __init__(self, var_list: Sequence[tf.Variable] | Mapping[str, tf.Variable]) -> None:
        self._saver = tf.compat.v1.train.Saver(var_list)

    def save(self, file_prefix: str, global_step: TensorLike = None) -> str:
        """Writes a checkpoint, and returns its prefix."""
        return str(self._saver.save(None, file_prefix, global_step, write_meta_graph=False))

    def restore(self, file_prefix: str) -> None:
        """Reads a checkpoint."""
        self._saver.restore(None, file_prefix)


class Mean:
    """The weighted mean of all values that it has been called with, eagerly."""

    def __init__(self, name: str | None = None, dtype: DTypeLike = tf.float64) -> None:
        if not tf.executing_eagerly():
            raise RuntimeError(f"{type(self).__name__} works only eagerly. Use tf.metrics.")
        self.name, self.dtype = name or type(self).__name__, dtype
        self.init_variables()

    def init_variables(self) -> None:
        """Forgets the values."""
        self.numer = self.denom = tf.zeros([], self.dtype)

    def __call__(self, values: TensorLike, weights: TensorLike = None) -> Nest:
        """Adds values, and returns what it was given."""
        terms = tf.cast(values, self.dtype)
        shares = tf.ones_like(terms) if weights is None else tf.cast(weights, self.dtype)
        self.numer += tf.reduce_sum(terms * shares)
        self.denom += tf.reduce_sum(shares)
        return values if weights is None else (values, weights)

    def result(self, write_summary: bool = True) -> tf.Tensor:
        """The mean so far, which also goes to the default summary writer."""
        mean = self.numer / self.denom
        if write_summary:
            _tf_internals.summary_ops_v2.scalar(self.name, mean)
        return mean


class Accuracy(Mean):
    """How often predictions have equalled their labels."""

    def __call__(  # type: ignore[override]
        self, labels: TensorLike, predictions: TensorLike, weights: TensorLike = None
    ) -> Nest:
        """Adds a batch, and returns what it was given."""
        tf.debugging.assert_equal(tf.shape(labels), tf.shape(predictions), "Shapes must be equal.")
        super().__call__(tf.equal(labels, predictions), weights)
        return (labels, predictions) if weights is None else (labels, predictions, weights)


def package() -> Namespace:
    """The package."""
    tests, backprop = _tf_internals.test_decorators(), _tf_internals.backprop
    members = {
        "Checkpoint": tf.compat.v1.train.Checkpoint,
        "Checkpointable": tf.__internal__.tracking.AutoTrackable,
        "EagerVariableStore": _tf_internals.EagerVariableStore,
        "Iterator": iter,
        "Saver": Saver,
        "Variable": tf.Variable,
        "defun": defun,
        "gradients_function": backprop.gradients_function,
        "implicit_gradients": backprop.implicit_grad,
        "implicit_value_and_gradients": backprop.implicit_val_and_grad,
        "in_eager_mode": tf.executing_eagerly,
        "list_devices": list_devices,
        "metrics": part("eager.metrics", {"Accuracy": Accuracy, "Mean": Mean}),
        "py_func": tf.py_function,
        "run_all_tests_in_graph_and_eager_modes": tests.run_all_in_graph_and_eager_modes,
        "run_test_in_graph_and_eager_modes": tests.run_in_graph_and_eager_modes,
        "value_and_gradients_function": backprop.val_and_grad_function,
        **pick(
            _tf_internals.context,
            "ASYNC DEVICE_PLACEMENT_EXPLICIT DEVICE_PLACEMENT_SILENT DEVICE_PLACEMENT_WARN SYNC "
            "async_clear_error async_wait execution_mode num_gpus set_execution_mode",
        ),
        **pick(
            tf.compat.v1,
            "GradientTape TensorSpec custom_gradient enable_eager_execution executing_eagerly "
            "function make_template",
        ),
    }
    return part("eager", members, folders={"tfe": ""})
