"""`tf.function` and AutoGraph."""

import copy
import os
import sys
import types
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias, TypeVar

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import tracing_compilation
from tensorflow.python.ops import ref_variable

from . import tf_graphs

Function = TypeVar("Function", bound=Callable[..., Any])
TracedFunction: TypeAlias = tf.types.experimental.PolymorphicFunction
SourceLine: TypeAlias = tuple[str, int]

_PACKAGE = __name__.partition(".")[0]
_PACKAGE_FOLDER = os.path.dirname(sys.modules[_PACKAGE].__file__ or "") + os.sep
_TENSORFLOW_FOLDER = os.path.dirname(tf.__file__) + os.sep
_MOST_KEYS = 16  # For each function. Traces under older keys are dropped.
_CREATOR_PRIORITY = 51  # It runs last but for that of `tf.function`, which has 50.
_autograph = tf.__internal__.autograph

autograph_status = _autograph.control_status_ctx


def hidden_from_autograph(function: Function) -> Function:
    """Has AutoGraph call `function` as it is, but stay on, which `do_not_convert` does not."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def autographed(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's `function`, converted if the code that called the library is being converted."""
    if tf.executing_eagerly():
        return function
    status = autograph_status()
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if status.status.name != "ENABLED" or package == _PACKAGE:
        return function
    # AutoGraph remembers a decorated method as one to leave alone, unless it is asked outright.
    outright = isinstance(function, types.MethodType)
    return _autograph.tf_convert(function, status, user_requested=outright)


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


def users_lines(most: int) -> tuple[SourceLine, ...]:
    """The lines of the user's code that led to this constructor, from the inside out.

    They end where the library called that code, and are the same with and without AutoGraph.
    """
    lines: list[SourceLine] = []
    generated: SourceLine | None = None
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and len(lines) < most:
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if file.startswith(_PACKAGE_FOLDER):
            if lines:
                break
        elif "__autograph_generated_file" in file:
            generated = generated or (file, frame.f_lineno)
        elif file.startswith(_TENSORFLOW_FOLDER):
            converted = frame.f_locals.get("converted_f") if generated else None
            if origin := getattr(converted, "ag_source_map", {}).get(generated):
                lines.append((origin.loc.filename, origin.loc.lineno))
                generated = None
        elif lines or function != "__init__":
            lines.append((file, frame.f_lineno))
        frame = frame.f_back
    return tuple(lines)


def python_function(function: TracedFunction) -> Callable[..., Any]:
    """What a `tf.function` runs. For a decorated method, that is an ordinary bound method."""
    method: Any = getattr(function, "__wrapped__", None)
    if type(getattr(method, "__self__", None)).__name__ == "TfMethodTarget":
        return types.MethodType(method.__func__, method.__self__.target)
    return function.python_function


def untraced_like(function: TracedFunction, body: Callable[..., Any]) -> TracedFunction:
    """A new `tf.function` of `body`, with the options of `function`."""
    return function._clone(body)


def function_being_traced(graph: tf.Graph) -> object:
    """An object that stands for the `tf.function` whose trace is `graph`, and lives as long."""
    for frame in tf_graphs.frames_of("_create_concrete_function", "tracing_compilation.py"):
        if frame.f_locals["func_graph"] is graph:
            return frame.f_locals["tracing_options"].lock
    return None


def given_at_each_call(graph: tf.Graph, value: Callable[[], tf.Tensor], size: int) -> tf.Tensor:
    """An input of a function's `graph`, which `value` gives anew at each call of it."""
    spec = tf.TensorSpec([size], tf.int32)
    with tf_graphs.Place(graph).revisited():
        given = graph.capture_call_time_value(value, spec, key=value)
    # TensorFlow would hand the question on to the outermost function, past any loop in between.
    value.output_spec = spec  # type: ignore[attr-defined]
    graph.function_captures.by_ref_external[value] = value
    return given


def traced_whatever_the_rules(function: Function) -> Function:
    """Exempts the `tf.function` of `function`, which calls no module, from `key_traces`."""
    function._has_one_trace = True  # type: ignore[attr-defined]
    return function


def key_traces(key_now: Callable[[], Hashable]) -> Callable[[], None]:
    """Has each `tf.function` keep separate traces for each key but None. Returns how to stop that.

    TensorFlow keys a trace on the arguments alone, and has no public way to add to the key.
    """
    find_or_trace = tracing_compilation._maybe_define_function

    def keyed(args: object, kwargs: object, tracing_options: Any) -> object:
        options, key = tracing_options, key_now()
        is_exempt = hasattr(options.python_function, "_has_one_trace")
        if key is not None and options.function_cache is not None and not is_exempt:
            by_key = vars(options).setdefault("_sestet_variants", {})
            options = by_key[key] = by_key.pop(key, None) or _with_empty_cache(options)
            if len(by_key) > _MOST_KEYS:
                by_key.pop(next(iter(by_key)), None)
        return find_or_trace(args, kwargs, options)

    tracing_compilation._maybe_define_function = keyed
    return lambda: setattr(tracing_compilation, "_maybe_define_function", find_or_trace)


def _with_empty_cache(options: Any) -> Any:
    variant = copy.copy(options)
    del variant._sestet_variants
    variant.function_cache = type(options.function_cache)()
    if options.function_captures is not None:
        variant.function_captures = type(options.function_captures)()
    return variant
