"""Everything that only old programs need from outside TensorFlow's stable API."""

import contextlib
import functools
import importlib
import importlib.util
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import tensorflow as tf
from tensorflow.python import pywrap_tensorflow, trackable
from tensorflow.python.checkpoint import checkpoint
from tensorflow.python.data.util import nest as data_nest
from tensorflow.python.eager import backprop, context, function
from tensorflow.python.framework import (
    graph_util,
    indexed_slices,
    ops,
    smart_cond,
    tensor_shape,
    tensor_spec,
)
from tensorflow.python.layers import normalization
from tensorflow.python.ops import (
    array_ops,
    confusion_matrix,
    control_flow_ops,
    data_flow_ops,
    init_ops,
    lookup_ops,
    nn,
    nn_ops,
    random_ops,
    ref_variable,
    resource_variable_ops,
    rnn_cell_impl,
    summary_ops_v2,
    variable_scope,
    variables,
)
from tensorflow.python.ops.distributions import kullback_leibler
from tensorflow.python.trackable import autotrackable
from tensorflow.python.util import deprecation, nest, tf_export

from .namespaces import Lazy, Namespace, from_extra, gone, pick, placeholder

__all__ = [
    "backprop",
    "context",
    "deprecation",
    "kullback_leibler",
    "lookup_ops",
    "nest",
    "nn_ops",
    "ops",
    "pywrap_tensorflow",
    "rnn_cell_impl",
    "smart_cond",
    "summary_ops_v2",
]

EagerVariableStore = variable_scope.EagerVariableStore
LazyTensor = variable_scope._LazyEvalTensor
StagingArea = data_flow_ops.StagingArea

# Files and folders of `tensorflow.python` that have moved, and where they are today.
MOVED_FILES = {
    "tensorflow.python.estimator": "tensorflow_estimator.python.estimator",
    "tensorflow.python.training.training_ops": "tensorflow.python.ops.gen_training_ops",
    "tensorflow.python.training.tracking": "tensorflow.python.trackable",
}
_TPU_EMBEDDINGS = "TPU embeddings are gone from TensorFlow 1's API. Use tf.nn.embedding_lookup."


def graph_outside_functions() -> tf.Graph:
    """The default graph as it is outside all traced functions, even when running eagerly."""
    graph = ops.get_default_graph()
    while graph.building_function:
        graph = graph.outer_graph
    return graph


def test_decorators() -> types.ModuleType:
    """The module with the decorators that run a test both in a graph and eagerly."""
    return importlib.import_module("tensorflow.python.framework.test_util")


def decorate(
    target: Callable[..., object], wrapper: Callable[..., object]
) -> Callable[..., object]:
    """`wrapper`, with the name and arguments of `target`, in a way that `tf.function` sees."""
    return tf.__internal__.decorator.make_decorator(target, wrapper)


def framework_names() -> dict[str, object]:
    """Members of `tf.contrib.framework` that TensorFlow still has, in private."""
    orthogonal = ["delta_orthogonal", "orthogonal_1d", "orthogonal_2d", "orthogonal_3d"]
    return {
        "BoundedTensorSpec": tensor_spec.BoundedTensorSpec,
        "get_graph_from_inputs": ops._get_graph_from_inputs,
        "remove_squeezable_dimensions": confusion_matrix.remove_squeezable_dimensions,
        **pick(init_ops, " ".join(f"convolutional_{name}" for name in orthogonal)),
    }


def session_files() -> dict[str, object]:
    """The files about monitored sessions, by name."""
    names = ("basic_session_run_hooks", "monitored_session", "session_run_hook")
    return {name: importlib.import_module(f"tensorflow.python.training.{name}") for name in names}


def unify_tensor_class() -> type:
    """Returns a class that is the exact type of graph tensors, and has eager ones as instances."""
    base, symbolic = tf.Tensor, ops.SymbolicTensor
    new_tensor = symbolic.__mro__[1].__new__
    plain_metaclass: Any = type(symbolic)

    class OfAnyTensor(plain_metaclass):
        def __instancecheck__(cls, instance: object) -> bool:
            return (
                isinstance(instance, base) if cls is tensor else super().__instancecheck__(instance)
            )

        def __subclasscheck__(cls, subclass: type) -> bool:
            return (
                issubclass(subclass, base) if cls is tensor else super().__subclasscheck__(subclass)
            )

    tensor = OfAnyTensor("Tensor", (symbolic,), {"__module__": ops.__name__})

    def new(
        cls: type, op: tf.Operation, value_index: int, dtype: object, unique_id: int | None = None
    ) -> tf.Tensor:
        unique_id = ops.uid() if unique_id is None else unique_id
        return new_tensor(tensor, op, value_index, tf.as_dtype(dtype), unique_id)

    symbolic.__new__ = staticmethod(new)
    return tensor


