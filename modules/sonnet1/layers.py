"""Embeddings, biases and other small layers."""

from ..layers import concat_linear, embed, trainable_variable
from .base import AbstractModule


class ConcatLinear(concat_linear.ConcatLinear, AbstractModule):
    """See `sestet.ConcatLinear`."""


class Embed(embed.Embed, AbstractModule):
    """See `sestet.Embed`."""


class TrainableVariable(trainable_variable.TrainableVariable, AbstractModule):
    """See `sestet.TrainableVariable`."""
