"""The variable store: one for each tree of modules, beneath all of their custom getters."""

import contextlib
import copy
import dataclasses
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import tensorflow as tf

from .. import errors, initializers
from . import _tf_internals, naming
from .frames import Call, Getter, clock, state

_KEYS = tf.compat.v1.GraphKeys
ALIAS = "~"  # No scope or variable name has this character.


@dataclasses.dataclass(eq=False)
class Entry:
    """A stored variable, with what a graph's collections would know about it."""

    name: str
    value: Any  # A variable, or a partitioned variable.
    maker: tuple[Hashable, str, int] | None
    regularizer: Callable[[Any], Any] | None
    collections: Iterable[str] | None
    lora: Any = None  # On a low-rank factor, what `merge_lora` needs to know.

    def __post_init__(self) -> None:
        whole = isinstance(self.value, tf.Variable)
        self.variables: tuple[tf.Variable, ...] = (self.value,) if whole else tuple(self.value)
        self.shape = None if self.value.shape.rank is None else tuple(self.value.shape.as_list())
        self.dtype = tf.as_dtype(self.value.dtype).base_dtype
        self.graph = _tf_internals.outermost_graph()
        self.created = next(clock)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Entry":
        copied = memo[id(self)] = copy.copy(self)
        copied.value, copied.variables = copy.deepcopy((self.value, self.variables), memo)
        for part, original in zip(copied.variables, self.variables, strict=True):
            _tf_internals.copy_slice_info(original, part)
        return copied

    def is_in(self, collection: str) -> bool:
        """Whether graph mode would have put the variable in `collection`."""
        if collection == _KEYS.TRAINABLE_VARIABLES and self.variables[0].trainable:
            return True
        default = [_KEYS.GLOBAL_VARIABLES]
        return collection in (default if self.collections is None else self.collections)

    def mismatch(self, shape: Any, dtype: Any) -> str | None:
        """Says how a request differs from the variable, if it does."""
        if shape is not None and not tf.TensorShape(shape).is_compatible_with(self.shape):
            return f"shape {self.shape}, not {tuple(tf.TensorShape(shape).as_list())}"
        if dtype is not None and tf.as_dtype(dtype).base_dtype != self.dtype:
            return f"dtype {self.dtype.name}, not {tf.as_dtype(dtype).name}"
        return None


