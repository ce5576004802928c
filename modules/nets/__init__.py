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

__all__ = [
    "AlexNet",
    "AlexNetFull",
    "AlexNetMini",
    "ConvNet2D",
    "ConvNet2DTranspose",
    "Dilation",
    "MLP",
    "identity_kernel_initializer",
    "noisy_identity_kernel_initializer",
]
