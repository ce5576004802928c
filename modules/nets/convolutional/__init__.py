"""Networks of convolutions."""

from typing import TYPE_CHECKING

from ... import _on_demand

if TYPE_CHECKING:
    from .alexnet import AlexNet, AlexNetFull, AlexNetMini
    from .convnet import ConvNet2D, ConvNet2DTranspose
    from .dilation import Dilation, identity_kernel_initializer, noisy_identity_kernel_initializer

_on_demand.defer_imports()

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
