"""The regularizers, initializers and embedding of `tf.contrib.layers`."""

import math
import numbers
from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf

from ..._core.hints import DTypeLike, Regularizer, Reuse, Scalar, TensorLike, Weight
from ...initializers import Initializer, PartitionInfo

__all__ = [
    "apply_regularization",
    "embed_sequence",
    "l1_l2_regularizer",
    "l1_regularizer",
    "l2_regularizer",
    "sum_regularizer",
    "variance_scaling_initializer",
    "xavier_initializer",
    "xavier_initializer_conv2d",
]


def _scaled(
    norm: Callable[[Weight], tf.Tensor], scale: Scalar, scope: str | None, kind: str
) -> Regularizer:
    is_number = isinstance(scale, numbers.Real)
    if isinstance(scale, numbers.Integral) or (is_number and scale < 0):
        raise ValueError(f"{kind}: the scale must be a float of 0.0 or more, but got {scale!r}.")

    def penalty(weights: Weight) -> tf.Tensor | None:
        if is_number and scale == 0:
            return None
        with tf.compat.v1.name_scope(scope, kind, [weights]) as name:
            size = norm(weights)
            return tf.multiply(tf.convert_to_tensor(scale, size.dtype), size, name=name)

    return penalty


def l1_regularizer(scale: Scalar, scope: str | None = None) -> Regularizer:
    """`scale * sum(abs(w))`."""
    return _scaled(lambda w: tf.reduce_sum(tf.abs(w)), scale, scope, "l1_regularizer")


def l2_regularizer(scale: Scalar, scope: str | None = None) -> Regularizer:
    """`scale * sum(w ** 2) / 2`, which is half of what Keras means by it."""
    return _scaled(tf.nn.l2_loss, scale, scope, "l2_regularizer")


def l1_l2_regularizer(
    scale_l1: Scalar = 1.0, scale_l2: Scalar = 1.0, scope: str | None = None
) -> Regularizer:
    """Both penalties, added."""
    both = [l1_regularizer(scale_l1), l2_regularizer(scale_l2)]
    return sum_regularizer(both, scope or "l1_l2_regularizer")  # type: ignore[return-value]


def sum_regularizer(
    regularizer_list: Iterable[Regularizer | None], scope: str | None = None
) -> Regularizer | None:
    """The sum of several regularizers, or None if all of them are None."""
    regularizers = [each for each in regularizer_list if each is not None]

    def penalty(weights: Weight) -> tf.Tensor | None:
        with tf.compat.v1.name_scope(scope, "sum_regularizer", [weights]) as name:
            terms = [term for each in regularizers if (term := each(weights)) is not None]
            return tf.add_n(terms, name=name) if terms else None

    return penalty if regularizers else None


def apply_regularization(
    regularizer: Regularizer, weights_list: Sequence[Weight] | None = None
) -> tf.Tensor:
    """The total penalty on some weights, which also joins the regularization losses.

    The default weights are those in the collection `GraphKeys.WEIGHTS`.
    """
    v1 = tf.compat.v1
    weights = weights_list or v1.get_collection(v1.GraphKeys.WEIGHTS)
    if not weights:
        raise ValueError("apply_regularization has no weights. Pass tf.trainable_variables().")
    with v1.name_scope("get_regularization_penalty", values=weights) as name:
        terms = [tf.constant(0.0) if term is None else term for term in map(regularizer, weights)]
        if shapes := [term.shape for term in terms if term.shape.rank != 0]:
            raise ValueError(f"A regularizer must return a scalar, but gave shape {shapes[0]}.")
        total = tf.add_n(terms, name=name)
    v1.add_to_collection(v1.GraphKeys.REGULARIZATION_LOSSES, total)
    return total


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: DTypeLike = tf.float32,
) -> Initializer:
    """Random values with a variance of about `factor / fan`, where `mode` picks the fan."""
    share_of_inputs = {"FAN_IN": 1.0, "FAN_AVG": 0.5, "FAN_OUT": 0.0}.get(mode)
    if share_of_inputs is None or not tf.as_dtype(dtype).is_floating:
        raise TypeError(
            "variance_scaling_initializer takes the mode FAN_IN, FAN_OUT or FAN_AVG and a "
            f"floating-point type, but got {mode!r} and {dtype!r}."
        )

    def initialize(
        shape: Sequence[int], dtype: DTypeLike = dtype, partition_info: PartitionInfo | None = None
    ) -> tf.Tensor:
        sizes = [int(size) for size in shape] or [1]
        *window, inputs, outputs = sizes * 2 if len(sizes) == 1 else sizes
        fan = math.prod(window) * (share_of_inputs * inputs + (1 - share_of_inputs) * outputs)
        if uniform:
            limit = math.sqrt(3 * factor / fan)
            return tf.random.uniform(shape, -limit, limit, dtype, seed=seed)
        # Truncation lowers the variance, and the factor 1.3 makes up for that.
        return tf.random.truncated_normal(shape, 0.0, math.sqrt(1.3 * factor / fan), dtype, seed)

    return initialize


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: DTypeLike = tf.float32
) -> Initializer:
    """Glorot and Bengio's initializer."""
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


xavier_initializer_conv2d = xavier_initializer


def embed_sequence(
    ids: TensorLike,
    vocab_size: int | None = None,
    embed_dim: int | None = None,
    unique: bool = False,
    initializer: Initializer | None = None,
    regularizer: Regularizer | None = None,
    trainable: bool = True,
    scope: str | None = None,
    reuse: Reuse = None,
) -> tf.Tensor:
    """Looks ids up in the variable `embeddings`. Under `reuse` the two sizes may be left out."""
    v1 = tf.compat.v1
    if not (reuse or (vocab_size and embed_dim)):
        raise ValueError("embed_sequence needs vocab_size and embed_dim, unless it has reuse=True.")
    with v1.variable_scope(scope, "EmbedSequence", reuse=reuse):
        table = v1.get_variable(
            "embeddings",
            [vocab_size, embed_dim] if vocab_size and embed_dim else None,
            initializer=initializer,
            regularizer=regularizer,
            trainable=trainable,
            collections=[v1.GraphKeys.GLOBAL_VARIABLES, v1.GraphKeys.MODEL_VARIABLES],
        )
        return v1.nn.embedding_lookup(table, ids)
