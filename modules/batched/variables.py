"""The four kinds of batched variable, written once for all backends."""

import abc
import dataclasses
import enum
from collections.abc import Sequence

from .._core.hints import Size, TensorLike
from .._core.private_tf.tf_functions import hidden_from_autograph
from .arrays import Array, Arrays, DType


class VariableAllocation(enum.Enum):
    """How much a variable remembers for each example.

    >>> [alloc.name for alloc in snt.batched.VariableAllocation]
    ['NULL', 'TEMPORARY', 'REGISTER', 'FULL']
    """

    NULL = 0
    """Nothing, for a result that nobody reads. `update`, `push` and `pop` have no effect."""
    TEMPORARY = 1
    """One value, which is empty at first. The mask is ignored.

    `update` replaces the values of all examples, and `pop` empties the variable. `push` is only
    allowed while it is empty.
    """
    REGISTER = 2
    """One value, which starts at zero. `push` and `pop` have no effect."""
    FULL = 3
    """A stack of values, whose top starts at zero.

    `update` sets the top. `push` saves a copy of the top, and `pop` brings back the last saved one.
    Both copy the whole stack, so keep `max_stack_depth` as small as you can.
    """


@dataclasses.dataclass(frozen=True)
class Spec:
    """What stays the same through all operations on a variable."""

    name: str
    arrays: Arrays
    dtype: DType
    event_shape: tuple[int, ...]
    max_stack_depth: int


