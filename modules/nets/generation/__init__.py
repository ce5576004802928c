"""Continuing prompts with a language model."""

from .generating import generate
from .streaming import PromptCache, Stream, stream

__all__ = ["PromptCache", "Stream", "generate", "stream"]
