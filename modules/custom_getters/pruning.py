"""Magnitude pruning: a mask that zeroes the smallest numbers of a weight."""

import functools
import numbers
from typing import Any

import numpy as np
import tensorflow as tf

from .._core import meshes, runtime_checks
from .._core.hints import Getter, Scalar
from .._core.private_tf import tf_functions
from .._getters.weight_getter import WeightGetter, WeightRequest
from ..base import AbstractModule
from ..transforms import renewing


def prune(sparsity: float) -> Getter:
    """Makes a getter that zeroes the share `sparsity` of each matrix or kernel, smallest first.

    The mask of `w` is the boolean state variable `w_mask`, which has the same shape. The mask
    applies in training and in evaluation, and stays fixed until `snt.renew_masks`. The entries that
    it hides get no gradient.

    >>> start = {"w": tf.constant_initializer([[1.0, -4.0], [3.0, 2.0]])}
    >>> linear = snt.Linear(2, initializers=start, custom_getter=snt.custom_getters.prune(0.5))
    >>> linear(tf.eye(2)).numpy().tolist()
    [[0.0, -4.0], [3.0, 0.0]]
    """
    _check(sparsity, "prune")
    return _Prune(float(sparsity))


def _check(sparsity: object, caller: str) -> None:
    is_number = isinstance(sparsity, numbers.Real) and not isinstance(sparsity, bool)
    if not (is_number and 0 <= sparsity <= 1):  # type: ignore[operator]
        raise ValueError(f"{caller}: sparsity must be a number from 0 to 1, but got {sparsity!r}.")


def _checked_tensor(sparsity: tf.Tensor) -> tf.Tensor:
    """A sparsity from a schedule. XLA cannot raise an error, so there a wrong one becomes NaN."""
    if (known := tf.get_static_value(sparsity)) is not None:
        _check(np.asarray(known, np.float64).tolist(), "renew_masks")
        return sparsity
    share, message = tf.cast(sparsity, tf.float64), "renew_masks: sparsity must be from 0 to 1:"
    return runtime_checks.checked(share, (share >= 0) & (share <= 1), message, share)


def mask_of(weight: tf.Tensor, sparsity: Scalar) -> tf.Tensor:
    """True for the largest magnitudes. Of equal ones the first are kept, so the count is exact."""
    sizes = tf.reshape(tf.abs(weight), [-1])
    sizes = sizes if sizes.dtype == tf.float64 else tf.cast(sizes, tf.float32)
    count = sizes.shape.num_elements()
    share = tf.cast(tf.convert_to_tensor(sparsity, dtype_hint=tf.float64), tf.float64)
    num_kept = count - tf.cast(tf.round(share * count), tf.int32)
    threshold = tf.sort(sizes, direction="DESCENDING")[tf.clip_by_value(num_kept - 1, 0, count - 1)]
    is_above, is_tied = sizes > threshold, tf.equal(sizes, threshold)
    room = num_kept - tf.reduce_sum(tf.cast(is_above, tf.int32))
    mask = is_above | (is_tied & (tf.cumsum(tf.cast(is_tied, tf.int32)) <= room))
    return tf.reshape(mask, weight.shape)


class _Prune(WeightGetter, kind="prune"):
    def __init__(self, sparsity: float) -> None:
        self.sparsity = sparsity

    def is_deterministic(self) -> bool:
        return True

    def transform(self, weight: tf.Tensor, request: WeightRequest) -> tf.Tensor:
        first = functools.partial(mask_of, sparsity=self.sparsity)
        mask = request.add_variable(
            "mask", weight.shape, from_weight=first, dtype=tf.bool, is_state=True
        )
        if renewal := renewing.in_force(self.kind):
            sparsity = self.sparsity if renewal.argument is None else renewal.argument
            is_nan = tf.math.is_nan(tf.cast(sparsity, tf.float32))
            old, ranked = meshes.replicated(mask), meshes.replicated(weight)
            mask = meshes.where(is_nan, old, mask_of(ranked, sparsity))
            request.set_state("mask", mask)
        return tf.where(mask, weight, tf.zeros([], weight.dtype))

    def _details(self) -> dict[str, Any]:
        return {"sparsity": self.sparsity}


@tf_functions.hidden_from_autograph
def renew_masks(module: AbstractModule, sparsity: Scalar | None = None) -> tf.Operation | None:
    """Computes the masks of `custom_getters.prune` anew, from the weights as they are now.

    It ranks all weights again, so a pruned one can come back.

    Args:
        module: A connected module.
        sparsity: A number or tensor, as from a schedule; by default each getter's own. One
            outside 0 to 1 is an error. XLA cannot raise that, and leaves the masks as they are.

    Returns:
        In graph mode, the op to run. Elsewhere the assignments happen as part of the call.

    >>> linear = snt.Linear(10, custom_getter=snt.custom_getters.prune(0.5))
    >>> _ = linear(tf.ones([1, 10]))
    >>> snt.renew_masks(linear, 0.9)
    >>> int(np.count_nonzero(linear.w))
    10
    """
    if tf.is_tensor(sparsity):
        sparsity = _checked_tensor(tf.convert_to_tensor(sparsity))
    elif sparsity is not None:
        _check(sparsity, "renew_masks")
    return renewing.renew(module, renewing.Renewal("prune", "_mask", sparsity), "renew_masks")
