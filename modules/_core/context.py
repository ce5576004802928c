"""The running call of each thread, the blocks that change its rules, and running it again later."""

import contextlib
import copy
import dataclasses
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol

import tensorflow as tf

from .. import errors
from .private_tf import frames, patches, tf_functions, tf_graphs, tf_scopes, tf_tapes
from .private_tf.tf_scopes import VariableScope
from .recorded_request import RecordedRequest
from .rules import DIRECT, Assign, Rerun, Rules, unrepeatable_effect
from .store import Maker, ModuleRecord, StoredVariable


class Scope(tf_scopes.Listener, Protocol):
    """What a call needs of its `ModuleScope`."""

    name: str
    record: ModuleRecord

    def conclude(self, call: "Call", error: BaseException | None) -> None:
        """Runs after a first or failed call, a visit, a new dependency or pending writes."""


class Call:
    """One running call of a module's method. Outside all modules, a thread has one with no scope.

    Attributes:
        owner: The module or template.
        graph: The default graph at the start of the call.
        scope_state: Has the variable scope that is current in the call, as `current_scope`.
        counts: How often the call has constructed or asked for each name.
        weights: The weights that layers have read in the outermost call, with the rules then.
        is_first: No call of the method has succeeded yet.
        fixes_variables: If it succeeds, the calls after it are later calls.
        is_later_call: The first call is over, so there may be no new trainable variables.
        is_bookkeeping: The library is making or assigning a variable, and has accounted for it.
        has_new_dependency: The call has used a module or variable for the first time.
        writes: In graph mode, the assignments of `set_state` that nothing would run yet.
    """

    __slots__ = (
        *("parent", "scope", "owner", "method", "variable_scope", "rules", "counts"),
        *("is_later_call", "graph", "scope_state", "_interrupted", "_saved", "weights", "__dict__"),
    )
    # Most calls leave these as they are, and are quicker for not setting them.
    request: Any = None  # The `Request` that a function getter is answering.
    answering: RecordedRequest | None = (
        None  # The module's own request, while the getters are answering it.
    )
    visit = 0  # Numbers the times that a scope is entered outside any call, as by a constructor.
    is_first = fixes_variables = is_bookkeeping = has_new_dependency = False
    writes: tuple[tuple[StoredVariable, Sequence[tf.Operation]], ...] = ()
    start: tuple[tf_graphs.Place, int] | None = None  # In a graph: where, and at which version.
    auto_reuse_scopes: tuple[str, ...] = ()  # Those that it has opened with `reuse=AUTO_REUSE`.
    scope_at_start: VariableScope | None = None  # In a first call or a visit: a copy, to compare.
    awaiting: list["Call"] | None = None
    scope_counts: dict[str, int] | None = None  # For a rerun: how it numbers subscopes.

    def __init__(
        self,
        parent: "Call | None",
        scope: Scope | None,
        owner: Any = None,
        method: str = "",
        variable_scope: VariableScope | None = None,
    ) -> None:
        self.parent, self.scope, self.owner = parent, scope, owner
        self.method, self.variable_scope, self.is_later_call = method, variable_scope, False
        self.rules: Rules = parent.rules if parent else Rules()
        self.counts: dict[Hashable, int] = {}
        self.weights: dict[Hashable, Any] = parent.weights if parent and parent.scope else {}

    @property
    def depth(self) -> int:
        """How many calls of modules are running."""
        return sum(1 for _ in self.stack())

    @property
    def maker(self) -> Maker | None:
        """Which code of which module is running."""
        return (self.scope.record.id, self.method, self.visit) if self.scope else None

    def count(self, event: Hashable) -> int:
        """Notes `event`, and returns how often this call has seen it before."""
        before = self.counts.get(event, 0)
        self.counts[event] = before + 1
        return before

    def stack(self) -> Iterator["Call"]:
        """The calls of modules, from this one outwards."""
        call = self
        while call.scope is not None and call.parent is not None:
            yield call
            call = call.parent

    def __enter__(self) -> "Call":
        self._interrupted, _thread.call = _thread.call, self
        self._saved = tf_scopes.enter(self.variable_scope, self.scope, self.scope_counts)
        self.graph, _, self.scope_state, _, _ = self._saved
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _thread.call = self._interrupted
        tf_scopes.leave(self._saved)
        if (
            self.scope_at_start or self.has_new_dependency or self.writes or error is not None
        ) and self.scope:
            self.awaiting = None  # The list may hold this call, which would be a cycle.
            self.scope.conclude(self, error)

    def note_change_by(self, opener: Scope | None) -> None:
        """Records that a block of the module `opener` acts on the weight that is being read."""
        if opener is not None and self.answering is not None:
            self.answering.changed_by |= {opener.record.id}

    def note_new_dependency(
        self, caller: ModuleRecord, new_dependency: ModuleRecord | StoredVariable
    ) -> None:
        """Lets a checkpoint that was read earlier restore what `caller` has just begun to use."""
        self.has_new_dependency = True
        for call in self._restoring():
            with self.bookkeeping():
                call.owner._resume_restore(call.counts, caller, new_dependency)

    def _restoring(self) -> list["Call"]:
        """The running calls whose modules have children still to be restored. It is cached."""
        if self.awaiting is None:
            self.awaiting = []
            for call in self.stack():
                if call is not self and call.awaiting is not None:
                    self.awaiting += call.awaiting
                    break
                if call.owner is not None and call.owner._awaited_keys:
                    self.awaiting.append(call)
        return self.awaiting

    @contextlib.contextmanager
    def bookkeeping(self) -> Iterator[None]:
        """Sets `is_bookkeeping` for a block."""
        before, self.is_bookkeeping = self.is_bookkeeping, True
        try:
            yield
        finally:
            self.is_bookkeeping = before


