"""Residual networks (He et al., 2016)."""

import numbers
from collections.abc import Sequence, Sized

import tensorflow as tf

from ..._core import meshes
from ..._core.hints import CustomGetter, DTypeLike, Flag, TensorLike
from ...base import AbstractModule
from ...layers import checks, keras_masks
from ...layers.conv import Conv2D
from ...layers.linear import Linear
from ...layers.normalization import BatchNormV2
from ...layers.normalization.statistics import cast, statistics_dtype
from ...layers.pooling import MaxPool
from ...util import scope_of
from . import heads, tokens
from .architecture import Architecture

_IMAGENET_CLASSES = 1000
_Step = tuple[int, int, int]  # The channels, kernel size and stride of a convolution.


class ResNet(Architecture):
    """A residual network for images of any size, channels last. The defaults are ResNet-50's.

    ResNet-18 is `depths=[2, 2, 2, 2], channels=[64, 128, 256, 512], bottleneck=False`.

    Args:
        num_classes: The number of logits. With None there is no head, and the result is the mean
            of the last stage's features.
        depths: The number of blocks in each stage.
        channels: The width of each stage.
        stem_channels: The width of the first convolution.
        bottleneck: Whether a block has three convolutions that narrow to a quarter, or two.
        stride_in_first_stage: Whether the first stage halves the image too, as the others do.
        stride_first: Whether a bottleneck strides in its first convolution, not in its second.
        cross_replica: As for `BatchNorm`.
        dtype: The type of the weights and the logits. Images are cast to it.
        labels: In place of `num_classes`, the names of the classes, for `model.labels`.
        remat: Whether the backward pass recomputes each block's activations, to save memory.

    >>> model = snt.nets.ResNet(10, depths=[1, 1], channels=[8, 16], stem_channels=8)
    >>> model(tf.ones([2, 33, 47, 3]), is_training=True).shape
    TensorShape([2, 10])
    """

    labels: Sequence[str] = ()  # Pickles of earlier releases lack these attributes.
    remat = False

    def __init__(
        self,
        num_classes: int | None = _IMAGENET_CLASSES,
        depths: Sequence[int] = (3, 4, 6, 3),
        channels: Sequence[int] = (256, 512, 1024, 2048),
        stem_channels: int = 64,
        bottleneck: bool = True,
        stride_in_first_stage: bool = False,
        stride_first: bool = False,
        cross_replica: bool = False,
        dtype: DTypeLike = tf.float32,
        custom_getter: CustomGetter = None,
        name: str = "resnet",
        *,
        labels: heads.Labels = (),
        remat: bool = False,
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        if len(depths) != len(channels):
            raise ValueError(
                f"{self.scope_name}: depths and channels need one entry for each stage, but are "
                f"{list(depths)} and {list(channels)}."
            )
        if not isinstance(labels, Sized) or len(labels):
            self.labels = heads.label_names("classification", labels, self.scope_name)
            if num_classes not in (_IMAGENET_CLASSES, len(self.labels)):
                raise ValueError(
                    f"{self.scope_name} got {len(self.labels)} labels, but num_classes="
                    f"{num_classes}. Leave out one of the two."
                )
            num_classes = len(self.labels)
        elif isinstance(num_classes, numbers.Integral) and num_classes:
            self.labels = heads.label_names("classification", num_classes, self.scope_name)
        self.remat = remat
        self._dtype, self._blocks, before = tf.as_dtype(dtype), [], stem_channels
        with scope_of(self):
            self._stem = ConvNorm((stem_channels, 7, 2), cross_replica, "stem")
            self._pool = MaxPool(3, stride=2, padding=1)
            for stage, (depth, width) in enumerate(zip(depths, channels, strict=True)):
                for index in range(depth):
                    stride = 2 if index == 0 and (stage > 0 or stride_in_first_stage) else 1
                    first, second = (stride, 1) if stride_first else (1, stride)
                    if bottleneck:
                        steps = [(width // 4, 1, first), (width // 4, 3, second), (width, 1, 1)]
                    else:
                        steps = [(width, 3, stride), (width, 3, 1)]
                    shortcut = (width, 1, stride) if stride > 1 or width != before else None
                    block = Block(steps, shortcut, cross_replica, f"stage_{stage}_block_{index}")
                    self._blocks.append(block)
                    before = width
            self._head = None if num_classes is None else Linear(num_classes, name="head")

    def _build(
        self, images: TensorLike, is_training: Flag | None = None, *, remat: bool | None = None
    ) -> tf.Tensor:
        """Maps `[batch, height, width, channels]` to `[batch, num_classes]` logits.

        Args:
            images: Floats, normalised as they were in training.
            is_training: Whether batch norm uses the batch's statistics and updates its own. Without
                it the model evaluates, but asking for a gradient through the call raises a
                `LookupError`, so that nobody trains with frozen statistics by accident.
            remat: Replaces the constructor's `remat` for this call.
        """
        keras_masks.refuse(self, images, "its inner layers would count the padding")
        x = cast(checks.as_floats(images, self), self._dtype)
        trains = False if is_training is None else is_training
        x = self._pool(tf.nn.relu(self._stem(x, trains)))
        for block in tokens.recomputed(self._blocks, remat, self.remat):
            x = block(x, trains)
        x = cast(tf.reduce_mean(cast(x, statistics_dtype(x, self.scope_name)), [1, 2]), self._dtype)
        x = x if self._head is None else meshes.whole_examples(self._head(x))
        if is_training is not None:
            return x
        problem = (
            f"{self.scope_name} was called without is_training, which is only for evaluation. To "
            "train it, pass is_training=True, or is_training=False to freeze its batch statistics."
        )
        return tf.raw_ops.PreventGradient(input=x, message=problem)


class Block(AbstractModule):
    """A few convolutions, added to their input or to its projection."""

    def __init__(
        self, steps: list[_Step], shortcut: _Step | None, cross_replica: bool, name: str
    ) -> None:
        super().__init__(name=name)
        with scope_of(self):
            self.layers = [ConvNorm(x, cross_replica, f"layer_{i}") for i, x in enumerate(steps)]
            self.shortcut = ConvNorm(shortcut, cross_replica, "shortcut") if shortcut else None

    def _build(self, x: tf.Tensor, is_training: Flag) -> tf.Tensor:
        y = self.layers[0](x, is_training)
        for layer in self.layers[1:]:
            y = layer(tf.nn.relu(y), is_training)
        return tf.nn.relu(y + (x if self.shortcut is None else self.shortcut(x, is_training)))


class ConvNorm(AbstractModule):
    """A convolution, then batch norm."""

    def __init__(self, step: _Step, cross_replica: bool, name: str) -> None:
        super().__init__(name=name)
        channels, size, stride = step
        with scope_of(self):
            self.conv = Conv2D(
                channels, size, stride, padding=size // 2, use_bias=False, name="conv"
            )
            self.norm = BatchNormV2(
                scale=True, decay_rate=0.9, eps=1e-5, name="norm", cross_replica=cross_replica
            )

    def _build(self, x: tf.Tensor, is_training: Flag) -> tf.Tensor:
        return self.norm(self.conv(x), is_training)
