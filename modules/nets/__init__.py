"""Whole networks."""

from .architectures import BERT, GPT2, T5, Llama, ResNet, ViT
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
from .generation import PromptCache, Stream, generate, stream
from .mlp import MLP
from .published import (
    Head,
    ModelType,
    Settings,
    from_peft,
    from_pretrained,
    register_model_type,
    save_peft,
    save_pretrained,
)
from .quantizers import VectorQuantizer, VectorQuantizerEMA
from .transformer import CompressiveTransformer, TransformerTower, TransformerXL, future_mask

__all__ = [
    "AlexNet",
    "AlexNetFull",
    "AlexNetMini",
    "BERT",
    "CompressiveTransformer",
    "ConvNet2D",
    "ConvNet2DTranspose",
    "Dilation",
    "GPT2",
    "Head",
    "Llama",
    "MLP",
    "ModelType",
    "PromptCache",
    "ResNet",
    "Settings",
    "Stream",
    "T5",
    "TransformerTower",
    "TransformerXL",
    "VectorQuantizer",
    "VectorQuantizerEMA",
    "ViT",
    "from_pretrained",
    "future_mask",
    "generate",
    "identity_kernel_initializer",
    "from_peft",
    "noisy_identity_kernel_initializer",
    "register_model_type",
    "save_peft",
    "save_pretrained",
    "stream",
]
