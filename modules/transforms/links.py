"""What attaching or detaching a getter does to a module's variables, requests and traces.

After each change all weights are read once more. That makes the new getter's variables, and shows
which variables are frozen now, whatever order the getters came and went in.
"""

import contextlib
import copy
import itertools
import weakref
from collections.abc import Hashable, Iterable
from typing import Any, Protocol

import tensorflow as tf

from .._core import context, half_precision, rereading, variables
from .._core.asked import Asked
from .._core.hints import Argument, Getter, Initializer, ShapeLike, Weight
from .._core.pickling import Picklable
from .._core.private_tf import tf_graphs, tf_traces, tf_variables
from .._core.rules import ATTACHING, WITHOUT_DROPOUT
from .._core.store import Store, StoredVariable, Usage, clock
from ..base import AbstractModule
from .each_weight import Layers, for_each_weight, place_of

Located = tuple[Store, StoredVariable]


class Link(Picklable, kind="link"):
    """One module's share of an attached getter. So a copy of a child has all that it needs.

    Attributes:
        switch: The same in all shares. In the rules, it has the weights pass the getter by.
        getters: By the full name of a weight.
        own: The variables that were made for it, which are in their store while it is enabled.
        replaced: Those that they stand for, which are in their store while it is not.
    """

    is_root = is_enabled = is_permanent = replaces_variables = False

    def __init__(self, switch: int, name: str | None, getters: dict[str, Getter]) -> None:
        self.switch, self.name, self.getters = switch, name, getters
        self.own: list[Located] = []
        self.replaced: list[Located] = []

    def make_permanent(self) -> None:
        """Lets go of the replaced variables."""
        self.is_permanent, self.replaced = True, []


class Watcher(Protocol):
    """Keeps a list of a module's variables, as a Keras layer does."""

    def note_new_getters(self) -> None:
        """Learns that variables may have come, gone or been frozen."""


def watch(root: Usage, watcher: Watcher) -> None:
    """Tells `watcher`, for as long as it lives, of each change of a module's attached getters."""
    for usage in variables.used_by(root):
        _watchers(usage).add(watcher)


def _watchers(usage: Usage) -> weakref.WeakSet[Watcher]:
    return usage.notes.setdefault(Watcher, weakref.WeakSet())  # type: ignore[return-value]


def attach(module: AbstractModule, links: dict[Usage, Link]) -> None:
    """Adds and enables a getter, or else changes nothing."""
    for usage, link in links.items():
        usage.links += (link,)
    try:
        toggle(module, links)
    except BaseException:
        forget(links)
        raise


def forget(links: dict[Usage, Link]) -> None:
    """Drops a getter that is disabled."""
    for usage, link in links.items():
        usage.links = tuple(each for each in usage.links if each is not link)


def toggle(module: AbstractModule, links: dict[Usage, Link]) -> None:
    """Enables a getter that is disabled or the other way round, or else changes nothing."""
    root = module._initialized_scope().usage
    with tf_graphs.inside(module.graph), _in_strategy(root):
        _swap(root, links)
        try:
            _read_all(root, links)
        except BaseException:
            _swap(root, links)
            _read_all(root, links)
            raise
    reached = [each for usage in links for each in usage.variables.values()]
    every_link = (link for usage in links for link in usage.links)
    reached += [each for link in every_link for _, each in (*link.own, *link.replaced)]
    parts = (part for each in reached for part in each.parts)
    tf_traces.toggle_mark(parts, next(iter(links.values())).switch)
    with _in_strategy(root):
        for watcher in {each for usage in links for each in _watchers(usage)}:
            watcher.note_new_getters()


