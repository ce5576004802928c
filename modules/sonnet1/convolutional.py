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
    """See `sestet.Conv2D`."""


class Conv3D(conv.Conv3D, AbstractModule, opens_older_files=True):
    """See `sestet.Conv3D`."""


class CausalConv1D(conv.CausalConv1D, AbstractModule, opens_older_files=True):
    """`sestet.CausalConv1D`, which ignores `padding`."""


class Conv1DTranspose(conv.Conv1DTranspose, AbstractModule):
    """See `sestet.Conv1DTranspose`."""


class Conv2DTranspose(conv.Conv2DTranspose, AbstractModule):
    """See `sestet.Conv2DTranspose`."""


class Conv3DTranspose(conv.Conv3DTranspose, AbstractModule):
    """See `sestet.Conv3DTranspose`."""


class DepthwiseConv2D(conv.DepthwiseConv2D, AbstractModule, opens_older_files=True):
    """See `sestet.DepthwiseConv2D`."""


class InPlaneConv2D(conv.InPlaneConv2D, AbstractModule, opens_older_files=True):
    """See `sestet.InPlaneConv2D`."""


class SeparableConv1D(conv.SeparableConv1D, AbstractModule, opens_older_files=True):
    """See `sestet.SeparableConv1D`."""


class SeparableConv2D(conv.SeparableConv2D, AbstractModule, opens_older_files=True):
    """See `sestet.SeparableConv2D`."""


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
