"""Every place where the library reads stack frames.

Each function's docstring gives the promise that needs it, and docs/architecture.md lists them. A
frame is recognised by its code object, which `required.code_of` looks up and checks. So a function
or local variable that TensorFlow has renamed is an error, and never counts as "not running".
"""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from types import CellType, CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from . import required

SourceLine: TypeAlias = tuple[str, int]

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_TENSORFLOW_FOLDER = os.path.dirname(tf.__file__) + os.sep
_TF = "tensorflow.python."


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _calls_of(path: str, *variables: str, top: FrameType | None = None) -> Iterator[FrameType]:
    """The running calls of a function that must have these local variables, innermost first."""
    code = required.code_of(path, *variables)
    frame: FrameType | None = top or sys._getframe(1)
    while frame is not None:
        if frame.f_code is code:
            yield frame
        frame = frame.f_back


def _is_in_library(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE_FOLDER)


def is_from_keras(value: object) -> bool:
    """Whether the class of `value` derives from one of Keras 2 or 3."""
    return any(cls.__module__.startswith(("keras.", "tf_keras.")) for cls in type(value).__mro__)


def _first_argument(frame: FrameType) -> object:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None


def users_lines(most: int) -> tuple[SourceLine, ...]:
    """The lines of the user's code that led to this constructor, innermost first.

    They end where the library called that code, and are the same with and without AutoGraph.

    Promise: an error says where its module was constructed, and a child that `_build` constructs
    in every call finds its own variables, even if an earlier sibling is only constructed once.
    """
    generated_prefix = required.in_use("__autograph_generated_file")
    converted_call = required.code_of(_TF + "autograph.impl.api:converted_call", "converted_f")
    lines: list[SourceLine] = []
    generated: SourceLine | None = None
    for frame in _outwards(sys._getframe(1)):
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if len(lines) == most or (lines and _is_in_library(frame)):
            break
        is_users = not file.startswith((_PACKAGE_FOLDER, _TENSORFLOW_FOLDER))
        if generated_prefix in file:
            generated = generated or (file, frame.f_lineno)
        elif generated and frame.f_code is converted_call:
            converted = frame.f_locals.get("converted_f")
            if origin := required.attribute(converted, "ag_source_map", {}).get(generated):
                lines.append((origin.loc.filename, origin.loc.lineno))
                generated = None
        elif is_users and (lines or function != "__init__"):
            lines.append((file, frame.f_lineno))
    return tuple(lines)


def is_being_constructed(module: object) -> bool:
    """Whether an `__init__` of `module` is running.

    Promise: `add_variable` works in any method. In the constructor it leaves the module
    unconnected, and in another method it connects it, so that `variables` can be asked for.
    """
    constructors = (x for x in _outwards(sys._getframe(1)) if x.f_code.co_name == "__init__")
    return any(_first_argument(frame) is module for frame in constructors)


def function_being_traced(graph: tf.Graph) -> object:
    """An object that identifies the `tf.function` whose trace is `graph`, and lives as long.

    Promise: a `tf.function` inside `_build` may construct children, and all its traces share them.
    """
    path = _TF + "eager.polymorphic_function.tracing_compilation:_create_concrete_function"
    for frame in _calls_of(path, "func_graph", "tracing_options"):
        if frame.f_locals["func_graph"] is graph:
            return frame.f_locals["tracing_options"].lock
    return None


def vectorized_map_indices() -> tuple[tf.Operation, ...]:
    """The op that gives the example's index in each running `tf.vectorized_map`, outermost first.

    Promise: under `tf.vectorized_map` each example gets its own seeded draws, state is refused,
    and `remat`, `clip_gradient` and the unrolls give the right gradients.
    """
    path = _TF + "ops.parallel_for.control_flow_ops:_pfor_impl"
    maps = [frame.f_locals for frame in _calls_of(path, "loop_var", "loop_fn_outputs")]
    # A map that has its outputs has left the user's function, and is being vectorized.
    return tuple(each["loop_var"].op for each in reversed(maps) if "loop_fn_outputs" not in each)


def parallel_iterations() -> list[int]:
    """That argument of each `tf.while_loop` of TensorFlow 2 whose body is being traced.

    Promise: in a graph, `set_state` is refused in a loop whose steps would race to write.
    """
    loops = _calls_of(_TF + "ops.while_v2:while_loop", "parallel_iterations")
    return [frame.f_locals["parallel_iterations"] for frame in loops]


def has_started_this_replica(thread: int) -> bool:
    """Whether this thread is a replica of a `strategy.run` in which `thread` is waiting.

    Promise: a block such as `use_getter` or `use_seed` around `strategy.run` holds in its replicas.
    """
    top = sys._current_frames().get(thread)
    if top is None:
        return False
    runs = _calls_of(_TF + "distribute.mirrored_run:_call_for_each_replica", "threads", top=top)
    return any(threading.current_thread() in run.f_locals.get("threads", ()) for run in runs)


