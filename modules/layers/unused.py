"""Refusing arguments that would have no effect."""

from collections.abc import Mapping

from ..base import AbstractModule
from .weighted import WeightedModule


def refuse(module: AbstractModule, complaint: str) -> None:
    """Raises a `ValueError` about an argument of `module` that would have no effect."""
    if not module._is_lenient:
        raise ValueError(f"{module.scope_name}: {complaint}")


def refuse_absent_weights(module: WeightedModule, has_gamma: bool, has_beta: bool) -> None:
    """Refuses an initializer, partitioner or regularizer for a weight that a norm does not have."""
    options: Mapping[str, Mapping[str, object]] = module._weight_options()
    for key, exists, switch in (("gamma", has_gamma, "scale"), ("beta", has_beta, "offset")):
        for what, by_key in options.items():
            if key in by_key and not exists:
                refuse(
                    module,
                    f"{what} has the key {key!r}, but there is no such weight. Pass {switch}=True, "
                    "or leave the key out.",
                )
