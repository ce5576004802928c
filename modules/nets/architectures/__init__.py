"""The architectures of published models, to train from nothing or to copy and change."""

from typing import TYPE_CHECKING

from ... import _on_demand

if TYPE_CHECKING:
    from .bert import BERT
    from .gpt2 import GPT2
    from .llama import Llama
    from .resnet import ResNet

_on_demand.defer_imports()

__all__ = ["BERT", "GPT2", "Llama", "ResNet"]
