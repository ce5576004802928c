"""What each thread is in the middle of, and what each module has used so far."""

import itertools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

Getter = Callable[..., Any]

clock = itertools.count()


class Site:
    """The lasting record of one module: the variables it read and the modules it called.

    A child that `_build` constructs anew on every call finds the site of its predecessors.
    """

    def __init__(self, store: Any, scope_name: str) -> None:
        self.store = store
        self.scope_name = scope_name
        self.entries: dict[Hashable, Any] = {}
        self.callees: dict[Site, int] = {}  # The value is the clock at the first call.
        self.children: dict[Hashable, Site] = {}

    def reachable(self) -> list["Site"]:
        """This site and all that it calls, directly or not."""
        found = [self]
        seen = {self}
        for site in found:
            fresh = [callee for callee in list(site.callees) if callee not in seen]
            seen.update(fresh)
            found.extend(fresh)
        return found


class Call:
    """One running call of a method, as the variable store sees it."""

    __slots__ = ("frozen", "key", "method", "owner", "parent", "repeats", "sharing", "site")

    site: Site
    method: str
    owner: Any  # The module or template, if its checkpoint may be waiting for this call.
    parent: "Call | None"
    # Equal for calls that run the same code of the same module: retries, other threads, and the
    # calls of a child's successors. It is (origin of the module, method, serial number).
    key: tuple[Hashable, str, int]
    frozen: bool  # The first call is over, so there may be no new trainable variables.
    sharing: bool  # The request under way comes from `add_variable`.
    repeats: dict[Hashable, int]

    def count(self, event: Hashable) -> int:
        """Notes `event`, and returns how often this call has seen it before."""
        before = self.repeats.get(event, 0)
        self.repeats[event] = before + 1
        return before

    def stack(self) -> Iterator["Call"]:
        """This call and those around it, from the inside out."""
        call: Call | None = self
        while call is not None:
            yield call
            call = call.parent

    def resume_restores(self) -> None:
        """Lets checkpoints that were restored early fill in what has just appeared."""
        for call in self.stack():
            if call.owner is not None:
                call.owner._resume_restore()


class _ThreadState(threading.local):
    call: Call | None = None
    creating = False  # A variable is being made, and is already accounted for.
    getters: tuple[Getter, ...] = ()  # Those of `use_getter`, the outermost block first.
    observers: tuple[Callable[..., Any], ...] = ()


state = _ThreadState()