def replace_by_copies(
    module: AbstractModule, links: dict[Usage, Link], originals: Iterable[tf.Variable]
) -> None:
    """Gives an enabled getter its own copies of variables. Disabling it brings the others back."""
    waiting = set(map(id, originals))
    toggle(module, links)
    with _in_strategy(module._initialized_scope().usage), tf.compat.v1.name_scope(None):
        for usage, link in links.items():
            for stored in usage.variables.values():
                if id(stored.value) in waiting:
                    waiting.remove(id(stored.value))
                    link.replaced.append((usage.store, stored))
                    link.own.append((usage.store, copy.deepcopy(stored)))
                    link.replaces_variables = True
    toggle(module, links)


def _in_strategy(root: Usage) -> contextlib.AbstractContextManager[object]:
    """New variables have to be distributed as the weights are."""
    strategies = (tf_variables.strategy_of(x.parts[0]) for x in variables.stored_variables(root))
    strategy = next(filter(None, strategies), None)
    is_outside = strategy is not None and not tf.distribute.has_strategy()
    return strategy.scope() if strategy and is_outside else contextlib.nullcontext()


def _swap(root: Usage, links: dict[Usage, Link]) -> None:
    """Flips the links, and exchanges their own variables with those that they replace."""
    leaving = [
        x for link in links.values() for x in (link.own if link.is_enabled else link.replaced)
    ]
    coming = [
        x for link in links.values() for x in (link.replaced if link.is_enabled else link.own)
    ]
    free = {None, *(stored for _, stored in leaving)}
    taken = [x for store, x in coming if store.variables.get(x.name) not in free]
    taken += [x for store, x in leaving if store.variables.get(x.name) is not x]
    if taken:
        raise ValueError(
            f"Another getter of {root.scope_name} has taken the place of {taken[0].name!r}. "
            "Disable or remove that one first."
        )
    _take_out(root, leaving)
    for store, stored in coming:
        store.add(stored)
        for put_back in vars(stored).pop("ways_back", ()):
            put_back()
    for usage, link in links.items():
        link.is_enabled = not link.is_enabled
        attached: dict[str, tuple[tuple[int, Getter], ...]] = {}
        for each in (each for each in usage.links if each.is_enabled):
            for name, getter in each.getters.items():
                attached[name] = (*attached.get(name, ()), (each.switch, getter))
        usage.attached, usage.getters_changed = attached, next(clock)


def _take_out(root: Usage, leaving: list[Located]) -> None:
    """Has the stores, the graph and the modules forget some variables."""
    for store, stored in leaving:
        store.remove(stored)
        if stored.graph is not None:
            name = stored.name
            vars(stored)["ways_back"] = [
                tf_variables.withdraw(name, x, stored.graph) for x in stored.parts
            ][::-1]
    gone = {id(stored.value) for _, stored in leaving}
    for usage in variables.used_by(root) if gone else ():
        if any(id(each.value) in gone for each in usage.variables.values()):
            usage.variables = {k: x for k, x in usage.variables.items() if id(x.value) not in gone}
            _drop_attributes(usage.module(), gone)


def _drop_attributes(module: object, gone: set[int]) -> None:
    """A module may keep the weights of its last call, which would count among its variables."""
    for name, value in list(getattr(module, "__dict__", {}).items()):
        if any(id(each) in gone for each in (value if type(value) is tuple else [value])):
            setattr(module, name, None)


def _read_all(root: Usage, links: dict[Usage, Link]) -> None:
    """Makes the variables that the getters lack, and freezes those that they ask to be frozen."""
    reading, changed = _Reading(root, links), set(links)
    switches = (ATTACHING, WITHOUT_DROPOUT)
    for stored in (each for usage in links for each in usage.variables.values()):
        stored.lora = None

    def read(usage: Usage, asked: Asked, layers: Layers) -> None:
        if usage in changed and (
            asked.name in usage.attached or asked.name in links[usage].getters
        ):
            reading.read_weight(usage, asked)

    rules = {"getters": (reading,), "switches": switches, "seeds": None, "reads": None}
    with context.isolated(policy=reading, observers=(), interceptors=(), **rules):
        for_each_weight(root, read, first_layers_only=True)
    for stored in (each for usage in links for each in usage.variables.values()):
        freeze = stored in reading.frozen and (stored.is_frozen or stored.parts[0].trainable)
        if freeze != stored.is_frozen:
            stored.is_frozen = freeze
            for part in stored.parts:
                tf_variables.set_trainable(part, not freeze)


