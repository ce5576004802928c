"""The two policies of `remat`: noting what a function reads, and giving it the same again."""

import collections
import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from .. import errors
from .._core import context, roles
from .._core.hints import Argument, Weight
from .._core.private_tf import tf_graphs, tf_scopes, tf_tapes, tf_variables
from .._core.rules import Assign, Policy, Rerun, Value, unrepeatable_effect
from .._core.sharded_variable import ShardedVariable
from .._core.store import StoredVariable

_CURES = {
    "draws random numbers": "Use a stateless op with seed=snt.next_seed().",
    "assigns to a variable": "Use snt.set_state.",
}


class FirstPass(Policy):
    """Keeps the value of each variable at its first read, and after each write.

    Attributes:
        weights: What the policy around this one gave for each variable.
        history: For each variable, the values of its parts: at the start, and after each write.
        untold: The variables that a loop, branch or inner function wrote, whose values stay there.
        choices: The results of `choose`.
    """

    keeps_weights = True

    def __init__(self, outer: Policy) -> None:
        super().__init__(outer)
        self._home = tf_graphs.here()
        self.weights: dict[StoredVariable, Weight] = {}
        self.history: dict[StoredVariable, list[list[tf.Tensor]]] = {}
        self.untold: set[StoredVariable] = set()
        self.choices: dict[Hashable, list[Any]] = collections.defaultdict(list)

    def values(self) -> list[tf.Tensor]:
        """All values in `history` that can have gradients, except those of state on a mesh.

        DTensor loses an assignment if the read after it feeds nothing but a custom gradient.
        """
        kept = [values for key, values in self.history.items() if not self._is_state_on_mesh(key)]
        return list(filter(tf_tapes.has_gradients, tf.nest.flatten(kept)))

    def _is_state_on_mesh(self, stored: StoredVariable) -> bool:
        if not isinstance(stored.value, ShardedVariable) or stored.is_trainable:
            return False
        return len(self.history[stored]) > 1 or roles.is_state(stored.value, stored.role)

    def read(self, stored: StoredVariable) -> Weight:
        """The same as without `remat`."""
        weight = super().read(stored)
        if stored not in self.weights:
            self.weights[stored], self.history[stored] = weight, []
            with self._home.revisited():
                self._note_value(stored)
        return weight

    def write(
        self, targets: Sequence[StoredVariable], assign: Assign, is_deferred: bool
    ) -> list[tf.Operation]:
        """The same as without `remat`."""
        for stored in targets:
            if stored not in self.weights:
                raise errors.NotSupportedError(
                    f"{stored.name!r} is written under remat, which has not seen it being read. "
                    "Get it with add_variable in the function that remat is given."
                )
        with tf.control_dependencies(tf.nest.flatten([self.history[each] for each in targets])):
            ops = super().write(targets, assign, is_deferred)
        if is_deferred:
            return ops
        if tf_graphs.here()[:2] != self._home[:2]:
            self.untold.update(targets)
        else:
            with tf.control_dependencies(ops):
                for stored in targets:
                    self._note_value(stored)
        return ops

    def _note_value(self, stored: StoredVariable) -> None:
        weight = self.weights[stored]
        try:
            with tf_tapes.resumed():  # The gradient reaches the variable through these reads.
                self.history[stored].append(
                    [_value(part) for part in tf_variables.parts_of(weight)]
                )
        except errors.NotSupportedError:  # A second pass around this first one does not know it.
            self.untold.add(stored)

    def choose(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The same as without `remat`."""
        self.choices[key].append(super().choose(key, make))
        return self.choices[key][-1]

    @contextlib.contextmanager
    def refusing_side_effects(self) -> Iterator[None]:
        """Raises at an op that the second pass could not repeat, unless it makes a variable."""

        def create(next_creator: Callable[..., tf.Variable], **options: Argument) -> tf.Variable:
            with context.current().bookkeeping():
                return next_creator(**options)

        def check(op_type: str, *tensors: object) -> None:
            if (effect := unrepeatable_effect(op_type)) and not context.current().is_bookkeeping:
                raise errors.NotSupportedError(
                    f"The function under remat {effect} (op {op_type}), which would go wrong when "
                    f"it is run again. {_CURES.get(effect, 'Do that outside the function.')}"
                )

        with tf_scopes.innermost_creator(create), tf_tapes.each_op(check):
            yield


class SecondPass(Rerun):
    """Reads what the first pass read, and writes nothing.

    Args:
        outer: The policy that was around the first pass.
        first: The first pass.
        copies: By id, the tensors to use in place of some of its values.
    """

    keeps_weights = True

    def __init__(self, outer: Policy, first: FirstPass, copies: dict[int, tf.Tensor]) -> None:
        super().__init__(outer)
        self._first, self._copies = first, copies
        self._num_writes: collections.Counter[StoredVariable] = collections.Counter()
        self._choices = {key: iter(made) for key, made in first.choices.items()}

    def read(self, stored: StoredVariable) -> Weight:
        """A stand-in for the variable, with the value that it had at this point."""
        if stored not in self._first.weights:
            raise errors.NotSupportedError(
                f"The function under remat read {stored.name!r} when it was run again, but not the "
                "first time. It has to do the same both times: pass what may change as arguments."
            )
        weight = self._first.weights[stored]
        if isinstance(weight, tf.Tensor):
            return self._value(stored, 0)
        parts = [
            tf_variables.StandIn(part, lambda index=index: self._value(stored, index))  # type: ignore[misc]
            for index, part in enumerate(tf_variables.parts_of(weight))
        ]
        return tf_variables.with_parts(weight, parts)

    def _value(self, stored: StoredVariable, index: int) -> tf.Tensor:
        if stored in self._first.untold:
            raise errors.NotSupportedError(
                f"remat cannot repeat the values of {stored.name!r}, which a loop, branch or inner "
                "tf.function changes and the outputs depend on. Put remat inside that, as in "
                "snt.dynamic_unroll(snt.remat(core), ...)."
            )
        value = self._first.history[stored][self._num_writes[stored]][index]
        return self._copies.get(id(value), value)

    def write(
        self, targets: Sequence[StoredVariable], assign: Assign, is_deferred: bool
    ) -> list[tf.Operation]:
        """Moves the stand-ins on to the values that the first pass left."""
        self._num_writes.update(() if is_deferred else targets)
        return []

    def choose(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What the first pass chose."""
        return next(self._choices[key])


def _value(weight: Weight) -> tf.Tensor:
    if isinstance(weight, tf.Tensor):
        return weight
    if weight.dtype == weight.dtype.base_dtype:
        return weight.read_value()
    # A read of a reference variable shares its memory, and would change with it.
    shared = weight.read_value()
    copied = tf.raw_ops.DeepCopy(x=tf.stop_gradient(shared))
    if not shared.dtype.is_floating:
        return copied
    return tf.stop_gradient(copied) + (shared - tf.stop_gradient(shared))  # For the gradient.
