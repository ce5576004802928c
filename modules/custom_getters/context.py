"""A getter that a `with` block switches on."""

import contextvars
import itertools
from typing import Any

from absl import logging

from .._core.frames import Getter

_entered: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar("entered", default=())
_switches = itertools.count()


class Context:
    """A getter that acts as `getter` inside its own `with` block, in the thread that entered it.

    A `tf.function` keeps the choice that it was traced with, so enter the block inside it. The
    block also acts on deep copies of the module.

    Args:
        getter: The getter to use inside the block.
        verbose: Whether to log each request.
        default_getter: The getter to use outside it, if any.

    >>> frozen = snt.custom_getters.Context(snt.custom_getters.stop_gradient)
    >>> linear = snt.Linear(1, custom_getter=frozen)
    >>> with tf.GradientTape() as tape, frozen:
    ...     y = linear(tf.ones([1, 3]))
    >>> tape.gradient(y, linear.trainable_variables)
    (None, None)
    """

    def __init__(
        self, getter: Getter, verbose: bool = False, default_getter: Getter | None = None
    ) -> None:
        if not callable(getter) or not (default_getter is None or callable(default_getter)):
            raise TypeError(f"Context takes getters, but got {getter!r} and {default_getter!r}.")
        self._getter = getter
        self._verbose = verbose
        self._default_getter = default_getter
        self._switch = next(_switches)  # Unlike the object's identity, this survives a copy.

    def __call__(self, getter: Getter, name: str, *args: Any, **kwargs: Any) -> Any:
        """Answers one request for a variable."""
        inside = self._switch in _entered.get()
        if self._verbose:
            logging.info("%s is read %s the context", name, "inside" if inside else "outside")
        chosen = self._getter if inside else self._default_getter
        if chosen is None:
            return getter(name, *args, **kwargs)
        return chosen(getter, name, *args, **kwargs)

    def __enter__(self) -> None:
        _entered.set((*_entered.get(), self._switch))

    def __exit__(self, *error: object) -> None:
        entered = list(_entered.get())
        entered.remove(self._switch)
        _entered.set(tuple(entered))
