"""The door for writes: assignments that a module makes as part of a call."""

import difflib
from collections.abc import Callable, Sequence

import tensorflow as tf

from .. import errors
from . import context, meshes, naming, replicas
from .hints import Nest, TensorLike
from .private_tf import tf_functions, tf_graphs, tf_ordering, tf_scopes, tf_variables
from .store import StoredVariable
from .virtual import Virtual

_AVERAGED = (tf.VariableAggregation.NONE, tf.VariableAggregation.MEAN)


@tf_functions.hidden_from_autograph
def set_state(name: str, value: TensorLike) -> None:
    """Gives a variable of the running module a new value, as part of the call.

    Unlike `assign`, it bypasses the getters, and happens only once under `remat`. Finish using the
    result of `add_variable` before you call it. Afterwards a plain variable reads as the new value,
    whereas the result of a getter keeps the old one.

    When the assignment happens depends on where the module runs:

    - Eagerly and in a `tf.function`, it happens at once.
    - In graph mode it runs whenever the call's outputs do. Within the outermost module call,
      assignments run in the order of the program. If the call has no outputs, the op goes to the
      `UPDATE_OPS` collection.
    - In graph mode it is refused inside a loop or branch of the same `_build`. Choose the value
      with `tf.where`, or make the body a module of its own. A loop that calls such a module must be
      a `dynamic_unroll`, or have `parallel_iterations=1`.
    - Inside `tf.vectorized_map` it is refused, because all examples would write at once.
    - Under `tf.distribute`, floating-point values are averaged over the replicas. For other dtypes
      the first replica's value is used.

    Args:
        name: The name that the variable was given in `add_variable` or `get_variable`.
        value: A value of the variable's shape and type.

    >>> class Counter(snt.AbstractModule):
    ...     def _build(self):
    ...         count = self.add_variable("count", [], initializer=0.0, role="state") + 1
    ...         snt.set_state("count", count)
    ...         return count
    >>> counter = Counter()
    >>> [float(counter()) for _ in range(3)]
    [1.0, 2.0, 3.0]
    """
    call, target = context.current(), find(name)
    tensor = call.rules.policy.target(target).as_value(value, f"set_state: {target.name!r}")
    in_order = tf_graphs.keeps_program_order() or _are_virtual([target])
    if not in_order and (call.start is None or call.start[0] != tf_graphs.start_of_call()[0]):
        raise errors.NotSupportedError(
            f"In graph mode, set_state({name!r}, ...) runs with the outputs of its module's call, "
            "so it cannot be outside a call, or in a loop or branch of one. Choose the value with "
            "tf.where, or move the body of the loop or branch into a module of its own."
        )
    if not in_order and tf_ordering.steps_may_overlap():
        raise errors.NotSupportedError(
            f"In graph mode the steps of a loop may overlap, and would race to set {name!r}. Give "
            "the loop parallel_iterations=1, or use snt.dynamic_unroll."
        )
    ops = _assign([target], lambda: [agreed(target, tensor)])
    if ops and not in_order:
        call.writes += ((target, ops),)
        tf_graphs.notes(tf_graphs.default_graph())[set_state] = num_set_in_graph() + 1


def agreed(target: StoredVariable, value: tf.Tensor) -> tf.Tensor:
    """What the running replica is to assign to `target`, if its own value is `value`."""
    is_averaged = target.dtype.is_floating and target.parts[0].aggregation in _AVERAGED
    return replicas.mean_where_they_meet([value])[0] if is_averaged else value


def _are_virtual(targets: Sequence[StoredVariable]) -> bool:
    policy = context.current().rules.policy
    return all(isinstance(policy.target(each).value, Virtual) for each in targets)


def num_set_in_graph() -> int:
    """How many `set_state`s the default graph has that depend on `run_writes` for their order."""
    return tf_graphs.notes(tf_graphs.default_graph()).get(set_state, 0)


def find(name: str) -> StoredVariable:
    """The variable behind what `add_variable` gave for `name`, whatever the getters did."""
    scope = context.current().scope
    if scope is None:
        raise ValueError(
            f"The state {name!r} can only be set while its module is running: in _build, or in a "
            "method with @snt.reuse_variables. Elsewhere, assign to the variable."
        )
    known = scope.record.store.variables
    for scope_name in (tf_scopes.current_scope().name, scope.name):
        if stored := known.get(naming.join(scope_name, name)):
            return stored
    names = [key for each in known if (key := naming.relative(each, scope.name))]
    raise ValueError(
        f"{name!r} has to be updated, but {scope.name} has no such variable; the nearest are "
        f"{difflib.get_close_matches(str(name), names, cutoff=0)}. Make it with add_variable "
        "first. If a custom getter replaced it with something that is not a variable, route the "
        "getter past it: custom_getter={'w': getter}."
    )


def value_of(stored: StoredVariable) -> tf.Tensor:
    """Reads a variable here and now, past the getters."""
    weight = context.current().rules.policy.read(stored)
    # Merely converting a reference variable would give a value from the start of the session run.
    return weight.read_value() if isinstance(weight, tf.Variable) else tf.convert_to_tensor(weight)


def first_value(stored: StoredVariable) -> tf.Tensor:
    """The value from which an initializer may start another variable, such as a getter's own."""
    return tf_variables.first_value(context.current().rules.policy.target(stored).value)


