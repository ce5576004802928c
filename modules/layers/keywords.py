"""Finding out which keyword arguments a function or module takes."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._core.hints import Argument, Layer
from .._core.pickling import Picklable

SUPPORTED = "supported"
NOT_SUPPORTED = "not_supported"
MAYBE_SUPPORTED = "maybe_supported"

_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def supports_kwargs(module_or_fn: Layer, kwargs_list: str | Iterable[str]) -> str:
    """Tells whether a module or function takes some keyword arguments.

    Returns:
        `"supported"` if it names them all, `"maybe_supported"` if it has `**kwargs` for the
        rest, and otherwise `"not_supported"`. All three are true as booleans. A wrapper such as
        `Sequential` supports no more than what it wraps.

    >>> snt.supports_kwargs(snt.nets.MLP([2]), "is_training")
    'supported'
    >>> snt.supports_kwargs(snt.Linear(2), ["is_training"])
    'not_supported'
    """
    if not callable(module_or_fn):
        raise TypeError(f"Expected a module or a function, but got {module_or_fn!r}.")
    wanted = {kwargs_list} if isinstance(kwargs_list, str) else set(kwargs_list)
    function = module_or_fn
    if not isinstance(function, type):
        function = getattr(function, "_build", function)
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return MAYBE_SUPPORTED
    unnamed = wanted - {each.name for each in parameters if each.kind in _BY_KEYWORD}
    if not unnamed:
        return SUPPORTED
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        return NOT_SUPPORTED
    targets = _forwarded_to(module_or_fn)
    if targets is None or all(any(takes(each, name) for each in targets) for name in unnamed):
        return MAYBE_SUPPORTED
    return NOT_SUPPORTED


def _forwarded_to(wrapper: Any) -> Iterable[Layer] | None:
    """Where the `**kwargs` of a wrapping module or a Keras layer end up, if that is known."""
    if hasattr(wrapper.__class__, "_forwards_to"):
        return tuple(wrapper._forwards_to())
    if hasattr(wrapper.__class__, "compute_output_spec"):
        return [wrapper.call, lambda *, training, mask: None]
    return None


def takes(module_or_fn: Layer, keyword: str) -> bool:
    """Whether `keyword` can be passed, as far as one can tell."""
    return supports_kwargs(module_or_fn, keyword) != NOT_SUPPORTED


class KeywordRouter(Picklable, kind="keyword router"):
    """Hands each keyword argument to those of a stack's layers that take it."""

    def __init__(self, layers: Sequence[Layer], owner: str) -> None:
        self._layers = layers
        self._owner = owner
        self._takers: dict[str, list[bool]] = {}

    def route(self, kwargs: Mapping[str, Argument]) -> list[dict[str, Argument]]:
        """The keyword arguments for each layer."""
        for keyword in kwargs:
            if keyword not in self._takers:
                self._takers[keyword] = [takes(layer, keyword) for layer in self._layers]
            if not any(self._takers[keyword]):
                raise TypeError(
                    f"{self._owner} got the keyword argument {keyword!r}, which none of its layers "
                    "takes. Check its spelling, or leave it out."
                )
        return [
            {key: value for key, value in kwargs.items() if self._takers[key][index]}
            for index in range(len(self._layers))
        ]


def remove_unsupported_kwargs(
    module_or_fn: Layer, all_kwargs_dict: Mapping[str, Argument] | None
) -> dict[str, Argument]:
    """The keyword arguments that a module or function takes, or may take.

    >>> snt.remove_unsupported_kwargs(lambda x, axis: x, {"axis": 1, "is_training": True})
    {'axis': 1}
    """
    if all_kwargs_dict is None:
        return {}
    if not isinstance(all_kwargs_dict, Mapping):
        raise ValueError(f"Expected a dict of keyword arguments, but got {all_kwargs_dict!r}.")
    return {name: value for name, value in all_kwargs_dict.items() if takes(module_or_fn, name)}
