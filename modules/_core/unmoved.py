"""Warning, once for each module, that it is evaluated with state that never moved.

Values decide, since a checkpoint, an assignment or a traced function moves state unseen.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from . import context
from .hints import Weight
from .private_tf import tf_graphs
from .store import Usage


def is_settled(usage: Usage, topic: str) -> bool:
    """Whether the module has had its warning about `topic`, or is known to need none."""
    return (__name__, topic) in usage.notes


def settle(usage: Usage, topic: str) -> None:
    """Notes that the module needs no warning about `topic` from now on."""
    usage.notes[__name__, topic] = True


def is_real_call() -> bool:
    """False while a report such as `summary` watches the call, or a transform runs it again."""
    rules = context.current().rules
    return not (rules.observers or rules.policy.is_rerun or rules.policy.virtual_run)


def has_values(weights: Sequence[Weight], values: Sequence[float | np.ndarray]) -> bool | None:
    """Whether the running call will find these values in its weights; None if nobody can tell."""
    scope = context.current().scope
    if scope is None or not is_real_call():
        return None
    stored = {id(each.value): each for each in scope.usage.variables.values()}
    if not all(id(weight) in stored for weight in weights):  # A getter or transform replaced one.
        return None
    pairs = [
        (copy, value)
        for weight, value in zip(weights, values, strict=True)
        for part in stored[id(weight)].parts
        for copy in getattr(part, "values", [part])  # One for each replica.
    ]
    if not tf_graphs.is_first_to_use([copy for copy, _ in pairs]):
        return None
    with tf.init_scope():
        if not all(copy.is_initialized() for copy, _ in pairs):
            return None
        return all(np.all(copy.numpy() == value) for copy, value in pairs)