def update(
    targets: Sequence[StoredVariable],
    compute: Callable[[], Sequence[tf.Tensor]],
    outputs: Nest,
    collection: str | None = None,
    subtract: bool = False,
) -> Nest:
    """`set_state` for the built-in modules, which say what the assignments run with.

    Args:
        targets: The variables.
        compute: Gives a value for each. It is not called if the policy drops the write.
        outputs: What to return, once the assignments have run.
        collection: If a session could run the assignments later, they go here instead.
        subtract: Whether the values are to be subtracted, rather than assigned.
    """
    is_deferred = collection is not None and tf_graphs.can_defer() and not _are_virtual(targets)
    ops = _assign(targets, compute, is_deferred, subtract)
    if not is_deferred:
        return _after(ops, outputs)
    for op in ops:
        tf.compat.v1.add_to_collection(collection, op)
    return outputs


def _assign(
    targets: Sequence[StoredVariable],
    compute: Callable[[], Sequence[tf.Tensor]],
    is_deferred: bool = False,
    subtract: bool = False,
) -> list[tf.Operation]:
    call = context.current()
    policy = call.rules.policy
    is_mapped = tf_graphs.here().mapped_indices and not (is_deferred or policy.is_rerun)
    if is_mapped and not _are_virtual(targets):
        raise errors.NotSupportedError(
            f"{targets[0].name!r} is state, and a module cannot move state inside "
            "tf.vectorized_map, where all examples would write at once. Call it as for evaluation, "
            "with is_training=False or enable_power_iteration=False, or use tf.map_fn."
        )

    if call.rules.reads is not None:
        call.rules.reads.note_write(targets)

    def assign() -> list[tf.Operation]:
        pairs = list(zip(map(policy.target, targets), compute(), strict=True))
        ops = []
        with call.bookkeeping():
            for target, value in pairs:
                if isinstance(target.value, Virtual):
                    (target.value.assign_sub if subtract else target.value.assign)(value)
                else:
                    write = _write_shared if replicas.share(target.parts[0]) else _write
                    ops += write(target, value, subtract)
        return ops

    ops = policy.write(targets, assign, is_deferred)
    if ops and call.rules.change_reads and meshes.current() is not None:
        # DTensor loses a write if the last op on its variable is a read that only an unused output
        # depends on. `remat` makes such a read, so each variable gets another write after it.
        with call.bookkeeping():
            for target in map(policy.target, targets):
                ops = [*ops, *_write(target, target.value.read_value(), subtract=False)]
    return ops


def _write(target: StoredVariable, value: tf.Tensor, subtract: bool) -> list[tf.Operation]:
    if subtract:
        done = target.value.assign_sub(value, name=f"update_{target.name.rpartition('/')[2]}")
    else:
        done = target.value.assign(value)
    made = [] if tf.executing_eagerly() else tf.nest.flatten(done)
    return [getattr(each, "op", each) for each in made if each is not None]


def _write_shared(target: StoredVariable, value: tf.Tensor, subtract: bool) -> list[tf.Operation]:
    """Writes the replicas' one copy once, with what `MirroredStrategy` would give when read."""
    variable = target.parts[0]
    is_sum = variable.aggregation == tf.VariableAggregation.SUM
    problem = (
        f"{target.name!r} has one copy for all replicas, as under CentralStorageStrategy or when "
        "it is made outside the strategy's scope"
    )
    cure = "construct the module in the scope of a MirroredStrategy."
    if is_sum and variable.synchronization == tf.VariableSynchronization.ON_READ:
        raise errors.NotSupportedError(
            f"{problem}, so it cannot be the SUM of their own values. Leave its aggregation at "
            f"the default, or {cure}"
        )

    def write(values: Sequence[tf.Tensor]) -> list[tf.Operation]:
        # Values that are averaged are equal by now. Of the others, the first replica's counts.
        return _write(target, tf.add_n(values) if is_sum else values[0], subtract)

    try:
        return replicas.once(write, value)
    except RuntimeError as error:
        if not replicas.could_not_meet(error):
            raise
        raise errors.NotSupportedError(
            f"{problem}, and they cannot agree on its value inside a loop, branch or nested "
            f"tf.function. Call the module outside that, as snt.static_unroll does, or {cure}"
        ) from error


def _after(ops: Sequence[tf.Operation], outputs: Nest) -> Nest:
    if not ops:
        return outputs
    with tf.control_dependencies(ops):
        return tf.nest.map_structure(lambda x: tf.identity(x) if tf.is_tensor(x) else x, outputs)


def run_writes(call: context.Call, inputs: Nest, outputs: Nest) -> Nest:
    """In graph mode, has the call's `set_state`s run with `outputs`, and in the program's order."""
    if call.start is None:
        return outputs
    place = call.start[0]
    starts = [each.start for each in call.stack() if each.start and each.start[0] == place]
    given = [x for x in tf.nest.flatten(inputs) if tf.is_symbolic_tensor(x)]
    given = [x for x in given if x.graph is place.graph and place.old_control_flow is None]
    for part in {id(p): p for target, _ in call.writes for p in target.parts}.values():
        tf_ordering.run_in_order(part, starts[-1][1], given)
    ops = [op for _, each in call.writes for op in each]
    parent = call.parent
    is_beside = parent is not None and parent.start is not None and parent.start[0] == place
    if parent is not None and parent.scope is not None:  # It may go on to read the variables.
        parent.writes += call.writes if is_beside else tuple((x, ()) for x, _ in call.writes)
    if not (is_beside or any(map(tf.is_tensor, tf.nest.flatten(outputs)))):
        tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.UPDATE_OPS).extend(ops)
    return _after(ops, outputs)
