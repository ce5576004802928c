"""`tf.contrib.framework`."""

import functools
import sys
from collections.abc import Iterable

import tensorflow as tf

from ..._core.hints import ShapeLike, TensorLike
from .. import _tf_internals
from ..namespaces import Lazy, Namespace, from_extra, pick
from .parts import part

_v1 = tf.compat.v1
_IN_SLIM = (
    "VariableDeviceChooser add_arg_scope add_model_variable arg_scope arg_scoped_arguments "
    "assert_or_get_global_step assign_from_checkpoint assign_from_checkpoint_fn "
    "assign_from_values assign_from_values_fn current_arg_scope filter_variables "
    "get_local_variables get_model_variables get_trainable_variables get_unique_variable "
    "get_variable_full_name get_variables get_variables_by_name get_variables_by_suffix "
    "get_variables_to_restore global_variable has_arg_scope local_variable model_variable variable"
)


def _with_shape(expected_shape: ShapeLike, tensor: TensorLike) -> tf.Tensor:
    """`tensor`, checked to have a shape, which may itself be a tensor."""
    if not tf.is_tensor(expected_shape):
        return tf.ensure_shape(tensor, list(expected_shape))
    with tf.control_dependencies([_v1.assert_equal(tf.shape(tensor), expected_shape)]):
        return tf.identity(tensor)


def _with_same_shape(expected_tensor: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    """`tensor`, checked to have the shape of another."""
    return _with_shape(tf.shape(expected_tensor), tf.ensure_shape(tensor, expected_tensor.shape))


def _reduce_sum_n(tensors: Iterable[tf.Tensor], name: str | None = None) -> tf.Tensor:
    """The sum of all entries of all tensors."""
    return tf.add_n([tf.reduce_sum(tensor) for tensor in tensors], name)


def _in_slim(name: str) -> object:
    return getattr(from_extra("tf_slim", f"tf.contrib.framework.{name}"), name)


def package() -> Namespace:
    """The package."""
    members = {
        "get_name_scope": lambda: _v1.get_default_graph().get_name_scope(),
        "nest": _tf_internals.nest,
        "reduce_sum_n": _reduce_sum_n,
        "with_same_shape": _with_same_shape,
        "with_shape": _with_shape,
        **pick(_tf_internals.ops, "prepend_name_scope strip_name_scope"),
        **pick(_tf_internals.smart_cond, "smart_case smart_cond smart_constant_value"),
        **pick(_tf_internals.deprecation, "deprecated deprecated_arg_values deprecated_args"),
        **pick(
            _v1,
            "TensorSpec argsort assert_same_float_dtype assert_scalar "
            "convert_to_tensor_or_sparse_tensor is_tensor sort",
        ),
        **pick(
            _v1.train,
            "assert_global_step create_global_step get_global_step get_or_create_global_step "
            "init_from_checkpoint list_variables load_checkpoint load_variable",
        ),
        **_tf_internals.framework_names(),
        **{name: Lazy(functools.partial(_in_slim, name)) for name in _IN_SLIM.split()},
    }
    folders = {"framework": "checkpoint_utils tensor_util", "ops": "ops variables"}
    framework = part("framework", members, folders=folders)
    # The attribute `arg_scope` of the folder is the function. Only an import finds the file.
    file = f"{framework.python.ops.__name__}.arg_scope"
    sys.modules[file] = Namespace(file, {}, functools.partial(getattr, framework))
    return framework
