"""Renewing the traces of `tf.function`s whose modules have had their getters changed.

A trace may use a module without running its Python, through an inner function that was traced
before. But it always captures the module's variables. So each variable's handle has a mark, each
trace notes the marks that it was made under, and it is only used while those are the same.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf
from tensorflow.core.function.polymorphism.function_cache import FunctionCache
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

from ... import errors

_MOST_SPARES = 8  # For each function: outdated traces, which switching back makes good again.
_UNMARKED: frozenset[int] = frozenset()

_num_changes = 0


def toggle_mark(variables: Iterable[tf.Variable], mark: int) -> None:
    """Outdates the traces that use these variables, until it is done again with the same mark."""
    global _num_changes
    _check_traces_from_now_on()
    copies = (copy for each in variables for copy in getattr(each, "values", [each]))
    with tf.init_scope():
        handles = {id(x.handle): x.handle for x in copies if hasattr(x, "handle")}
    for handle in handles.values():
        handle._sestet_marks = getattr(handle, "_sestet_marks", _UNMARKED) ^ {mark}
    _num_changes += 1


def _marks(trace: ConcreteFunction) -> dict[int, frozenset[int]]:
    captured = trace.graph.external_captures
    return {id(x): marks for x in captured if (marks := getattr(x, "_sestet_marks", None))}


def _is_current(trace: ConcreteFunction) -> bool:
    fields = vars(trace)
    if fields.get("_sestet_checked") != _num_changes:
        if fields.get("_sestet_marks", {}) != _marks(trace):
            return False
        fields["_sestet_checked"] = _num_changes
    return True


@functools.cache
def _check_traces_from_now_on() -> None:
    construct, call = ConcreteFunction.__init__, ConcreteFunction._call_flat
    look_up, add = FunctionCache.lookup, FunctionCache.add

    def construct_with_marks(trace: ConcreteFunction, *args: object, **kwargs: object) -> None:
        construct(trace, *args, **kwargs)
        trace._sestet_marks = _marks(trace)

    def call_if_current(trace: ConcreteFunction, *args: object, **kwargs: object) -> object:
        if not _is_current(trace):
            raise errors.NotSupportedError(
                f"The concrete function {trace.graph.name!r} was traced before a getter was added "
                "to one of its modules, removed or switched. Call the tf.function that it came "
                "from, or ask that for a concrete function again."
            )
        return call(trace, *args, **kwargs)

    def look_up_current(cache: FunctionCache, function_type: object, context: object = None) -> Any:
        trace = look_up(cache, function_type, context)
        if trace is None or _is_current(trace):
            return trace
        spare = next(filter(_is_current, vars(trace).get("_sestet_spares", ())), None)
        if spare is not None:
            add_keeping_spares(cache, spare, context)
        return spare

    def add_keeping_spares(
        cache: FunctionCache, trace: ConcreteFunction, context: object = None
    ) -> None:
        old = cache._primary.get((context, trace.function_type))
        if isinstance(old, ConcreteFunction) and old is not trace:
            spares = [old, *vars(old).pop("_sestet_spares", ())]
            trace._sestet_spares = [each for each in spares if each is not trace][:_MOST_SPARES]
        add(cache, trace, context)

    ConcreteFunction.__init__ = _in_place_of(construct, construct_with_marks)
    ConcreteFunction._call_flat = _in_place_of(call, call_if_current)
    FunctionCache.lookup = _in_place_of(look_up, look_up_current)
    FunctionCache.add = _in_place_of(add, add_keeping_spares)


def _in_place_of(original: Callable[..., Any], new: Callable[..., Any]) -> Callable[..., Any]:
    new.autograph_info__ = None  # type: ignore[attr-defined]
    return functools.update_wrapper(new, original)
