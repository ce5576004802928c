"""The scope that a module or template enters again on every call."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from .. import errors
from . import (
    children,
    context,
    dtensors,
    listing,
    lookup,
    meshes,
    naming,
    state,
    store_scope,
    training,
    variables,
)
from .context import Call
from .dtensors import Mesh
from .hints import (
    Argument,
    DTypeLike,
    Getter,
    Nest,
    Reuse,
    ShapeLike,
    TensorLike,
    Weight,
)
from .holdings import HasScope
from .pickling import Picklable
from .private_tf import frames, tf_functions, tf_graphs, tf_ops, tf_scopes
from .private_tf.tf_scopes import VariableScope
from .roles import Role
from .store import ModuleRecord, ScopeNode, Store, clock
from .store_scope import StoreGetter, StoreScope, watch_opening

_MOST_LINES = 8  # How many lines of the stack identify the place where a child is constructed.


class ModuleScope(Picklable, kind="module scope"):
    """A variable scope, what was used in it, and which of its methods have had a first call.

    Args:
        record: The module's record, which has the scope's name and its store.
        like: The scope to take the initializer, getter and other settings from.
        location: Where the user defined the module, for error messages.
    """

    unchecked: Getter | None = None  # The module's getter, while a key of it has matched nothing.
    watch_creation = staticmethod(lookup.watch_creation)
    watch_opening = staticmethod(watch_opening)

    def __init__(self, record: ModuleRecord, like: VariableScope, location: str = "") -> None:
        self.record, self.name, self.location = record, record.scope_name, location
        self.finished: set[str] = set()
        self.num_visits = 0
        around, getter, reuse = context.current(), like.custom_getter, like.reuse
        self.is_born_later = around.is_later_call

        is_in_store = isinstance(getter, StoreGetter)
        if not is_in_store and around.scope is None and tf_graphs.outermost_graph() is None:
            reuse = False  # A new store has nothing to share.
        if not is_in_store:
            getter = StoreGetter(record.store, None, beneath=getter)
        name_scope = like.original_name_scope if self.name == like.name else naming.leaf(self.name)
        settings = StoreScope.settings_of(like)
        self.variable_scope = StoreScope(self.name, reuse, getter, name_scope, **settings)

    @classmethod
    def named(cls, name: str, unique: bool = True, location: str = "") -> "ModuleScope":
        """A new scope within the current one."""
        call, like = context.current(), tf_scopes.current_scope()
        lines = frames.users_lines(1 if call.scope is None else _MOST_LINES)
        record = children.record_for(call, name, unique, store_of(like), lines)
        return cls(record, like, location or naming.location(lines))

    @classmethod
    def sharing(cls, scope: VariableScope) -> "ModuleScope":
        """A `ModuleScope` around an existing variable scope, for an object that is not a module."""
        around = context.current().scope
        store = store_of(scope) or (around.record.store if around else Store())
        return cls(children.in_place_of(context.current(), scope.name, store), scope)

    def __getstate__(self) -> dict[str, Any]:
        return {"node": self.node, **vars(self)}  # The copy of the store only gets what is copied.

    def _set_fields(self, fields: dict[str, Any]) -> None:
        vars(self).update({key: value for key, value in fields.items() if key != "node"})

    @property
    def node(self) -> ScopeNode:
        """This scope's part of the store."""
        return self.record.store.node(self.name)

    def call(self, parent: Call, owner: HasScope | None, method: str, reuse: Reuse = None) -> Call:
        """A `Call` of `method`, for the caller to enter.

        After the first call that succeeds, the method can make no more trainable variables, unless
        `reuse` is given.
        """
        is_first = method not in self.finished
        variable_scope = self.variable_scope.copy(reuse or not is_first)
        call = self._new_call(parent, owner, method, variable_scope)
        call.is_later_call = self.is_born_later or not is_first
        self.record.run = parent.scope.record.run if parent.scope else next(clock)
        if owner is None or owner._graph is not None:
            call.start = tf_graphs.start_of_call()
        if is_first:
            call.is_first, call.fixes_variables = True, not reuse
            call.scope_at_start = variable_scope.copy()
            self.record.store.first_calls.append(self.record)
        return call

    def run(
        self,
        owner: HasScope | None,
        function: Callable[..., Nest],
        args: Sequence[Argument],
        kwargs: dict[str, Argument],
        method: str,
        reuse: Reuse = None,
    ) -> Nest:
        """Runs a user's function as a call. Modules enter `call` themselves, to nest less deep."""
        around = context.current()
        if (mesh := self.mesh_to_enter(around)) is not None:
            with meshes.entered(mesh):
                args, kwargs = meshes.constant((args, kwargs))
                return self.run(owner, function, args, kwargs, method, reuse)
        statement = training.stated_by(function, args, kwargs, around.rules)
        with statement or contextlib.nullcontext(), self.call(around, owner, method, reuse) as call:
            outputs = tf_functions.autographed(function)(*args, **kwargs)
            return state.run_writes(call, (args, kwargs), outputs) if call.writes else outputs

    def mesh_to_enter(self, parent: Call) -> Mesh | None:
        """The mesh that a call has to enter first: the module's own, or else the default one."""
        own, running = self.record.mesh, parent.rules.mesh
        if running is None:
            return meshes.default() if own is None and parent.scope is None else own
        if own is not None and own != running:
            raise errors.NotSupportedError(
                f"{self.name} is on the mesh {own.to_string()}, but is called on "
                f"{running.to_string()}. Move it there with snt.adapt(module, shard(mesh))."
            )
        return None

    def visit(self, owner: HasScope, reuse: Reuse = None, switch_scope: bool = True) -> Call:
        """A `Call` to enter for work outside `_build`, such as a constructor's."""
        scope = self.variable_scope.copy(reuse) if switch_scope else tf_scopes.current_scope()
        around = context.current()
        call = self._new_call(around, owner, "", scope)
        call.scope_at_start = scope.copy() if switch_scope else None
        if around.scope is not None and around.scope.record is self.record:  # Part of that call.
            call.method, call.visit, call.counts = around.method, around.visit, around.counts
            call.is_later_call, call.start = around.is_later_call, around.start
        else:
            self.num_visits += 1
            call.visit, call.is_later_call = self.num_visits, self.is_born_later
        return call

    def _new_call(
        self, parent: Call, owner: HasScope | None, method: str, variable_scope: VariableScope
    ) -> Call:
        if parent.scope is not None or self.record.store.first_calls:
            self.note_use(parent)
        if parent.rules.change_reads:
            parent.rules.policy.entering(owner)
        return Call(parent, self, owner, method, variable_scope)

    def conclude(self, call: Call, error: BaseException | None) -> None:
        """Runs after a first or failed call, a visit, a new dependency or pending writes."""
        record = self.record
        if call.is_first:
            record.store.first_calls.remove(record)
        if isinstance(error, Exception):
            self._annotate(error)
        if isinstance(error, tf.errors.UnimplementedError) and call.rules.mesh is None:
            _advise_a_mesh(error)
        if call.writes and call.parent is not None and call.counts is call.parent.counts:
            call.parent.writes += call.writes  # A visit has no outputs to run them with.
        if call.has_new_dependency and call.parent is not None:
            call.parent.has_new_dependency = True
            if record.callees or any(each.is_adopted for each in record.variables.values()):
                variables.note_held(record)
        if error is None and call.fixes_variables:
            if self.unchecked is not None and call.owner is not None:
                call.owner._check_getter(call.method)  # If it raises, the next call is first again.
            if call.rules.mesh is not None and not call.rules.policy.virtual_run:
                self._check_all_is_on_mesh(call.owner)
            self.finished.add(call.method)
        if error is None and call.scope_at_start is not None:
            self._keep_settings(call)

    def _check_all_is_on_mesh(self, owner: HasScope | None) -> None:
        """In a function on a mesh, an assignment to any other variable is lost or repeated."""
        for variable, _, _ in variables.owned_by(owner) if owner is not None else ():
            if not dtensors.is_dtensor(variable):
                raise errors.NotSupportedError(
                    f"{self.name} runs on a mesh, but holds {variable.name!r}, which was made on "
                    "one device. Call the module once on one device, and then move all of its "
                    "variables with snt.adapt(module, {pattern: shard(mesh)})."
                )

    def _keep_settings(self, call: Call) -> None:
        """Keeps what a constructor or a first call has set on its copy of the variable scope.

        Once the module runs, only those settings stay that cannot change what its next call reads.
        """
        if getattr(call.owner, "_is_lenient", False):  # Sonnet 1 kept none.
            return
        is_unused = not (call.method or self.finished)
        more = ("dtype", "partitioner", "custom_getter") if is_unused else ()
        for setting in "initializer", "regularizer", *more:
            value = getattr(call.variable_scope, setting)
            if value is not getattr(call.scope_at_start, setting):
                getattr(self.variable_scope, f"set_{setting}")(value)

    def note_use(self, call: Call) -> None:
        """Records that the module which is running in `call` uses this one."""
        record, caller = self.record, call.scope.record if call.scope else None
        if caller is None and record.store.first_calls:
            caller = record.store.module_around(self.name)
        if caller is not None and caller is not record:
            is_new = record not in caller.callees
            if is_new and caller.original is not None:
                _check_is_not_the_original(record, caller)
            caller.last_called[record] = caller.run
            if is_new:
                caller.callees[record] = next(clock)
                call.note_new_dependency(caller, record)

    def add_variable(
        self,
        name: str,
        shape: ShapeLike | None,
        dtype: DTypeLike | None,
        initializer: TensorLike,
        role: Role | None,
        options: dict[str, Any],
    ) -> Weight:
        """Creates or returns a variable while the scope is entered. See `AbstractModule`'s."""
        if initializer is not None and not callable(initializer):
            shape, dtype, initializer = lookup.from_value(initializer, shape, dtype)
        given = {"shape": shape, "dtype": dtype, "initializer": initializer, **options}
        return store_scope.get_variable(name, role, given, may_share=True)

    def variables_in(self, collection: str, graph: tf.Graph | None) -> tuple[tf.Variable, ...]:
        """The variables of `collection` whose names lie in this scope, oldest first."""
        return listing.variables_in(self.record.store, self.name, collection, graph)

    def _annotate(self, error: Exception) -> None:
        """Has an error say where the module was defined. It keeps its type and traceback."""
        line = f"in {self.name}, defined at {self.location}"
        if not self.location or line in str(error) or line in getattr(error, "__notes__", ()):
            return
        if isinstance(error, tf.errors.OpError):
            tf_ops.add_to_message(error, f"\n  {line}")
        elif len(error.args) == 1 and isinstance(error.args[0], str):
            separator = "; " if isinstance(error, KeyError) else "\n  "  # KeyError prints a repr.
            error.args = (error.args[0] + separator + line,)
        elif not error.args:
            error.args = (line,)
        else:
            error.__notes__ = [*getattr(error, "__notes__", ()), line]


def _advise_a_mesh(error: tf.errors.OpError) -> None:
    advice = (
        "\n  A module on one device was given a tensor on a mesh. Give shard to the outermost "
        "module, or make all calls under dtensor.default_mesh, the first one too."
    )
    if "DTensor" in error.message and advice not in error.message:
        tf_ops.add_to_message(error, advice)


def _check_is_not_the_original(callee: ModuleRecord, caller: ModuleRecord) -> None:
    if any(each.original is not None and each.original() is callee for each in caller.callees):
        raise errors.NotSupportedError(
            f"{caller.scope_name} is an adapted or merged module, but calls the "
            f"{callee.scope_name} of its base and not its own copy, as through a global name or a "
            "weak reference. Call that child through the attribute that holds it."
        )


def store_of(scope: VariableScope) -> Store | None:
    """The store that a variable scope's requests end in, if it lies in a module's."""
    getter = getattr(scope, "custom_getter", None)
    return getter.store if isinstance(getter, StoreGetter) else None
