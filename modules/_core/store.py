"""What lasts from call to call: the variables of a tree of modules, and who has used which."""

import itertools
import threading
import time
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

from . import half_precision, naming
from .dtensors import Mesh
from .frozen import FrozenVariable
from .hints import DTypeLike, Partitioner, Regularizer, ShapeLike
from .pickling import Picklable
from .private_tf import tf_graphs, tf_variables
from .recorded_request import RecordedRequest
from .roles import Role

# Who made a variable: the id of the module's record, the method, and the number of the visit. It is
# equal for a retry, for another thread's call, and for a child that `_build` has constructed again.
Maker: TypeAlias = tuple[int, str, int]

ALIAS = "~"  # Starts a node's second key. No scope or variable name has this character.
_KEYS = tf.compat.v1.GraphKeys

# Gives increasing ids. It starts at the time, so that they exceed those in any earlier pickle.
clock = itertools.count(time.time_ns())


class StoredVariable(Picklable, kind="variable"):
    """A whole or partitioned variable, with its collections, regularizer and role."""

    is_adopted = False  # It was made with `tf.Variable`, as a Keras layer's is.
    is_frozen = False  # `adapt` has frozen it in this model. Others may still train the variable.
    dealt_parts = 1  # For an embedding whose id i lies in part i % n, that n.
    layers: tuple[int, ...] = ()  # In a `LayerStack`, the sizes of its leading axes.

    def __init__(
        self,
        name: str,
        value: tf.Variable | tf_variables.PartitionedVariable,
        maker: Maker | None = None,
        regularizer: Regularizer | None = None,
        collections: Iterable[str] | None = None,
        role: Role | None = None,  # None unless the module has declared it.
    ) -> None:
        if not isinstance(value, tf.Variable) and tf_graphs.outermost_graph() is None:
            value = tf_variables.EagerPartitionedVariable.like(value)
        self.name, self.value, self.maker = name, value, maker
        self.regularizer, self.collections, self.role = regularizer, collections, role
        self.parts: tuple[tf.Variable, ...] = tuple(tf_variables.parts_of(value))
        self.readable = value  # What a module gets for it, if no getter or transform is in force.
        self.shape = None if value.shape.rank is None else tuple(value.shape.as_list())
        self.dtype = tf.as_dtype(value.dtype).base_dtype
        self.graph = tf_graphs.outermost_graph()
        self.created = next(clock)
        half_precision.refuse_early(self.parts)

    def __getstate__(self) -> dict[str, Any]:
        details = [tf_variables.details(part) for part in self.parts]
        fields = {key: value for key, value in vars(self).items() if key != "readable"}
        return {**fields, "role": self.role and tuple(self.role), "details": details}

    def _set_fields(self, fields: dict[str, Any]) -> None:
        for part, details in zip(fields["parts"], fields.pop("details"), strict=True):
            if fields["graph"] is None:  # In a graph, copies of a module share its variables.
                tf_variables.set_details(part, details)
        vars(self).update(fields, role=fields["role"] and Role(*fields["role"]))
        self.set_frozen(self.is_frozen)
        half_precision.refuse_early(self.parts)

    def set_frozen(self, is_frozen: bool) -> None:
        """Freezes or thaws the variable for the modules that use this record, and for no other."""
        self.is_frozen, self.readable = is_frozen, self.value
        if is_frozen:
            self.readable = tf_variables.with_parts(self.value, [*map(FrozenVariable, self.parts)])

    @property
    def is_trainable(self) -> bool:
        """Whether the modules that use this record train the variable."""
        return self.parts[0].trainable and not self.is_frozen

    def is_in(self, collection: str) -> bool:
        """Whether graph mode would have put the variable in `collection`."""
        if collection == _KEYS.TRAINABLE_VARIABLES and self.is_trainable:
            return True
        default = [_KEYS.GLOBAL_VARIABLES]
        return collection in (default if self.collections is None else self.collections)

    def mismatch(self, shape: ShapeLike | None, dtype: DTypeLike | None) -> str | None:
        """Says how a request differs from the variable, if it does."""
        if dtype is self.dtype and type(shape) is tuple and shape == self.shape:
            return None
        if shape is not None and not tf.TensorShape(shape).is_compatible_with(self.shape):
            return f"shape {self.shape}, not {tuple(tf.TensorShape(shape).as_list())}"
        if dtype is not None and tf.as_dtype(dtype).base_dtype != self.dtype:
            return f"dtype {self.dtype.name}, not {tf.as_dtype(dtype).name}"
        return None

    def other_parts(self, partitioner: Partitioner | None) -> str | None:
        """Says how a partitioner would split the variable otherwise than it is, if it would."""
        if not callable(partitioner) or not self.shape:
            return None
        wanted = list(partitioner(shape=tf.TensorShape(self.shape), dtype=self.dtype))
        if isinstance(self.value, tf.Variable):
            return f"no partitions, not {wanted}"
        slices = (tf_variables.slice_of(part)[1] for part in self.parts)
        found = [len({extent.start for extent in axis}) for axis in zip(*slices, strict=True)]
        return None if found == wanted else f"the partitions {found}, not {wanted}"

    def as_value(self, value: object, what: str) -> tf.Tensor:
        """`value` as a tensor that could take the variable's place."""
        tensor = tf.convert_to_tensor(value, None if tf.is_tensor(value) else self.dtype)
        if mismatch := self.mismatch(
            tensor.shape if tensor.shape.rank is not None else None, tensor.dtype
        ):
            raise ValueError(f"{what} has {mismatch}. Give a tensor like the variable.")
        return tensor if tensor.shape.is_fully_defined() else tf.ensure_shape(tensor, self.shape)


