"""The scope that a module or template re-enters on every call."""

import contextlib
import os
import sys
from collections.abc import Hashable, Mapping
from types import FrameType
from typing import Any

import tensorflow as tf

from .. import initializers
from . import _tf_internals, naming
from .frames import Call, Getter, Site, clock, state
from .routing import StoreGetter, StoreScope, custom_getter_router
from .store import Entry, Node, Store, watch_creation

CustomGetter = Getter | Mapping[str, Getter] | None

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_AUTOGRAPH_FILE = os.path.join("autograph", "impl", "api.py")


def caller_location() -> str:
    """The line of the user's code that is constructing a module, unless AutoGraph rewrote it."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and (
        frame.f_code.co_name == "__init__" or frame.f_code.co_filename.startswith(_PACKAGE_FOLDER)
    ):
        frame = frame.f_back
    file = frame.f_code.co_filename
    return "" if file.endswith(_AUTOGRAPH_FILE) else f"{file}:{frame.f_lineno}"


def check_custom_getter(custom_getter: object, owner: str) -> None:
    """Refuses what is neither a getter nor a dict of them, before a name is used up."""
    routed = isinstance(custom_getter, Mapping)
    for getter in custom_getter.values() if isinstance(custom_getter, Mapping) else [custom_getter]:
        if not callable(getter) and (routed or getter is not None):
            raise TypeError(
                f"{owner}: custom_getter must be a callable, or a dict from regular expression "
                f"to callable, but got {custom_getter!r}."
            )


class SharedScope:
    """A variable scope, the store behind it, and which of its methods have had a first call.

    Args:
        name: The scope's full name.
        like: The scope to take the initializer, getter and other settings from.
        custom_getter: A getter to put on top of those of `like`.
        location: Where the user defined the module, for error messages.
    """

    def __init__(
        self, name: str, like: Any, custom_getter: CustomGetter = None, location: str | None = None
    ) -> None:
        self.name = name
        self.location = location
        self.finished: set[str] = set()
        self._visits = 0

        around, getter, reuse = state.call, like.custom_getter, like.reuse
        if isinstance(getter, StoreGetter):
            self.store = getter.store
        elif around is not None:
            self.store = around.site.store
        else:
            self.store = Store()
            if _tf_internals.outermost_graph() is None:
                reuse = False  # A new store has nothing to share.

        if isinstance(custom_getter, Mapping):
            custom_getter = custom_getter_router(custom_getter, _RelativeName(name))
        if custom_getter is not None or not isinstance(getter, StoreGetter):
            getter = StoreGetter(self.store, custom_getter, beneath=getter)
        name_scope = like.original_name_scope if name == like.name else name.rpartition("/")[2]
        self.variable_scope = StoreScope(name, reuse, getter, like, name_scope)

        self.origin: Hashable = next(clock)
        self.site = Site(self.store, name)
        self._born_frozen = around is not None and around.frozen
        if around is not None:
            birth = name, around.count(("birth", name))
            self.origin = around.key, birth
            self.site = around.site.children.setdefault((around.method, birth), self.site)

    @property
    def node(self) -> Node:
        """This scope's part of the store."""
        return self.store.node(self.name)

    def call(self, owner: Any, method: str, reuse: Any = None) -> "Frame":
        """The context for one call of `method`, whose first success fixes its variables.

        With `reuse=AUTO_REUSE` they are never fixed.
        """
        later = method in self.finished
        frame = Frame(self, owner, method, self.variable_scope.copy(reuse or later))
        frame.frozen = later or self._born_frozen
        frame.finishes = None if later or reuse else self.finished
        return frame

    def is_watched(self) -> bool:
        """Whether a getter or an observer has a part in a call made now."""
        return bool(self.variable_scope.has_getters or state.getters or state.observers)

    def visit(self, owner: Any, reuse: Any = None, switch_scope: bool = True) -> "Frame":
        """The context for work outside any call, such as a constructor's."""
        scope = self.variable_scope.copy(reuse) if switch_scope else _tf_internals.current_scope()
        frame = Frame(self, owner, "", scope)
        around = state.call
        if around is not None and around.site is self.site:  # Part of the call that is running.
            frame.method, frame.key, frame.repeats = around.method, around.key, around.repeats
            frame.frozen = around.frozen
        else:
            self._visits += 1
            frame.key, frame.frozen = (self.origin, "", self._visits), self._born_frozen
        return frame

    def known_variable(self, name: str, shape: Any, dtype: Any) -> Any:
        """The short cut for `add_variable`: the variable if no getter or check is due, or None."""
        call = state.call
        running = call if call is not None and call.site is self.site else None
        scope = _tf_internals.current_scope() if running else self.variable_scope
        if type(scope) is not StoreScope or scope.has_getters or state.getters:
            return None
        entry = self.site.entries.get(f"{scope.name}/{name}")
        if (
            entry is None
            or entry.dtype is not (scope.dtype if dtype is None else dtype)
            or type(shape) not in (tuple, list, tf.TensorShape)
            or entry.shape != tuple(shape)
        ):
            return None
        if running is None:
            if entry.graph is not None or not tf.executing_eagerly():
                return None
            note_call(self.site)
        frozen = running is not None and running.frozen
        return entry.value if frozen or (entry.maker and entry.maker[0] == self.origin) else None

    def add_variable(
        self, call: Call, name: str, shape: Any, dtype: Any, initializer: Any, options: Any
    ) -> Any:
        """Creates or returns a variable during `call`. See `AbstractModule.add_variable`."""
        if initializer is not None and not callable(initializer):
            shape, dtype, initializer = initializers.from_value(initializer, shape, dtype)
        before, call.sharing = call.sharing, True
        try:
            return tf.compat.v1.get_variable(name, shape, dtype, initializer, **options)
        finally:
            call.sharing = before

    def annotate(self, error: BaseException) -> None:
        """Has an error that is passing through say where the module was defined."""
        if isinstance(error, Exception) and self.location is not None:
            where = self.location and f"at {self.location}"
            _add_to_message(error, f"in {self.name}, defined {where or 'in a traced function'}")

    def used_entries(self) -> list[Entry]:
        """The entries of all variables read so far, by this scope's calls and those within them."""
        sites = self.site.reachable()
        entries = (entry for site in sites for entry in list(site.entries.values()))
        return list({id(entry.value): entry for entry in entries}.values())

    def variables_in(self, collection: str, graph: tf.Graph | None) -> tuple[tf.Variable, ...]:
        """The variables of `collection` whose names lie in this scope, oldest first."""
        if graph is not None:
            return variables_in_graph(graph, self.name, collection)
        return self.node.variables_in(collection)


