"""Networks of convolutions."""

from .alexnet import AlexNet, AlexNetFull, AlexNetMini
from .convnet import ConvNet2D, ConvNet2DTranspose
from .dilation import Dilation, identity_kernel_initializer, noisy_identity_kernel_initializer

__all__ = [
    "AlexNet",
    "AlexNetFull",
    "AlexNetMini",
    "ConvNet2D",
    "ConvNet2DTranspose",
    "Dilation",
    "identity_kernel_initializer",
    "noisy_identity_kernel_initializer",
]
