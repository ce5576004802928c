"""The door for reads, beneath all getters: finding a variable in its store, or making it."""

import itertools
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from .. import errors
from . import context, half_precision, holdings, meshes, naming
from .context import Call
from .hints import DTypeLike, Getter, Initializer, Regularizer, Reuse, ShapeLike, TensorLike, Weight
from .private_tf import frames, tf_graphs, tf_scopes, tf_variables
from .request import Request
from .sharded_variable import ShardedVariable
from .store import Store, StoredVariable
from .virtual import Virtual

# A function getter may leave out any argument but the name.
_DEFAULTS = {
    **dict.fromkeys(["shape", "initializer", "regularizer", "reuse", "trainable", "collections"]),
    "dtype": tf.float32,
}

# Each is told of a variable that `get` makes outside graph mode, where no collection learns of it.
eager_creation_listeners: list[Callable[[StoredVariable], None]] = []


def get(store: Store, create: Getter, request: Request) -> Weight:
    """Answers a request that has passed all getters. `create` is TensorFlow's own getter."""
    call, name, options = context.current(), request.name, {**_DEFAULTS, **request.options}
    reuse = options.pop("reuse")
    if call.rules.change_reads:
        options = call.rules.policy.stored_as(name, options)
    if is_on_mesh := call.rules.mesh is not None or request.placement is not None:
        options["partitioner"] = None
    with store.lock:
        stored = store.variables.get(name)
        if stored is None or not _can_share(store, stored, call, options, reuse, request.may_share):
            regularizer, role = options.pop("regularizer"), request.known_role
            with call.bookkeeping(), meshes.placing(request.placement):
                value = _create(create, call, name, regularizer, reuse, options)
                declared = None if role is None or role.is_guess else role
                collections = options["collections"]
                stored = StoredVariable(name, value, call.maker, regularizer, collections, declared)
                store.add(stored)
            for listener in eager_creation_listeners if stored.graph is None else ():
                listener(stored)
            if call.scope is None and (helped := store.module_around(name)):
                helped.variables[name] = stored
    if is_on_mesh:
        _check_is_on_mesh(stored)
    if call.scope is not None:
        call.count(_counter_key(name))
        _note(call, name if call.scope.record.store is store else stored.created, stored)
    call.rules.policy.note_request(request, stored)
    weight = call.rules.policy.read(stored)
    if call.rules.mesh is None or not isinstance(variable := stored.value, ShardedVariable):
        return weight
    # A constructor, or a property such as `linear.w`, gets the variable itself.
    computes = request.effects or request.is_companion or any(x.method for x in call.stack())
    return variable.placement.as_seen(weight, variable.layout) if computes else weight


def _check_is_on_mesh(stored: StoredVariable) -> None:
    """DTensor would repeat each update of an ordinary variable, once for each device."""
    if not isinstance(stored.value, ShardedVariable | Virtual):
        raise errors.NotSupportedError(
            f"{stored.name!r} is asked for on a mesh, but was made on one device. Use "
            "snt.adapt(model, shard(mesh)), with shard by itself, in a dict or in a chain."
        )


def _counter_key(name: str) -> Hashable:
    # A `tf.function` inside a first call is traced twice, which is no second request.
    return name, None if tf.executing_eagerly() else id(tf_graphs.default_graph())


def _note(call: Call, key: str | int, stored: StoredVariable) -> None:
    if call.scope is not None and call.scope.record.variables.get(key) is not stored:
        call.scope.record.variables[key] = stored
        call.note_new_dependency(call.scope.record, stored)
        if isinstance(stored.value, ShardedVariable):
            call.scope.record.mesh = stored.value.layout.mesh


def _can_share(
    store: Store,
    stored: StoredVariable,
    call: Call,
    options: dict[str, Any],
    reuse: Reuse,
    may_share: bool,
) -> bool:
    """True if `stored` answers the request, False if it was dropped to make way for it."""
    if stored.graph is not tf_graphs.outermost_graph():
        raise errors.DifferentGraphError(
            f"Variable {stored.name!r} belongs to another graph, or was made in another mode. "
            "Construct a new module or template for each graph."
        )
    maker = call.maker
    is_own = maker is not None and stored.maker is not None and stored.maker[0] == maker[0]
    # The code that made it asks again, after a call that failed or beside one in another thread.
    is_retry = is_own and stored.maker == maker and _counter_key(stored.name) not in call.counts
    if reuse is False and not (is_retry or (is_own and may_share)):
        raise ValueError(
            f"Variable {stored.name!r} already exists, and is being made a second time. Give "
            "one of the two another name. To share it, use self.add_variable, a method "
            "decorated with snt.auto_reuse_variables, or a scope with reuse=AUTO_REUSE."
        )
    # A variable that starts from a value has that value's type, whatever `dtype` says.
    is_from_value = not (options["initializer"] is None or callable(options["initializer"]))
    mismatch = stored.mismatch(options["shape"], None if is_from_value else options["dtype"])
    other_parts = stored.other_parts(options.get("partitioner"))
    if mismatch is None and other_parts is None:
        return True
    if is_retry and reuse is False and not call.is_later_call and stored.graph is None:
        store.remove(stored)
        return False
    if mismatch is None:
        raise ValueError(
            f"Variable {stored.name!r} has {other_parts}. To share it, pass the partitioner that "
            "it was made with, or none."
        )
    raise ValueError(
        f"Variable {stored.name!r} has {mismatch}. A module keeps the variables of its first "
        "call, so give it inputs of the same size and type, or construct another module."
    )


