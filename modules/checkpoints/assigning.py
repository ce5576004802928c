"""Assigning a file's values to variables, after every check that could fail has passed."""

import concurrent.futures
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from .._core.private_tf import tf_ops, tf_variables
from ..transforms import heap
from . import storage
from .files import ProgressBar
from .keys import Getter, WholeVariable
from .layouts import Turn
from .sources import WeightFile, as_array, size_in_bytes

Value: TypeAlias = np.ndarray | tf.Tensor

SPILL_MEMORY = 1 << 25  # A `SpillFile` keeps this many bytes in memory before it uses the disk.
BLOCK_SIZE = 1 << 23  # A value of more bytes than this is assigned a block of rows at a time.
_READERS = 2  # The threads that check tensors. Each has one tensor in memory at a time.
RELEASE_EVERY = 1 << 25  # Freed memory returns to the system after this many loaded bytes.


class SpillFile:
    """A temporary file for arrays that wait to be assigned, and cannot be read a second time."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(SPILL_MEMORY)  # noqa: SIM115

    def put(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        """Stores a copy of `array`, and returns a function that reads it."""
        if array.dtype.kind in "OSU":
            return array.copy
        start, shape, dtype = self._file.seek(0, 2), array.shape, array.dtype
        storage.write_array(self._file, array)

        def get() -> np.ndarray:
            self._file.seek(start)
            return storage.read_array(self._file, shape, dtype)

        return get

    def close(self) -> None:
        """Deletes the file."""
        self._file.close()


@dataclasses.dataclass
class Assignment:
    """One variable, and where its value comes from.

    Attributes:
        read: Gives the value as the source has it, in the type `dtype`.
        key: Its key in the file, or None if it is in the `SpillFile`.
        getters: The getters whose own variables are computed from the value.
    """

    variable: WholeVariable
    read: Callable[[], Value]
    dtype: tf.DType
    turn: Turn
    key: str | None = None
    getters: Sequence[Getter] = ()

    @property
    def size(self) -> int:
        """The bytes to read."""
        return size_in_bytes(self.turn.ours, self.dtype)


def may_overflow(target: tf.DType, source: tf.DType) -> bool:
    """Whether a variable of the type `target` cannot hold every value of the type `source`."""
    if not source.is_floating or not target.is_floating:
        return source.is_floating  # Such a variable is quantized, which needs finite values.
    return target in (tf.float16, tf.float32) and float(source.max) > float(target.max)


def out_of_range(
    path: str, target: tf.DType, source: tf.DType, read: Callable[[], Value]
) -> str | None:
    """Says why a variable cannot hold a value, if it cannot. It calls `read` only if it must."""
    if not may_overflow(target, source):
        return None
    array = as_array(read())
    blocks = np.array_split(array.ravel("K"), array.nbytes // BLOCK_SIZE + 1)
    with np.errstate(over="ignore", invalid="ignore"):
        if all(_can_hold(target, each) for each in blocks):
            return None
        return f"{path!r} is {target.name}, which cannot hold {np.abs(array).max()}"


def _can_hold(target: tf.DType, array: np.ndarray) -> bool:
    held = np.isfinite(array.astype(target.as_numpy_dtype if target.is_floating else "f4"))
    return bool(np.all(held)) or (target.is_floating and np.array_equal(held, np.isfinite(array)))


class Transfer:
    """The assignments of one load."""

    def __init__(
        self, file: WeightFile, assignments: list[Assignment], session: tf.compat.v1.Session | None
    ) -> None:
        self._file, self._assignments, self._session = file, assignments, session
        may_fail = file.has_checksums or not file.rereads_safely
        self._checked = [
            each
            for each in assignments
            if may_overflow(each.variable.dtype, each.dtype) or (may_fail and each.key is not None)
        ]

    def run(self, spill: SpillFile) -> list[str]:
        """Assigns all values, unless the checks find faults. It then returns those."""
        faults = self.check(spill)
        if not faults:
            with ProgressBar("Loading", sum(each.size for each in self._assignments)) as bar:
                self._assign_all(bar)
        return faults

    def check(self, spill: SpillFile) -> list[str]:
        """Reads the values that could be damaged or out of range, and returns their faults."""
        with ProgressBar("Checking", sum(each.size for each in self._checked)) as bar:
            return self._check_all(functools.partial(self._check, spill, bar))

    def _assign_all(self, bar: ProgressBar) -> None:
        unreleased = 0
        for each in self._assignments:
            self._assign(each)
            bar.update(each.size)
            unreleased += each.size
            if unreleased >= RELEASE_EVERY:
                heap.release()
                unreleased = 0

    def _check_all(self, check: Callable[[Assignment], str | None]) -> list[str]:
        if not self._file.rereads_safely or any(each.key is None for each in self._checked):
            return list(filter(None, map(check, self._checked)))
        with concurrent.futures.ThreadPoolExecutor(_READERS) as readers:
            return list(filter(None, readers.map(check, self._checked)))

    def _check(self, spill: SpillFile, bar: ProgressBar, assignment: Assignment) -> str | None:
        value = assignment.read()
        if assignment.key is not None and not self._file.rereads_safely:
            assignment.read = spill.put(as_array(value))
        bar.update(assignment.size)
        variable = assignment.variable
        return out_of_range(variable.path, variable.dtype, assignment.dtype, lambda: value)

    def _assign(self, assignment: Assignment) -> None:
        variable, turn, value = assignment.variable, assignment.turn, assignment.read()
        if turn.moves_values or tuple(value.shape) != turn.ours:
            value = turn(value if self._session is None else as_array(value))
        values = {variable: value}
        by_stored = {each.stored: each for each in [variable, *variable.companions]}
        for getter in assignment.getters:
            if getter.applied.from_plain is not None and assignment.dtype.is_floating:
                derived = getter.applied.from_plain(as_array(value))
                values.update({by_stored[stored]: each for stored, each in derived.items()})
        for whole, each in values.items():
            self._assign_whole(whole, each)

    def _assign_whole(self, variable: WholeVariable, value: Value) -> None:
        if self._session is None and tf.is_tensor(value):
            value = value if value.dtype == variable.dtype else tf.cast(value, variable.dtype)
        else:
            # A session may keep the memory of an array that it is fed, which may be the user's.
            value = as_array(value).astype(variable.dtype.as_numpy_dtype, copy=bool(self._session))
        for part in variable.parts:
            _, where = tf_variables.slice_of(part)
            _assign_part(part, value[where] if where else value, self._session)


def _assign_part(variable: tf.Variable, value: Value, session: tf.compat.v1.Session | None) -> None:
    if session is None:
        _assign_eagerly(variable, value)
        return
    start = variable.initializer.inputs[1]
    if session.graph.is_feedable(start):  # This adds no op, so the graph may be finalized.
        session.run(variable.initializer, {start: value})
    else:
        with session.graph.as_default():
            session.run(variable.assign(value).op)


def _assign_eagerly(variable: tf.Variable, value: Value) -> None:
    """Assigns a large value in blocks, since `assign` would make up to two whole copies of it."""
    is_plain = type(variable) is tf_ops.ResourceVariable and variable.dtype.is_floating
    size = size_in_bytes(tuple(value.shape), variable.dtype)
    if not is_plain or size <= BLOCK_SIZE:
        variable.assign(value)
        return
    rows = max(BLOCK_SIZE * len(value) // size, 1)
    for start in range(0, len(value), rows):
        block = value[start : start + rows]
        tf.raw_ops.ResourceStridedSliceAssign(
            ref=variable.handle, begin=[start], end=[start + len(block)], strides=[1], value=block
        )
    # After a write to a slice, TensorFlow would copy the variable on every read.
    tf.raw_ops.DisableCopyOnRead(resource=variable.handle)
