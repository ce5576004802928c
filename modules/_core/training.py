"""Whether the running code trains or evaluates, for getters, which do not see its arguments."""

import contextlib

from . import context
from .hints import Flag


def is_training() -> Flag | None:
    """What the nearest caller has said, or None if none has."""
    return context.current().rules.is_training


def stated(is_training: Flag) -> contextlib.AbstractContextManager[None]:
    """A block in which `is_training` gives this answer."""
    return context.changed(is_training=is_training)
