"""Having TensorFlow's ops call our code for an argument of our own type."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf
from tensorflow.python.util import dispatch

# When TensorFlow packs a list into one tensor, it treats an object without this base class as a
# constant, which gets no gradient.
TensorLike: TypeAlias = tf.__internal__.types.Tensor

_register = functools.cache(dispatch.register_dispatchable_type)


def handle(api: Callable[..., Any], argument: str, cls: type, handler: Callable[..., Any]) -> None:
    """Sends the calls of `api` in which `argument` is a `cls` to `handler`.

    The handler gets, by keyword, the arguments that differ from their defaults, except `name`. If
    it returns `NotImplemented`, `api` is called with a plain tensor. The registration is permanent,
    and has no effect on arguments of other types.
    """
    signature = inspect.signature(api)
    defaults = {name: each.default for name, each in signature.parameters.items()}

    def target(*args: object, **kwargs: object) -> object:
        given = signature.bind(*args, **kwargs).arguments
        result = handler(**{k: v for k, v in given.items() if k != "name" and v is not defaults[k]})
        if result is NotImplemented:
            return api(**{**given, argument: tf.convert_to_tensor(given[argument])})
        return result

    _register(cls)
    documentation = api.__doc__
    tf.experimental.dispatch_for_api(api, {argument: cls})(target)
    api.__doc__ = documentation
