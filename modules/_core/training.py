"""Whether the running code trains or evaluates, for getters, which do not see its arguments.

The nearest caller that says so decides: a call with an `is_training` argument, or a block of
`stated`. Keras's word for the argument, `training`, counts as well. A default of True counts only
if no caller further out has said anything. A default of False never does: a model that has no
dropout of its own is often trained without the argument.
"""

import contextlib
import functools
import inspect
import numbers
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from . import context, flags
from .hints import Argument, Flag, Nest
from .rules import EVALUATING, WITHOUT_DROPOUT, Rules

_NAME, _KERAS_NAME = "is_training", "training"
Block = contextlib.AbstractContextManager[None]


def is_training() -> Flag | None:
    """What the nearest caller has said, or None if none has. It is a `bool` if that is known."""
    flag = context.current().rules.is_training
    return flag if flag is None or isinstance(flag, bool) else flags.as_flag(flag, _NAME, "A call")


def getters_train() -> Flag | None:
    """Whether a getter is to train, or None if nobody has said.

    It is False too where the library reads weights outside a call, as `effective_weights` does.
    """
    if context.is_switched_on(EVALUATING) or context.is_switched_on(WITHOUT_DROPOUT):
        return False
    return is_training()


def stated(is_training: Flag | None) -> Block:
    """A block in which `is_training` gives this answer. None leaves the answer as it is."""
    flag = _as_flag(is_training)
    return contextlib.nullcontext() if flag is None else _Statement(flag, None)


def stated_by(
    function: Callable[..., Nest],
    args: Sequence[Argument],
    kwargs: Mapping[str, Argument],
    rules: Rules,
) -> Block | None:
    """The block that `function(*args, **kwargs)` has to run in; None if `rules` will do."""
    if type(function) is functools.partial:
        args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
        return stated_by(function.func, args, kwargs, rules)
    if _NAME in kwargs:
        return _for_argument(kwargs[_NAME], rules)
    name, position, default = _parameter_of(function)
    if name in kwargs:
        return _for_argument(kwargs[name], rules)
    if position is not None and position < len(args):
        return _for_argument(args[position], rules)
    if default is None or default is rules.is_training or default is rules.overruled_default:
        return None
    if default and rules.is_training is None:
        return _Statement(default, None)
    return _Statement(rules.is_training, overruled_default=default)


def _for_argument(value: object, rules: Rules) -> Block | None:
    flag = _as_flag(value)
    # A module hands its default on to its children, where it would look like a caller's choice.
    if flag is None or flag is rules.overruled_default:
        return None
    if flag is rules.is_training and rules.overruled_default is None:
        return None
    return _Statement(flag, None)


def _as_flag(value: Argument) -> Flag | None:
    """None if `value` is no flag, which is for its module to refuse. This adds no op to a graph."""
    if value is None or value is True or value is False:
        return value
    if isinstance(value, (np.bool_, numbers.Integral)):
        return bool(value)
    if isinstance(value, np.ndarray):
        return bool(value.item()) if value.dtype == bool and value.size == 1 else None
    if not isinstance(value, (tf.Tensor, tf.Variable)) or value.dtype.base_dtype != tf.bool:
        return None
    if value.shape.num_elements() not in (1, None):
        return None
    is_known = tf.executing_eagerly() and not tf.is_symbolic_tensor(value)
    return bool(value.numpy().item()) if is_known else value


class _Statement:
    """`context.changed` for these two rules, but quicker, since many eager calls enter one."""

    def __init__(self, is_training: Flag | None, overruled_default: bool | None) -> None:
        self._flag, self._overruled = is_training, overruled_default

    def __enter__(self) -> None:
        call = self._call = context.current()
        self._before = call.rules
        context.open_block(call, is_training=self._flag, overruled_default=self._overruled)

    def __exit__(self, *error: object) -> None:
        flag, overruled = self._before.is_training, self._before.overruled_default
        context.close_block(self._call, is_training=flag, overruled_default=overruled)


class _Parameter(NamedTuple):
    """A function's flag: its keyword, where a positional argument fills it, and its default."""

    name: str = _KERAS_NAME  # A function without the parameter may pass that keyword on.
    position: int | None = None
    default: bool | None = None


_ABSENT = _Parameter()
_parameters: weakref.WeakKeyDictionary[object, _Parameter] = weakref.WeakKeyDictionary()
_method_parameters: weakref.WeakKeyDictionary[object, _Parameter] = weakref.WeakKeyDictionary()


def _parameter_of(function: Callable[..., Nest]) -> _Parameter:
    unbound = getattr(function, "__func__", None)
    known, key = (_parameters, function) if unbound is None else (_method_parameters, unbound)
    try:
        if (parameter := known.get(key)) is None:
            parameter = known[key] = _find_parameter(function)
    except (TypeError, ValueError):  # It cannot be a key, or has no signature.
        return _ABSENT
    return parameter


def _find_parameter(function: Callable[..., Nest]) -> _Parameter:
    parameters = inspect.signature(function).parameters
    found = parameters.get(_NAME) or parameters.get(_KERAS_NAME)
    if found is None:
        return _ABSENT
    is_positional = found.kind in (found.POSITIONAL_ONLY, found.POSITIONAL_OR_KEYWORD)
    position = list(parameters).index(found.name) if is_positional else None
    return _Parameter(found.name, position, found.default if type(found.default) is bool else None)