class Variable(abc.ABC):
    """An immutable value, or stack of values, for each example. Backends create them.

    `tf.nest` sees it as a structure of arrays whose first axis is the batch, so it can be a loop
    variable, the state of a recurrent core, or an argument or result of a `tf.function`. With
    `tf.compat.v1.nn.dynamic_rnn`, pass `dtype`, which it cannot infer from a state of mixed types.
    A function in a SavedModel may use batched variables, but must take and return tensors.

    >>> full = snt.batched.VariableAllocation.FULL
    >>> x = snt.batched.NumpyBackend().create_variable("x", full, (np.int32, []), 4, 2)
    >>> x = x.update([1, 2], [True, True]).push([True, True]).update([3, 4], [True, True])
    >>> x.pop([True, False]).read()
    array([1, 4], dtype=int32)

    As the state of a core, this stack tracks the innermost open bracket. A positive input opens a
    bracket, and a negative one closes it:

    >>> def brackets(inputs, stack):
    ...     stack = stack.push(inputs > 0).update(inputs, inputs > 0).pop(inputs < 0)
    ...     return stack.read(), stack
    >>> start = snt.batched.TensorFlowBackend().create_variable("x", full, (tf.float32, []), 4, 2)
    >>> sequence = tf.constant([[1.0, 5.0], [2.0, -1.0], [-1.0, 7.0]])  # [time, batch]
    >>> snt.dynamic_unroll(brackets, sequence, start)[0].numpy().T
    array([[1., 2., 1.],
           [5., 0., 7.]], dtype=float32)

    Each error names the variable:

    - `TypeError`: a mask that is not boolean, a value that the variable's type cannot hold, or on
      TensorFlow a tensor of another type.
    - `ValueError`: a value or mask of the wrong shape, reading a `NULL` or an empty `TEMPORARY`, or
      pushing a filled `TEMPORARY`. On NumPy, also the overflow or underflow of a stack.
    - `tf.errors.InvalidArgumentError`, on TensorFlow: overflow, underflow, and any of the mistakes
      under `ValueError` that only shows when the graph runs.
    """

    __slots__ = ("_parts", "_spec")

    def __init__(self, spec: Spec, parts: Sequence[Array]) -> None:
        self._spec = spec
        self._parts = tuple(parts)

    def __tf_flatten__(self) -> tuple[tuple[Spec], tuple[Array, ...]]:
        return (self._spec,), self._parts

    @classmethod
    def __tf_unflatten__(cls, metadata: tuple[Spec], components: Sequence[Array]) -> "Variable":
        return cls(metadata[0], components)

    def __repr__(self) -> str:
        spec = self._spec
        return f"<{type(self).__name__} {spec.name!r} of {spec.dtype.name}{list(spec.event_shape)}>"

    @property
    def name(self) -> str:
        """The name in error messages, and in the names of ops, such as `x_push/...`."""
        return self._spec.name

    @hidden_from_autograph
    def read(self) -> Array:
        """The current values, of shape `[batch, *event_shape]`."""
        with self._arrays.named(f"{self.name}_read"):
            return self._arrays.release(self._read())

    @hidden_from_autograph
    def update(self, value: TensorLike, mask: TensorLike) -> "Variable":
        """The variable with `value` as the current value of the examples in `mask`.

        Args:
            value: Of shape `[batch, *event_shape]`, or one scalar for all.
            mask: One boolean for each example.
        """
        with self._arrays.named(f"{self.name}_update"):
            return type(self)(self._spec, self._update(value, mask))

    @hidden_from_autograph
    def push(self, mask: TensorLike) -> "Variable":
        """The variable with the current values of the examples in `mask` saved, and still there."""
        with self._arrays.named(f"{self.name}_push"):
            return type(self)(self._spec, self._push(mask))

    @hidden_from_autograph
    def pop(self, mask: TensorLike) -> "Variable":
        """The variable with the last saved values of the examples in `mask` brought back."""
        with self._arrays.named(f"{self.name}_pop"):
            return type(self)(self._spec, self._pop(mask))

    @staticmethod
    @abc.abstractmethod
    def _start(spec: Spec, batch_size: Size) -> Sequence[Array]:
        """The parts of a new variable. If there are any, the first is the current values."""

    def _read(self) -> Array:
        return self._parts[0]

    def _update(self, value: TensorLike, mask: TensorLike) -> Sequence[Array]:
        current, *rest = self._parts
        return self._arrays.select(self._as_mask(mask), self._as_value(value), current), *rest

    def _push(self, mask: TensorLike) -> Sequence[Array]:
        return self._parts

    def _pop(self, mask: TensorLike) -> Sequence[Array]:
        return self._parts

    @property
    def _arrays(self) -> Arrays:
        return self._spec.arrays

    def _as_value(self, value: TensorLike) -> Array:
        value, current = self._convert(value, self._spec.dtype, "value"), self._parts[0]
        if value.shape == ():  # An unknown shape does not count as a scalar.
            return self._arrays.spread(value, current)
        problem = self._says("takes a scalar, or a value for each example")
        return self._arrays.same_shape(value, current, problem)

    def _as_mask(self, mask: TensorLike) -> Array:
        mask = self._convert(mask, self._arrays.dtype("bool"), "mask")
        problem = self._says("takes a mask with one boolean for each example")
        return self._arrays.same_shape(mask, self._parts[0], problem, axes=1)

    def _convert(self, given: TensorLike, dtype: DType, role: str) -> Array:
        try:
            return self._arrays.convert(given, dtype)
        except TypeError as error:
            problem = f"takes a {role} of type {dtype.name}, but got {error}. Cast it first."
            raise TypeError(self._says(problem)) from None

    def _says(self, problem: str) -> str:
        return f"Batched variable `{self.name}` {problem}"  # TensorFlow would escape quotes.


class NullVariable(Variable):
    """Holds nothing."""

    __slots__ = ()

    @staticmethod
    def _start(spec: Spec, batch_size: Size) -> Sequence[Array]:
        return ()

    def _read(self) -> Array:
        raise ValueError(self._says("is NULL, and holds nothing to read. Make it a REGISTER."))

    def _update(self, value: TensorLike, mask: TensorLike) -> Sequence[Array]:
        return ()


