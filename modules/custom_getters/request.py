"""What the library's getters have in common: the request that they get, and how they pass it on."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from .._core import context, getters, lookup, rereading, roles
from .._core.asked import Note
from .._core.context import Reading
from .._core.half_precision import HALF_TYPES
from .._core.hints import Argument, Getter, ShapeLike, Weight
from .._core.lazy import LazyWeight
from .._core.private_tf import tf_graphs, tf_variables
from .._core.roles import Role
from .._core.store import StoredVariable
from . import restarting

_POSITIONAL = (
    *("shape", "dtype", "initializer", "regularizer", "reuse", "trainable", "collections"),
    *("caching_device", "partitioner", "validate_shape", "use_resource", "constraint"),
    *("synchronization", "aggregation"),
)
# A getter's state is the same on all replicas, whatever the weight is, and may first appear in a
# later call.
STATE_OPTIONS = {
    "trainable": False,
    "reuse": tf.compat.v1.AUTO_REUSE,
    "collections": None,
    "synchronization": tf.VariableSynchronization.AUTO,
    "aggregation": tf.VariableAggregation.NONE,
}


def stored_variable(name: str) -> StoredVariable | None:
    """The variable of this full name in the running module's store, if there is one."""
    scope = context.current().scope
    return scope.usage.store.variables.get(name) if scope else None


class Request:
    """The arguments of one `get_variable`, and the getter that is to answer it.

    Attributes:
        role: The variable's role. Getters nearer to the module may have frozen it since.
        is_companion: Whether the variable belongs to another getter.
        effects: The getters that will act on the answer.
    """

    def __init__(
        self, getter: Getter, name: str, args: Sequence[Argument], kwargs: dict[str, Argument]
    ) -> None:
        self._getter = getter
        self.name = name
        self.options = {**dict(zip(_POSITIONAL, args, strict=False)), **kwargs}
        start = self.start
        self.shape = tf.TensorShape(self.options.get("shape") if start is None else start.shape)
        dtype = self.options.get("dtype") if start is None else start.dtype
        self.dtype = tf.as_dtype(dtype or tf.float32).base_dtype
        reading = context.current().reading
        if reading.name != name:  # A getter asked for another name than it was given.
            reading = Reading(name, None, reading.effects, False, reading.may_share)
        is_trainable = self.options.get("trainable") is not False
        self.role: Role = getters.role_of(name, is_trainable, self.shape.rank)
        self.is_companion, self.effects = reading.is_companion, reading.effects
        self._may_share, self._decoder = reading.may_share, reading.decoder

    @property
    def start(self) -> tf.Tensor | None:
        """The initial value, if it was given as a value. It then decides the shape and type."""
        initializer = self.options.get("initializer")
        if initializer is None or callable(initializer):
            return None
        return tf.convert_to_tensor(initializer)

    @property
    def is_parameter(self) -> bool:
        """False for state, such as a moving mean, which a module assigns to."""
        return self.role.kind != "state"

    @property
    def may_be_matrix(self) -> bool:
        """Whether it is a matrix or kernel of a module, as far as the request tells."""
        is_weight = self.role.kind in ("kernel", "embedding") and not self.is_companion
        return is_weight and (self.shape.rank is None or self.shape.rank >= 2)

    def pass_on(self, **changes: Argument) -> Weight:
        """The next getter's answer."""
        return self._getter(self.name, **{**self.options, **changes})

    def read(
        self, effect: str | None, decoder: Getter | None = None, **changes: Argument
    ) -> Weight:
        """The next getter's answer, for a getter that acts on it. The role stays what it is now."""
        effects = self.effects if effect is None else (*self.effects, effect)
        decoder = decoder or self._decoder
        reading = Reading(
            self.name, self.role, effects, self.is_companion, self._may_share, decoder
        )
        return getters.read_as(reading, self.pass_on, **changes)

    def companion(self, name: str, role: Role, **options: Argument) -> Weight:
        """A variable of the getter's own, which trains if the weight was meant to."""
        unshared = dict.fromkeys(("regularizer", "partitioner", "caching_device"))
        if "constraint" in self.options:
            unshared["constraint"] = None
        reading = Reading(name, role, is_companion=True, may_share=self._may_share)
        with _name_scope(None):
            return getters.read_as(
                reading, self._getter, name, **{**self.options, **unshared, **options}
            )

    def start_from(
        self,
        weight: Weight,
        compute: Callable[[tf.Tensor], tf.Tensor],
        name: str,
        shape: Sequence[int],
        dtype: tf.DType,
    ) -> dict[str, Argument]:
        """The shape and initializer with which the companion `name` starts as `compute(weight)`.

        It starts again if a checkpoint restores the weight and has no value for the companion.
        """
        restarting.follow(name, lambda: tf.cast(compute(tf.convert_to_tensor(weight)), dtype))

        def initialize(shape: ShapeLike, dtype: tf.DType) -> tf.Tensor:
            known = stored_variable(self.name)
            if known is None:
                return tf.cast(compute(tf_variables.first_value(weight)), dtype)
            # `weight` may be of another graph or layer, or not have its value yet.
            with rereading.first_values():
                first = self.read(None, reuse=tf.compat.v1.AUTO_REUSE)
                return tf.cast(compute(tf.convert_to_tensor(first)), dtype)

        source = None
        if stored_variable(name) is None:
            start = lookup.for_new_variable(self.start)
            if tf.is_symbolic_tensor(start) and start.graph.building_function:
                source = start  # The variable has no value until `tf.function` has lifted this out.
            elif stored_variable(self.name) is None and isinstance(weight, tf.Tensor | LazyWeight):
                source = tf.convert_to_tensor(weight)
        if source is None:
            return {"shape": shape, "initializer": initialize}
        return {"shape": None, "initializer": tf.cast(compute(source), dtype)}

    def note(
        self, kind: str, settings: dict[str, Any], companions: Sequence[str], **details: object
    ) -> None:
        """Records for weight files that a getter changes what the stored numbers mean."""
        call = context.current()
        is_brief = call.is_later_call and not all(each.is_lent for each in call.rules.getters)
        if call.asking is not None and not is_brief:
            call.asking.notes[self.name, kind] = Note(kind, settings, tuple(companions), details)

    def name_scope(self, effect: str) -> contextlib.AbstractContextManager[object]:
        """Groups a getter's ops with the variable. TensorFlow would leave them at the top level."""
        return _name_scope(f"{self.name}/{effect}")


