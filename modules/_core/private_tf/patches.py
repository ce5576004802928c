"""Every place where the library replaces a function of TensorFlow.

Each function's docstring gives the promise that needs it, and docs/architecture.md lists them. All
use `_Patch`, which puts a wrapper in place for as long as something has the patch open.
"""

import contextlib
import copy
import functools
import operator
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import tracing_compilation
from tensorflow.python.ops import gen_random_ops, gen_stateless_random_ops_v2
from tensorflow.python.training.saving import saveable_object_util

from ..hints import Argument
from . import frames, required

_lock = threading.RLock()  # Reentrant, since the garbage collector may close a patch at any time.


class _Wrapper:
    """Stands in for `original`. Once its patch is closed, it only passes calls on."""

    autograph_info__ = None  # AutoGraph calls it as it is.

    def __init__(self, patch: "_Patch", original: Callable[..., Any], is_inherited: bool) -> None:
        self.patch, self.__wrapped__, self.is_inherited = patch, original, is_inherited
        self.is_active = True

    def __call__(self, /, *args: Argument, **kwargs: Argument) -> Any:
        if self.is_active:
            return self.patch.replacement(self.__wrapped__, *args, **kwargs)
        self.patch.remove_inactive_wrappers()  # Another tool may have put this one back.
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self.__wrapped__], 0)  # A pickle gets the original.


class _Patch:
    """Sends the calls of `owner.name` to `replacement(original, ...)` while it is open.

    It may be opened several times, in any threads, and has one wrapper for all of them. If another
    tool has wrapped that by the time of the last `close`, the tool's wrapper stays in place. Ours
    is then inactive for good, and goes at its first call after the tool has removed its own.
    """

    def __init__(self, owner: object, name: str, replacement: Callable[..., Any]) -> None:
        self._owner, self._name, self.replacement = owner, name, replacement
        self._times_open = 0
        self._wrapper: _Wrapper | None = None

    def open(self) -> None:
        with _lock:
            if not hasattr(self._owner, self._name):
                owner = getattr(self._owner, "__name__", type(self._owner).__name__)
                raise required.missing(f"{owner}.{self._name}")
            self._times_open += 1
            if self._times_open == 1:
                original = getattr(self._owner, self._name)
                # A method that comes from the class is bound anew each time. `vars` would tell too,
                # but a graph does not support it.
                is_inherited = original is not getattr(self._owner, self._name)
                self._wrapper = _Wrapper(self, original, is_inherited)
                setattr(self._owner, self._name, self._wrapper)

    def close(self) -> None:
        with _lock:
            self._times_open -= 1
            if self._times_open == 0 and self._wrapper is not None:
                self._wrapper.is_active, self._wrapper = False, None
                self.remove_inactive_wrappers()

    def remove_inactive_wrappers(self) -> None:
        with _lock:
            while type(top := getattr(self._owner, self._name)) is _Wrapper and not top.is_active:
                if top.is_inherited:
                    delattr(self._owner, self._name)
                else:
                    setattr(self._owner, self._name, top.__wrapped__)


@contextlib.contextmanager
def _opened(*patches: _Patch) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for patch in patches:
            patch.open()
            stack.callback(patch.close)
        yield


# Traces

_MOST_KEYS = 16  # For each function. The traces under older keys are dropped.


def key_traces(key_now: Callable[[], Hashable]) -> Callable[[], None]:
    """Has each `tf.function` keep separate traces for each key but None. Returns how to stop that.

    Promise: a block such as `use_getter` holds inside a `tf.function` that was traced without it.
    TensorFlow keys a trace on the arguments alone, and has no public way to add to the key.
    """

    def keyed(
        find_or_trace: Callable[..., object], args: object, kwargs: object, tracing_options: Any
    ) -> object:
        options, key = tracing_options, key_now()
        is_exempt = hasattr(options.python_function, "_has_one_trace")
        if key is not None and options.function_cache is not None and not is_exempt:
            # `get_concrete_function` makes new options each time, but with the same captures.
            holder = options if options.function_captures is None else options.function_captures
            by_key = vars(holder).setdefault("_sestet_variants", {})
            kept = by_key[key] = by_key.pop(key, None) or _empty_cache_like(options)
            options = copy.copy(options)
            options.function_cache, options.function_captures = kept
            if len(by_key) > _MOST_KEYS:
                by_key.pop(next(iter(by_key)), None)
        return find_or_trace(args, kwargs, options)

    patch = _Patch(tracing_compilation, "_maybe_define_function", keyed)
    patch.open()
    return patch.close


def _empty_cache_like(options: Any) -> tuple[object, object]:
    """A new cache of traces, and the captures that go with it."""
    return type(options.function_cache)(), type(options.function_captures)()


# Random ops

# For each op, the method of the `Sampler` that answers it.
_STATEFUL = {
    "random_uniform": "uniform",
    "random_standard_normal": "normal",
    "truncated_normal": "truncated_normal",
    "random_uniform_int": "integers",
    "multinomial": "categorical",
    "random_shuffle": "shuffle",
}
_STATELESS = {
    "stateless_random_uniform_v2": "uniform",
    "stateless_random_normal_v2": "normal",
    "stateless_truncated_normal_v2": "truncated_normal",
}


