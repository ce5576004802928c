"""Bayes by backprop, whose variables have the type of their weight even in half precision."""

import typing as _typing

from ...custom_getters import bayes_by_backprop as _original
from .. import counterparts as _counterparts

if _typing.TYPE_CHECKING:
    from ...custom_getters.bayes_by_backprop import *  # noqa: F403

_getter = _counterparts.with_defaults(_original.bayes_by_backprop_getter, float32_variables=False)
_getter.__module__ = __name__
_counterparts.register(_original.bayes_by_backprop_getter, _getter)
globals().update(_counterparts.exports_like(_original))
__all__ = list(_original.__all__)
