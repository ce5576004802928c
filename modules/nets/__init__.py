"""Whole networks."""

from .convolutional import (
    AlexNet,
    AlexNetFull,
    AlexNetMini,
    ConvNet2D,
    ConvNet2DTranspose,
    Dilation,
    identity_kernel_initializer,
    noisy_identity_kernel_initializer,
)
from .mlp import MLP
from .quantizers import VectorQuantizer, VectorQuantizerEMA
from .transformer import CompressiveTransformer, TransformerTower, TransformerXL, future_mask

__all__ = [
    "AlexNet",
    "AlexNetFull",
    "AlexNetMini",
    "CompressiveTransformer",
    "ConvNet2D",
    "ConvNet2DTranspose",
    "Dilation",
    "MLP",
    "TransformerTower",
    "TransformerXL",
    "VectorQuantizer",
    "VectorQuantizerEMA",
    "future_mask",
    "identity_kernel_initializer",
    "noisy_identity_kernel_initializer",
]
