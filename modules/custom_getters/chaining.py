"""Composing getters."""

from .._core.getters import OwnGetter, adapted, stacked, steadiness_of
from .._core.hints import Argument, Getter, Weight
from .._core.rules import Steadiness
from .request import Request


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


class _Chain(OwnGetter, kind="chain"):
    def __init__(self, getters: tuple[Getter, ...]) -> None:
        self.getters = [adapted(getter) for getter in getters]

    def __call__(self, getter: Getter, name: str, *args: Argument, **kwargs: Argument) -> Weight:
        request = Request(stacked(self.getters, getter), name, args, kwargs)
        # Fix the role, so the first getters see a parameter even if a later getter freezes it.
        return request.read(effect=None) if request.is_parameter else request.pass_on()

    def steadiness(self) -> Steadiness:
        return steadiness_of(self.getters)

    def __repr__(self) -> str:
        return f"chain({', '.join(map(repr, self.getters))})"