class TemporaryVariable(Variable):
    """Holds the values, and whether they are there.

    Being empty is data rather than structure, so that the body of a loop may change it.
    """

    __slots__ = ()

    @staticmethod
    def _start(spec: Spec, batch_size: Size) -> Sequence[Array]:
        arrays = spec.arrays
        filled = arrays.zeros(batch_size, (), arrays.dtype("bool"))
        return arrays.zeros(batch_size, spec.event_shape, spec.dtype), filled

    def _read(self) -> Array:
        return self._checked(True, "is an empty TEMPORARY. Update it before reading it")[0]

    def _update(self, value: TensorLike, mask: TensorLike) -> Sequence[Array]:
        return self._as_value(value), self._arrays.spread(True, self._parts[1])

    def _push(self, mask: TensorLike) -> Sequence[Array]:
        return self._checked(False, "is a TEMPORARY, and cannot save its value. Make it FULL")

    def _pop(self, mask: TensorLike) -> Sequence[Array]:
        values, filled = self._parts
        return values, self._arrays.spread(False, filled)

    def _checked(self, must_be_filled: bool, problem: str) -> Sequence[Array]:
        filled = self._parts[1]
        known = self._arrays.known(filled)
        if known is None:
            wrong = ~filled if must_be_filled else filled
            return self._arrays.refuse(wrong, self._says(problem), self._parts)
        if (known != must_be_filled).any():
            raise ValueError(self._says(problem + "."))
        return self._parts


class RegisterVariable(Variable):
    """Holds the current values."""

    __slots__ = ()

    @staticmethod
    def _start(spec: Spec, batch_size: Size) -> Sequence[Array]:
        return (spec.arrays.zeros(batch_size, spec.event_shape, spec.dtype),)


class FullVariable(Variable):
    """Holds the tops, the saved values with the newest first, and how many are saved.

    Values shift along the stack. That costs no more than writing one slot of an immutable array,
    and needs no gather or scatter, so gradients stay dense and shapes static.

    Where an overflow or underflow raises no error, as under XLA, the example's count becomes -1 for
    good. No update can then hide that it has lost a value.
    """

    __slots__ = ()

    @staticmethod
    def _start(spec: Spec, batch_size: Size) -> Sequence[Array]:
        arrays = spec.arrays
        return (
            arrays.zeros(batch_size, spec.event_shape, spec.dtype),
            arrays.zeros(batch_size, (spec.max_stack_depth - 1, *spec.event_shape), spec.dtype),
            arrays.zeros(batch_size, (), arrays.dtype("int32")),
        )

    def _read(self) -> Array:
        top, _, count = self._parts
        problem = "had a stack overflow or underflow in compiled code, which could not report it"
        return self._arrays.refuse(count < 0, self._says(problem), [top])[0]

    def _push(self, mask: TensorLike) -> Sequence[Array]:
        arrays, mask, depth = self._arrays, self._as_mask(mask), self._spec.max_stack_depth
        problem = f"had a stack overflow: max_stack_depth={depth} counts the top. Raise it"
        top, saved, count = self._parts
        count = self._counted(mask, 1, count >= depth - 1, problem)
        shifted = arrays.join(top[:, None], saved)[:, :-1]
        return top, arrays.select(mask, shifted, saved), count

    def _pop(self, mask: TensorLike) -> Sequence[Array]:
        arrays, mask = self._arrays, self._as_mask(mask)
        problem = "had a stack underflow: it has no saved value. Push before each pop"
        top, saved, count = self._parts
        count = self._counted(mask, -1, count <= 0, problem)
        rotated = arrays.join(saved, top[:, None])  # The old top only fills the vacant last slot.
        return (
            arrays.select(mask, rotated[:, 0], top),
            arrays.select(mask, rotated[:, 1:], saved),
            count,
        )

    def _counted(self, mask: Array, change: int, is_at_limit: Array, problem: str) -> Array:
        """The counts after a push or a pop. Each read depends on them, and so on this check."""
        arrays, fails = self._arrays, mask & is_at_limit
        (count,) = arrays.refuse(fails, self._says(problem), self._parts[2:])
        changed = arrays.select(mask, count + change, count)
        return arrays.select(fails | (count < 0), count * 0 - 1, changed)


_KINDS: dict[VariableAllocation, type[Variable]] = {
    VariableAllocation.NULL: NullVariable,
    VariableAllocation.TEMPORARY: TemporaryVariable,
    VariableAllocation.REGISTER: RegisterVariable,
    VariableAllocation.FULL: FullVariable,
}


def start(spec: Spec, alloc: VariableAllocation, batch_size: Size) -> Variable:
    """A new variable."""
    kind = _KINDS[alloc]
    with spec.arrays.named(f"{spec.name}_create"):
        return kind(spec, kind._start(spec, batch_size))
