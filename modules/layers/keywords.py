"""Finding out which keyword arguments a function or module takes."""

import inspect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from .. import errors
from .._core.hints import Argument, Flag, Layer
from .._core.pickling import Picklable

SUPPORTED = "supported"
NOT_SUPPORTED = "not_supported"
MAYBE_SUPPORTED = "maybe_supported"

_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_RENAMED = "is_training as training"  # No keyword, so a router can keep it beside them.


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
    try:
        parameters = inspect.signature(_function_of(module_or_fn)).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return MAYBE_SUPPORTED
    unnamed = wanted - {each.name for each in parameters if each.kind in _BY_KEYWORD}
    if not unnamed:
        return SUPPORTED
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        return NOT_SUPPORTED
    targets = _forwarded_to(module_or_fn)
    if has_router(module_or_fn) and any(map(says_training, targets or ())):
        unnamed.discard("is_training")
    if targets is None or all(any(takes(each, name) for each in targets) for name in unnamed):
        return MAYBE_SUPPORTED
    return NOT_SUPPORTED


def _function_of(layer: Layer) -> Layer:
    return layer if isinstance(layer, type) else getattr(layer, "_build", layer)


def has_router(layer: Layer) -> bool:
    """Whether `layer` is a stack, which decides for itself what each of its layers gets."""
    return isinstance(getattr(layer, "__dict__", {}).get("_keywords"), KeywordRouter)


def _forwarded_to(wrapper: Any) -> Sequence[Layer] | None:
    """Where the `**kwargs` of a wrapping module or a Keras layer end up, if that is known."""
    if hasattr(wrapper.__class__, "_forwards_to"):
        return tuple(wrapper._forwards_to())
    if is_keras(wrapper):
        return [wrapper.call, lambda *, training: None]
    return None


def is_keras(layer: object) -> bool:
    """Whether `layer` is a Keras 3 layer. Asking does not import Keras."""
    return hasattr(layer.__class__, "compute_output_spec")


def names(function: Layer, keyword: str, after: int = 0) -> bool:
    """Whether `keyword` is a parameter by name, which `after` positional arguments leave open."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return False
    return any(
        each.name == keyword and (each.kind is each.KEYWORD_ONLY or index >= after)
        for index, each in enumerate(parameters)
        if each.kind in _BY_KEYWORD
    )


def receiver(layer: Layer, keyword: str) -> Layer:
    """The function or Keras layer at which `keyword` arrives, past wrappers of a single thing."""
    while not is_keras(layer):
        function, targets = _function_of(layer), _forwarded_to(layer) or ()
        is_wrapper = len(targets) == 1 and not has_router(layer)
        if not is_wrapper or names(function, keyword) or not _takes_any(function):
            return function
        (layer,) = targets
    return layer


def _takes_any(function: Layer) -> bool:
    return inspect.getfullargspec(function).varkw is not None


def says_training(layer: Layer) -> bool:
    """Whether `layer` is or wraps a Keras layer, whose word for `is_training` is `training`."""
    end: Any = receiver(layer, "is_training")
    if not is_keras(end) or names(end.call, "is_training"):
        return False
    return names(end.call, "training") or not _takes_any(end.call)


def evaluation_flag(model: Layer) -> dict[str, bool]:
    """The argument that turns off a model's dropout, if it takes one."""
    if has_router(model):
        return {"is_training": False} if takes(model, "is_training") else {}
    for name in ("is_training", "training"):
        if names(receiver(model, name), name):
            return {name: False}
    return {}


def for_keras(flag: Flag | None, owner: str) -> "bool | _UnknownFlag | None":
    """`is_training` as Keras takes it: its layers branch on the flag in Python."""
    if not tf.is_tensor(flag):
        return flag
    value = flag if tf.executing_eagerly() else tf.get_static_value(flag)
    return _UnknownFlag(owner) if value is None else bool(value)


class _UnknownFlag:
    """Stands for a symbolic flag, so that only a Keras layer that looks at it is refused."""

    def __init__(self, owner: str) -> None:
        self._owner = owner

    def __bool__(self) -> bool:
        raise errors.NotSupportedError(
            f"{self._owner} got a symbolic tensor for is_training, but has a Keras layer that "
            "needs a Python bool. Pass a bool, or give the Keras layers their own with training=."
        )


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
        if "is_training" in kwargs and _RENAMED not in self._takers:
            self._takers[_RENAMED] = [says_training(layer) for layer in self._layers]
        renamed = self._takers[_RENAMED] if "is_training" in kwargs else []
        for keyword in kwargs:
            if keyword not in self._takers:
                self._takers[keyword] = [takes(layer, keyword) for layer in self._layers]
            if not any(self._takers[keyword]) and not (keyword == "is_training" and any(renamed)):
                raise TypeError(
                    f"{self._owner} got the keyword argument {keyword!r}, which none of its layers "
                    "takes. Check its spelling, or leave it out."
                )
        routed = [
            {key: value for key, value in kwargs.items() if self._takers[key][index]}
            for index in range(len(self._layers))
        ]
        for options in itertools.compress(routed, renamed):
            options.pop("is_training", None)
            options.setdefault("training", for_keras(kwargs["is_training"], self._owner))
        return routed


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
