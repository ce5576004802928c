"""What a weight file has to know about the getters that act on a module's weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core import variables
from .._core.hints import TensorLike
from .._core.store import StoredVariable
from ..base import AbstractModule


class Applied(NamedTuple):
    """A getter that is in force on one weight, and changes what the stored numbers mean.

    Attributes:
        kind: Its name.
        settings: Those that the numbers depend on, as JSON values. Files store and compare them.
        companions: Its own variables.
        is_optional: Whether a file without this getter may load. The companions then stay.
        zero_when_idle: While this companion is all zero, the getter changes nothing.
        from_plain: Is given a finite float weight from a source without this getter, and returns
            values to assign. One for the weight itself takes the place of the float one.
        plain_shape: The float weight's shape, if the weight is stored as integers.
    """

    kind: str
    settings: dict[str, object]
    companions: tuple[StoredVariable, ...] = ()
    is_optional: bool = False
    zero_when_idle: StoredVariable | None = None
    from_plain: Callable[[np.ndarray], dict[StoredVariable, TensorLike]] | None = None
    plain_shape: tuple[int, ...] | None = None


def applied_to(module: AbstractModule) -> dict[StoredVariable, list[Applied]]:
    """The getters of each weight that has any, the nearest to the variable first."""
    found: dict[StoredVariable, list[Applied]] = {}
    for usage in variables.used_by(module._initialized_scope().usage):
        for name, stored in usage.variables.items():
            if stored.lora is not None and name == stored.name:
                weight_name = stored.name.removesuffix("_lora_b")
                a, rank = usage.variables[f"{weight_name}_lora_a"], (stored.shape or ())[-2]
                settings: dict[str, object] = {"rank": rank, "alpha": stored.lora[0] * rank}
                lora = Applied("lora", settings, (a, stored), True, stored)
                found[usage.variables[weight_name]] = [lora]
    return found
