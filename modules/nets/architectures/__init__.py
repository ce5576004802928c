"""The architectures of published models, to train from nothing or to copy and change."""

from .bert import BERT
from .gpt2 import GPT2
from .llama import Llama
from .resnet import ResNet
from .t5 import T5
from .vit import ViT

__all__ = ["BERT", "GPT2", "Llama", "ResNet", "T5", "ViT"]