def is_in_get_variable() -> bool:
    """Whether TensorFlow's `get_variable` is creating a variable.

    Promise: outside graph mode, a variable that would silently be made anew in each call, because
    its scope was opened outside all modules, is refused.
    """
    return any(_calls_of(_TF + "ops.variable_scope:_VariableStore._get_single_variable"))


class OpenedScope(NamedTuple):
    """A `variable_scope` block that is being entered, and the arguments that it was given."""

    scope: tf.compat.v1.VariableScope
    reuse: Any
    getter: Callable[..., Any] | None
    outer: tf.compat.v1.VariableScope  # The scope that it inherits from.


def code_that_opens_scopes() -> tuple[CodeType, CodeType]:
    """That of the method which counts a variable scope, and that of its caller."""
    module = _TF + "ops.variable_scope:"
    return (
        required.code_of(module + "_VariableScopeStore.open_variable_scope"),
        required.code_of(
            module + "_pure_variable_scope.__enter__", "self", "variable_scope_object"
        ),
    )


def scope_being_opened() -> OpenedScope | None:
    """For the `__setitem__` of the scope counters: the block that is being counted, if any.

    Promise: a `variable_scope` inside `_build` does in every mode what it does in a graph.
    """
    counting, enter = code_that_opens_scopes()
    if sys._getframe(2).f_code is not counting:
        return None
    entering = sys._getframe(3)
    if entering.f_code is not enter:
        raise required.missing("the call of open_variable_scope in _pure_variable_scope.__enter__")
    names = entering.f_locals
    block = names["self"]
    is_new = isinstance(block._name_or_scope, str)
    scope = names["variable_scope_object"] if is_new else block._cached_variable_scope_object
    outer = block._old if is_new else block._name_or_scope
    return OpenedScope(scope, block._reuse, block._custom_getter, outer)


def variables_of_running_functions() -> list[tf.Variable]:
    """The trainable variables of the concrete functions that are being called.

    Promise: `remat` gives gradients to the variables of a `tf.function` inside it. While the tapes
    are stopped, TensorFlow does not report those.
    """
    path = _TF + "eager.polymorphic_function.concrete_function:ConcreteFunction._call_flat"
    functions = [frame.f_locals["self"] for frame in _calls_of(path, "self")]
    return [variable for function in functions for variable in function.trainable_variables]


class RecomputeGrad(NamedTuple):
    """A `tf.recompute_grad` that is in its first pass."""

    function: CellType  # Holds the user's function, which the second pass will call again.
    kwargs: dict[str, Any]  # Both passes call it with this same dict.
    variable_scope: tf.compat.v1.VariableScope


def running_recompute_grads() -> Iterator[RecomputeGrad]:
    """The calls of `tf.recompute_grad` that are in their first pass, innermost first.

    Promise: a bare `tf.recompute_grad` finds the right children, getters and seeds.
    """
    path = _TF + "ops.custom_gradient:recompute_grad.<locals>.inner"
    for frame in _calls_of(path, "f", "kwargs", "current_var_scope"):
        # A frame does not refer to its function, but the caller has it as an argument.
        inner: Any = frame.f_back and _first_argument(frame.f_back)
        if getattr(inner, "__code__", None) is not frame.f_code:
            raise required.missing(f"the caller of {path}")
        names = frame.f_locals
        if "current_var_scope" in names:
            cell = inner.__closure__[frame.f_code.co_freevars.index("f")]
            yield RecomputeGrad(cell, names["kwargs"], names["current_var_scope"])


def keras_object_that_draws() -> object:
    """For a replaced random op: the innermost Keras object whose `__call__` led to it, or None.

    The search ends where the library called that code.

    Promise: under `transform`, an unseeded Keras initializer or layer follows the given seed.
    """
    callers = itertools.dropwhile(_is_in_library, _outwards(sys._getframe(1)))
    for frame in itertools.takewhile(lambda each: not _is_in_library(each), callers):
        if frame.f_code.co_name == "__call__" and is_from_keras(caller := _first_argument(frame)):
            return caller
    return None


def clone_model_cache() -> dict[Hashable, Any] | None:
    """A dict that lasts as long as the running `keras.models.clone_model`, if there is one.

    Promise: layers that share a module still share one in the clone.
    """
    path = "keras.src.models.cloning:_wrap_clone_function.<locals>.wrapped_clone_function"
    return next((frame.f_locals["cache"] for frame in _calls_of(path, "cache")), None)


def is_keras_checking_a_name() -> bool:
    """For the `__contains__` of a name: whether the constructor of a Keras variable is asking.

    Promise: Keras's optimizers take `module.trainable_variables`, `Adafactor` included.
    """
    asker = sys._getframe(2)
    if not asker.f_globals.get("__name__", "").startswith("keras."):
        return False
    constructor = required.lookup("keras.src.backend.common:KerasVariable").__init__
    return asker.f_code is constructor.__code__
