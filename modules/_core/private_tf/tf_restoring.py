"""Running code at the end of a `tf.train.Checkpoint`'s restore, for which TensorFlow has no hook.

A restore first walks the objects, and stamps those that the file has with its own number. Then it
assigns all their values. So during the walk, variables can be made to report their assignment, and
the last report marks the end.

The reporting stops there, or when one of these assignments fails. A restore that assigns to none of
the variables, or fails elsewhere, gives no sign of its end. Its patches then have no effect, and
the next restore that assigns to one of the variables removes them.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import tensorflow as tf

from . import patches, required

Finish = Callable[["Restore"], list[tf.Operation]]

_running: weakref.WeakValueDictionary[int, "Restore"] = weakref.WeakValueDictionary()


class Restore:
    """One call of `restore` or `read`.

    Attributes:
        notes: What listeners want kept until it ends.
    """

    def __init__(self, number: int) -> None:
        self._number = number
        self._watched: dict[int, tf.Variable] = {}
        self._stops: list[Callable[[], None]] = []
        self._finishes: set[Finish] = set()
        self._waiting: set[int] | None = None
        self._assignments: list[tf.Operation] = []
        self.notes: dict[Hashable, Any] = {}

    @classmethod
    def numbered(cls, number: int) -> "Restore":
        """The running restore that stamps objects with this number."""
        return _running.setdefault(number, cls(number))

    def covers(self, variable: tf.Variable) -> bool:
        """Whether the file has a value for the variable. The walk must be over."""
        return vars(variable).get(required.in_use("_self_update_uid")) == self._number

    def after(self, variables: Iterable[tf.Variable], finish: Finish) -> None:
        """Calls `finish` once those of `variables` that the file has are assigned.

        In graph mode, the ops that it returns become part of the restore.
        """
        self._finishes.add(finish)
        new = {id(each): each for each in variables if id(each) not in self._watched}
        for earlier in list(_running.values()):
            if earlier is not self and not earlier._watched.keys().isdisjoint(new):
                earlier._end()
        self._watched.update(new)
        for variable in new.values():
            report = functools.partial(self._report, variable)
            self._stops.append(patches.report_restore(variable, report))

    def _report(self, variable: tf.Variable, assign: Callable[[], Any]) -> Any:
        if not self.covers(variable):  # A later restore is assigning, so this one is over.
            self._end()
            return assign()
        try:
            assignment = assign()
        except BaseException:
            self._end()
            raise
        if self._waiting is None:
            self._waiting = {key for key, each in self._watched.items() if self.covers(each)}
        self._waiting.discard(id(variable))
        self._assignments += [] if tf.executing_eagerly() else [assignment]
        if self._waiting:
            return assignment
        self._end()
        with tf.control_dependencies(self._assignments):
            ops = [op for finish in self._finishes for op in finish(self)]
        return tf.group(assignment, *ops) if ops else assignment

    def _end(self) -> None:
        while self._stops:
            self._stops.pop()()
        self._watched = {}
        _running.pop(self._number, None)
