"""Models and adapters in the files that transformers and PEFT write."""

from .loading import from_pretrained

__all__ = ["from_pretrained"]
