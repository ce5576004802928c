"""Bringing values from a file into variables: first all that can fail, then the assignments."""

import concurrent.futures
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from .._core.private_tf import tf_variables
from ..transforms import heap
from . import progress, storage
from .keys import Getter, WholeVariable
from .layouts import Turn
from .sources import WeightFile, as_array, size_in_bytes

Value: TypeAlias = np.ndarray | tf.Tensor

SHELF_MEMORY = 1 << 25  # The bytes that a shelf keeps in memory, before it moves to a file.
_READERS = 2  # Threads that check tensors, each of which holds one.
_RELEASE_EVERY = 1 << 25  # The bytes to assign before the old values' memory goes back.


class Shelf:
    """Keeps arrays that cannot be had a second time until they are assigned."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(SHELF_MEMORY)  # noqa: SIM115

    def put(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        """Takes a copy, and returns a function that gives it back."""
        if array.dtype.kind in "OSU":
            return array.copy
        start, shape, dtype = self._file.seek(0, 2), array.shape, array.dtype
        storage.write_array(self._file, array)

        def get() -> np.ndarray:
            self._file.seek(start)
            return storage.read_array(self._file, shape, dtype)

        return get

    def close(self) -> None:
        """Frees all that it keeps."""
        self._file.close()


@dataclasses.dataclass
class Assignment:
    """One variable, and where its value comes from.

    Attributes:
        read: Gives the value as the source has it, in the type `dtype`.
        key: Its key in the file, or None if it is on the shelf.
        getters: Those whose variables follow from the value.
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

    @property
    def largest(self) -> float | None:
        """The largest size that a number may have, if the source's type allows larger ones."""
        target = self.variable.dtype
        if not self.dtype.is_floating:
            return None
        if not target.is_floating:  # It is quantized.
            return float(tf.float32.max)
        is_narrower = target in (tf.float16, tf.float32) and float(self.dtype.max) > float(
            target.max
        )
        return float(target.max) if is_narrower else None

    def out_of_range(self, value: Value) -> str | None:
        """Says why the variable cannot hold `value`, if it cannot."""
        if self.largest is None:
            return None
        array, target = as_array(value), self.variable.dtype
        with np.errstate(over="ignore", invalid="ignore"):
            held = np.isfinite(array.astype(target.as_numpy_dtype if target.is_floating else "f4"))
        if np.all(held) or (target.is_floating and np.array_equal(held, np.isfinite(array))):
            return None
        return f"{self.variable.path!r} is {target.name}, which cannot hold {np.abs(array).max()}"


class Transfer:
    """The assignments of one load."""

    def __init__(
        self, file: WeightFile, assignments: list[Assignment], session: tf.compat.v1.Session | None
    ) -> None:
        self._file, self._assignments, self._session = file, assignments, session
        may_fail = file.has_checksums or not file.rereads_safely
        self._checked = [
            each for each in assignments if each.largest or (may_fail and each.key is not None)
        ]
        self._done = 0

    def run(self, shelf: Shelf) -> list[str]:
        """Assigns all values, or none if there are faults to return."""
        total = sum(each.size for each in self._assignments)
        work = max(total + sum(each.size for each in self._checked), 1)
        with progress.shown("Loading", total, lambda: self._done / work):
            faults = self._check_all(shelf)
            if not faults:
                self._assign_all()
        return faults

    def _assign_all(self) -> None:
        released_at = self._done
        for each in self._assignments:
            self._assign(each)
            self._done += each.size
            if self._done - released_at >= _RELEASE_EVERY:
                heap.release()
                released_at = self._done

    def _check_all(self, shelf: Shelf) -> list[str]:
        check = functools.partial(self._check, shelf)
        if not self._file.rereads_safely or any(each.key is None for each in self._checked):
            return list(filter(None, map(check, self._checked)))
        with concurrent.futures.ThreadPoolExecutor(_READERS) as readers:
            return list(filter(None, readers.map(check, self._checked)))

    def _check(self, shelf: Shelf, assignment: Assignment) -> str | None:
        value = assignment.read()
        if assignment.key is not None and self._file.rereads_safely:
            assignment.read = functools.partial(self._file.read_again, assignment.key)
        elif assignment.key is not None:
            assignment.read = shelf.put(as_array(value))
        self._done += assignment.size
        return assignment.out_of_range(value)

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
        variable.assign(value)
        return
    start = variable.initializer.inputs[1]
    if session.graph.is_feedable(start):  # This adds no op, so the graph may be finalized.
        session.run(variable.initializer, {start: value})
    else:
        with session.graph.as_default():
            session.run(variable.assign(value).op)
