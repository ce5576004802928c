"""Where ops are going: which graph, and inside which loops and branches."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context, record
from tensorflow.python.framework import ops, random_seed
from tensorflow.python.framework.func_graph import FuncGraph
from tensorflow.python.ops.control_flow_v2_func_graphs import WhileBodyFuncGraph, WhileCondFuncGraph
from tensorflow.python.saved_model import save_context

from . import frames, required

default_graph = tf.compat.v1.get_default_graph
eagerly = tf.__internal__.eager_context.eager_mode
colocate_with = ops.colocate_with  # The public one logs that it is deprecated.

_LOOP_GRAPHS = WhileBodyFuncGraph, WhileCondFuncGraph


def outermost_graph() -> tf.Graph | None:
    """The graph that would own a new variable: None eagerly, and in a function called eagerly."""
    if tf.executing_eagerly():
        return None
    graph = default_graph()
    if not graph.building_function:
        return graph
    with tf.init_scope():
        return None if tf.executing_eagerly() else default_graph()


def eager_device() -> str:
    """The device of the innermost `tf.device` that was entered eagerly, even during a trace."""
    return str(context.context().device_name)


def inside(graph: tf.Graph | None) -> contextlib.AbstractContextManager[object]:
    """Makes a module's `graph` the default, unless ops already go there or it has none."""
    if graph is None or graph is outermost_graph():
        return contextlib.nullcontext()
    return graph.as_default()


def can_defer() -> bool:
    """Whether a session could run an op made now: not in a branch, loop or function."""
    if tf.executing_eagerly():
        return False
    graph = default_graph()
    return not graph.building_function and graph._get_control_flow_context() is None


def init_scope() -> contextlib.AbstractContextManager[object]:
    """`tf.init_scope`, skipped where it would change nothing, since it takes as long as an op."""
    is_at_top = can_defer() and not default_graph()._control_dependencies_stack
    is_needless = is_at_top and not record.could_possibly_record()
    return contextlib.nullcontext() if is_needless else tf.init_scope()


def keeps_program_order() -> bool:
    """Whether assignments run in order without being fetched, as eagerly and in `tf.function`."""
    return outermost_graph() is None or default_graph()._add_control_dependencies


def in_xla_context() -> bool:
    """Whether the ops made now will be compiled by XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def _is_loop_or_branch(graph: tf.Graph) -> bool:
    return required.attribute(graph, "is_control_flow_graph", False)


def captures_of(graph: tf.Graph) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """Each outer tensor that a function's graph uses, with the input that stands for it."""
    return list(graph.captures) if isinstance(graph, FuncGraph) else []


def graphs_of_function() -> list[tf.Graph]:
    """The graph of the function being built, then those of the loops and branches open in it."""
    graphs = [default_graph()]
    while _is_loop_or_branch(graphs[0]):
        graphs.insert(0, graphs[0].outer_graph)
    return graphs


def open_traces() -> Iterator[tf.Graph]:
    """The graphs of the functions, loops and branches that are being traced, innermost first."""
    graph = default_graph() if tf.inside_function() else None
    while graph is not None and graph.building_function:
        yield graph
        graph = graph.outer_graph


def is_under_control_flow() -> bool:
    """Whether a loop or branch is being traced, here or in a function that calls this one."""
    graph = default_graph()
    while isinstance(graph, FuncGraph) and not _is_loop_or_branch(graph):
        graph = graph.outer_graph
    return _is_loop_or_branch(graph)


@contextlib.contextmanager
def numbering_random_ops_as(outer: tf.Graph) -> Iterator[None]:
    """Keeps the random ops of a loop's body from repeating those of the graph around it.

    After `tf.random.set_seed`, an op's seed is its number, and each graph counts from zero.
    """
    counts, inner = random_seed._graph_to_seed_dict, default_graph()
    counts[inner] = counts.get(outer, 0)
    yield
    counts[outer] = counts[inner]


def replace_input(users: list[tf.Operation], old: tf.Tensor, new: tf.Tensor) -> None:
    """Makes ops that exist already take `new` where they took `old`."""
    for op in users:
        for index in [index for index, each in enumerate(op.inputs) if each is old]:
            op._update_input(index, new)


