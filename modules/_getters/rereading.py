"""Reading a module's weights through its getters again, outside the calls that asked for them."""

import contextlib
from collections.abc import Iterator, Sequence

import tensorflow as tf

from .. import errors
from .._core import context, lookup, meshes, naming, seeds, store_scope
from .._core.context import Call
from .._core.hints import Argument, Weight
from .._core.private_tf import tf_graphs, tf_scopes, tf_variables
from .._core.recorded_request import RecordedRequest
from .._core.rules import WITHOUT_DROPOUT, Assign, Policy
from .._core.store import ModuleRecord, StoredVariable
from .._core.store_scope import StoreScope, watch_opening
from .._core.virtual import Description, Virtual


class ReadOnlyPolicy(Policy):
    """Reads as the policy around it does, and drops all writes."""

    keeps_weights = is_rerun = True

    def __init__(self) -> None:
        super().__init__(context.current().rules.policy)

    def write(
        self, targets: Sequence[StoredVariable], assign: Assign, is_deferred: bool
    ) -> list[tf.Operation]:
        """Makes no op."""
        return []


class _ReadsCopies(ReadOnlyPolicy):
    """Hands a getter copies of its own state, in case it calls `assign` itself."""

    def read(self, stored: StoredVariable) -> Weight:
        weight, request = super().read(stored), context.current().answering
        is_getters_own = request is not None and request.name != stored.name
        if not (is_getters_own and isinstance(weight, tf.Variable)) or weight.trainable:
            return weight
        description = Description.of(weight, weight.shape)
        return Virtual(description, weight.read_value(), tf_graphs.here(), "a read outside a call")


def read_only(with_dropout: bool = False) -> contextlib.AbstractContextManager[None]:
    """A block in which getters move no state, and use up no seeds."""
    rules, stream = context.current().rules, seeds.in_force()
    switches = rules.switches if with_dropout else (*rules.switches, WITHOUT_DROPOUT)
    same_seeds = stream and stream.bookmark()()
    return context.changed(policy=_ReadsCopies(), switches=switches, seeds=same_seeds)


class _Revisited:
    """Stands for the scope of a module, which may be gone if its parent makes it in each call."""

    watch_creation = staticmethod(lookup.watch_creation)
    watch_opening = staticmethod(watch_opening)

    def __init__(self, record: ModuleRecord) -> None:
        self.record, self.name = record, record.scope_name

    def conclude(self, call: Call, error: BaseException | None) -> None:
        pass


def visit(record: ModuleRecord, scope: tf_scopes.VariableScope | None = None) -> Call:
    """A call to enter, in which the getters take a module to be running."""
    return Call(context.current(), _Revisited(record), None, "", scope or tf_scopes.current_scope())


def requests_of(record: ModuleRecord) -> list[RecordedRequest]:
    """All that a module has asked for."""
    if record.lacks_requests and not record.requests:
        raise _needs_a_call(record)
    return list(record.requests.values())


def _needs_a_call(record: ModuleRecord) -> Exception:
    return errors.NotConnectedError(
        f"{record.scope_name} was copied or unpickled, and only a call shows which getters it has. "
        "Call the model once first."
    )


def ask_again(
    record: ModuleRecord, request: RecordedRequest, may_create: bool = False, **more: Argument
) -> Weight:
    """What the getters answer now."""
    if request.getter is None:
        raise _needs_a_call(record)
    scope_name, _, leaf = request.name.rpartition("/")
    scope = StoreScope(scope_name, tf.compat.v1.AUTO_REUSE, request.getter, naming.leaf(scope_name))
    options = {**request.options, "dtype": tf.as_dtype(request.options["dtype"]), **more}
    with meshes.entered(record.mesh), visit(record, scope) as call:
        call.is_later_call = not may_create
        return store_scope.get_variable(leaf, request.role, options, may_share=True)


@contextlib.contextmanager
def first_values() -> Iterator[None]:
    """A block in which getters read what the variables start from, as an initializer has to."""
    switches = (*context.current().rules.switches, WITHOUT_DROPOUT)
    with context.changed(policy=_FirstValues(), switches=switches, is_training=False):
        yield


class _FirstValues(ReadOnlyPolicy):
    def read(self, stored: StoredVariable) -> Weight:
        return tf_variables.first_value(self.target(stored).value)
