"""Convolutions over one to three spatial axes."""

from .conv import (
    CausalConv1D,
    Conv1D,
    Conv1DTranspose,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
)
from .depthwise import DepthwiseConv2D, InPlaneConv2D, SeparableConv1D, SeparableConv2D
from .padding import (
    CAUSAL,
    CONSTANT_PADDING,
    FULL,
    REFLECT_PADDING,
    REVERSE_CAUSAL,
    SAME,
    SYMMETRIC_PADDING,
    VALID,
)

__all__ = [
    "CAUSAL",
    "CONSTANT_PADDING",
    "FULL",
    "REFLECT_PADDING",
    "REVERSE_CAUSAL",
    "SAME",
    "SYMMETRIC_PADDING",
    "VALID",
    "CausalConv1D",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "DepthwiseConv2D",
    "InPlaneConv2D",
    "SeparableConv1D",
    "SeparableConv2D",
]
