"""Running code at the end of a `tf.train.Checkpoint`'s restore, for which TensorFlow has no hook.

A restore first walks the objects, and stamps those that the file has with its own number. Then it
assigns all their values. So during the walk, a variable can be given a method that reports its
assignment. The method is set on that one variable, and is taken off when the restore ends.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import tensorflow as tf
from tensorflow.python.training.saving import saveable_object_util

Finish = Callable[["Restore"], list[tf.Operation]]

# The first is what a plain variable is restored by, and the second a distributed one.
_ASSIGNS, _GATHERS = "_restore_from_tensors", "_gather_saveables_for_checkpoint"

_running: weakref.WeakValueDictionary[int, "Restore"] = weakref.WeakValueDictionary()


class Restore:
    """One call of `restore` or `read`.

    Attributes:
        notes: What listeners want kept until it ends.
    """

    def __init__(self, number: int) -> None:
        self._number = number
        self._watched: weakref.WeakValueDictionary[int, tf.Variable] = weakref.WeakValueDictionary()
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
        return vars(variable).get("_self_update_uid") == self._number

    def after(self, variables: Iterable[tf.Variable], finish: Finish) -> None:
        """Calls `finish` once those of `variables` that the file has are assigned.

        In graph mode, the ops that it returns become part of the restore.
        """
        self._finishes.add(finish)
        for variable in variables:
            self._watched[id(variable)] = variable
            is_plain = saveable_object_util.trackable_has_serialize_to_tensor(variable)
            name, method = (_ASSIGNS, self._assign) if is_plain else (_GATHERS, self._gather)
            vars(variable)[name] = functools.partial(method, weakref.ref(variable))

    def _assign(self, reference: Callable[[], Any], tensors: dict[str, tf.Tensor]) -> Any:
        variable = reference()
        return self._report(variable, getattr(type(variable), _ASSIGNS)(variable, tensors))

    def _gather(self, reference: Callable[[], Any]) -> dict[str, Callable[..., Any]]:
        variable = reference()
        ((key, make),) = getattr(type(variable), _GATHERS)(variable).items()

        def make_reporting(name: str = variable.name) -> Any:
            (saveable,) = saveable_object_util.saveable_objects_for_op(make(name=name), name)
            assign = saveable.restore
            saveable.restore = lambda *args, **kw: self._report(variable, assign(*args, **kw))
            return saveable

        return {key: make_reporting}

    def _report(self, variable: tf.Variable, assignment: Any) -> Any:
        if not self.covers(variable):  # This is another restore.
            return assignment
        if self._waiting is None:
            self._waiting = {key for key, each in self._watched.items() if self.covers(each)}
        self._waiting.discard(id(variable))
        self._assignments += [] if tf.executing_eagerly() else [assignment]
        if self._waiting:
            return assignment
        for each in self._watched.values():
            vars(each).pop(_ASSIGNS, None)
            vars(each).pop(_GATHERS, None)
        _running.pop(self._number, None)
        with tf.control_dependencies(self._assignments):
            ops = [op for finish in self._finishes for op in finish(self)]
        return tf.group(assignment, *ops) if ops else assignment