class _Reading(rereading.Look):
    """The policy of `_read_all`, and also its getter nearest to the store."""

    is_lent = False

    def __init__(self, root: Usage, links: dict[Usage, Link]) -> None:
        super().__init__()
        self._root, self._links, self.getter = root, links, self
        self._names_to_freeze: set[str] = set()
        self._were_read: set[StoredVariable] = set()
        self.frozen: set[StoredVariable] = set()

    def read_weight(self, usage: Usage, asked: Asked) -> None:
        """Reads one weight, and gives the getter's link what that has made and replaced."""
        store, _ = place_of(usage, asked)
        self._store, self._link, weight = store, self._links[usage], store.variables.get(asked.name)
        self._may_freeze = (
            asked.name in usage.attached and asked.options.get("trainable") is not False
        )
        self._names_to_freeze, self._were_read = set(), set()
        asked.notes, start = {}, next(clock)
        try:
            rereading.ask_again(usage, asked, True, initializer=weight and _values_of(weight))
        finally:
            made = [each for each in usage.variables.values() if each.created > start]
            heirs = [x for x in (self._link, *usage.links[::-1]) if x.is_enabled]
            if heirs:
                heirs[0].own += [(store, each) for each in made]
        self.frozen.update(each for each in self._were_read if each.name in self._names_to_freeze)
        if made and weight is not None and weight not in self._were_read:
            self._replace(weight)

    def _replace(self, stored: StoredVariable) -> None:
        if self._store.variables.get(stored.name) is stored and self._link.is_enabled:
            _take_out(self._root, [(self._store, stored)])
            self._link.replaced.append((self._store, stored))
            self._link.replaces_variables = True

    def stored_as(self, name: str, request: dict[str, Any]) -> dict[str, Any]:
        """Makes way for `quantize`'s integers or `mixed_precision`'s float32, of the same name."""
        stored = self._store.variables.get(name)
        if stored is None or not stored.dtype.is_floating:
            return request
        dtype = tf.as_dtype(request["dtype"])
        if dtype.is_integer:
            self._replace(stored)
        elif dtype == tf.float32 and stored.dtype in half_precision.HALF_TYPES:
            self._replace(stored)
            constraint = half_precision.asked_constraint(stored.parts[0])
            return {**request, "regularizer": stored.regularizer, "constraint": constraint}
        return request

    def read(self, stored: StoredVariable) -> Weight:
        """The variable."""
        self._were_read.add(stored)
        return super().read(stored)

    def __call__(self, getter: Getter, name: str, *args: Argument, **kwargs: Argument) -> Weight:
        """Notes what is asked to be frozen. A getter's new variable is made so that it can thaw."""
        reading = context.current().reading
        is_state = (
            reading.name == name and reading.role is not None and reading.role.kind == "state"
        )
        if self._may_freeze and kwargs.get("trainable") is False and not is_state:
            self._names_to_freeze.add(name)
            kwargs["trainable"] = reading.name == name and reading.is_companion
        return getter(name, *args, **kwargs)

    def trace_key(self) -> Hashable:
        """No trace is to be used again."""
        return self


def _values_of(stored: StoredVariable) -> Initializer | None:
    """Starts what replaces a variable from its value. A stack calls it for each layer in turn."""
    if not stored.dtype.is_floating:
        return None
    layers = itertools.cycle(itertools.product(*map(range, stored.layers)))

    def initialize(shape: ShapeLike, dtype: tf.DType = stored.dtype, **_: object) -> tf.Tensor:
        whole = tf.cast(tf_variables.first_value(stored.value), dtype)
        return whole[next(layers)] if stored.layers else whole

    return initialize
