"""Having a session run the ops on a variable in the order in which they were made."""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow.python.ops.control_flow_ops import WhileContext

from ... import errors
from . import frames, tf_graphs

_WITH_BODIES = ("If", "While", "Case", "StatefulPartitionedCall")


def steps_may_overlap() -> bool:
    """Whether the running code is in a loop that lets a step begin before the last has ended."""
    limits = frames.parallel_iterations()
    context = tf_graphs.here().old_control_flow
    while context is not None:
        if isinstance(context, WhileContext):
            limits.append(context.parallel_iterations)
        context = context.outer_context
    return any(limit > 1 for limit in limits)


def run_in_order(variable: tf.Variable, since: int, after: Sequence[tf.Tensor]) -> None:
    """Chains the ops on `variable` made after graph version `since`. They also wait for `after`."""
    graph, context = tf_graphs.default_graph(), tf_graphs.start_of_call()[0].old_control_flow
    is_reference = variable.dtype != variable.dtype.base_dtype
    sources = [variable.op.outputs[0], variable.value()] if is_reference else [variable.handle]
    if graph.building_function:
        sources = [graph.capture(source) for source in sources]
    else:  # Leave out its initializer and its own read, which must run without the call's inputs.
        own_read = variable.value() if is_reference else graph.as_graph_element(variable)
        since = max(since, variable.initializer._id, own_read.op._id)
    if context is not None:  # A loop or branch of TensorFlow 1 uses its own copies of them.
        sources = [context.AddValue(source) for source in sources]
    gated = tf_graphs.notes(graph).setdefault(run_in_order, {})
    users = {gated.get(op, op) for source in sources for op in source.consumers()}
    ordered = sorted((op for op in users if op._id > since), key=lambda op: op._id)
    previous = None
    for op in (each for each in ordered if each.type != "VarIsInitializedOp"):
        earlier = [tensor.op for tensor in after if tensor.op._id < op._id]
        _wait(op, earlier + _ends(previous, context, variable), sources, gated)
        previous = op


def _wait(
    op: tf.Operation,
    earlier: list[tf.Operation],
    sources: list[tf.Tensor],
    gated: dict[tf.Operation, tf.Operation],
) -> None:
    if op.type in _WITH_BODIES:
        # Taking the gradient adds inputs to such an op, which fails if it has a control input. So
        # an identity op on the variable waits in its place.
        for index, tensor in enumerate(list(op.inputs)):
            if any(tensor is source for source in sources):
                gate = tf.identity(tensor)
                op._update_input(index, gate)
                gated[gate.op] = op
        waiting = [tensor.op for tensor in op.inputs if gated.get(tensor.op) is op]
    else:
        waiting = [op]
    for each in waiting:
        for other in earlier:
            if other not in each.control_inputs:
                each._add_control_input(other)


def _ends(op: tf.Operation | None, context: object, variable: tf.Variable) -> list[tf.Operation]:
    """The ops that have run once `op` is done with the variable."""
    if op is None:
        return []
    if op.type in _WITH_BODIES:  # A control edge from it would not wait for the reads in its body.
        return [tf.identity(output).op for output in op.outputs if output.dtype != tf.resource]
    inner = op._get_control_flow_context()
    if inner is context:
        return [op]
    if not isinstance(inner, WhileContext):
        raise errors.NotSupportedError(
            f"{variable.name} is read in a branch of TensorFlow 1's kind, and set_state could not "
            "be made to wait for that. Read it with tf.identity before the branch."
        )
    return [tensor.op for tensor in inner.loop_exits]
