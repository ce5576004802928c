"""`tf.function` and AutoGraph."""

import copy
import types
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias, TypeVar

import tensorflow as tf
from tensorflow.python.ops import ref_variable

from . import required, tf_graphs

Function = TypeVar("Function", bound=Callable[..., Any])
TracedFunction: TypeAlias = tf.types.experimental.PolymorphicFunction

_PACKAGE = __name__.partition(".")[0]
_CREATOR_PRIORITY = 51  # Creators run from high to low, and that of `tf.function` has 50.
_METHOD_TARGET = "tensorflow.python.eager.polymorphic_function.tf_method_target:TfMethodTarget"
_autograph = tf.__internal__.autograph

autograph_status = _autograph.control_status_ctx


def hidden_from_autograph(function: Function) -> Function:
    """Keeps AutoGraph from converting `function`. Unlike `do_not_convert`, it leaves it on."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def autographed(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's `function`, converted if the code that called the library is being converted."""
    if tf.executing_eagerly():
        return function
    required.in_use("autograph_info__")
    status = autograph_status()
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if status.status.name != "ENABLED" or package == _PACKAGE:
        return function
    # AutoGraph caches a decorated method as "do not convert". `user_requested` skips that cache.
    is_method = isinstance(function, types.MethodType)
    return _autograph.tf_convert(function, status, user_requested=is_method)


def with_autograph_on(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, converted even if the caller has turned AutoGraph off."""
    status = copy.copy(autograph_status())
    status.status = type(status.status).ENABLED
    return _autograph.tf_convert(function, status)


def without_second_trace() -> AbstractContextManager[None]:
    """Hides new variables from the `tf.function` being traced, which would trace again for them."""

    def create(next_creator: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
        if tf.inside_function() and not tf.executing_eagerly():
            return next_creator(**kwargs)  # Only `tf.function` can lift this one out of the trace.
        return ref_variable.default_variable_creator(None, **{**kwargs, "use_resource": True})

    return tf_graphs.default_graph()._variable_creator_scope(create, _CREATOR_PRIORITY)


def python_function(function: TracedFunction) -> Callable[..., Any]:
    """What a `tf.function` runs. For a decorated method, that is an ordinary bound method."""
    method: Any = getattr(function, "__wrapped__", None)
    if isinstance(getattr(method, "__self__", None), required.lookup(_METHOD_TARGET)):
        return types.MethodType(method.__func__, method.__self__.target)
    return function.python_function


def untraced_like(function: TracedFunction, body: Callable[..., Any]) -> TracedFunction:
    """A new `tf.function` of `body`, with the options of `function`."""
    return function._clone(body)


def given_at_each_call(graph: tf.Graph, value: Callable[[], tf.Tensor], size: int) -> tf.Tensor:
    """A hidden input of a function's `graph`. Each call of the function gets it from `value`."""
    spec = tf.TensorSpec([size], tf.int32)
    with tf_graphs.Place(graph).revisited():
        given = graph.capture_call_time_value(value, spec, key=value)
    # By default TensorFlow calls `value` in the outermost function, outside any loop in between.
    value.output_spec = spec  # type: ignore[attr-defined]
    graph.function_captures.by_ref_external[value] = value
    return given


def traced_whatever_the_rules(function: Function) -> Function:
    """Exempts the `tf.function` of `function`, which calls no module, from `patches.key_traces`."""
    function._has_one_trace = True  # type: ignore[attr-defined]
    return function
