"""`tf.contrib.nn`."""

import tensorflow as tf

from ..._core.hints import ShapeLike, TensorLike
from .. import _tf_internals
from ..namespaces import Namespace
from .parts import part

_SELU_FLOOR = -1.7580993408473766  # What SELU gives for large negative inputs.


def alpha_dropout(
    x: TensorLike,
    keep_prob: TensorLike,
    noise_shape: ShapeLike | None = None,
    seed: int | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Dropout that keeps a mean of 0 and a variance of 1 (Klambauer et al., 2017)."""
    if isinstance(keep_prob, int | float) and not 0 < keep_prob <= 1:
        raise ValueError(f"alpha_dropout: keep_prob must be in (0, 1], but is {keep_prob}.")
    with tf.name_scope(name or "alpha_dropout"):
        x = tf.convert_to_tensor(x)
        keep = tf.convert_to_tensor(keep_prob, x.dtype)
        shape = tf.shape(x) if noise_shape is None else noise_shape
        is_kept = tf.random.uniform(shape, dtype=x.dtype, seed=seed) < keep
        dropped = tf.where(is_kept, x, tf.cast(_SELU_FLOOR, x.dtype))
        scale = tf.math.rsqrt(keep + _SELU_FLOOR**2 * keep * (1 - keep))
        return scale * (dropped - _SELU_FLOOR * (1 - keep))


def scaled_softplus(
    x: TensorLike, alpha: TensorLike, clip: TensorLike = None, name: str | None = None
) -> tf.Tensor:
    """`alpha * softplus(x / alpha)`, and at most `clip`."""
    with tf.name_scope(name or "scaled_softplus"):
        x = tf.convert_to_tensor(x)
        smooth = alpha * tf.nn.softplus(x / alpha)
        return smooth if clip is None else tf.minimum(smooth, clip)


def package() -> Namespace:
    """The package."""
    members = {
        "alpha_dropout": alpha_dropout,
        "conv1d_transpose": tf.nn.conv1d_transpose,
        "nth_element": _tf_internals.nn_ops.nth_element,
        "scaled_softplus": scaled_softplus,
    }
    return part("nn", members)
