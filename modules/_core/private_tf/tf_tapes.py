"""Gradient tapes, and watching the ops that a function makes."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import forwardprop_util, record
from tensorflow.python.framework import op_callbacks, ops

from .. import dtensors
from ..hints import Weight
from . import frames, patches, required, tf_graphs

are_stopped = pywrap_tfe.TFE_Py_TapeSetIsStopped
stopped = record.stop_recording
may_record = record.could_possibly_record  # Whether any tape is on in this thread.


@contextlib.contextmanager
def resumed() -> Iterator[None]:
    """Lets the tapes record again, within `stopped`."""
    were_stopped = are_stopped()
    pywrap_tfe.TFE_Py_TapeSetRestartOnThread()
    try:
        yield
    finally:
        if were_stopped:
            pywrap_tfe.TFE_Py_TapeSetStopOnThread()


def is_watched(tensor: tf.Tensor) -> bool:
    """Whether a gradient tape would record an op on `tensor`."""
    return bool(record.should_record_backprop([tensor]))


def miss(results: Sequence[tf.Tensor], sources: Sequence[tf.Variable]) -> bool:
    """Whether a tape that watches `sources` has not recorded how `results` came from them."""
    for variable in sources:
        pywrap_tfe.TFE_Py_TapeVariableAccessed(variable)
    orders = pywrap_tfe.TFE_Py_TapeSetPossibleGradientTypes  # 0 without a tape, 1 with one, else 2.
    return bool(orders([variable.handle for variable in sources]) > orders(list(results)))


def have_tangents(tensors: Sequence[tf.Tensor]) -> bool:
    """Whether forward-mode differentiation is following any of `tensors`."""
    return bool(forwardprop_util.pack_tangents(tensors).tangents)


def on_gradient(outputs: list[tf.Tensor], inputs: list[tf.Tensor], act: Callable[..., Any]) -> None:
    """Has the tapes that watch `inputs` call `act` if a gradient reaches one of `outputs`."""
    record.record_operation_backprop_only("on_gradient", outputs, inputs, act)


def as_seen_here(source: Weight) -> Weight:
    """`source` as the ops made now see it. Inside a function, that is its captured input."""
    if not tf.inside_function():
        return source
    tensor = source.handle if isinstance(source, tf.Variable) else source
    return tf_graphs.default_graph().capture(tensor)


def captured_here() -> dict[int, tuple[tf.Tensor, tf.Tensor]]:
    """In a trace: by id, each tensor from outside, with the input that stands for it."""
    captures = () if tf.executing_eagerly() else tf_graphs.captures_of(tf_graphs.default_graph())
    return {id(pair[0]): pair for pair in captures}


def capturing_through(
    captured: dict[int, tuple[tf.Tensor, tf.Tensor]],
) -> contextlib.AbstractContextManager[None]:
    """In the gradient of a trace, captures outer tensors through the forward pass's inputs.

    TensorFlow cannot build the gradient of a branch or loop that captures them directly, nor of one
    that calls a function which does.
    """
    graph = tf_graphs.default_graph()
    # A SavedModel holds each custom gradient as a function, which must take variables directly.
    name = getattr(graph, "name", None)
    is_saved = tf_graphs.is_exporting() and name == required.in_use("internal_grad_fn")
    if is_saved or not captured or any(each.graph is graph for _, each in captured.values()):
        return contextlib.nullcontext()
    return patches.redirecting_captures(graph, {key: pair[1] for key, pair in captured.items()})


@contextlib.contextmanager
def gradients_of(targets: list[Weight]) -> Iterator[Callable[..., list[tf.Tensor | None]]]:
    """Gives a function from outputs and their gradients to those of `targets`, within the block."""
    if tf.executing_eagerly() or tf.inside_function() or tf.compat.v1.control_flow_v2_enabled():
        targets = [as_seen_here(each) for each in targets]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(targets)
            yield lambda ys, dys: tape.gradient(ys, targets, dys)
        return
    # A tape cannot record the loops and branches of TensorFlow 1, so this uses `tf.gradients`. If
    # one target was computed from another, that would count the path between them too. So the ops
    # of the block are rewired to read copies of the targets.
    sources = [each.handle if isinstance(each, tf.Variable) else each for each in targets]
    inputs = [tf.identity(source) for source in sources]
    start = inputs[-1].op._id
    # The gradient of an old `TensorArray` is silently zero if "gradients" is in its name.
    with tf_graphs.default_graph().name_scope(None), tf.name_scope("recomputed"):
        yield lambda ys, dys: tf.gradients(ys, inputs, dys)
    for source, own in zip(sources, inputs, strict=True):
        tf_graphs.replace_input([op for op in source.consumers() if op._id > start], source, own)


@contextlib.contextmanager
def each_op(see: Callable[[str, Sequence[Any], Sequence[tf.Tensor]], None]) -> Iterator[None]:
    """Calls `see` with the type, inputs and outputs of each op that this thread runs or makes."""
    thread = threading.get_ident()

    def callback(
        kind: str | bytes, inputs: Any, attrs: object, outputs: Any, *_: object, **__: object
    ) -> None:
        if threading.get_ident() == thread:  # The replicas of a strategy share their callbacks.
            see(tf.compat.as_str(kind), inputs, outputs or ())

    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


class Footprint(NamedTuple):
    """What a piece of code touched. Only tensors that can have gradients are listed."""

    used: list[tf.Tensor]  # Those that it took from outside.
    made: list[tf.Tensor]  # Those of its own that still exist.
    variables: list[tf.Variable]  # The trainable ones that it read.


@contextlib.contextmanager
def footprint() -> Iterator[Footprint]:
    """Gives a footprint, which is filled in when the block ends."""
    found = Footprint([], [], [])
    finder = _eager_tensors if tf.executing_eagerly() else _graph_tensors
    with variables_read() as read, finder(found):
        yield found
    variables = {id(each): each for each in (*read, *found.variables)}
    found.variables[:] = sorted(variables.values(), key=lambda variable: variable.name)
    for tensors in found.used, found.made:
        tensors[:] = {id(x): x for x in tensors if has_gradients(x)}.values()


@contextlib.contextmanager
def variables_read() -> Iterator[list[tf.Variable]]:
    """Gives a list, which gets the trainable variables that the block read when it ends."""
    found: list[tf.Variable] = []
    with record.VariableWatcher() as watcher:
        yield found
    found += watcher.watched_variables()


def has_gradients(value: object) -> bool:
    """Whether `value` is a tensor of a type through which gradients flow."""
    dtype = value.dtype if isinstance(value, tf.Tensor) else tf.bool
    return bool(dtype.is_floating or dtype.is_complex or dtype == tf.variant)


@contextlib.contextmanager
def _eager_tensors(found: Footprint) -> Iterator[None]:
    with dtensors.off_mesh():
        first = tf.constant([])._copy()._id  # Eager tensors are numbered as they are made.
    made: list[weakref.ref[tf.Tensor]] = []

    def see(kind: str, inputs: Sequence[Any], outputs: Sequence[tf.Tensor]) -> None:
        given = (x for x in tf.nest.flatten(inputs) if isinstance(x, ops.EagerTensor))
        found.used.extend(x for x in given if x._id < first)
        if kind.startswith("__"):  # The op is a call of a traced function.
            found.variables.extend(frames.variables_of_running_functions())
        made.extend(weakref.ref(x) for x in outputs if isinstance(x, ops.EagerTensor))

    with each_op(see):
        yield
    found.made.extend(x for reference in made if (x := reference()) is not None)


@contextlib.contextmanager
def _graph_tensors(found: Footprint) -> Iterator[None]:
    graph = tf_graphs.default_graph()
    start = graph.num_operations()
    yield
    new = graph.get_operations()[start:]
    captured = {id(inner): outer for outer, inner in tf_graphs.captures_of(graph)}
    own = {id(x): x for op in new for x in op.outputs if id(x) not in captured}
    found.used.extend(captured.get(id(x), x) for op in new for x in op.inputs if id(x) not in own)
    found.made.extend(own.values())


def in_forward_mode() -> bool:
    """Whether any `ForwardAccumulator` is recording."""
    return bool(forwardprop_util.pack_tangents([]).indices)
