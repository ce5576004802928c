"""The XLA functions that a model keeps, so that later calls need not compile them again."""

import functools
from collections.abc import Callable, Hashable

import tensorflow as tf

from ..._core.hints import Nest
from ...base import AbstractModule
from .trials import Trials

_MOST_FUNCTIONS = 16  # For each model. Each `process_logits` has functions of its own.


class Compiled:
    """A model's functions. Their traces refer to the model, so only the model can keep them.

    Attributes:
        trials: What the model has been seen to read.
    """

    def __init__(self, model: AbstractModule) -> None:
        self.model, self.trials = model, Trials(model)
        self._functions: dict[Hashable, Callable[..., Nest]] = {}

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()  # A copy or pickle of the model compiles its own.

    @staticmethod
    def of(model: AbstractModule) -> "Compiled":
        """The one that `model` keeps."""
        compiled = vars(model).get("_generation")
        if compiled is None or compiled.model is not model:
            compiled = model.__dict__["_generation"] = Compiled(model)
        return compiled

    def function(
        self, body: Callable[..., Nest], *fixed: Hashable, use_xla: bool
    ) -> tf.types.experimental.PolymorphicFunction:
        """`body` as a `tf.function`, with the model and `fixed` as its first arguments."""
        key = body, use_xla, *fixed
        if (function := self._functions.pop(key, None)) is None:
            bound = functools.partial(body, self.model, *fixed)
            function = tf.function(bound, jit_compile=use_xla, autograph=False)
        self._functions[key] = function  # The last one is the most recently used.
        for old in list(self._functions)[:-_MOST_FUNCTIONS]:
            self._functions.pop(old, None)
        return function