def notes(graph: tf.Graph) -> dict[Hashable, Any]:
    """A dict that lives as long as `graph`. Unlike a collection, inner graphs do not inherit it."""
    if not hasattr(graph, "_sestet_notes"):
        graph._sestet_notes = {}
    return graph._sestet_notes


class Place(NamedTuple):
    """A point in a program at which ops are made."""

    graph: tf.Graph | None  # None in eager execution.
    old_control_flow: Any = None  # A loop or branch of TensorFlow 1, which has no graph of its own.
    mapped_indices: tuple[tf.Operation, ...] = ()  # One for each `vectorized_map` around it.

    @property
    def old_loop(self) -> object:
        """The innermost loop of TensorFlow 1's kind, or None."""
        return self.old_control_flow and self.old_control_flow.GetWhileContext()

    def is_in_this_function(self) -> bool:
        """Whether only loops and branches lie between this place and the running code."""
        if tf.executing_eagerly():
            return self.graph is None
        graphs = graphs_of_function()
        return self.graph in graphs or not graphs[0].building_function

    def is_around_here(self) -> bool:
        """Whether the running code is at this place, or in a loop or branch that began there."""
        if tf.executing_eagerly():
            return self.graph is None
        is_open = self.old_control_flow in (None, default_graph()._get_control_flow_context())
        return is_open and self.graph in graphs_of_function()

    def steps_since(self) -> list[tf.Tensor]:
        """The step number of each loop between this place and the running code, outermost first."""
        now, steps = here(), []
        graphs = [] if now.graph is None else graphs_of_function()
        for graph in graphs[graphs.index(self.graph) :] if self.graph in graphs else graphs:
            if graph is not self.graph and isinstance(graph, _LOOP_GRAPHS):
                steps.append(graph.inputs[0])
            indices = (op for op in now.mapped_indices if op not in self.mapped_indices)
            steps += [op.outputs[0] for op in indices if op.graph is graph]
        return steps

    @contextlib.contextmanager
    def revisited(self) -> Iterator[None]:
        """Makes ops at this place, from within a loop, branch or function that began after it."""
        with contextlib.ExitStack() as stack:
            if self.graph is None:
                stack.enter_context(tf.init_scope())
            elif here()[:2] != self[:2]:
                if self.graph is not default_graph():
                    stack.enter_context(self.graph.as_default())
                stack.enter_context(self.graph.control_dependencies(None))
                self.graph._set_control_flow_context(self.old_control_flow)
            yield


def here() -> Place:
    """The place of the running code."""
    if tf.executing_eagerly():
        return Place(None)
    graph = default_graph()
    return Place(graph, graph._get_control_flow_context(), frames.vectorized_map_indices())


def place_of(tensor: tf.Tensor) -> Place:
    """Where a tensor was made."""
    if not tf.is_symbolic_tensor(tensor):
        return Place(None)
    return Place(tensor.graph, tensor.op._get_control_flow_context())


def top_of_function() -> Place:
    """The place outside all loops and branches of the function or graph that is being built."""
    return Place(None if tf.executing_eagerly() else graphs_of_function()[0])


def start_of_call() -> tuple[Place, int]:
    """The place of the running code, ignoring `vectorized_map`, and the version of its graph."""
    graph = default_graph()
    return Place(graph, graph._get_control_flow_context()), graph.version


def replica_run() -> object:
    """An object that stands for the `strategy.run` of which this thread is a replica, or None."""
    return required.attribute(threading.current_thread(), "coord", None)


def register_collection(
    name: str, proto_type: type, to_proto: Callable[..., object], from_proto: Callable[..., object]
) -> None:
    """Registers how meta graphs store a collection, unless that is registered already."""
    if ops.get_collection_proto_type(name) is None:
        ops.register_proto_function(name, proto_type, to_proto, from_proto)


def is_exporting() -> bool:
    """Whether `tf.saved_model.save` is running, which traces each `tf.function` anew."""
    return bool(save_context.in_save_context())
