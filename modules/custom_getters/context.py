"""A getter that a `with` block switches on."""

import copyreg

from absl import logging

from .._core import context
from .._core.function_getters import for_chain
from .._core.hints import Getter, Weight
from .._core.request import Request, are_deterministic
from .._core.store import clock
from .._getters.weight_getter import WeightGetter


class Context(WeightGetter, kind="Context"):
    """A getter that acts as `getter` inside its own `with` block, in the thread that entered it.

    The block also applies to all copies of the module, and to the replicas of a `strategy.run` that
    is called in it. A `tf.function` that is called in the block gets a separate trace.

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
        self._getter = for_chain(getter)
        self._verbose = verbose
        self._default_getter = None if default_getter is None else for_chain(default_getter)
        self._switch = next(clock)  # An id that, unlike `id(self)`, survives a copy.

    def _answer(self, request: Request) -> Weight:
        inside = self._switch in context.current().rules.switches
        if self._verbose:
            logging.info(
                "%s is read %s the context", request.name, "inside" if inside else "outside"
            )
        chosen = self._getter if inside else self._default_getter
        return (request if chosen is None else request.through(chosen)).pass_on()

    def is_deterministic(self) -> bool | None:
        """Whether both getters are, since a core may enter the block in some of its steps."""
        return are_deterministic(filter(None, [self._getter, self._default_getter]))

    def __enter__(self) -> None:
        call = context.current()
        context.open_block(call, switches=(*call.rules.switches, self._switch))

    def __exit__(self, *error: object) -> None:
        call = context.current()
        switches = list(call.rules.switches)
        switches.remove(self._switch)
        context.close_block(call, switches=tuple(switches))

    def __reduce__(self) -> tuple[object, ...]:
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"Context({self._getter!r})"
