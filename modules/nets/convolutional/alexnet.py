"""AlexNet, from Krizhevsky, Sutskever and Hinton (2012), and a version for small images."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

from ... import errors
from ..._core import noise
from ..._core.hints import CustomGetter, Flag, Scalar
from ...layers import checks, keras_masks, unused
from ...layers.conv import VALID, Conv2D
from ...layers.conv.arguments import given
from ...layers.linear import Linear
from ...layers.normalization import BatchNorm
from ...layers.reshape import BatchFlatten
from ...layers.weighted import ByKey, WeightedModule
from ...util import scope_of

_POOL_SIZE = 3


class Stage(NamedTuple):
    """A convolution, and the pooling after it."""

    channels: int
    kernel: int = 3
    stride: int = 1
    pool_stride: int | None = None


_STAGES = {
    "FULL": (
        Stage(96, kernel=11, stride=4, pool_stride=2),
        Stage(256, kernel=5, pool_stride=2),
        Stage(384),
        Stage(384),
        Stage(256, pool_stride=2),
    ),
    "MINI": (
        Stage(48, pool_stride=1),
        Stage(128, pool_stride=1),
        Stage(192),
        Stage(192),
        Stage(128, pool_stride=1),
    ),
}
_FEATURES = {"FULL": 4096, "MINI": 1024}


class AlexNet(WeightedModule):
    """Five convolutions and two linear layers that give features; add a classifier on top.

    The weights of each layer are `w` and `b`.

    Args:
        mode: `AlexNet.FULL`, with 4096 features, for images such as ImageNet's; or
            `AlexNet.MINI`, with 1024, for images such as CIFAR's.
        use_batch_norm: Whether there is a `BatchNorm` before each activation.
        batch_norm_config: Its arguments.
        bn_on_fc_layers: Whether the linear layers have one too.
        regularize_fc_layers: Whether `regularizers` reach the linear layers too.

    >>> net = snt.nets.AlexNet(snt.nets.AlexNet.MINI)
    >>> net(tf.ones([1, 17, 17, 3]), keep_prob=0.5, is_training=True).shape
    TensorShape([1, 1024])
    """

    FULL = "FULL"
    MINI = "MINI"
    POSSIBLE_INITIALIZER_KEYS: ClassVar[set[str]] = {"w", "b"}

    def __init__(
        self,
        mode: str,
        use_batch_norm: bool = False,
        batch_norm_config: Mapping[str, Any] | None = None,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        bn_on_fc_layers: bool = True,
        custom_getter: CustomGetter = None,
        name: str | None = "alex_net",
        regularize_fc_layers: bool = True,
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            custom_getter=custom_getter,
            name=name,
        )
        if mode not in (self.FULL, self.MINI):
            raise errors.Error(f"{self.scope_name}: mode must be 'FULL' or 'MINI', got {mode!r}.")
        if batch_norm_config and not use_batch_norm:
            unused.refuse(
                self, "batch_norm_config needs use_batch_norm=True. Give both, or neither."
            )
        self._stages = stages = _STAGES[mode]
        options = self._weight_options()
        normalized = (len(stages) + (2 if bn_on_fc_layers else 0)) if use_batch_norm else 0
        conv, linear = self._variant_of(Conv2D), self._variant_of(Linear)
        norm = self._variant_of(BatchNorm)
        with scope_of(self):
            self._conv_modules = [
                conv(s.channels, s.kernel, s.stride, padding=VALID, name=f"conv_{i}", **options)
                for i, s in enumerate(stages)
            ]
            self._flatten_images = BatchFlatten()
            if not regularize_fc_layers:
                del options["regularizers"]
            self._linear_modules = [
                linear(_FEATURES[mode], name=f"fc_{i}", **options) for i in range(2)
            ]
            self._normalizers = [norm(**batch_norm_config or {}) for _ in range(normalized)]

    def _build(
        self,
        inputs: tf.Tensor,
        keep_prob: Scalar | None = None,
        is_training: Flag | None = None,
        test_local_stats: Flag = False,
    ) -> tf.Tensor:
        """Maps `[batch, height, width, channels]` to `[batch, features]`.

        Args:
            keep_prob: The share of units that dropout keeps after each linear layer. Outside
                training it must be None or 1.
            is_training: Required with dropout or batch normalization.
            test_local_stats: As for `BatchNorm`.
        """
        if is_training is None and (self._normalizers or keep_prob is not None):
            raise ValueError(
                f"{self.scope_name} has dropout or batch normalization, so it needs to be told "
                "whether it is training: net(inputs, is_training=True)."
            )
        keras_masks.refuse(self, inputs, "its inner layers would count the padding")
        outputs = checks.as_tensor(inputs)
        self._check_size(outputs.shape)
        rate = None if keep_prob is None else self._dropout_rate(keep_prob, is_training)
        normalizers = iter(self._normalizers)

        def activate(values: tf.Tensor) -> tf.Tensor:
            normalize = next(normalizers, None)
            if normalize is not None:
                values = normalize(values, is_training, test_local_stats)
            return tf.nn.relu(values)

        for stage, conv in zip(self._stages, self._conv_modules, strict=True):
            outputs = activate(conv(outputs))
            if stage.pool_stride:
                outputs = tf.nn.max_pool2d(outputs, _POOL_SIZE, stage.pool_stride, VALID)
        outputs = self._flatten_images(outputs)
        for linear in self._linear_modules:
            outputs = activate(linear(outputs))
            if rate is not None:
                outputs = noise.dropout(outputs, tf.cast(rate, outputs.dtype))
        return outputs

    def _check_size(self, shape: tf.TensorShape) -> None:
        sizes, least = shape.as_list(), self.min_input_size
        if len(sizes) == 4 and None in sizes[1:3]:
            raise TypeError(
                f"{self.scope_name} needs the height and width of its input, but got shape "
                f"{sizes}. Declare them with tf.ensure_shape."
            )
        if len(sizes) != 4 or min(sizes[1:3]) < least:
            raise errors.IncompatibleShapeError(
                f"{self.scope_name} takes [batch, height, width, channels] images of at least "
                f"{least} by {least} pixels, but got shape {sizes}."
            )

    def _dropout_rate(self, keep_prob: Scalar, is_training: Flag) -> tf.Tensor:
        if not tf.is_tensor(keep_prob) and not 0 < keep_prob <= 1:
            raise ValueError(f"{self.scope_name}: keep_prob must be in (0, 1], got {keep_prob!r}.")
        rate, training = 1 - tf.cast(keep_prob, tf.float32), tf.cast(is_training, tf.bool)
        complaint = f"{self.scope_name}: keep_prob must be None or 1 unless is_training is true."
        check = tf.debugging.Assert(training | tf.equal(rate, 0), [complaint])
        with tf.control_dependencies([check]):
            # XLA drops the check, so zero the rate too.
            return rate * tf.cast(training, tf.float32)

    @property
    def min_input_size(self) -> int:
        """The smallest height and width that the network takes."""
        size = 1
        for stage in reversed(self._stages):
            if stage.pool_stride:
                size = (size - 1) * stage.pool_stride + _POOL_SIZE
            size = (size - 1) * stage.stride + stage.kernel
        return size

    @property
    def conv_modules(self) -> list[Conv2D]:
        """The convolutions, once the network has been called."""
        self._ensure_is_connected()
        return self._conv_modules

    @property
    def linear_modules(self) -> list[Linear]:
        """The linear layers, once the network has been called."""
        self._ensure_is_connected()
        return self._linear_modules


class AlexNetFull(AlexNet):
    """`AlexNet` in mode `FULL`, with no batch normalization of its linear layers.

    >>> snt.nets.AlexNetFull().min_input_size
    195
    """

    def __init__(
        self,
        use_batch_norm: bool = False,
        batch_norm_config: Mapping[str, Any] | None = None,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        custom_getter: CustomGetter = None,
        name: str | None = "alex_net_full",
        regularize_fc_layers: bool = True,
    ) -> None:
        super().__init__(self.FULL, bn_on_fc_layers=False, **given(locals()))


class AlexNetMini(AlexNet):
    """`AlexNet` in mode `MINI`, with no batch normalization of its linear layers.

    >>> snt.nets.AlexNetMini()(tf.ones([1, 17, 17, 3])).shape
    TensorShape([1, 1024])
    """

    def __init__(
        self,
        use_batch_norm: bool = False,
        batch_norm_config: Mapping[str, Any] | None = None,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        custom_getter: CustomGetter = None,
        name: str | None = "alex_net_mini",
        regularize_fc_layers: bool = True,
    ) -> None:
        super().__init__(self.MINI, bn_on_fc_layers=False, **given(locals()))
