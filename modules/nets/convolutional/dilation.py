"""The context network of Yu and Koltun (2016), and its initializers."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core.hints import CustomGetter, DTypeLike
from ...initializers import Initializer, PartitionInfo
from ...layers import checks
from ...layers.conv import Conv2D
from ...layers.conv.arguments import one_of
from ...layers.sequential import Sequential
from ...layers.weighted import ByKey, WeightedModule
from ...util import scope_of

_RATES = (1, 1, 2, 4, 8, 16, 1, 1)
_WIDTHS = {"basic": (1,) * 8, "large": (2, 2, 4, 8, 16, 32, 32, 1)}  # In channels for each class.


def identity_kernel_initializer(
    shape: Sequence[int], dtype: DTypeLike = tf.float32, partition_info: PartitionInfo | None = None
) -> tf.Tensor:
    """An initializer for a `Conv2D` filter that passes its input through.

    The kernel must be square and of odd size, with as many output as input channels.

    >>> conv = snt.Conv2D(2, 3, initializers={"w": snt.nets.identity_kernel_initializer})
    >>> conv(tf.constant([[[[1.0, 2.0]]]])).numpy()
    array([[[[1., 2.]]]], dtype=float32)
    """
    *_, inputs, outputs = whole = _filter_shape(shape, partition_info)
    if inputs != outputs:
        raise ValueError(
            f"An identity filter has as many output as input channels, but its shape is {whole}."
        )
    return tf.cast(_part(_centered(np.eye(inputs), whole), shape, partition_info), dtype)


def noisy_identity_kernel_initializer(base_num_channels: int, stddev: float = 1e-8) -> Initializer:
    """Makes an initializer for a `Conv2D` filter that passes groups of channels through.

    Input and output channels each form `base_num_channels` groups. At the kernel's center, an
    input has the weight `base_num_channels / output channels` for the outputs of its own group.
    All other weights are a truncated normal with standard deviation `stddev`.

    >>> snt.nets.noisy_identity_kernel_initializer(2, stddev=0.0)([1, 1, 2, 4]).numpy()[0, 0]
    array([[0.5, 0.5, 0. , 0. ],
           [0. , 0. , 0.5, 0.5]], dtype=float32)
    """
    return functools.partial(_noisy_identity, int(base_num_channels), stddev)


def _noisy_identity(
    groups: int,
    stddev: float,
    shape: Sequence[int],
    dtype: DTypeLike = tf.float32,
    partition_info: PartitionInfo | None = None,
) -> tf.Tensor:
    *_, inputs, outputs = whole = _filter_shape(shape, partition_info)
    if inputs % groups or outputs % groups:
        raise ValueError(
            f"The channels of a filter of shape {whole} do not divide into {groups} groups."
        )
    block = np.full((inputs // groups, outputs // groups), groups / outputs)
    weights = _part(_centered(np.kron(np.eye(groups), block), whole), shape, partition_info)
    noise = tf.random.truncated_normal(weights.shape, stddev=stddev, dtype=dtype)
    return tf.where(weights != 0, tf.cast(weights, dtype), noise)


def _filter_shape(shape: Sequence[int], partition_info: PartitionInfo | None) -> list[int]:
    sizes = [int(size) for size in (partition_info.full_shape if partition_info else shape)]
    if len(sizes) != 4 or sizes[0] != sizes[1] or sizes[0] % 2 == 0:
        raise ValueError(
            "An identity filter has the shape [size, size, input channels, output channels] with "
            f"an odd size, but got {sizes}."
        )
    return sizes


def _centered(matrix: np.ndarray, shape: list[int]) -> np.ndarray:
    weights = np.zeros(shape)
    weights[shape[0] // 2, shape[1] // 2] = matrix
    return weights


def _part(
    weights: np.ndarray, shape: Sequence[int], partition_info: PartitionInfo | None
) -> np.ndarray:
    if not partition_info:
        return weights
    spans = zip(partition_info.var_offset, shape, strict=True)
    return weights[tuple(slice(start, start + int(size)) for start, size in spans)]


class Dilation(WeightedModule):
    """Eight convolutions of growing dilation that refine class scores for each pixel.

    The weights of each layer are `w`, by default `identity_kernel_initializer` in the basic model
    and `noisy_identity_kernel_initializer` in the large one, and `b`, by default zeros.

    Args:
        num_output_classes: The number of output channels. With the default `w`, the input has as
            many, or in the large model a multiple.
        model_size: `Dilation.BASIC`, or `Dilation.LARGE` for up to 32 times as many channels.

    >>> snt.nets.Dilation(num_output_classes=3)(tf.ones([1, 8, 8, 3])).shape
    TensorShape([1, 8, 8, 3])
    """

    BASIC = "basic"
    LARGE = "large"
    WEIGHTS = "w"
    BIASES = "b"
    POSSIBLE_INITIALIZER_KEYS: ClassVar[set[str]] = {WEIGHTS, BIASES}

    def __init__(
        self,
        num_output_classes: int,
        initializers: ByKey = None,
        regularizers: ByKey = None,
        model_size: str = "basic",
        name: str | None = "dilation",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(
            initializers=initializers,
            regularizers=regularizers,
            name=name,
            custom_getter=custom_getter,
        )
        classes = checks.as_size(num_output_classes, "num_output_classes", self)
        widths = _WIDTHS[one_of(model_size, _WIDTHS, "model_size", self.scope_name)]
        noisy = noisy_identity_kernel_initializer(classes)
        default = identity_kernel_initializer if model_size == self.BASIC else noisy
        self._conv_modules = []
        with scope_of(self):
            for number, (width, rate) in enumerate(zip(widths, _RATES, strict=True), start=1):
                conv = Conv2D(
                    width * classes,
                    kernel_shape=3,
                    rate=rate,
                    initializers={self.WEIGHTS: default} | self._initializers,
                    regularizers=self._regularizers,
                    name=f"dilated_conv_conv{number}",
                )
                activation = [tf.nn.relu] if number < len(widths) else []
                self._conv_modules.append(Sequential([conv, *activation], name=f"conv{number}"))

    def _build(self, images: tf.Tensor) -> tf.Tensor:
        """Maps `[batch, height, width, channels]` to `[batch, height, width, classes]`."""
        outputs = checks.as_tensor(images)
        if outputs.shape.rank != 4:
            raise errors.IncompatibleShapeError(
                f"{self.scope_name} takes images of shape [batch, height, width, channels], but "
                f"got {outputs.shape}."
            )
        for layer in self._conv_modules:
            outputs = layer(outputs)
        return outputs

    @property
    def conv_modules(self) -> list[Sequential]:
        """Each convolution with its activation, once the network has been called."""
        self._ensure_is_connected()
        return self._conv_modules
