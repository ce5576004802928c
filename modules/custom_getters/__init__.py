"""Custom getters, which change how any module reads its variables."""

from .._getters.weight_getter import WeightGetter, WeightRequest
from . import (
    bayes_by_backprop,
    restarting,  # noqa: F401  Importing it makes averages and masks follow a restore.
)
from .averaging import running_average
from .chaining import chain
from .context import Context
from .freezing import non_trainable, stop_gradient
from .lora_getter import lora
from .overriding import override_args, override_default_args
from .phase import evaluating, training
from .precision import mixed_precision
from .pruning import prune
from .quantizing import quantize
from .restoring import restore_initializer
from .sharding import shard
from .spectral_getter import spectral_norm
from .weight_norm_getter import weight_norm

__all__ = [
    "Context",
    "WeightGetter",
    "WeightRequest",
    "bayes_by_backprop",
    "chain",
    "evaluating",
    "lora",
    "mixed_precision",
    "non_trainable",
    "override_args",
    "override_default_args",
    "prune",
    "quantize",
    "restore_initializer",
    "running_average",
    "shard",
    "spectral_norm",
    "stop_gradient",
    "training",
    "weight_norm",
]
