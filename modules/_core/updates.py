"""Assignments that a module makes as a side effect of a call."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from . import _tf_internals


def apply_or_defer(make_ops: Callable[[], Any], collection: str | None, outputs: Any) -> Any:
    """Returns `outputs`, having arranged for the assignments of `make_ops` to run.

    They go to `collection`, if there is one and a session could run them from there. Otherwise,
    that is eagerly and inside functions, loops and branches, they run along with `outputs`.
    """
    updates = tf.nest.flatten(make_ops())
    if tf.executing_eagerly():
        return outputs
    updates = [getattr(update, "op", update) for update in updates if update is not None]
    if collection is not None and _tf_internals.can_defer():
        for update in updates:
            tf.compat.v1.add_to_collection(collection, update)
        return outputs
    with tf.control_dependencies(updates):
        return tf.nest.map_structure(tf.identity, outputs)
