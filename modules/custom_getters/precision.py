"""Mixed precision: weights that are stored in float32 and used in a narrower type."""

import tensorflow as tf

from .._core.half_precision import HALF_TYPES
from .._core.hints import Getter, Weight
from .._core.request import Request
from .._getters.lazy import LazyWeight
from .._getters.weight_getter import WeightGetter


def mixed_precision() -> Getter:
    """Makes a getter that stores float32, and hands out the float16 or bfloat16 that was asked for.

    Gradients, regularizers and checkpoints see float32. Variables of other types, and state that
    a module assigns to, are left as they are. Given to `adapt`, it gives the new model float32
    copies of the half-precision weights, which optimizers can train.

    >>> linear = snt.Linear(2, custom_getter=snt.custom_getters.mixed_precision())
    >>> linear(tf.ones([1, 3], tf.bfloat16)).dtype
    tf.bfloat16
    >>> [v.dtype for v in linear.variables]
    [tf.float32, tf.float32]
    """
    return _MixedPrecision()


class _MixedPrecision(WeightGetter, kind="mixed_precision"):
    def is_deterministic(self) -> bool:
        return True

    def _answer(self, request: Request) -> Weight:
        start, dtype = request.start, request.dtype
        if dtype not in HALF_TYPES or not request.is_parameter:
            return request.pass_on()
        wide_start = {} if start is None else {"initializer": tf.cast(start, tf.float32)}
        stored = request.read(self.kind, dtype=tf.float32, **wide_start)
        with request.name_scope(self.kind):
            if isinstance(stored, LazyWeight):
                return stored.cast(dtype)
            return tf.cast(tf.convert_to_tensor(stored), dtype)
