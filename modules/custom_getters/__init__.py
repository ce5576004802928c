"""Custom getters, which change how any module reads its variables."""

from . import bayes_by_backprop
from .chaining import chain
from .context import Context
from .freezing import non_trainable, stop_gradient
from .lora_getter import lora
from .overriding import override_args, override_default_args
from .precision import mixed_precision
from .restoring import restore_initializer
from .spectral_getter import spectral_norm
from .weight_norm_getter import weight_norm

__all__ = [
    "Context",
    "bayes_by_backprop",
    "chain",
    "lora",
    "mixed_precision",
    "non_trainable",
    "override_args",
    "override_default_args",
    "restore_initializer",
    "spectral_norm",
    "stop_gradient",
    "weight_norm",
]
