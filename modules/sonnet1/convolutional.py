"""Convolutions and convolutional networks."""

from ..layers import conv
from ..nets import convolutional as nets
from .base import AbstractModule


class Conv1D(conv.Conv1D, AbstractModule):
    """See `sestet.Conv1D`."""


class Conv2D(conv.Conv2D, AbstractModule):
    """See `sestet.Conv2D`."""


class Conv3D(conv.Conv3D, AbstractModule):
    """See `sestet.Conv3D`."""


class CausalConv1D(conv.CausalConv1D, AbstractModule):
    """See `sestet.CausalConv1D`."""


class Conv1DTranspose(conv.Conv1DTranspose, AbstractModule):
    """See `sestet.Conv1DTranspose`."""


class Conv2DTranspose(conv.Conv2DTranspose, AbstractModule):
    """See `sestet.Conv2DTranspose`."""


class Conv3DTranspose(conv.Conv3DTranspose, AbstractModule):
    """See `sestet.Conv3DTranspose`."""


class DepthwiseConv2D(conv.DepthwiseConv2D, AbstractModule):
    """See `sestet.DepthwiseConv2D`."""


class InPlaneConv2D(conv.InPlaneConv2D, AbstractModule):
    """See `sestet.InPlaneConv2D`."""


class SeparableConv1D(conv.SeparableConv1D, AbstractModule):
    """See `sestet.SeparableConv1D`."""


class SeparableConv2D(conv.SeparableConv2D, AbstractModule):
    """See `sestet.SeparableConv2D`."""


class AlexNet(nets.AlexNet, AbstractModule):
    """See `sestet.nets.AlexNet`."""


class AlexNetFull(nets.AlexNetFull, AlexNet):
    """See `sestet.nets.AlexNetFull`."""


class AlexNetMini(nets.AlexNetMini, AlexNet):
    """See `sestet.nets.AlexNetMini`."""


class ConvNet2D(nets.ConvNet2D, AbstractModule):
    """See `sestet.nets.ConvNet2D`."""


class ConvNet2DTranspose(nets.ConvNet2DTranspose, ConvNet2D):
    """See `sestet.nets.ConvNet2DTranspose`."""
