"""Composing getters."""

from typing import Any

from .._core.function_getters import for_chain
from .._core.hints import Getter, Weight
from .._core.request import ChainGetter, Request, are_deterministic
from .._getters.weight_getter import WeightGetter, shards_in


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


def links_of(getter: ChainGetter) -> list[ChainGetter]:
    """The getters of a chain and of the chains in it, in order. Any other is its own one link."""
    if not isinstance(getter, _Chain):
        return [getter]
    return [link for each in getter.getters for link in links_of(each)]


class _Chain(WeightGetter, kind="chain"):
    def __init__(self, getters: tuple[Getter, ...]) -> None:
        self.getters = [for_chain(getter) for getter in getters]

    def _answer(self, request: Request) -> Weight:
        request = request.through(*self.getters)
        # Fix the role, so the first getters see a parameter even if a later getter freezes it.
        return request.read(effect=None) if request.is_parameter else request.pass_on()

    def is_deterministic(self) -> bool | None:
        return are_deterministic(self.getters)

    def _shards(self) -> list[Any]:
        return shards_in(*self.getters)

    def __repr__(self) -> str:
        return f"chain({', '.join(map(repr, self.getters))})"
