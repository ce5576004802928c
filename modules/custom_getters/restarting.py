"""Keeps the variables that start from a weight in step with a checkpoint that lacks them.

Averages, masks and lengths start from their weight. If a `tf.train.Checkpoint` replaces the weight
and has no value for them, they start again from the restored weight.
"""

import weakref
from collections.abc import Iterable, Sequence

import tensorflow as tf

from .._core import context, variables
from .._core.hints import Weight
from .._core.private_tf import tf_restoring
from .._core.recorded_request import RecordedRequest
from .._core.rules import WITHOUT_DROPOUT, Assign
from .._core.store import ModuleRecord, StoredVariable
from .._getters import rereading
from .._getters.companions import Restart
from .._storing import tracking
from ..transforms.each_weight import Layers, for_each_weight


class _Restarting(rereading.ReadOnlyPolicy):
    """Lets only the writes to stale variables through, and orders the reads after them."""

    def __init__(self, stale: frozenset[StoredVariable]) -> None:
        super().__init__()
        self._stale = stale
        self.writes: dict[StoredVariable, list[tf.Operation]] = {}

    def read(self, stored: StoredVariable) -> Weight:
        with tf.control_dependencies(self.writes.get(stored, [])):
            is_whole = isinstance(stored.value, tf.Variable)
            return stored.value.read_value() if is_whole else tf.convert_to_tensor(stored.value)

    def write(
        self, targets: Sequence[StoredVariable], assign: Assign, is_deferred: bool
    ) -> list[tf.Operation]:
        if self._stale.issuperset(targets) and self.writes.keys().isdisjoint(targets):
            self.writes.update(dict.fromkeys(targets, assign()))
        return []


def restart(root: ModuleRecord, stale: Iterable[StoredVariable]) -> list[tf.Operation]:
    """Starts those of `stale` that follow a weight from it again. In graph mode, gives the ops."""
    switch = Restart(frozenset(stale))

    def read(record: ModuleRecord, request: RecordedRequest, layers: Layers) -> None:
        if not switch.stale.isdisjoint(_followers(record, request)):
            rereading.ask_again(record, request)

    policy = _Restarting(switch.stale)
    rules = {"getters": (), "seeds": None, "reads": None, "observers": (), "interceptors": ()}
    with context.isolated(policy=policy, switches=(WITHOUT_DROPOUT, switch), **rules):
        for_each_weight(root, read)
    return [op for ops in policy.writes.values() for op in ops]


def _followers(record: ModuleRecord, request: RecordedRequest) -> list[StoredVariable]:
    return [record.variables[name] for name in request.followers if name in record.variables]


def _left_behind(root: ModuleRecord, restore: tf_restoring.Restore) -> Iterable[StoredVariable]:
    """The followers that have no value in the checkpoint, although their weight has."""
    for record in variables.used_by(root):
        restored = [x.name for x in record.variables.values() if restore.covers(x.parts[0])]
        for request in record.requests.values():
            # A Bayesian weight has only variables whose names go on from its own.
            if any(f"{name}/".startswith(f"{request.name}/") for name in restored):
                yield from (x for x in _followers(record, request) if x.name not in restored)


def _watch(root: ModuleRecord, restore: tf_restoring.Restore) -> None:
    """Has a restore that has reached a module end with the restart that the module needs."""
    used = variables.used_by(root)
    with_followers = [x for x in used if any(request.followers for request in x.requests.values())]
    if not with_followers:
        return
    restore.notes.setdefault(__name__, weakref.WeakSet()).add(root)
    stored = (each for record in with_followers for each in record.variables.values())
    restore.after([part for each in stored for part in each.parts], _finish)


def _finish(restore: tf_restoring.Restore) -> list[tf.Operation]:
    roots = set(restore.notes[__name__])
    # A module that another one uses is read in that one's surroundings, such as a stack.
    inner = {each for root in roots for each in variables.used_by(root) if each is not root}
    ops = []
    for root in roots - inner:
        if stale := list(_left_behind(root, restore)):
            ops += restart(root, stale)
    return ops


tracking.restore_listeners.append(_watch)
