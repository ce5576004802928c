"""Composing getters."""

import functools

from .._core.frames import Getter
from .._core.routing import calling_convention
from .reading import Request


def chain(*getters: Getter) -> Getter:
    """Makes one getter of several. The first is nearest to the variable, so it acts on it first.

    >>> getters = snt.custom_getters
    >>> adapted_then_normalised = getters.chain(getters.lora(2), getters.spectral_norm())
    >>> linear = snt.Linear(4, custom_getter={"w": adapted_then_normalised})
    >>> _ = linear(tf.ones([1, 3]))
    >>> [v.name for v in linear.non_trainable_variables]
    ['linear/u0:0', 'linear/w:0']
    """
    for getter in getters:
        if not callable(getter):
            raise TypeError(
                f"chain takes getters, one an argument, but got {getter!r}. To route by name, put "
                "the chain in the dict: {'w': chain(first, second)}."
            )
    return _Chain(getters)


class _Chain:
    def __init__(self, getters: tuple[Getter, ...]) -> None:
        self._getters = getters
        self._calls = [calling_convention(getter) for getter in getters]

    def __call__(self, getter: Getter, name: str, *args: object, **kwargs: object) -> object:
        for call in self._calls:
            getter = functools.partial(call, getter)
        request = Request(getter, name, args, kwargs)
        # A parameter stays one for the early getters, even if a later one freezes it.
        return request.read(effect=None) if request.is_parameter else request.pass_on()

    def __repr__(self) -> str:
        names = (getattr(getter, "__name__", None) or repr(getter) for getter in self._getters)
        return f"chain({', '.join(names)})"