class Members(tf_variables.Trackable):
    """Objects under keys, which a checkpoint saves, and restores as soon as they are added."""

    def __init__(self) -> None:
        self._maybe_initialize_trackable()
        self.members: dict[str, tf_variables.Trackable] = {}

    def add(self, name: str, member: tf_variables.Trackable) -> None:
        """Tracks `member`, and restores it if a checkpoint is waiting for it."""
        key, clashes = name, 0
        while key in self.members:  # A variable and a scope may share a name, as w and w/a do.
            clashes += 1
            key = f"{name}:{clashes}"
        self.members[key] = member
        tf_variables.restore_awaited(self, key, member)

    def _trackable_children(self, *args: object, **kwargs: object) -> dict[str, Any]:
        return dict(self.members)


class ScopeNode(Picklable, Members, kind="scope node"):
    """One scope of a store. Checkpoint keys are the paths through these nodes."""

    def __init__(self, store: "Store", name: str) -> None:
        super().__init__()
        self.name = name
        self.subscopes: list[ScopeNode] = []
        self.variables: list[StoredVariable] = []
        self._store = weakref.ref(store)
        store.nodes[name] = self

    def __getstate__(self) -> dict[str, Any]:
        named = {each.name: each for each in self.variables if not each.is_adopted}
        fields = {key: vars(self)[key] for key in ("members", "subscopes", "variables")}
        return {**fields, "name": self.name, "store": self._store(), "named": named}

    def _set_fields(self, fields: dict[str, Any]) -> None:
        store = fields.pop("store")
        ScopeNode.__init__(self, store, fields["name"])
        store.variables.update(fields.pop("named"))
        super()._set_fields(fields)

    def add_alias(self, name: str, node: "ScopeNode") -> None:
        """Gives a node below this one a second checkpoint key, which no other name affects."""
        if not any(key.startswith(ALIAS) and node is each for key, each in self.members.items()):
            self.add(ALIAS + name, node)

    def walk(self) -> Iterator[StoredVariable]:
        """The variables in this scope and below it."""
        nodes = [self]
        for node in nodes:
            yield from node.variables
            nodes += node.subscopes


class Store(Picklable, kind="store"):
    """The variables of a tree of modules, by full name.

    A copy starts empty, and the nodes that are copied with it enter themselves. So copying a child
    leaves out the rest of its tree.
    """

    def __init__(self) -> None:
        self.variables: dict[str, StoredVariable] = {}
        self.nodes: dict[str, ScopeNode] = {}
        self.first_calls: list[ModuleRecord] = []  # Modules in their first call, in any thread.
        self.lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def _set_fields(self, fields: dict[str, Any]) -> None:
        Store.__init__(self)

    def node(self, scope_name: str) -> ScopeNode:
        """The node of a scope, made if need be."""
        with self.lock:
            if scope_name not in self.nodes:
                node = ScopeNode(self, scope_name)
                if scope_name:
                    above, _, leaf = scope_name.rpartition("/")
                    self.node(above).subscopes.append(node)
                    self.node(above).add(leaf, node)
            return self.nodes[scope_name]

    def add(self, stored: StoredVariable) -> None:
        """Takes in a new variable. A checkpoint that is waiting for it assigns its value now."""
        scope_name, _, leaf = stored.name.rpartition("/")
        with self.lock:
            if not stored.is_adopted:
                self.variables[stored.name] = stored
            self.node(scope_name).variables.append(stored)
            if isinstance(stored.value, tf.Variable):
                self.node(scope_name).add(leaf, stored.value)
            else:
                for index, part in enumerate(stored.parts):
                    self.node(stored.name).add(f"part_{index}", part)

    def remove(self, stored: StoredVariable) -> None:
        """Forgets a variable, if it has it, so that the variable can be made again."""
        if self.variables.get(stored.name) is not stored:
            return
        node = self.node(stored.name.rpartition("/")[0])
        node.variables.remove(stored)
        holder = node if isinstance(stored.value, tf.Variable) else self.node(stored.name)
        gone = set(map(id, stored.parts))
        holder.members = {key: each for key, each in holder.members.items() if id(each) not in gone}
        del self.variables[stored.name]

    def module_around(self, name: str) -> "ModuleRecord | None":
        """The innermost module above `name` that is in its first call, for its helper threads."""
        running = reversed(self.first_calls)
        return next((each for each in running if naming.relative(name, each.scope_name)), None)