class _OpenBlocks:
    """The blocks that change the rules. While any is open, traces are keyed on the rules."""

    def __init__(self) -> None:
        self.threads: list[tuple[int, dict[str, Call]]] = []  # One for each block, with its state.
        self._lock = threading.Lock()

    def open(self) -> None:
        with self._lock:
            if not self.threads:
                self._stop_keying = patches.key_traces(lambda: current().rules.trace_key())
            self.threads.append((threading.get_ident(), vars(_thread)))

    def close(self) -> None:
        with self._lock:
            self.threads.remove((threading.get_ident(), vars(_thread)))
            if not self.threads:
                self._stop_keying()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.call = Call(None, None)
        # `strategy.run` gives each replica a thread, which goes on under the rules of its caller.
        for thread, state in dict(_blocks.threads).items():
            if frames.has_started_this_replica(thread):
                self.call.rules = dataclasses.replace(state["call"].rules, observers=())


_blocks = _OpenBlocks()
_thread = _Thread()


def current() -> Call:
    """The innermost running call of this thread."""
    if tf_tapes.are_stopped():  # As they are in the first pass of a `tf.recompute_grad`.
        patches.join_recompute_grads(_for_recompute_grad)
    return _thread.call


@contextlib.contextmanager
def changed(**changes: object) -> Iterator[None]:
    """Changes some of the `Rules` for a block."""
    call = current()
    before = {field: getattr(call.rules, field) for field in changes}
    open_block(call, **changes)
    try:
        yield
    finally:
        close_block(call, **before)


@contextlib.contextmanager
def isolated(**changes: object) -> Iterator[None]:
    """Changes the `Rules` for a block that runs outside all modules and scopes."""
    call = Call(None, None, variable_scope=VariableScope(False))
    call.rules, call.scope_counts = current().rules, {}
    with call, changed(**changes):
        yield


def is_switched_on(switch: Hashable) -> bool:
    """Whether the running code is inside a block that has added `switch` to the rules."""
    return switch in current().rules.switches


@contextlib.contextmanager
def switched_on(switch: Hashable) -> Iterator[None]:
    """Adds `switch` to the rules, for a block."""
    with changed(switches=(*current().rules.switches, switch)):
        yield


def open_block(call: Call, **changes: Any) -> None:
    """Enters a block as `changed` does, for an object that is a context manager itself."""
    _blocks.open()
    call.rules = dataclasses.replace(call.rules, **changes)


def close_block(call: Call, **changes: Any) -> None:
    """Leaves the block that `open_block` entered, and sets these rules back."""
    call.rules = dataclasses.replace(call.rules, **changes)
    _blocks.close()


class Snapshot:
    """The running call as it is now, so that the code which runs next can be run again later."""

    def __init__(self, variable_scope: VariableScope | None = None) -> None:
        self.call = _thread.call
        self.rules, self._call_counts = self.call.rules, dict(self.call.counts)
        self._weights = dict(self.call.weights)
        self._scope = copy.copy(variable_scope or tf_scopes.current_scope())
        self._scope.reuse_variables()
        self._scope_counts = tf_scopes.current_counts()
        self._autograph = tf_functions.autograph_status()

    @contextlib.contextmanager
    def entered(self, policy: Rerun, seeds: object) -> Iterator[None]:
        """Runs a block as a later call: it finds the same children, variables and getters."""
        first = self.call
        call = Call(first.parent, first.scope, first.owner, first.method, copy.copy(self._scope))
        call.rules, call.counts, call.is_later_call = self.rules, dict(self._call_counts), True
        call.visit, call.start, call.scope_counts = first.visit, first.start, self._scope_counts
        call.weights = dict(self._weights)
        policy.entering(call.owner)
        with (
            call,
            changed(policy=policy, seeds=seeds, observers=()),
            policy.leaving_no_trace(),
            policy.resumed(),
            tf.variable_creator_scope(_refuse_creation),
            self._autograph,
        ):
            yield


def _refuse_creation(next_creator: object, **options: object) -> tf.Variable:
    raise errors.NotSupportedError(
        f"A function that is recomputed for its gradient made the new variable "
        f"{options.get('name')!r} in its second pass. Under snt.remat, make variables in a Sestet "
        "module, and construct anything else that has variables outside the function."
    )


class _RecomputeGrad(Rerun):
    """The second pass of a bare `tf.recompute_grad`, whose first pass left nothing to repeat."""

    def write(self, targets: Sequence[StoredVariable], assign: Assign, is_deferred: bool) -> Any:
        self.refuse(f"moves {targets[0].name!r}")

    def check_op(self, op_type: str, *tensors: object) -> None:
        if effect := unrepeatable_effect(op_type):
            self.refuse(f"{effect} (op {op_type})")

    def refuse(self, effect: str) -> None:
        raise errors.NotSupportedError(
            f"The function under tf.recompute_grad {effect}, so running it again would give wrong "
            "results. Use snt.remat in place of tf.recompute_grad."
        )


def _for_recompute_grad(variable_scope: VariableScope) -> Callable[[], Any]:
    snapshot = Snapshot(variable_scope)
    rules = snapshot.rules
    same_seeds = rules.seeds.bookmark() if rules.seeds else lambda: None

    @contextlib.contextmanager
    def second_pass() -> Iterator[None]:
        policy = _RecomputeGrad(rules.policy)
        if rules.policy is not DIRECT and not isinstance(rules.policy, _RecomputeGrad):
            policy.refuse(
                "runs inside a transform such as snt.call_with, whose tensors it cannot see"
            )
        with snapshot.entered(policy, same_seeds()), tf_tapes.each_op(policy.check_op):
            yield

    return second_pass
