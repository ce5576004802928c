"""The policy of a `LayerStack`: variables have a row for each copy, and a module sees one."""

import contextlib
import dataclasses
import operator
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from .. import errors
from .._core import context, lookup, meshes, naming, variables, virtual
from .._core.hints import Argument, Weight
from .._core.pickling import Picklable
from .._core.private_tf import tf_graphs, tf_tapes, tf_variables
from .._core.rules import Assign, Policy, Value
from .._core.store import ModuleRecord, StoredVariable
from .._core.virtual import Description, Virtual
from . import virtual_variables

_BY_ROW = ("regularizer", "constraint")


class OneLayer(Policy):
    """Reads and writes row `index` of the variables in a stack's scope. Others are shared.

    Writes stay here, for the stack to collect.

    Args:
        stack: The record of the stack.
        count: The number of layers.
        index: This layer's number.
        slices: The rows that the stack has cut out already.
    """

    def __init__(
        self,
        stack: ModuleRecord,
        count: int,
        index: int | tf.Tensor,
        slices: dict[StoredVariable, tf.Tensor],
    ) -> None:
        self._around = context.current().rules.policy
        super().__init__(self._around)
        self._stack, self._count, self._index, self._slices = stack, count, index, slices
        self._home = tf_graphs.here()
        self._rows: dict[StoredVariable, StoredVariable] = {}
        self._is_initializing = self._has_drawn = self.is_running = False
        self._numpy_state = _numpy_state()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Puts the policy in force, for one layer's call or for its constructor."""
        may_create = isinstance(self._index, int) and not self._index
        may_create = may_create and not context.current().is_later_call
        watching = tf_tapes.each_op(self._note_draw) if may_create else contextlib.nullcontext()
        with context.changed(policy=self), self._marked_as_running(), watching:
            yield
        used = variables.stored_variables(self._stack) if may_create else ()
        for stored in used:
            if stored.is_adopted and naming.relative(stored.name, self._stack.scope_name):
                raise errors.NotSupportedError(
                    f"{self._stack.scope_name} cannot stack {stored.name!r}, which was made with "
                    "tf.Variable, as a Keras layer's are. Make it with add_variable."
                )

    @contextlib.contextmanager
    def _marked_as_running(self) -> Iterator[None]:
        before, self.is_running = self.is_running, True
        try:
            yield
        finally:
            self.is_running = before

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Makes the layer's weights its own again."""
        with super().resumed(), self._marked_as_running():
            yield

    def stored(self) -> list[StoredVariable]:
        """The stacked variables that the layer has used."""
        return list(self._rows)

    def written(self) -> dict[StoredVariable, tf.Tensor]:
        """The new row of each that it has assigned."""
        return {key: row.value.tensor for key, row in self._rows.items() if row.value.is_written}

    def whole(self, stored: StoredVariable) -> tf.Tensor:
        """All rows of a variable."""
        with context.current().bookkeeping():  # Reports list the layer's read, and not this one.
            whole = self._around.read(stored)
        return tf.convert_to_tensor(whole)

    def _has_rows(self, stored: StoredVariable) -> bool:
        is_ours = self._stack.store.variables.get(stored.name) is stored
        return is_ours and naming.relative(stored.name, self._stack.scope_name) is not None

    def target(self, stored: StoredVariable) -> StoredVariable:
        """The record of this layer's row."""
        if not self._has_rows(stored):
            return super().target(stored)
        if stored not in self._rows:
            if self._is_initializing:
                row = tf_variables.first_value(super().target(stored).value)[self._index]
            elif (row := self._slices.get(stored)) is None:
                with virtual.at(self._home):
                    row = _row(self.whole(stored), self._index)
            sizes = stored.value.shape.as_list()
            stored.layers = max(stored.layers, tuple(sizes[: len(sizes) - row.shape.rank]), key=len)
            variable = Virtual(
                Description.of_stored(stored, row.shape), row, self._home, "LayerStack"
            )
            self._rows[stored] = StoredVariable(stored.name, variable)
        return self._rows[stored]

    def read(self, stored: StoredVariable) -> Weight:
        """A stand-in for the row."""
        whole = super().read(stored)  # The policies around this one see every read.
        if not self._has_rows(stored):
            return whole
        self.target(stored)
        return _Row(stored, self)

    def write(
        self, targets: Sequence[StoredVariable], assign: Assign, is_deferred: bool
    ) -> list[tf.Operation]:
        """Assigns rows, even in a rerun, which drops only the stack's write of the whole."""
        if all(map(self._has_rows, targets)):
            return assign()
        return super().write(targets, assign, is_deferred)

    def choose(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Chooses anew in a rerun, whose loop could not use the tensors of the first."""
        return make()

    def virtuals(self) -> list[Virtual]:
        """The rows too."""
        return [*super().virtuals(), *(row.value for row in self._rows.values())]

    def is_stacked(self, name: str) -> bool:
        """True within the stack's scope."""
        return self._owns(name) or super().is_stacked(name)

    def _owns(self, name: str) -> bool:
        scope = context.current().scope
        is_ours = scope is not None and scope.record.store is self._stack.store
        return is_ours and naming.relative(name, self._stack.scope_name) is not None

    def stored_as(self, name: str, request: dict[str, Any]) -> dict[str, Any]:
        """Gives the variable an axis for the layers, and runs its initializer for each."""
        if not self._owns(name):
            return super().stored_as(name, request)
        one = {**request, "partitioner": None}
        shape, dtype, start = one["shape"], one["dtype"], one["initializer"]
        if start is not None and not callable(start):
            shape, dtype = tf.convert_to_tensor(start).shape, tf.convert_to_tensor(start).dtype

        def initialize(*args: Argument, **kwargs: Argument) -> tf.Tensor:
            return self._initial_rows(name, one)

        stacked = {
            "shape": None if shape is None else (self._count, *tf.TensorShape(shape)),
            "dtype": dtype,
            "initializer": initialize if shape is not None else lambda: initialize(),
            **{key: _ForEachRow(given, key) for key in _BY_ROW if (given := one.get(key))},
        }
        return super().stored_as(name, {**one, **stacked})

    def _initial_rows(self, name: str, request: dict[str, Any]) -> tf.Tensor:
        start = lookup.for_new_variable(request["initializer"])
        is_from_numpy = self._numpy_state != _numpy_state()
        before, rows = (self._index, self._rows, self._is_initializing), []
        if tf.is_symbolic_tensor(start) and start.graph.building_function:
            self._refuse_value(name)
        try:
            for index in range(self._count):
                self._index, self._rows, self._is_initializing = index, {}, True
                one = {**request, "initializer": lookup.for_new_variable(start)}
                rows.append(virtual_variables.initial_value(name, one))
        finally:
            self._index, self._rows, self._is_initializing = before
        if not is_from_numpy:  # The initializer's own draws do not count.
            self._numpy_state = _numpy_state()
        is_from_op = self._has_drawn and not (start is None or callable(start))
        if (is_from_numpy or is_from_op) and _repeat_a_pattern(rows):
            self._refuse_value(name)
        return tf.stack(rows)

    def _refuse_value(self, name: str) -> NoReturn:
        raise errors.NotSupportedError(
            f"{name!r} starts from a value that was computed once, so all layers of "
            f"{self._stack.scope_name} would start alike. Give it an initializer that is a "
            "function of (shape, dtype), which is called for each layer."
        )

    def _note_draw(self, op_type: str, *tensors: object) -> None:
        is_draw = "Random" in op_type or "TruncatedNormal" in op_type
        self._has_drawn |= is_draw and not context.current().is_bookkeeping


def _row(whole: tf.Tensor, index: int | tf.Tensor) -> tf.Tensor:
    """DTensor cannot slice every split tensor."""
    return whole[index] if meshes.current() is None else tf.gather(whole, index)


def _numpy_state() -> tuple[bytes, int]:
    _, key, position, *_ = np.random.get_state()
    return np.asarray(key).tobytes(), int(position)


def _repeat_a_pattern(rows: list[tf.Tensor]) -> bool:
    """Whether there are several rows, all the same and not filled with one number."""
    if len(rows) < 2:
        return False
    first, second = map(tf.get_static_value, rows[:2])
    if first is None:
        return rows[0] is rows[1]
    return np.array_equal(first, second) and np.unique(first).size > 1


class _Row(Picklable, tf_variables.StandIn, kind="row"):
    """What a module gets for a stacked variable.

    The module may keep it, as from its constructor. So once its own layer has run, it stands for
    the row of whichever layer is running, and outside the stack for the whole variable.
    """

    _layer: Callable[[], OneLayer | None] = staticmethod(lambda: None)

    def __init__(self, stored: StoredVariable, layer: OneLayer) -> None:
        self._stored, self._layer = stored, weakref.ref(layer)

    def __getstate__(self) -> dict[str, Any]:
        return {"_stored": self._stored}

    @property
    def _variable(self) -> Weight:
        layer = self._layer()
        if layer is not None and layer.is_running:
            return layer.target(self._stored).value
        return context.current().rules.policy.read(self._stored)

    def value(self) -> tf.Tensor:
        return tf.convert_to_tensor(self._variable)

    read_value = value
    name = property(operator.attrgetter("_stored.value.name"))
    initial_value = property(operator.attrgetter("_variable.initial_value"))
    assign = property(operator.attrgetter("_variable.assign"))
    assign_add = property(operator.attrgetter("_variable.assign_add"))
    assign_sub = property(operator.attrgetter("_variable.assign_sub"))
    ref = tf.Variable.ref


@dataclasses.dataclass(frozen=True)
class _ForEachRow(Picklable, kind="for each row"):
    """A regularizer or constraint of one layer's weight, as that of the stacked variable."""

    function: Callable[[tf.Tensor], tf.Tensor | None]
    argument: str  # Of `get_variable`.

    def __call__(self, whole: Weight) -> tf.Tensor | None:
        results = [self.function(row) for row in tf.unstack(whole)]
        if results[0] is None:
            return None
        return tf.add_n(results) if self.argument == "regularizer" else tf.stack(results)