def variables_in_graph(graph: tf.Graph, scope_name: str, collection: str) -> tuple[Any, ...]:
    """The members of a graph's `collection` whose names lie in a scope."""
    prefix = naming.join(scope_name, "")
    members = graph.get_collection(collection)
    return tuple(each for each in members if getattr(each, "name", "").startswith(prefix))


def inside(graph: tf.Graph | None) -> contextlib.AbstractContextManager[Any]:
    """Makes a module's `graph` the default, unless ops already go there or it has none."""
    if graph is None or graph is _tf_internals.outermost_graph():
        return contextlib.nullcontext()
    return graph.as_default()


def stored_variable(full_name: str) -> Any:
    """The variable that lies behind the getters of the running module, for assignments."""
    entry = state.call.site.entries.get(full_name) if state.call else None
    if entry is None:
        raise ValueError(
            f"{full_name!r} has to be updated, but a custom getter replaced it with something "
            "that is not a variable. Route the getter past it: custom_getter={'w': getter}."
        )
    return entry.value


class _RelativeName:
    def __init__(self, scope_name: str) -> None:
        self._scope_name = scope_name

    def __call__(self, name: str) -> str:
        return naming.relative(name, self._scope_name) or name


class Frame(Call):
    """While this is entered, variables are looked up in a shared scope and noted as used."""

    __slots__ = ("_saved", "finishes", "shared", "variable_scope")

    def __init__(self, shared: SharedScope, owner: Any, method: str, variable_scope: Any) -> None:
        self.shared, self.site, self.owner, self.method = shared, shared.site, owner, method
        self.variable_scope = variable_scope
        self.key = shared.origin, method, 0
        self.sharing = False
        self.repeats = {}
        self.finishes: set[str] | None = None

    def __enter__(self) -> Any:
        self.parent = note_call(self.site)
        self._saved = _tf_internals.enter_scope(self.variable_scope, watch_creation)
        state.call = self
        return self.variable_scope

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        state.call = self.parent
        _tf_internals.exit_scope(self._saved)
        if error is None:
            if self.finishes is not None:
                self.finishes.add(self.method)
        else:
            self.shared.annotate(error)


def note_call(site: Site) -> Call | None:
    """Records that the running call, which is returned, uses the module of `site`."""
    call = state.call
    if call is not None and site not in call.site.callees and site is not call.site:
        call.site.callees[site] = next(clock)
        call.resume_restores()
    return call


def _add_to_message(error: Exception, line: str) -> None:
    """Changes the error in place, which keeps its type, attributes and traceback."""
    if line in str(error) or line in getattr(error, "__notes__", ()):
        return
    if isinstance(error, tf.errors.OpError):
        error._message += f"\n  {line}"
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        separator = "; " if isinstance(error, KeyError) else "\n  "  # KeyError prints a repr.
        error.args = (error.args[0] + separator + line,)
    elif not error.args:
        error.args = (line,)
    else:
        error.__notes__ = [*getattr(error, "__notes__", ()), line]
