"""Custom getters, which change how any module reads its variables."""

from .context import Context
from .freezing import non_trainable, stop_gradient
from .overriding import override_args, override_default_args
from .restoring import restore_initializer

__all__ = [
    "Context",
    "non_trainable",
    "override_args",
    "override_default_args",
    "restore_initializer",
    "stop_gradient",
]
