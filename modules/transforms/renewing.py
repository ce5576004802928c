"""Having one kind of getter move its state, outside any call: new masks, or averages."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from .._core import context, variables
from .._core.hints import Argument
from .._core.private_tf import tf_graphs
from .._core.recorded_request import RecordedRequest
from .._core.rules import WITHOUT_DROPOUT, Assign
from .._core.store import ModuleRecord, StoredVariable
from .._getters import rereading
from ..base import AbstractModule
from .each_weight import Layers, address_of, checked_record, for_each_weight


@dataclasses.dataclass(frozen=True, eq=False)
class Renewal:
    """A switch that asks the getters of one kind to set their variables called `*suffix`."""

    kind: str
    suffix: str
    argument: Argument = None


def in_force(kind: str) -> Renewal | None:
    """The renewal that is running for getters of this kind, if any."""
    switches = context.current().rules.switches
    return next((x for x in switches if isinstance(x, Renewal) and x.kind == kind), None)


class _Renewing(rereading.ReadOnlyPolicy):
    """Lets the first write to each of the renewal's variables through, and no other."""

    def __init__(self, suffix: str) -> None:
        super().__init__()
        self._suffix, self._written = suffix, set[StoredVariable]()
        self.ops: list[tf.Operation] = []

    def write(
        self, targets: Sequence[StoredVariable], assign: Assign, is_deferred: bool
    ) -> list[tf.Operation]:
        assert self.outer is not None
        if all(x.name.endswith(self._suffix) and x not in self._written for x in targets):
            self._written.update(targets)
            self.ops += self.outer.write(targets, assign, is_deferred)
        return []


def renew(module: AbstractModule, renewal: Renewal, caller: str) -> tf.Operation | None:
    """Reads each weight that has such a getter, with the switch on. In graph mode, gives the op."""
    root, done = checked_record(module, caller), set()

    def has_getter(request: RecordedRequest) -> bool:
        return any(kind == renewal.kind for _, kind in request.notes)

    def read(record: ModuleRecord, request: RecordedRequest, layers: Layers) -> None:
        if has_getter(request) and (key := (address_of(record, request), layers)) not in done:
            done.add(key)
            rereading.ask_again(record, request)

    if not any(
        has_getter(x) for record in variables.used_by(root) for x in record.requests.values()
    ):
        raise ValueError(
            f"{caller}: no weight of {module.scope_name} has custom_getters.{renewal.kind}. Give "
            "it to the constructor or to snt.adapt."
        )
    switches = (*context.current().rules.switches, WITHOUT_DROPOUT, renewal)
    with tf_graphs.inside(module.graph), tf.name_scope(caller):
        policy = _Renewing(renewal.suffix)
        with context.changed(policy=policy, switches=switches, reads=None):
            for_each_weight(root, read)
        return None if module.graph is None else tf.group(policy.ops)
