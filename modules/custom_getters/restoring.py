"""A getter that initializes variables from a checkpoint."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .. import restoring
from .._core.frames import Getter

_KEYS = tf.compat.v1.GraphKeys


def restore_initializer(
    filename: Any,
    name_fn: Callable[[str], str] | None = None,
    collection: str | None = _KEYS.GLOBAL_VARIABLES,
) -> Getter:
    """Makes a getter whose variables start from their values in a name-based checkpoint.

    Args:
        filename: The checkpoint's prefix.
        name_fn: Turns a variable's full name into its key in the checkpoint.
        collection: Only variables in this collection are restored; with None, all are.
    """

    def restore(getter: Getter, name: str, *args: Any, **kwargs: Any) -> Any:
        given = kwargs.get("collections")
        collections = {_KEYS.GLOBAL_VARIABLES} if given is None else set(given)
        if kwargs.get("trainable") is not False:
            collections.add(_KEYS.TRAINABLE_VARIABLES)
        if collection is None or collection in collections:
            start = kwargs.get("initializer")
            if start is not None and not callable(start):  # It stood in for the shape and type.
                start = tf.convert_to_tensor(start)
                kwargs.update(shape=start.shape, dtype=start.dtype)
            key = name if name_fn is None else name_fn(name)
            kwargs["initializer"] = restoring.restore_initializer(filename, key, scope="")
        return getter(name, *args, **kwargs)

    return restore