def _create(
    create: Getter,
    call: Call,
    name: str,
    regularizer: Regularizer | None,
    reuse: Reuse,
    options: dict[str, Any],
) -> Weight:
    """Makes a variable that the store lacks. In graph mode TensorFlow may have it already."""
    graph = tf_graphs.outermost_graph()
    is_too_late = call.is_later_call and not _is_in_auto_reuse_scope(call, name)
    if reuse is True or (is_too_late and options["trainable"] is not False):
        try:
            if graph is not None:
                return create(name, reuse=True, **options)
        except ValueError as error:
            if "does not exist" not in str(error):
                raise
        raise ValueError(
            f"Variable {name!r} does not exist, and cannot be made now: "
            + (
                "a module makes all of its variables in its first call, and this is a later one. "
                "Make it in the first call, or in a method with @snt.auto_reuse_variables."
                if call.is_later_call
                else "its scope has reuse=True. Check the name, or use reuse=AUTO_REUSE."
            )
        )

    initializer = options["initializer"] = for_new_variable(options["initializer"])
    if (substitute := call.rules.policy.create(name, options)) is not None:
        return substitute
    half_precision.guard(name, options, [each.owner for each in call.stack()])
    if tf.inside_function():
        options["use_resource"] = True  # Functions cannot assign to reference variables.
    if graph is None:  # TensorFlow's own store and collections would keep the variable for good.
        regularizer, reuse, options["caching_device"] = None, False, None
    if not (tf.is_symbolic_tensor(initializer) and initializer.graph.building_function):
        with tf_graphs.init_scope():
            return create(name, regularizer=regularizer, reuse=reuse, **options)
    # The initial value only exists inside the function, from which `tf.function` lifts it out.
    make = tf_scopes.get_from_new_store if graph is None else create
    return make(name, regularizer=regularizer, reuse=reuse, **options)


def _is_in_auto_reuse_scope(call: Call, name: str) -> bool:
    """Whether a decorated method has opened a scope around `name` that may gain variables.

    A later call of `_build` may not do so, nor may any method that it calls.
    """
    callers = itertools.dropwhile(
        lambda each: all(naming.relative(name, scope) is None for scope in each.auto_reuse_scopes),
        call.stack(),
    )
    is_later_build = [each.method == "_build" and each.is_later_call for each in callers]
    return bool(is_later_build) and not any(is_later_build)


def from_value(
    value: TensorLike, shape: ShapeLike | None, dtype: DTypeLike | None
) -> tuple[ShapeLike | None, DTypeLike | None, Initializer | tf.Tensor]:
    """The shape, dtype and initializer with which `get_variable` starts a variable at `value`."""
    if tf.is_tensor(value):
        value = tf.convert_to_tensor(value) if dtype is None else tf.cast(value, dtype)
        return None, value.dtype, value if shape is None else tf.broadcast_to(value, shape)
    full_shape = tf.constant(value).shape if shape is None else shape

    def initialize(
        shape: ShapeLike, dtype: DTypeLike = tf.float32, partition_info: Any = None
    ) -> tf.Tensor:
        whole = tf.broadcast_to(tf.constant(value, dtype), full_shape)
        return tf_variables.part_of(whole, shape, partition_info)

    return full_shape, dtype, initialize


def for_new_variable(initializer: TensorLike) -> TensorLike:
    """`initializer` in a form that is safe to use for one more variable."""
    if tf.is_symbolic_tensor(initializer) and initializer.graph.building_function:
        constant = tf.get_static_value(initializer)
        return initializer if constant is None else constant
    # A Keras initializer picks its seed once, and would give all of its variables the same values.
    if frames.is_from_keras(initializer) and initializer.get_config().get("seed", 0) is None:
        return type(initializer).from_config(initializer.get_config())
    return initializer


def watch_creation(next_creator: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
    """The variable creator that adopts those which a module makes without going through `get`."""
    call = context.current()
    if call.scope is None or call.is_bookkeeping:
        return next_creator(**kwargs)
    name, trainable = kwargs.get("name") or "Variable", kwargs.get("trainable")
    if trainable is None:
        trainable = kwargs.get("synchronization") != tf.VariableSynchronization.ON_READ
    in_graph = tf_graphs.outermost_graph() is not None
    if call.is_later_call:
        _check_late_variable(call.scope.name, name, trainable, in_graph)
    with call.bookkeeping():
        variable = next_creator(**kwargs)
        # Scratch variables of later eager calls would pile up without end.
        if isinstance(variable, tf.Variable) and (in_graph or not call.is_later_call):
            name = naming.join(call.scope.name, name.rpartition("/")[2])
            stored = StoredVariable(name, variable, call.maker, None, kwargs.get("collections"))
            stored.is_adopted = True
            call.scope.record.store.add(stored)
            holdings.note_running_keras_layer(call.scope.record)
            _note(call, stored.created, stored)
    return variable


def _check_late_variable(owner: str, name: str, trainable: bool, in_graph: bool) -> None:
    if not in_graph and frames.is_in_get_variable():
        raise ValueError(
            f"{owner} asks for {name!r} in a variable scope that was opened outside all modules. "
            "Outside graph mode nothing keeps the variables of such a scope, so each call would "
            "get a new one. Open it inside the module, under `with snt.root_variable_scope():`."
        )
    if trainable:
        raise ValueError(
            f"{owner} makes the new trainable variable {name!r} in a later call, "
            "so its calls would not share weights. Use self.add_variable or get_variable in place "
            "of tf.Variable. Construct a Keras layer or tf.Module once, in __init__:\n"
            "    self.dense = keras.layers.Dense(10)  # in __init__\n"
            "    outputs = self.dense(inputs)         # in _build"
        )
