"""Finding out what a user's model takes, if it does not say, by calling it eagerly.

XLA would not tell: it clamps an index that is out of range, such as an id or a position.
"""

import contextlib

import numpy as np
import tensorflow as tf

from ..._core import dtensors, seeds
from ...base import AbstractModule
from . import language_models


class Trials:
    """What a model without an encoder has been seen to read. Nothing is tried twice if it works."""

    def __init__(self, model: AbstractModule) -> None:
        self._model, self._longest_text, self._largest_id = model, 0, -1

    def check_id(self, token: int) -> None:
        """Raises the model's own error if it cannot read the ids up to `token`."""
        if token > self._largest_id:
            last = self._logits(1, token).shape[-1] - 1
            self._largest_id = token
            with contextlib.suppress(Exception):  # Most models read every token that they write.
                self._logits(1, last)
                self._largest_id = max(token, last)

    def length_to_use(self, needed: int, rounded: int) -> int:
        """`rounded` if the model takes that, or else `needed`, or else the model's own error."""
        with contextlib.suppress(Exception):  # A fault that is not due to padding shows below.
            self._try_length(rounded)
        self._try_length(needed)
        return rounded if rounded <= self._longest_text else needed

    def _try_length(self, length: int) -> None:
        if length > self._longest_text and not np.isnan(self._logits(length, 0)).any():
            self._longest_text = length

    def _logits(self, length: int, token: int) -> tf.Tensor:
        """Those after a text that repeats one token."""
        model, text = self._model, tf.fill([1, length + 1], token)
        with seeds.use_seed(0):
            cache = model.initial_cache(1, length) if language_models.has_cache(model) else ()
            logits, _ = language_models.next_logits(model, None, text, tf.constant([length]), cache)
        return dtensors.whole(logits)