class ModuleRecord(Picklable, kind="usage"):
    """What one module has used so far: the variables that it read and the modules that it called.

    A child that `_build` constructs again in every call takes over the record of the one before.

    Attributes:
        variables: By full name; one that the store has under no name, by its time of creation.
        callees: The time of each one's first call.
        run: The `clock` at the start of the outermost call that the module last ran in.
        last_called: For each callee, the same for its latest call by this module.
        held: The modules and adopted variables that the module has had in its attributes.
        children: The modules that were constructed in its calls.
        born_at: For such a child, the lines of code that constructed it first.
        last_born: The id of the last child that each method constructed at each `born_at`.
        module: Gives the module itself, if it still exists.
        kept_module: The module, if it was constructed in a call and has to outlive that.
        keras_layers: Weak references to the Keras layers that have made variables in its calls.
        notes: What a getter wants kept for as long as the module. It is not copied.
        requests: Its requests, by name and by the kinds of the getters in the scope.
        classes: The names that select it: those of its class, and of the module it was made in.
        attached: The getters that `adapt` has given each of its weights, by full name.
        frozen: The variables in its attributes that `adapt` has frozen.
        is_merged: Its variables hold the effective weights, so its own getters are passed by.
        original: In a copy that `adapt` or `merged` has made, gives the record that was copied.
        has_copies: `adapt` or `merged` was given its module, so a copy may have taken its place.
        mesh: The mesh that its variables are on, which each of its calls enters.
        stored_links: Its part of the adapters in a pickle of Sestet 0.1. See `stored_adapters`.
    """

    classes: frozenset[str] = frozenset()
    kept_module: object = None
    keras_layers: tuple[Callable[[], Any], ...] = ()
    attached: Mapping[str, tuple[Any, ...]] = types.MappingProxyType({})
    frozen: tuple[tf.Variable, ...] = ()
    is_merged = has_copies = False
    original: Callable[[], object] | None = None
    mesh: Mesh | None = None
    stored_links: tuple[Any, ...] = ()
    lacks_requests = False  # It is from a pickle that is older than `requests`.

    def __init__(self, store: Store, scope_name: str) -> None:
        self.store, self.scope_name, self.id = store, scope_name, next(clock)
        self.variables: dict[str | int, StoredVariable] = {}
        self.callees: dict[ModuleRecord, int] = {}
        self.last_called: dict[ModuleRecord, int] = {}
        self.run = 0
        self.held: list[ModuleRecord | StoredVariable] = []
        self.children: dict[Hashable, ModuleRecord] = {}
        self.born_at: tuple[tuple[str, int], ...] = ()
        self.last_born: dict[Hashable, int] = {}
        self.module: Callable[[], object] = _nothing
        self.notes: dict[Hashable, object] = {}
        self.requests: dict[tuple[str, tuple[str, ...]], RecordedRequest] = {}

    def __getstate__(self) -> dict[str, Any]:
        left_out = "module", "kept_module", "keras_layers", "notes", "original"
        return {key: value for key, value in vars(self).items() if key not in left_out}

    def _set_fields(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields, module=vars(self).get("module", _nothing), notes={})
        by_name = {key: each for key, each in self.variables.items() if isinstance(key, str)}
        self.store.variables.update(by_name)  # Some may lie outside the module's scope.

    def keep_module(self) -> None:
        """Keeps a wrapper or stack that a call has constructed, which `for_each_weight` needs."""
        if self.born_at:
            self.kept_module = self.module()

    def lies_in(self, outer: "ModuleRecord") -> bool:
        """Whether this module's scope is that of `outer`, or lies below it."""
        below = naming.relative(self.scope_name + "/", outer.scope_name) is not None
        return below and self.store is outer.store


def unshared_in(graph: tf.Graph) -> dict[int, str]:
    """By id, the names of the variables that only some copies of a module have in this graph.

    A copy has the scope name of its base, so the name of an op does not tell whose it is.
    """
    return tf_graphs.notes(graph).setdefault(unshared_in, {})


def _nothing() -> None:
    return None
