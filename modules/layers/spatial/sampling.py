"""Reading images between their pixels."""

import tensorflow as tf

from ... import errors
from ..._core import meshes
from ..._core.hints import TensorLike
from .. import checks


def resampler(data: TensorLike, warp: TensorLike, name: str = "resampler") -> tf.Tensor:
    """Samples images by bilinear interpolation, differentiably in both arguments.

    Pixels lie at whole coordinates, and are zero outside the image: a sample fades to zero
    within one pixel of the edge.

    Args:
        data: Floats of shape `[batch, height, width, channels]`.
        warp: Floats of shape `[batch, ..., 2]`: the x and y of each sample, in pixels.
        name: The name scope of the ops.

    Returns:
        A tensor of shape `[batch, ..., channels]`, with the type of `data`.

    >>> image = tf.reshape([0.0, 10.0, 20.0, 30.0], [1, 2, 2, 1])
    >>> snt.resampler(image, [[[1.0, 0.0], [0.5, 0.5], [5.0, 0.0]]]).numpy().ravel()
    array([10., 15.,  0.], dtype=float32)
    """
    with tf.name_scope(name):
        data = checks.as_tensor(data)
        dtype = tf.float64 if data.dtype.base_dtype == tf.float64 else tf.float32
        warp = tf.convert_to_tensor(warp, dtype_hint=dtype)
        _check(data, warp)
        data, warp = meshes.whole_examples(data), meshes.whole_examples(warp)
        samples = _interpolate(tf.cast(data, dtype), tf.cast(warp, dtype))
        samples.set_shape(warp.shape[:-1].concatenate(data.shape.with_rank(4)[-1:]))
        return tf.cast(samples, data.dtype.base_dtype)


def _check(data: tf.Tensor, warp: tf.Tensor) -> None:
    if not (data.dtype.is_floating and warp.dtype.is_floating):
        raise TypeError(
            f"resampler takes floats, but got {data.dtype.name} data and a {warp.dtype.name} "
            "warp. Convert them with tf.cast."
        )
    if (
        data.shape.rank not in (None, 4)
        or warp.shape.rank in (0, 1)
        or not warp.shape[-1:].is_compatible_with([2])
        or not warp.shape[:1].is_compatible_with(data.shape[:1])
    ):
        raise errors.IncompatibleShapeError(
            "resampler takes data of shape [batch, height, width, channels] and a warp of shape "
            f"[batch, ..., 2], but got {data.shape} and {warp.shape}."
        )


def _interpolate(data: tf.Tensor, warp: tf.Tensor) -> tf.Tensor:
    batch, height, width, channels = tf.unstack(tf.shape(data), 4)
    # With a border of zeros, all four neighbours of a point that is inside can be looked up.
    bordered = tf.pad(data, [[0, 0], [1, 1], [1, 1], [0, 0]])
    row = width + 2
    pixels = tf.reshape(bordered, [batch, (height + 2) * row, channels])

    limits = tf.cast([width, height], warp.dtype)
    inside = tf.reduce_all((warp > -1) & (warp < limits), axis=-1, keepdims=True)
    warp = tf.where(inside, warp, tf.zeros_like(warp))
    corner = tf.floor(warp)
    right, down = tf.split(warp - corner, 2, axis=-1)
    x, y = tf.unstack(tf.cast(corner, tf.int32) + 1, 2, axis=-1)

    def along_row(first: tf.Tensor) -> tf.Tensor:
        near, far = (tf.gather(pixels, index, axis=1, batch_dims=1) for index in (first, first + 1))
        return (1 - right) * near + right * far

    samples = (1 - down) * along_row(y * row + x) + down * along_row((y + 1) * row + x)
    return tf.where(inside, samples, tf.zeros_like(samples))
