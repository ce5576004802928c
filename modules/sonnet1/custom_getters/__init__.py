"""`sestet.custom_getters`, with Sonnet 1.36's defaults."""

import typing as _typing

from ... import custom_getters as _custom_getters
from .. import counterparts as _counterparts
from . import bayes_by_backprop as _bayes_by_backprop

if _typing.TYPE_CHECKING:
    from ...custom_getters import *  # noqa: F403

_counterparts.register(_custom_getters.bayes_by_backprop, _bayes_by_backprop)
globals().update(_counterparts.exports_like(_custom_getters))
__all__ = list(_custom_getters.__all__)