def _name_scope(name: str | None) -> contextlib.AbstractContextManager[object]:
    if tf.executing_eagerly():
        return contextlib.nullcontext()
    return tf_graphs.default_graph().name_scope(name)


def is_matrix(weight: Weight) -> bool:
    """Whether a getter's answer is floating-point, with a known shape of two axes or more."""
    shape = tf.TensorShape(weight.shape)
    return tf.as_dtype(weight.dtype).is_floating and shape.is_fully_defined() and shape.rank >= 2


def wide_type(dtype: tf.DType) -> tf.DType:
    """float32 in place of a half-precision type, whose numbers are too coarse for small updates."""
    return tf.float32 if dtype in HALF_TYPES else dtype


def type_to_train(name: str, weight_type: tf.DType) -> tf.DType:
    """The type of a getter's trainable variable. One from an older pickle keeps its own."""
    stored = stored_variable(name)
    return weight_type if stored and stored.dtype == weight_type else wide_type(weight_type)


def widened(value: Weight) -> tf.Tensor:
    """`value` in float32 or wider."""
    tensor = tf.convert_to_tensor(value)
    return tensor if tensor.dtype.size >= 4 else tf.cast(tensor, tf.float32)


class MatrixView:
    """A kernel of some shape, seen as a matrix whose columns are some of its axes."""

    def __init__(self, shape: ShapeLike, column_axes: Sequence[int]) -> None:
        sizes = tf.TensorShape(shape).as_list()
        rows, columns = roles.split_axes(column_axes, len(sizes))
        self.rows, self.columns = (math.prod(sizes[i] for i in axes) for axes in (rows, columns))
        self._order = rows + columns
        self.is_plain = self._order == [0, 1] and len(columns) == 1  # The kernel is the matrix.
        self._ordered_shape = [sizes[axis] for axis in self._order]

    def to_matrix(self, kernel: tf.Tensor) -> tf.Tensor:
        """The matrix of a kernel."""
        return tf.reshape(_transposed(kernel, self._order), [-1, self.columns])

    def to_kernel(self, matrix: tf.Tensor) -> tf.Tensor:
        """The inverse of `to_matrix`."""
        back = [self._order.index(axis) for axis in range(len(self._order))]
        return _transposed(tf.reshape(matrix, self._ordered_shape), back)


def _transposed(tensor: tf.Tensor, order: list[int]) -> tf.Tensor:
    return tensor if order == sorted(order) else tf.transpose(tensor, order)


@dataclasses.dataclass(frozen=True, repr=False)
class RequestGetter(getters.OwnGetter):
    """A getter that works on a `Request`. Its fields are the arguments that made it."""

    def __call__(self, getter: Getter, name: str, *args: Argument, **kwargs: Argument) -> Weight:
        """Answers one request for a variable."""
        return self.answer(Request(getter, name, args, kwargs))

    def answer(self, request: Request) -> Weight:
        """What the module gets."""
        raise NotImplementedError
