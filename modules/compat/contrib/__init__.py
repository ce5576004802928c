"""The parts of `tf.contrib` that Sonnet 1 programs use, and advice about the rest."""

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import tensorflow as tf

from ..._core.hints import Argument
from ...layers.spatial import resampler
from .. import _tf_internals
from ..namespaces import Lazy, Namespace, from_extra, gone, pick
from . import distributions, layers, rnn

_ADVICE = {
    "autograph": "Use tf.autograph.",
    "checkpoint": "Use tf.train.Checkpoint.",
    "cluster_resolver": "Use tf.distribute.cluster_resolver.",
    "cudnn_rnn": "Use snt.LSTM or snt.GRU with tf.nn.dynamic_rnn.",
    "data": "Use the methods of tf.data.Dataset, or tf.data.experimental.",
    "distribute": "Use tf.distribute.",
    "distributions": "Use tensorflow_probability.",
    "eager": "Use tf.GradientTape, tf.function and tf.train.Checkpoint.",
    "estimator": "Train with tf.train.MonitoredTrainingSession.",
    "framework": "Look for it in tf, tf.train and tf.nest.",
    "graph_editor": "Use a custom getter, or tf.import_graph_def with an input_map.",
    "image": "Use tf.image, or snt.AffineGridWarper with tf.contrib.resampler.",
    "keras": "Use tf.keras.",
    "layers": "Use Sonnet's modules, tf.layers or tf.feature_column.",
    "learn": "Train with tf.train.MonitoredTrainingSession; tf.keras.datasets has the data sets.",
    "legacy_seq2seq": "Unroll the decoder with tf.nn.static_rnn.",
    "lookup": "Use tf.lookup.",
    "losses": "Use tf.losses.",
    "metrics": "Use tf.metrics.",
    "nn": "Use tf.nn.",
    "opt": "Use an optimizer of tf.train.",
    "rnn": "Use one of Sonnet's cores, such as snt.LSTM(use_layer_norm=True) or snt.Conv2DLSTM.",
    "seq2seq": "Unroll the decoder with tf.nn.dynamic_rnn or tf.nn.raw_rnn.",
    "signal": "Use tf.signal.",
    "stateless": "Use tf.random.stateless_normal and its kin.",
    "summary": "Use tf.summary, or tf.compat.v2.summary.",
    "tpu": "Use tf.tpu or tf.distribute.TPUStrategy.",
    "training": "Use tf.train, and types.SimpleNamespace in place of HParams.",
}
_OTHER_ADVICE = "Use its successor in tf.compat.v1, or copy what you need into your program."
_FRAMEWORK_IN_SLIM = (
    "add_arg_scope add_model_variable arg_scope assign_from_checkpoint assign_from_checkpoint_fn "
    "assign_from_values assign_from_values_fn current_arg_scope filter_variables "
    "get_local_variables get_model_variables get_trainable_variables get_unique_variable "
    "get_variables get_variables_by_name get_variables_by_suffix get_variables_to_restore "
    "has_arg_scope local_variable model_variable variable"
)


def defun(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[tf.TensorSpec] | None = None,
    autograph: bool = True,
    experimental_autograph_options: Argument = None,
    experimental_relax_shapes: bool = False,
) -> Callable[..., Any]:
    """`tf.function` under its former name and arguments."""
    return tf.function(
        func,
        input_signature=input_signature,
        autograph=autograph,
        experimental_autograph_options=experimental_autograph_options,
        reduce_retracing=experimental_relax_shapes,
    )


def _refuse(path: str) -> NoReturn:
    gone(f"tf.contrib.{path}", _ADVICE.get(path.partition(".")[0], _OTHER_ADVICE))


def _part(
    name: str, members: Mapping[str, object], rest: Callable[[str], types.ModuleType] | None = None
) -> Namespace:
    """`tf.contrib.<name>`. Given a wanted name, `rest` returns the module to look for it in."""

    def find(member: str) -> object:
        source = rest(f"tf.contrib.{name}.{member}") if rest else None
        return getattr(source, member) if hasattr(source, member) else _refuse(f"{name}.{member}")

    return Namespace(f"tensorflow.contrib.{name}", members, find)


def _slim(wanted: str) -> types.ModuleType:
    return from_extra("tf_slim", wanted)


def _framework() -> Namespace:
    def in_slim(name: str) -> object:
        return getattr(_slim(f"tf.contrib.framework.{name}"), name)

    v1 = tf.compat.v1
    members = {
        "nest": _tf_internals.nest,
        "get_name_scope": lambda: v1.get_default_graph().get_name_scope(),
        **pick(_tf_internals.smart_cond, "smart_case smart_cond smart_constant_value"),
        **pick(_tf_internals.deprecation, "deprecated deprecated_arg_values deprecated_args"),
        **pick(v1, "TensorSpec argsort convert_to_tensor_or_sparse_tensor is_tensor sort"),
        **pick(
            v1.train,
            "create_global_step get_global_step get_or_create_global_step init_from_checkpoint "
            "list_variables load_checkpoint load_variable",
        ),
        **{name: Lazy(functools.partial(in_slim, name)) for name in _FRAMEWORK_IN_SLIM.split()},
    }
    return _part("framework", members)


def _eager() -> Namespace:
    tests = _tf_internals.test_decorators()
    members = {
        "Checkpoint": tf.compat.v1.train.Checkpoint,
        "Iterator": iter,
        "Variable": tf.Variable,
        "defun": defun,
        "in_eager_mode": tf.executing_eagerly,
        "py_func": tf.py_function,
        "run_all_tests_in_graph_and_eager_modes": tests.run_all_in_graph_and_eager_modes,
        "run_test_in_graph_and_eager_modes": tests.run_in_graph_and_eager_modes,
        **pick(
            tf.compat.v1,
            "GradientTape TensorSpec custom_gradient enable_eager_execution executing_eagerly "
            "function make_template",
        ),
    }
    return _part("eager", members)


def package() -> Namespace:
    """`tf.contrib`."""
    parts = {
        "data": _part("data", {}, lambda _: tf.compat.v1.data.experimental),
        "distributions": Lazy(
            lambda: _part("distributions", distributions.members(), distributions.probability)
        ),
        "eager": Lazy(_eager),
        "framework": Lazy(_framework),
        "layers": _part("layers", pick(layers, " ".join(layers.__all__)), _slim),
        "resampler": _part("resampler", {"resampler": resampler}),
        "rnn": Lazy(lambda: _part("rnn", rnn.members())),
        "slim": Lazy(lambda: _slim("tf.contrib.slim")),
        "staging": _part("staging", {"StagingArea": _tf_internals.StagingArea}),
    }
    return Namespace("tensorflow.contrib", parts, _refuse)