class Node(_tf_internals.Trackable):
    """One scope of a store. Checkpoint keys are the paths through these nodes."""

    def __init__(self) -> None:
        self._maybe_initialize_trackable()
        self.members: dict[str, Any] = {}
        self.subscopes: dict[str, Node] = {}
        self.entries: list[Entry] = []

    def descend(self, path: Iterable[str]) -> "Node":
        """The node at `path` below this one, made if need be."""
        node = self
        for name in path:
            if name not in node.subscopes:
                node.subscopes[name] = Node()
                node.add(name, node.subscopes[name])
            node = node.subscopes[name]
        return node

    def add(self, name: str, member: Any) -> None:
        """Tracks `member`, and restores it if a checkpoint is waiting for it."""
        key, clashes = name, 0
        while key in self.members:  # A variable and a scope may share a name, as w and w/a do.
            clashes += 1
            key = f"{name}:{clashes}"
        self.members[key] = member
        self._handle_deferred_dependencies(key, member)

    def add_alias(self, name: str, node: "Node") -> None:
        """Gives a node below this one a second key, for where its path depends on other names."""
        if not any(key.startswith(ALIAS) and node is each for key, each in self.members.items()):
            self.add(ALIAS + name, node)

    def walk(self) -> Iterator[Entry]:
        """The entries in this scope and below it."""
        yield from self.entries
        for node in list(self.subscopes.values()):
            yield from node.walk()

    def variables_in(self, collection: str) -> tuple[tf.Variable, ...]:
        """The variables of `collection` in this scope and below it, oldest first."""
        entries = sorted(self.walk(), key=lambda entry: entry.created)
        return tuple(v for entry in entries if entry.is_in(collection) for v in entry.variables)

    def _trackable_children(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return dict(self.members)


class Store:
    """Finds variables by full name, and has TensorFlow make those that are missing."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self._root = Node()
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _lock=threading.RLock())

    def node(self, scope_name: str) -> Node:
        """The node of a scope."""
        with self._lock:
            return self._root.descend(scope_name.split("/") if scope_name else ())

    def get(
        self,
        true_getter: Getter,
        name: str,
        shape: Any = None,
        dtype: Any = tf.float32,
        initializer: Any = None,
        regularizer: Any = None,
        reuse: Any = None,
        trainable: bool | None = None,
        collections: Any = None,
        **options: Any,
    ) -> Any:
        """The innermost getter. It takes the arguments of `get_variable`."""
        call = state.call
        if reuse is False and tf.executing_eagerly():  # Eagerly, TensorFlow always says False.
            reuse = _tf_internals.current_scope().reuse
        # A variable that starts from a value has that value's type, whatever `dtype` says.
        wanted = dtype if initializer is None or callable(initializer) else None
        with self._lock:
            entry = self.entries.get(name)
            if entry is None or not self._can_share(entry, call, shape, wanted, reuse):
                options.update(shape=shape, dtype=dtype, initializer=initializer)
                options.update(trainable=trainable, collections=collections)
                value = _create(true_getter, call, name, regularizer, reuse, options)
                entry = Entry(name, value, call.key if call else None, regularizer, collections)
                self.entries[name] = entry
                self._track(entry)
        if call is not None:
            call.count(_request(name))
            _record(call, name if call.site.store is self else id(entry), entry)
        return entry.value

    def adopt(self, variable: tf.Variable, call: Call, name: str, collections: Any) -> None:
        """Takes in a variable that was made without `get_variable`."""
        name = naming.join(call.site.scope_name, name.rpartition("/")[2])
        entry = Entry(name, variable, call.key, None, collections)
        with self._lock:
            self._track(entry)
        _record(call, entry.created, entry)

    def _track(self, entry: Entry) -> None:
        scope_name, _, leaf = entry.name.rpartition("/")
        with tf.init_scope():  # A waiting checkpoint assigns its value now, and only once.
            node = self.node(scope_name)
            node.entries.append(entry)
            if isinstance(entry.value, tf.Variable):
                node.add(leaf, entry.value)
            else:
                for index, part in enumerate(entry.variables):
                    node.descend([leaf]).add(f"part_{index}", part)

    def _forget(self, entry: Entry) -> None:
        scope_name, _, leaf = entry.name.rpartition("/")
        node = self.node(scope_name)
        node.entries.remove(entry)
        whole = isinstance(entry.value, tf.Variable)
        holder = node if whole else node.descend([leaf])
        gone = {id(variable) for variable in entry.variables}
        holder.members = {k: v for k, v in holder.members.items() if id(v) not in gone}
        del self.entries[entry.name]

    def _can_share(
        self, entry: Entry, call: Call | None, shape: Any, dtype: Any, reuse: Any
    ) -> bool:
        """True if `entry` answers the request, False if it was dropped to make way for it."""
        if entry.graph is not _tf_internals.outermost_graph():
            raise errors.DifferentGraphError(
                f"Variable {entry.name!r} belongs to another graph, or was made in another mode. "
                "Construct a new module or template for each graph."
            )
        # The same code asks again, after a call that failed or beside one in another thread.
        rerun = (
            call is not None
            and entry.maker == call.key
            and _request(entry.name) not in call.repeats
        )
        own = call is not None and call.sharing and entry.maker and entry.maker[0] == call.key[0]
        if reuse is False and not (rerun or own):
            raise ValueError(
                f"Variable {entry.name!r} already exists, and is being made a second time. Give "
                "one of the two another name. To share it, use self.add_variable, a method "
                "decorated with snt.auto_reuse_variables, or a scope with reuse=AUTO_REUSE."
            )
        mismatch = entry.mismatch(shape, dtype)
        if mismatch is None:
            return True
        if call and rerun and reuse is False and not call.frozen and entry.graph is None:
            self._forget(entry)
            return False
        raise ValueError(
            f"Variable {entry.name!r} has {mismatch}. A module keeps the variables of its first "
            "call, so give it inputs of the same size and type, or construct another module."
        )


def _request(name: str) -> Hashable:
    # A `tf.function` inside a first call is traced twice, which is no second request.
    return name, None if tf.executing_eagerly() else id(tf.compat.v1.get_default_graph())


def _record(call: Call, key: Hashable, entry: Entry) -> None:
    if call.site.entries.get(key) is not entry:
        call.site.entries[key] = entry
        call.resume_restores()


@contextlib.contextmanager
def _creating() -> Iterator[None]:
    before, state.creating = state.creating, True
    try:
        yield
    finally:
        state.creating = before


def _create(
    true_getter: Getter,
    call: Call | None,
    name: str,
    regularizer: Any,
    reuse: Any,
    options: dict[str, Any],
) -> Any:
    """Makes a variable that the store lacks. In graph mode TensorFlow may have it already."""
    graph = _tf_internals.outermost_graph()
    frozen = call is not None and call.frozen
    must_exist = reuse is True or (frozen and options["trainable"] is not False)
    if must_exist:
        try:
            if graph is not None:
                return true_getter(name, reuse=True, **options)
        except ValueError as error:
            if "does not exist" not in str(error):
                raise
        raise ValueError(
            f"Variable {name!r} does not exist, and cannot be made now: "
            + (
                "a module makes all of its variables in its first call, and this is a later one. "
                "Make it in the first call, or in a method with @snt.auto_reuse_variables."
                if frozen
                else "its scope has reuse=True. Check the name, or use reuse=AUTO_REUSE."
            )
        )

    initializer = options["initializer"] = initializers.for_new_variable(options["initializer"])
    if tf.inside_function():
        options["use_resource"] = True  # Functions cannot assign to reference variables.
    if graph is None:  # Keep out of TensorFlow's own store and collections, which pin variables.
        regularizer, reuse, options["caching_device"] = None, False, None
    with _creating():
        if not (tf.is_symbolic_tensor(initializer) and initializer.graph.building_function):
            with tf.init_scope():
                return true_getter(name, regularizer=regularizer, reuse=reuse, **options)
        # The value only exists inside the function, from which `tf.function` lifts it out.
        if graph is not None:
            return true_getter(name, regularizer=regularizer, reuse=reuse, **options)
        kept = options.keys() & {"trainable", "constraint", "synchronization", "aggregation"}
        return tf.Variable(initializer, name=name, **{key: options[key] for key in kept})


def watch_creation(next_creator: Callable[..., Any], **kwargs: Any) -> Any:
    """The variable creator that notices variables made behind the store's back."""
    call = state.call
    if call is None or state.creating:
        return next_creator(**kwargs)
    name, trainable = kwargs.get("name") or "Variable", kwargs.get("trainable")
    if trainable is None:
        trainable = kwargs.get("synchronization") != tf.VariableSynchronization.ON_READ
    if call.frozen and trainable:
        raise ValueError(
            f"{call.site.scope_name} makes the new trainable variable {name!r} in a later call, "
            "so its calls would not share weights. Use self.add_variable or get_variable in place "
            "of tf.Variable. Construct a Keras layer or tf.Module once, in __init__:\n"
            "    self.dense = keras.layers.Dense(10)  # in __init__\n"
            "    outputs = self.dense(inputs)         # in _build"
        )
    with _creating():
        variable = next_creator(**kwargs)
    # Scratch variables of later eager calls would pile up without end.
    lasting = not call.frozen or _tf_internals.outermost_graph() is not None
    if lasting and isinstance(variable, tf.Variable):
        call.site.store.adopt(variable, call, name, kwargs.get("collections"))
    return variable
