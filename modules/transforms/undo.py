"""Putting modules back as they were before a call: attributes, variables, and who used what."""

import contextlib
import operator
import threading
from collections.abc import Iterator
from typing import Any

from .._core.holdings import HasScope, is_foreign_layer
from .._core.pickling import Picklable
from .._core.private_tf import keras_state, tf_variables

Container = list[Any] | dict[Any, Any] | set[Any]


class Undo:
    """The contents of all the lists, dicts and sets in some modules and in their records."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}  # The values keep their ids from being used again.
        self._contents: list[tuple[Container, list[Any]]] = []

    def keep(self, start: object) -> None:
        """Notes the present state of `start` and of all within it, unless that was done before.

        Checkpoints that are waiting for new variables are set aside, for the real first call.
        """
        pending, awaiting = [start], []
        while pending:
            value = pending.pop()
            if id(value) in self._seen or isinstance(value, tf_variables.StandIn):
                continue
            if isinstance(value, list | dict | set):
                self._contents.append((value, _flat(value)))
                pending += self._contents[-1][1]
            elif isinstance(value, tuple):
                pending += value
            elif isinstance(value, threading.local):
                pending.append(vars(value))
            elif _is_part_of_a_model(value):
                pending.append(vars(value))
                awaiting.append(value)
            else:
                continue
            self._seen[id(value)] = value
        for each in awaiting:
            tf_variables.forget_early_restores(each)

    def restore(self) -> None:
        """Undoes all changes to what was kept."""
        for container, before in self._contents:
            now = _flat(container)
            if len(now) == len(before) and all(map(operator.is_, now, before)):
                continue
            if isinstance(container, list):
                container[:] = before
            elif isinstance(container, dict):
                container.clear()
                container.update(dict(zip(before[::2], before[1::2], strict=True)))
            else:
                container.clear()
                container.update(before)


@contextlib.contextmanager
def undoing() -> Iterator[Undo]:
    """Restores, at the end of a block, whatever is kept in it."""
    undo = Undo()
    try:
        yield undo
    finally:
        undo.restore()


def _flat(container: Container) -> list[Any]:
    if isinstance(container, dict):
        return [each for pair in list(container.items()) for each in pair]
    return list(container)


def _is_part_of_a_model(value: object) -> bool:
    is_ours = isinstance(value, HasScope | Picklable)
    return is_ours or is_foreign_layer(value) or keras_state.is_tracker(value)
