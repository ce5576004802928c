"""Convolutions and convolutional networks.

They ignore arguments that have no effect, such as a stride along the batch.
"""

import functools
from typing import Any

from .._core.hints import Layer
from ..layers import conv
from ..layers.normalization import BatchNorm
from ..nets import convolutional as nets
from .base import AbstractModule
from .counterparts import counterpart_of, with_defaults


class Conv1D(conv.Conv1D, AbstractModule, opens_older_files=True):
    """See `sestet.Conv1D`."""


class Conv2D(conv.Conv2D, AbstractModule, opens_older_files=True):
    """`sestet.Conv2D`, for Sonnet 1 programs.

    What follows holds for the other convolutions too. As in Sonnet 1.36, `SAME` padding that is
    mirrored, or mixed with other paddings, depends on the kernel alone and not on the stride.

    Unlike in Sonnet 1.36:

    - Channels-first formats run on any device, by transposing. 1.36 needed a GPU.
    - `clone` and `transpose` keep every argument. 1.36 dropped `custom_getter` and `padding_value`.
    - A masked convolution can be called more than once eagerly. A mask of another float type is
      cast, where it was a `TypeError`. The property `mask` keeps its shape, where it gained axes at
      the first call.
    - A channels-first stride with an entry for every axis is read in the order of `data_format`, if
      its N and C entries are then 1. 1.36 read it as channels-last, so that `(1, 1, 2, 2)` gave
      strides of `(1, 2)`.
    - An input that is too small to mirror with `REFLECT` or `SYMMETRIC` is a `ValueError` when the
      module is connected.
    - A fractional `output_channels`, such as 4.5, is a `ValueError`, and a fractional kernel size
      is an `IncompatibleShapeError`. 1.36 accepted both.
    """


class Conv3D(conv.Conv3D, AbstractModule, opens_older_files=True):
    """See `sestet.Conv3D`."""


class CausalConv1D(conv.CausalConv1D, AbstractModule, opens_older_files=True):
    """`sestet.CausalConv1D`, which ignores `padding`."""


class Conv1DTranspose(conv.Conv1DTranspose, AbstractModule):
    """See `sestet.Conv1DTranspose`."""


class Conv2DTranspose(conv.Conv2DTranspose, AbstractModule):
    """`sestet.Conv2DTranspose`, for Sonnet 1 programs.

    What follows holds in one and three dimensions too. As in Sonnet 1.36, the default output size
    with `VALID` padding is `size * stride + kernel - 1`.

    Unlike in Sonnet 1.36:

    - The input's height and width may be unknown, which crashed. The `transpose()` of a convolution
      of unknown size takes the default size.
    - An `output_shape` that cannot fit raises its `InvalidArgumentError` when the module is
      connected, instead of when the op runs.
    """


class Conv3DTranspose(conv.Conv3DTranspose, AbstractModule):
    """See `sestet.Conv3DTranspose`."""


class DepthwiseConv2D(conv.DepthwiseConv2D, AbstractModule, opens_older_files=True):
    """`sestet.DepthwiseConv2D`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - `clone` works, and so do unequal strides. Both failed.
    """


class InPlaneConv2D(conv.InPlaneConv2D, AbstractModule, opens_older_files=True):
    """`sestet.InPlaneConv2D`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - `clone` works, and so do unequal strides. Both failed.
    """


class SeparableConv1D(conv.SeparableConv1D, AbstractModule, opens_older_files=True):
    """`sestet.SeparableConv1D`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - `clone` works, and so does a stride. Both failed.
    """


class SeparableConv2D(conv.SeparableConv2D, AbstractModule, opens_older_files=True):
    """`sestet.SeparableConv2D`, for Sonnet 1 programs.

    Unlike in Sonnet 1.36:

    - `clone` works, and so do unequal strides. Both failed.
    """


class AlexNet(nets.AlexNet, AbstractModule, opens_older_files=True):
    """`sestet.nets.AlexNet`, whose `regularizers` reach only the convolutions.

    By default it evaluates with the batch's own statistics.
    """

    __init__ = with_defaults(nets.AlexNet.__init__, regularize_fc_layers=False)
    _build = with_defaults(nets.AlexNet._build, test_local_stats=True)


class AlexNetFull(nets.AlexNetFull, AlexNet, opens_older_files=True):
    """`sestet.nets.AlexNetFull`, with the defaults of this package's `AlexNet`."""

    __init__ = with_defaults(nets.AlexNetFull.__init__, regularize_fc_layers=False)


class AlexNetMini(nets.AlexNetMini, AlexNet, opens_older_files=True):
    """`sestet.nets.AlexNetMini`, with the defaults of this package's `AlexNet`."""

    __init__ = with_defaults(nets.AlexNetMini.__init__, regularize_fc_layers=False)


class ConvNet2D(nets.ConvNet2D, AbstractModule, opens_older_files=True):
    """`sestet.nets.ConvNet2D`, which does not tell its normalization modules its `data_format`.

    A call drops the keywords that they do not take, and `transpose` ignores `use_batch_norm` and
    `batch_norm_config`.

    As in Sonnet 1.36, a normalization module of any kind is named `batch_norm_N`.

    Unlike in Sonnet 1.36:

    - `transpose` with the other `data_format` gives the right shapes. 1.36 read the parent's shapes
      in the wrong order.
    - A `use_bias` that is too short is a `ValueError` instead of an `IndexError`.
    """

    __init__ = with_defaults(nets.ConvNet2D.__init__, normalize_by="column")

    def _forwards_to(self) -> list[Layer]:
        return [lambda **anything: None]

    def _for_normalizers(self, options: dict[str, Any]) -> dict[str, Any]:
        return self._taken_by_normalizers(options)

    def _with_normalization(self, changes: dict[str, Any]) -> dict[str, Any]:
        ignored = ("use_batch_norm", "batch_norm_config")
        return super()._with_normalization({k: v for k, v in changes.items() if k not in ignored})

    @property
    def use_batch_norm(self) -> bool:
        """Whether `normalization_ctor` is `BatchNorm`."""
        return self._normalization_ctor in (BatchNorm, counterpart_of(BatchNorm))

    @staticmethod
    def _upgrade(attributes: dict[str, Any]) -> None:
        construct = attributes["_normalization_ctor"]  # `transpose` constructs more with it.
        if isinstance(construct, functools.partial):
            function = counterpart_of(construct.func)
            construct = functools.partial(function, *construct.args, **construct.keywords)
        attributes["_normalization_ctor"] = counterpart_of(construct)


class ConvNet2DTranspose(nets.ConvNet2DTranspose, ConvNet2D, opens_older_files=True):
    """`sestet.nets.ConvNet2DTranspose`, with the defaults of this package's `ConvNet2D`."""

    __init__ = with_defaults(nets.ConvNet2DTranspose.__init__, normalize_by="column")
