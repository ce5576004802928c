"""Under TensorFlow 1's eager execution, the collections still listed what a module made."""

import functools

import tensorflow as tf

from .._core import lookup
from .._core.store import StoredVariable
from . import _tf_internals

_KEYS = tf.compat.v1.GraphKeys


def restore() -> None:
    """From now on, variables and penalties join the collections, which keep them for good."""
    lookup.eager_creation_listeners.append(_collect)


def _collect(stored: StoredVariable) -> None:
    keys = [_KEYS.GLOBAL_VARIABLES, _KEYS.TRAINABLE_VARIABLES, *(stored.collections or ())]
    graph = _tf_internals.graph_outside_functions()
    for part in stored.parts:
        graph.add_to_collections(set(filter(stored.is_in, keys)), part)
        if stored.regularizer is not None:
            penalty = functools.partial(stored.regularizer, part)
            with tf.init_scope():
                if penalty() is not None:
                    lazy = _tf_internals.LazyTensor(penalty)
                    graph.add_to_collection(_KEYS.REGULARIZATION_LOSSES, lazy)
