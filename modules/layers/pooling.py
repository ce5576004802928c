"""Max and average pooling over one to three spatial axes."""

import abc
from collections.abc import Sequence

import tensorflow as tf

from .. import errors
from .._core import meshes
from .._core.hints import Argument, CustomGetter, Size, TensorLike
from ..base import AbstractModule
from . import checks, keras_masks
from .conv import arguments, ops
from .conv.arguments import Sizes
from .conv.padding import SAME, VALID, Padding, per_axis
from .normalization.statistics import cast, statistics_dtype
from .shapes import known_rank, sizes_of

_Margins = list[tuple[int | tf.Tensor, int | tf.Tensor]]


class _Pool(AbstractModule):
    """Reads the arguments, whose number of axes is only known from the input."""

    def __init__(
        self,
        window_shape: Sizes,
        stride: Sizes | None,
        padding: Padding,
        custom_getter: CustomGetter,
        name: str,
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        given = [window_shape, window_shape if stride is None else stride, padding]
        self._window, self._stride, self._padding = given = [
            arguments.entries_or_value(each) for each in given
        ]
        self._per_axis(max((len(each) for each in given if isinstance(each, list)), default=1))

    def _per_axis(self, rank: int) -> tuple[tuple[int, ...], tuple[int, ...], list[str | int]]:
        owner = self.scope_name
        window = arguments.sizes(self._window, rank, "window_shape", owner)
        stride = arguments.sizes(self._stride, rank, "stride", owner)
        padding = list(per_axis(self._padding, rank, owner, {SAME, VALID}))
        if any(isinstance(p, int) and p >= size for p, size in zip(padding, window, strict=True)):
            raise ValueError(
                f"{owner}: with padding {padding}, a window of {list(window)} would hold nothing "
                "but padding. Pad by less than the window's size."
            )
        return window, stride, padding

    def _build(self, inputs: TensorLike) -> tf.Tensor:
        """Pools `[batch, *spatial axes, channels]`, each channel by itself."""
        inputs, mask = checks.as_floats(inputs, self), keras_masks.heeded_by(self, inputs)
        rank = known_rank(inputs, self.scope_name) - 2
        if not 1 <= rank <= 3:
            raise errors.IncompatibleShapeError(
                f"{self.scope_name} takes [batch, *spatial axes, channels] with one to three "
                f"spatial axes, but got shape {inputs.shape}."
            )
        window, stride, padding = self._per_axis(rank)
        margins: _Margins = []
        axes = zip(sizes_of(inputs)[1:-1], window, stride, padding, strict=True)
        for size, span, step, kind in axes:
            width = kind if isinstance(kind, int) else 0
            if kind != SAME and isinstance(size, int) and size + 2 * width < span:
                raise ValueError(
                    f"{self.scope_name}: an input of shape {inputs.shape} is too small for a "
                    f"window of {list(window)} with padding {padding}."
                )
            margins.append(ops.same_margin(size, span, step) if kind == SAME else (width, width))
        is_padded = any(kind not in (VALID, 0) for kind in padding)
        wide = cast(meshes.whole_examples(inputs), statistics_dtype(inputs, self.scope_name))
        layout = list(window), list(stride), [(0, 0), *margins, (0, 0)] if is_padded else None
        if mask is None:
            return cast(self._pool(wide, *layout), inputs.dtype.base_dtype)
        is_real = tf.broadcast_to(keras_masks.over(wide, mask), [*sizes_of(wide)[:-1], 1])
        outputs = cast(self._pool_real(wide, is_real, *layout), inputs.dtype.base_dtype)
        mask = _mask_of_windows(mask, sizes_of(outputs), window, stride, padding)
        return keras_masks.put_on(outputs, mask)

    @abc.abstractmethod
    def _pool(
        self, x: tf.Tensor, window: list[int], stride: list[int], margins: _Margins | None
    ) -> tf.Tensor:
        """Pools `x` as if it had `margins` on each axis that took no part."""

    @abc.abstractmethod
    def _pool_real(self, x: tf.Tensor, is_real: tf.Tensor, *layout: Argument) -> tf.Tensor:
        """`_pool` over the real elements alone. A window that has none gives zero."""


class MaxPool(_Pool):
    """Takes the largest value in each window of a sequence, image or volume, channels last.

    Window shape, stride and padding are one value, or one for each spatial axis. Steps that a Keras
    mask hides are left out, and the outputs get a mask of their own.

    Args:
        window_shape: The size of a window.
        stride: The step between windows; by default their size.
        padding: `VALID` adds nothing, `SAME` gives `ceil(size / stride)` windows, and a whole
            number adds that much on both sides. The padding is never the largest value.

    >>> snt.MaxPool(2)(tf.constant([[[1.0], [3.0], [-2.0], [-4.0]]])).numpy().ravel().tolist()
    [3.0, -2.0]
    """

    def __init__(
        self,
        window_shape: Sizes,
        stride: Sizes | None = None,
        padding: Padding = VALID,
        custom_getter: CustomGetter = None,
        name: str = "max_pool",
    ) -> None:
        super().__init__(window_shape, stride, padding, custom_getter, name)

    def _pool(
        self, x: tf.Tensor, window: list[int], stride: list[int], margins: _Margins | None
    ) -> tf.Tensor:
        if margins:
            x = tf.pad(x, margins, constant_values=x.dtype.min)
        return _slide("MAX", x, window, stride)

    def _pool_real(self, x: tf.Tensor, is_real: tf.Tensor, *layout: Argument) -> tf.Tensor:
        largest = self._pool(tf.where(is_real, x, x.dtype.min), *layout)
        has_any = self._pool(tf.cast(is_real, x.dtype), *layout) > 0
        return tf.where(has_any, largest, tf.zeros([], x.dtype))


class AvgPool(_Pool):
    """Takes the mean of each window, leaving out the padding. `MaxPool` explains the arguments.

    For half-precision inputs the sums are float32.

    >>> pool = snt.AvgPool(2, padding=snt.SAME)
    >>> pool(tf.constant([[[1.0], [3.0], [8.0]]])).numpy().ravel().tolist()
    [2.0, 8.0]
    """

    def __init__(
        self,
        window_shape: Sizes,
        stride: Sizes | None = None,
        padding: Padding = VALID,
        custom_getter: CustomGetter = None,
        name: str = "avg_pool",
    ) -> None:
        super().__init__(window_shape, stride, padding, custom_getter, name)

    def _pool(
        self, x: tf.Tensor, window: list[int], stride: list[int], margins: _Margins | None
    ) -> tf.Tensor:
        if not margins:
            return _slide("AVG", x, window, stride)
        ones = tf.ones([1, *sizes_of(x)[1:-1], 1], x.dtype)
        mean, share = (
            self._pool(tf.pad(each, margins), window, stride, None) for each in (x, ones)
        )
        return mean / share

    def _pool_real(self, x: tf.Tensor, is_real: tf.Tensor, *layout: Argument) -> tf.Tensor:
        mean = self._pool(tf.where(is_real, x, tf.zeros([], x.dtype)), *layout)
        return tf.math.divide_no_nan(mean, self._pool(tf.cast(is_real, x.dtype), *layout))


def _mask_of_windows(
    mask: tf.Tensor,
    sizes: Sequence[Size],
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[str | int],
) -> tf.Tensor:
    """Which windows the inputs would also have if their masked end were cut off."""
    for axis in range(1, mask.shape.rank):
        span, step, kind = window[axis - 1], stride[axis - 1], padding[axis - 1]
        # The last step that the first window needs in order to exist.
        needed = 0 if kind == SAME else span - 1 - 2 * (kind if isinstance(kind, int) else 0)
        mask = tf.gather(mask, tf.maximum(tf.range(sizes[axis]) * step + needed, 0), axis=axis)
    return mask


def _slide(kind: str, x: tf.Tensor, window: list[int], stride: list[int]) -> tf.Tensor:
    """Pools without padding, by the 2D op alone, since the 3D one has no float64."""
    if kind == "AVG" and meshes.current() is not None:  # DTensor lacks the op's gradient.
        ones = [1] * len(window)
        for axis, size in enumerate(window):
            span, step = ([*ones[:axis], n, *ones[axis + 1 :]] for n in (size, stride[axis]))
            x = tf.add_n(ops.taps(x, span, step, ones, VALID)) / size
        return x
    if len(window) == 2:
        op = tf.nn.max_pool2d if kind == "MAX" else tf.nn.avg_pool2d
        return op(x, window, stride, VALID)
    if len(window) == 1:
        return tf.squeeze(_slide(kind, tf.expand_dims(x, 1), [1, *window], [1, *stride]), 1)
    batch, depth, height, width, channels = sizes_of(x)
    planes = tf.reshape(x, [batch * depth, height, width, channels])
    planes = _slide(kind, planes, window[1:], stride[1:])
    _, height, width, _ = sizes_of(planes)
    columns = tf.reshape(planes, [batch, depth, height * width, channels])
    columns = _slide(kind, columns, [window[0], 1], [stride[0], 1])
    return tf.reshape(columns, [batch, sizes_of(columns)[1], height, width, channels])
