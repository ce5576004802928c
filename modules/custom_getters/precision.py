"""Mixed precision: weights that are stored in float32 and used in a narrower type."""

import tensorflow as tf

from .._core.half_precision import HALF_TYPES
from .._core.hints import Getter, Weight
from .._core.request import Request
from .._getters.lazy import LazyWeight
from .._getters.weight_getter import WeightGetter


def mixed_precision() -> Getter:
    """Makes a getter that stores float32, and hands out the float16 or bfloat16 that was asked for.

    Layers ask for weights in the dtype of their input, so cast the input to half precision.
    Gradients, regularizers and checkpoints see float32. Loss scaling, which float16 usually needs,
    is left to the optimizer.

    The getter applies to kernels, embeddings, biases and scales, and to the trainable variables of
    other getters. It leaves state and variables of other dtypes alone. Put it last in a `chain`, so
    that the other getters compute in float32. With `adapt`, it gives the new model float32 copies
    of the half-precision weights.

    Without this getter, a trainable half-precision weight has a `constraint` that makes an
    optimizer's update raise `NotSupportedError`. An update that you write with `assign_sub` is not
    checked. For a sparse gradient, such as an `Embed` has, the optimizers of `tf.compat.v1.train`
    report the error as "Cannot use a constraint function on a sparse variable".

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
