"""Sonnet 1.36's interface, with its defaults and its numbers: `import sestet.sonnet1 as snt`.

It has every name of `sestet`. Most are the same objects, and the others are thin subclasses and
functions that choose the old behaviour. Importing it patches nothing.
"""

import sys as _sys
import typing as _typing

# Importing a file registers the counterparts that it defines.
from . import (  # noqa: F401
    convolutional,
    dense,
    layers,
    lenient,
    normalization,
    quantizers,
    recurrent,
    spatial,
    spectral,
    transformer,
)
from . import counterparts as _counterparts

# isort: split
from . import custom_getters, nets

if _typing.TYPE_CHECKING:
    from .. import *  # type: ignore[no-redef]  # noqa: F403

_library = _sys.modules[__name__.partition(".")[0]]
_counterparts.register(_library.custom_getters, custom_getters)
_counterparts.register(_library.nets, nets)
globals().update(_counterparts.exports_like(_library))
__all__ = list(_library.__all__)
