"""Reading a module's weights through its getters again, outside the calls that asked for them."""

import contextlib
from collections.abc import Iterator, Sequence

import tensorflow as tf

from .. import errors
from . import context, lookup, naming, seeds, store_scope
from .asked import Asked
from .context import Call
from .hints import Argument, Weight
from .private_tf import tf_graphs, tf_scopes, tf_variables
from .rules import WITHOUT_DROPOUT, Assign, Policy
from .store import StoredVariable, Usage
from .store_scope import StoreScope, watch_opening
from .virtual import Description, Virtual


class Look(Policy):
    """Reads as the policy around it does, and drops all writes."""

    keeps_weights = is_rerun = True

    def __init__(self) -> None:
        super().__init__(context.current().rules.policy)

    def write(
        self, targets: Sequence[StoredVariable], assign: Assign, is_deferred: bool
    ) -> list[tf.Operation]:
        """Makes no op."""
        return []


class _LookAtCopies(Look):
    """Hands a getter copies of its own state, in case it calls `assign` itself."""

    def read(self, stored: StoredVariable) -> Weight:
        weight, asked = super().read(stored), context.current().asking
        is_getters_own = asked is not None and asked.name != stored.name
        if not (is_getters_own and isinstance(weight, tf.Variable)) or weight.trainable:
            return weight
        description = Description.of(weight, weight.shape)
        return Virtual(description, weight.read_value(), tf_graphs.here(), "a look at the weights")


def looking(with_dropout: bool = False) -> contextlib.AbstractContextManager[None]:
    """A block in which getters move no state, and use up no seeds."""
    rules, stream = context.current().rules, seeds.in_force()
    switches = rules.switches if with_dropout else (*rules.switches, WITHOUT_DROPOUT)
    same_seeds = stream and stream.bookmark()()
    return context.changed(policy=_LookAtCopies(), switches=switches, seeds=same_seeds)


class _Revisited:
    """Stands for the scope of a module, which may be gone if its parent makes it in each call."""

    watch_creation = staticmethod(lookup.watch_creation)
    watch_opening = staticmethod(watch_opening)

    def __init__(self, usage: Usage) -> None:
        self.usage, self.name = usage, usage.scope_name

    def conclude(self, call: Call, error: BaseException | None) -> None:
        pass


def visit(usage: Usage, scope: tf_scopes.VariableScope | None = None) -> Call:
    """A call to enter, in which the getters take a module to be running."""
    return Call(context.current(), _Revisited(usage), None, "", scope or tf_scopes.current_scope())


def requests_of(usage: Usage) -> list[Asked]:
    """All that a module has asked for."""
    if usage.lacks_requests and not usage.asked:
        raise _needs_a_call(usage)
    return list(usage.asked.values())


def _needs_a_call(usage: Usage) -> Exception:
    return errors.NotConnectedError(
        f"{usage.scope_name} was copied or unpickled, and only a call shows which getters it has. "
        "Call the model once first."
    )


def ask_again(usage: Usage, asked: Asked, may_create: bool = False, **more: Argument) -> Weight:
    """What the getters answer now."""
    if asked.getter is None:
        raise _needs_a_call(usage)
    scope_name, _, leaf = asked.name.rpartition("/")
    scope = StoreScope(scope_name, tf.compat.v1.AUTO_REUSE, asked.getter, naming.leaf(scope_name))
    options = {**asked.options, "dtype": tf.as_dtype(asked.options["dtype"]), **more}
    with visit(usage, scope) as call:
        call.is_later_call = not may_create
        return store_scope.get_variable(leaf, asked.role, options, may_share=True)


@contextlib.contextmanager
def first_values() -> Iterator[None]:
    """A block in which getters read what the variables start from, as an initializer has to."""
    switches = (*context.current().rules.switches, WITHOUT_DROPOUT)
    with context.changed(policy=_FirstValues(), switches=switches, is_training=False):
        yield


class _FirstValues(Look):
    def read(self, stored: StoredVariable) -> Weight:
        return tf_variables.first_value(self.target(stored).value)