class Sampler(Protocol):
    """Has a method for each value of `_STATEFUL`, which takes that op's arguments but no seeds."""

    def replaces_seed_of(self, caller: object) -> bool:
        """Whether a stateless op that a method of `caller` runs is to be answered too."""


class _Thread(threading.local):
    sampler: Sampler | None = None


_thread = _Thread()


def _stateful(method: str, op: Callable[..., Any], /, *args: Argument, **kwargs: Argument) -> Any:
    if _thread.sampler is None:
        return op(*args, **kwargs)
    options = {key: each for key, each in kwargs.items() if key not in ("seed", "seed2", "name")}
    return getattr(_thread.sampler, method)(*args, **options)


def _stateless(
    method: str, op: Callable[..., Any], /, shape: Argument, *args: Argument, **kwargs: Argument
) -> Any:
    sampler = _thread.sampler
    if sampler is None or not sampler.replaces_seed_of(frames.keras_object_that_draws()):
        return op(shape, *args, **kwargs)
    return getattr(sampler, method)(shape, kwargs["dtype"])


_RANDOM_OPS = [
    _Patch(module, name, functools.partial(answer, method))
    for module, methods, answer in [
        (gen_random_ops, _STATEFUL, _stateful),
        (gen_stateless_random_ops_v2, _STATELESS, _stateless),
    ]
    for name, method in methods.items()
]


@contextlib.contextmanager
def random_ops_answered_by(sampler: Sampler) -> Iterator[None]:
    """Sends the random ops of this thread to `sampler`, for a block.

    Promise: under `transform`, initializers and `tf.random.normal` and the like follow the given
    seed, although they take none.
    """
    with _opened(*_RANDOM_OPS):
        before, _thread.sampler = _thread.sampler, sampler
        try:
            yield
        finally:
            _thread.sampler = before


# Gradients


def redirecting_captures(
    graph: tf.Graph, substitutes: dict[int, tf.Tensor]
) -> contextlib.AbstractContextManager[None]:
    """For a block, has one function graph capture a substitute for each tensor with these ids.

    Promise: `remat` works inside the loops and branches of a `tf.function`.
    """

    def redirected(
        capture: Callable[..., tf.Tensor], tensor: tf.Tensor, *args: object, **kwargs: object
    ) -> tf.Tensor:
        return capture(substitutes.get(id(tensor), tensor), *args, **kwargs)

    return _opened(_Patch(graph, "capture", redirected))


_SECOND_PASS = "sestet_second_pass"  # The keyword under which a `_SecondPass` travels.


class _SecondPass:
    """Keeps the function of a `tf.recompute_grad` wrapped while a second pass may still come."""

    def __init__(self, function: types.CellType, context: Callable[[], Any]) -> None:
        self.context, current = context, function.cell_contents
        is_wrapped = type(current) is _Wrapper and current.patch.replacement is _run_pass
        self._patch = current.patch if is_wrapped else _Patch(function, "cell_contents", _run_pass)
        self._patch.open()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # At exit, this file's globals may be gone already.
            self._patch.close()


def _run_pass(function: Callable[..., Any], /, *args: object, **kwargs: Any) -> object:
    second_pass = kwargs.pop(_SECOND_PASS, None)
    with contextlib.nullcontext() if second_pass is None else second_pass.context():
        return function(*args, **kwargs)


def join_recompute_grads(context_for: Callable[[Any], Callable[[], Any]]) -> None:
    """Has each running `tf.recompute_grad` make its second pass inside a context manager.

    `context_for` gets the variable scope of the first pass, and returns what makes that manager.
    What is wrapped is the user's function, in the closure of that one `tf.recompute_grad`, until
    the tape or graph that recorded the first pass is gone.

    Promise: a bare `tf.recompute_grad` finds the right children, getters and seeds.
    """
    for function, kwargs, variable_scope in frames.running_recompute_grads():
        if _SECOND_PASS not in kwargs:
            kwargs[_SECOND_PASS] = _SecondPass(function, context_for(variable_scope))


# Checkpoints


def report_restore(variable: tf.Variable, report: Callable[..., Any]) -> Callable[[], None]:
    """Has a checkpoint assign to one variable through `report`. Returns how to stop that.

    `report` gets a function that makes the assignment, and returns what that returns.

    Promise: an average or mask that a checkpoint lacks starts again from the restored weight.
    """

    def restore(assign: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        return report(lambda: assign(*args, **kwargs))

    def gather_saveables(gather: Callable[[], dict[str, Any]]) -> dict[str, Callable[..., Any]]:
        ((key, make),) = gather().items()

        def make_reporting(name: str = variable.name) -> Any:
            (saveable,) = saveable_object_util.saveable_objects_for_op(make(name=name), name)
            saveable.restore = functools.partial(restore, saveable.restore)
            return saveable

        return {key: make_reporting}

    if saveable_object_util.trackable_has_serialize_to_tensor(variable):
        patch = _Patch(variable, "_restore_from_tensors", restore)
    else:  # A distributed variable.
        patch = _Patch(variable, "_gather_saveables_for_checkpoint", gather_saveables)
    patch.open()
    return patch.close
