"""`sestet.nets`, with Sonnet 1.36's defaults."""

import typing as _typing

from .. import nets as _nets
from . import counterparts as _counterparts

if _typing.TYPE_CHECKING:
    from ..nets import *  # noqa: F403

globals().update(_counterparts.exports_like(_nets))
__all__ = list(_nets.__all__)