def _initialized_value(variable: tf.Variable) -> tf.Tensor:
    """The variable's value, or its initial value as long as it has none."""
    if tf.executing_eagerly():
        return variable.read_value()
    with tf.init_scope():
        is_set = tf.compat.v1.is_variable_initialized(variable)
        return tf.compat.v1.cond(is_set, variable.read_value, lambda: variable.initial_value)


def _init_run_config(config: Any, tf_config: Mapping[str, object]) -> None:
    """Sets up an Estimator's `RunConfig` that has a strategy, for one machine."""
    if tf_config.get("cluster") or config._experimental_distribute:
        _refuse_coordinator()
    config._distribute_coordinator_mode = None
    config._init_distributed_setting_from_environment_var(tf_config)
    config._maybe_overwrite_session_config_for_distributed_training()


def _refuse_coordinator(*args: object) -> NoReturn:
    gone("An Estimator with a strategy across machines", "Leave train_distribute out.")


def prepare_for_estimator() -> None:
    """Supplies the parts of TensorFlow that tensorflow-estimator imports and that have gone."""
    if not hasattr(tf_export, "ESTIMATOR_API_NAME"):
        tf_export.ESTIMATOR_API_NAME = "estimator"
    for table, suffix in ((tf_export.API_ATTRS, ""), (tf_export.API_ATTRS_V1, "_v1")):
        names = f"_estimator_api_names{suffix}", f"_estimator_api_constants{suffix}"
        table.setdefault("estimator", tf_export._Attributes(*names))
    coordinator = {
        "init_run_config": _init_run_config,
        "should_run_distribute_coordinator": lambda config: False,
    }
    refused = functools.partial(placeholder, refusal=_TPU_EMBEDDINGS)
    for path, members in {
        "distribute.estimator_training": coordinator,
        "tpu.session_support": {},
        "tpu.tpu_embedding": {},
        "tpu.tpu_embedding_gradient": {},
    }.items():
        name = f"tensorflow.python.{path}"
        if importlib.util.find_spec(name) is None:
            sys.modules[name] = Namespace(name, members, None if members else refused)


@contextlib.contextmanager
def without_deprecation_marks() -> Iterator[None]:
    """What is imported inside is not marked as deprecated."""
    plain = deprecation.deprecated
    deprecation.deprecated = lambda *args, **kwargs: lambda function: function
    try:
        yield
    finally:
        deprecation.deprecated = plain


def restore_moved_names(defun: Callable[..., object]) -> None:
    """Puts names back in the files of `tensorflow.python` that programs imported them from."""
    v1 = tf.compat.v1
    in_ops = pick(
        v1,
        "IndexedSlices Tensor convert_to_tensor_or_indexed_slices "
        "register_tensor_conversion_function",
    )
    moved: dict[types.ModuleType, Mapping[str, object]] = {
        array_ops: pick(v1, "stack unstack"),
        control_flow_ops: pick(v1, "Assert case cond switch_case while_loop"),
        data_nest: {"is_sequence": data_nest.is_nested},
        function: {"defun": defun},
        graph_util: pick(v1.graph_util, "convert_variables_to_constants"),
        nest: {"is_sequence": nest.is_nested},
        nn: pick(v1.nn, "bidirectional_dynamic_rnn dynamic_rnn raw_rnn static_rnn"),
        ops: {"IndexedSlicesValue": indexed_slices.IndexedSlicesValue, **in_ops},
        pywrap_tensorflow: pick(v1.train, "NewCheckpointReader"),
        random_ops: pick(v1, "random_crop"),
        tensor_shape: {
            "scalar": lambda: tf.TensorShape([]),
            "vector": lambda length: tf.TensorShape([length]),
            "matrix": lambda rows, cols: tf.TensorShape([rows, cols]),
        },
        trackable: {"tracking": autotrackable, "util": checkpoint},
        variable_scope: {
            **pick(v1, "disable_resource_variables enable_resource_variables"),
            **pick(v1, "resource_variables_enabled"),
            "variable": v1.Variable,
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

    variables.Variable.initialized_value = _initialized_value
    v1.Variable.register(resource_variable_ops.BaseResourceVariable)  # It was a subclass.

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
