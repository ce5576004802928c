"""The scope that a module or template enters again on every call."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from . import children, context, getters, lookup, naming, reach, state, training, variables
from .context import Call, Reading
from .hints import (
    Argument,
    CustomGetter,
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
from .routing import PrefixRoutes, Router
from .store import ScopeNode, Store, Usage, clock
from .store_scope import StoreGetter, StoreScope, watch_opening

_MOST_LINES = 8  # Of the stack, to tell apart the places where a call constructs children.


class ModuleScope(Picklable, kind="module scope"):
    """A variable scope, what was used in it, and which of its methods have had a first call.

    Args:
        usage: The module's usage, which has the scope's name and its store.
        like: The scope to take the initializer, getter and other settings from.
        custom_getter: A getter to put on top of those of `like`.
        location: Where the user defined the module, for error messages.
    """

    unchecked: Getter | None = None  # The module's own getter, until all of its keys have matched.
    watch_creation = staticmethod(lookup.watch_creation)
    watch_opening = staticmethod(watch_opening)

    def __init__(
        self,
        usage: Usage,
        like: VariableScope,
        custom_getter: CustomGetter = None,
        location: str = "",
    ) -> None:
        self.usage, self.name, self.location = usage, usage.scope_name, location
        self.finished: set[str] = set()
        self.num_visits = 0
        around, getter, reuse = context.current(), like.custom_getter, like.reuse
        self.is_born_later = around.is_later_call

        is_in_store = isinstance(getter, StoreGetter)
        if not is_in_store and around.scope is None and tf_graphs.outermost_graph() is None:
            reuse = False  # A new store has nothing to share.
        may_miss = self.is_born_later or isinstance(custom_getter, PrefixRoutes)
        if isinstance(custom_getter, Mapping):
            custom_getter = Router(custom_getter, self.name)
        if custom_getter is not None and not may_miss:
            self.unchecked = reach.watch(custom_getter)
        if custom_getter is not None or not is_in_store:
            getter = StoreGetter(usage.store, custom_getter, beneath=getter)
        name_scope = like.original_name_scope if self.name == like.name else naming.leaf(self.name)
        settings = StoreScope.settings_of(like)
        self.variable_scope = StoreScope(self.name, reuse, getter, name_scope, **settings)

    @classmethod
    def named(
        cls, name: str, custom_getter: CustomGetter, unique: bool = True, location: str = ""
    ) -> "ModuleScope":
        """A new scope within the current one."""
        call, like = context.current(), tf_scopes.current_scope()
        lines = frames.users_lines(1 if call.scope is None else _MOST_LINES)
        usage = children.usage_for(call, name, unique, store_of(like), lines)
        return cls(usage, like, custom_getter, location or naming.location(lines))

    @classmethod
    def sharing(cls, scope: VariableScope) -> "ModuleScope":
        """One for a variable scope that exists, for the methods of an object that is no module."""
        around = context.current().scope
        store = store_of(scope) or (around.usage.store if around else Store())
        return cls(children.in_place_of(context.current(), scope.name, store), scope)

    def __getstate__(self) -> dict[str, Any]:
        return {"node": self.node, **vars(self)}  # The copy of the store only gets what is copied.

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update({key: value for key, value in fields.items() if key != "node"})

    @property
    def node(self) -> ScopeNode:
        """This scope's part of the store."""
        return self.usage.store.node(self.name)

    def call(self, parent: Call, owner: HasScope | None, method: str, reuse: Reuse = None) -> Call:
        """One call of `method`, to enter. Its first success fixes its variables, unless `reuse`."""
        is_first = method not in self.finished
        variable_scope = self.variable_scope.copy(reuse or not is_first)
        call = self._new_call(parent, owner, method, variable_scope)
        call.is_later_call = self.is_born_later or not is_first
        self.usage.run = parent.scope.usage.run if parent.scope else next(clock)
        if owner is None or owner._graph is not None:
            call.start = tf_graphs.start_of_call()
        if is_first:
            call.is_first, call.fixes_variables = True, not reuse
            self.usage.store.first_calls.append(self.usage)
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
        statement = training.stated_by(function, args, kwargs, around.rules)
        with statement or contextlib.nullcontext(), self.call(around, owner, method, reuse) as call:
            outputs = tf_functions.autographed(function)(*args, **kwargs)
            return state.run_writes(call, (args, kwargs), outputs) if call.writes else outputs

    def visit(self, owner: HasScope, reuse: Reuse = None, switch_scope: bool = True) -> Call:
        """A record to enter for work outside a call, such as a constructor's."""
        scope = self.variable_scope.copy(reuse) if switch_scope else tf_scopes.current_scope()
        around = context.current()
        call = self._new_call(around, owner, "", scope)
        if around.scope is not None and around.scope.usage is self.usage:  # Part of that call.
            call.method, call.visit, call.counts = around.method, around.visit, around.counts
            call.is_later_call, call.start = around.is_later_call, around.start
        else:
            self.num_visits += 1
            call.visit, call.is_later_call = self.num_visits, self.is_born_later
        return call

    def _new_call(
        self, parent: Call, owner: HasScope | None, method: str, variable_scope: VariableScope
    ) -> Call:
        if parent.scope is not None or self.usage.store.first_calls:
            self.note_use(parent)
        if parent.rules.change_reads:
            parent.rules.policy.entering(owner)
        return Call(parent, self, owner, method, variable_scope)

    def conclude(self, call: Call, error: BaseException | None) -> None:
        """Runs after a call that was first, failed, met something new, or has pending writes."""
        usage = self.usage
        if call.is_first:
            usage.store.first_calls.remove(usage)
        if isinstance(error, Exception):
            self._annotate(error)
        if call.writes and call.parent is not None and call.counts is call.parent.counts:
            call.parent.writes += call.writes  # A visit has no outputs to run them with.
        if call.has_news and call.parent is not None:
            call.parent.has_news = True
            if usage.callees or any(each.is_adopted for each in usage.variables.values()):
                variables.note_held(usage)
        if error is None and call.fixes_variables:
            self._check_getter(call)  # If it raises, the next call is a first call again.
            self.finished.add(call.method)

    def _check_getter(self, call: Call) -> None:
        """Raises if the module's getter has missed, once its outermost method has returned."""
        getter, owner, around = self.unchecked, call.owner, context.current()
        if getter is None or owner is None or around.rules.policy.is_rerun:
            return
        if any(outer.scope is self and outer.is_first for outer in around.stack()):
            return
        finished = {*self.finished, call.method}
        if getattr(owner, "_is_lenient", False) or reach.check(getter, self.usage, owner, finished):
            self.unchecked = None

    def note_use(self, call: Call) -> None:
        """Records that the module which is running in `call` uses this one."""
        usage, caller = self.usage, call.scope.usage if call.scope else None
        if caller is None and usage.store.first_calls:
            caller = usage.store.module_around(self.name)
        if caller is not None and caller is not usage:
            caller.last_called[usage] = caller.run
            if usage not in caller.callees:
                caller.callees[usage] = next(clock)
                call.note_news(caller, usage)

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
        reading = Reading(naming.join(tf_scopes.current_scope().name, name), role, may_share=True)
        get = tf.compat.v1.get_variable
        return getters.read_as(reading, get, name, shape, dtype, initializer, **options)

    def variables_in(self, collection: str, graph: tf.Graph | None) -> tuple[tf.Variable, ...]:
        """The variables of `collection` whose names lie in this scope, oldest first."""
        if graph is not None:
            return variables_in_graph(graph, self.name, collection)
        return self.node.variables_in(collection)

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


def store_of(scope: VariableScope) -> Store | None:
    """The store that a variable scope's requests end in, if it lies in a module's."""
    getter = getattr(scope, "custom_getter", None)
    return getter.store if isinstance(getter, StoreGetter) else None


def variables_in_graph(
    graph: tf.Graph, scope_name: str, collection: str
) -> tuple[tf.Variable, ...]:
    """The members of a graph's `collection` whose names lie in a scope."""
    prefix = naming.join(scope_name, "")
    members = graph.get_collection(collection)
    return tuple(each for each in members if getattr(each, "name", "").startswith(prefix))
