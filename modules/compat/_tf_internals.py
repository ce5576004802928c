"""Everything that only old programs need from outside TensorFlow's stable API."""

import importlib
import types
from collections.abc import Callable, Mapping

import tensorflow as tf
from tensorflow.python import pywrap_tensorflow
from tensorflow.python.eager import function
from tensorflow.python.framework import ops, smart_cond, tensor_shape
from tensorflow.python.layers import normalization
from tensorflow.python.ops import (
    array_ops,
    control_flow_ops,
    data_flow_ops,
    nn,
    random_ops,
    ref_variable,
    rnn_cell_impl,
    variables,
)
from tensorflow.python.util import deprecation, nest

from .namespaces import Lazy, Namespace, from_extra, pick

__all__ = ["deprecation", "nest", "pywrap_tensorflow", "rnn_cell_impl", "smart_cond"]

StagingArea = data_flow_ops.StagingArea


def test_decorators() -> types.ModuleType:
    """The module with the decorators that run a test both in a graph and eagerly."""
    return importlib.import_module("tensorflow.python.framework.test_util")


def restore_moved_names(defun: Callable[..., object]) -> None:
    """Puts names back in the files of `tensorflow.python` that programs imported them from."""
    v1 = tf.compat.v1
    moved: dict[types.ModuleType, Mapping[str, object]] = {
        array_ops: pick(v1, "stack unstack"),
        control_flow_ops: pick(v1, "Assert case cond switch_case while_loop"),
        function: {"defun": defun},
        nest: {"is_sequence": nest.is_nested},
        nn: pick(v1.nn, "bidirectional_dynamic_rnn dynamic_rnn raw_rnn static_rnn"),
        ops: pick(
            v1,
            "IndexedSlices Tensor convert_to_tensor_or_indexed_slices "
            "register_tensor_conversion_function",
        ),
        pywrap_tensorflow: pick(v1.train, "NewCheckpointReader"),
        random_ops: pick(v1, "random_crop"),
        tensor_shape: {
            "scalar": lambda: tf.TensorShape([]),
            "vector": lambda length: tf.TensorShape([length]),
            "matrix": lambda rows, cols: tf.TensorShape([rows, cols]),
        },
        variables: {
            "RefVariable": ref_variable.RefVariable,
            "VariableV1": v1.Variable,
            "is_variable_initialized": v1.is_variable_initialized,
        },
    }
    for module, members in moved.items():
        for name in members.keys() - vars(module).keys():
            setattr(module, name, members[name])

    # tf-slim gets its batch norm from TensorFlow's `normalization` module, which looks for it in
    # a place where tf-keras no longer has it.
    def layers() -> types.ModuleType:
        return from_extra("tf_keras.api._v1.keras.__internal__.legacy.layers", "Batch norm")

    normalization.normalization = Namespace(
        normalization.__name__,
        {
            "BatchNormalization": Lazy(lambda: layers().BatchNormalization),
            "batch_normalization": Lazy(lambda: layers().batch_normalization),
        },
    )
