"""Copying the functions that a module holds."""

import copy
import functools
import types
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf
import wrapt

from .. import errors
from .._core import holdings
from .._core.holdings import HasScope
from .._core.private_tf import tf_functions

Memo = dict[int, Any]


class FunctionCopies:
    """Has functions such as `lambda x: self.child(x)` refer to the copies of what they use.

    `copy.deepcopy` keeps a function as it is, so the copy would silently run the original.
    """

    state: set[int]  # The ids of what the copy gets its own of.
    _visited: dict[int, object]  # The values keep their ids from being used again.

    def __init__(self, memo: Memo) -> None:
        # The memo does not get `self`: that cycle would keep the original and the copy alive.
        self.state, self._visited = memo.setdefault(id(FunctionCopies), (set(), {}))
        self._memo = memo

    def redirect(self, value: object) -> None:
        """Puts a stand-in for each such function within `value` into the memo."""
        if id(value) in self._memo or id(value) in self._visited:
            return
        self._visited[id(value)] = value
        if isinstance(value, wrapt.FunctionWrapper):
            self.redirect(value.__wrapped__)
        elif isinstance(value, tf_functions.TracedFunction):
            # Its traces have captured the original's variables.
            inner = self._copy(tf_functions.python_function(value))
            self._memo[id(value)] = tf_functions.untraced_like(value, inner)
        elif isinstance(value, tf.types.experimental.ConcreteFunction):
            raise errors.NotSupportedError(
                f"A copy of a module cannot use the concrete function {value.name!r}, which is "
                "tied to the original's variables. Hold the tf.function that it came from."
            )
        elif type(value) is not types.FunctionType:
            for part in _parts(value):
                self.redirect(part)
        elif self._leads_to_state(value, {}):
            self.start(value)()

    def start(self, function: types.FunctionType) -> Callable[[], None]:
        """Puts an unfinished copy of `function` into the memo, and returns what finishes it."""
        old = function.__closure__ or ()
        cells = tuple(types.CellType() if self._leads_to_state(c, {}) else c for c in old)
        twin = types.FunctionType(function.__code__, function.__globals__, closure=cells)
        self._memo[id(function)] = functools.update_wrapper(twin, function)

        def finish() -> None:
            twin.__defaults__ = tuple(map(self._copy, function.__defaults__ or ()))
            twin.__kwdefaults__ = {
                k: self._copy(v) for k, v in (function.__kwdefaults__ or {}).items()
            }
            for cell, original in zip(cells, old, strict=True):
                if cell is not original:
                    cell.cell_contents = self._copy(original.cell_contents)

        return finish

    def _copy(self, value: object) -> Any:
        if not self._leads_to_state(value, {}):
            return value
        self.redirect(value)
        return copy.deepcopy(value, self._memo)

    def _leads_to_state(self, value: object, seen: dict[int, object]) -> bool:
        if isinstance(value, HasScope) or id(value) in self.state:
            return True
        if isinstance(value, tf.Variable):
            return id(value) in self._memo
        if id(value) in seen:
            return False
        seen[id(value)] = value
        return any(self._leads_to_state(part, seen) for part in _parts(value))


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, (list, tuple, dict)):
        return value.values() if isinstance(value, dict) else value
    return holdings.parts_of_function(value)
