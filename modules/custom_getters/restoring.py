"""A getter that initializes variables from a checkpoint."""

import dataclasses
import os
from collections.abc import Callable

import tensorflow as tf

from .. import initializers
from .._core.hints import Getter, Weight
from .._core.request import Request
from .._getters.weight_getter import WeightGetter

_KEYS = tf.compat.v1.GraphKeys


def restore_initializer(
    filename: str | os.PathLike[str] | tf.Tensor,
    name_fn: Callable[[str], str] | None = None,
    collection: str | None = _KEYS.GLOBAL_VARIABLES,
) -> Getter:
    """Makes a getter whose variables start from their values in a name-based checkpoint.

    Args:
        filename: The checkpoint's prefix.
        name_fn: Turns a variable's full name into its key in the checkpoint.
        collection: Only variables in this collection are restored; with None, all are.
    """
    return _Restore(filename, name_fn, collection)


@dataclasses.dataclass(frozen=True, repr=False)
class _Restore(WeightGetter, kind="restore_initializer"):
    filename: str | os.PathLike[str] | tf.Tensor
    name_fn: Callable[[str], str] | None
    collection: str | None

    def is_deterministic(self) -> bool:
        return True

    def _answer(self, request: Request) -> Weight:
        given = request.options.get("collections")
        collections = {_KEYS.GLOBAL_VARIABLES} if given is None else set(given)
        if request.is_trainable:
            collections.add(_KEYS.TRAINABLE_VARIABLES)
        if self.collection is not None and self.collection not in collections:
            return request.pass_on()
        key = request.name if self.name_fn is None else self.name_fn(request.name)
        restore = initializers.restore_initializer(self.filename, key, scope="")
        start = request.start  # An initial value stands in for the shape and type.
        like = {} if start is None else {"shape": start.shape, "dtype": start.dtype}
        return request.read(self.kind, initializer=restore, **like)
