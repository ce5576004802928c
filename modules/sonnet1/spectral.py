"""Spectral norm as in Sonnet 1.36: with its `eps`, a random start, and no eye on `is_training`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from .._core.hints import Argument, Layer, Nest, TensorLike
from .._getters.selection import Selection
from ..custom_getters import spectral
from ..layers import spectral_norm as wrappers
from .base import AbstractModule
from .counterparts import stands_for

_EPS = 1e-4


@stands_for(spectral.spectral_norm)
def spectral_norm(
    weight: TensorLike, num_iters: int = 1, update_collection: str | None = None, eps: float = _EPS
) -> dict[str, tf.Tensor]:
    """See `sestet.spectral_norm`."""
    return spectral.spectral_norm(weight, num_iters, update_collection, eps, True, start_iters=0)


class SpectralNormWrapper(wrappers.SpectralNormWrapper, AbstractModule):
    """See `sestet.SpectralNormWrapper`."""

    def __init__(
        self,
        module: Callable[..., Layer],
        sn_kwargs: Mapping[str, Any] | None,
        pow_iter_collection: str | None,
        *args: Argument,
        **kwargs: Argument,
    ) -> None:
        options = {"eps": _EPS, "start_iters": 0, **(sn_kwargs or {})}
        super().__init__(module, options, pow_iter_collection, *args, **kwargs)

    def _build(
        self, *args: Argument, enable_power_iteration: bool | None = True, **kwargs: Argument
    ) -> Nest:
        """Calls the wrapped module. Only `enable_power_iteration` keeps the vectors still."""
        enabled = False if enable_power_iteration is None else enable_power_iteration
        return super()._build(*args, enable_power_iteration=enabled, **kwargs)


@stands_for(wrappers.wrap_with_spectral_norm)
def wrap_with_spectral_norm(
    module_class: Callable[..., Layer],
    sn_kwargs: Mapping[str, Any] | None = None,
    pow_iter_collection: str | None = None,
    pattern: Selection | None = None,
) -> Callable[..., SpectralNormWrapper]:
    """`sestet.wrap_with_spectral_norm`, for Sonnet 1 programs.

    Unlike `sestet`'s wrapper, this one keeps 1.36's `eps=1e-4`. That is added to a squared norm,
    which spoils small weights: 0.01 times the identity is normalised to a norm of 60, and zeros
    become NaN.

    Unlike in Sonnet 1.36:

    - With `enable_power_iteration=False` the singular vector stays as it is. 1.36 still moved it,
      unless a collection was given in graph mode.
    - Wrapping a module that has no variable `w`, such as `LSTM`, is a `ValueError` that lists its
      variables. Select them with `pattern`. 1.36 silently normalised nothing.
    - `name=None` gives the default name. In 1.36 it crashed.
    """
    options = {**(sn_kwargs or {}), **({} if pattern is None else {"pattern": pattern})}
    return functools.partial(SpectralNormWrapper, module_class, options, pow_iter_collection)
