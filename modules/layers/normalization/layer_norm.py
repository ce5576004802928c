"""Layer normalisation."""

import numbers
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from ... import errors, initializers
from ..._core import meshes
from ..._core.hints import CustomGetter, Scalar, TensorLike, Weight
from .. import checks, unused
from ..tied_weights import WeightAttribute
from ..weighted import ByKey, WeightedModule
from .statistics import cast, moments, real_elements, standardize, statistics_dtype

Axes = int | Iterable[int] | slice | None


class LayerNorm(WeightedModule):
    """Layer normalisation (Ba, Kiros and Hinton, 2016): each example by its own statistics.

    `gamma` starts at one and `beta` at zero. Whatever `axis` is, they have the size of the input's
    last axis. For half-precision inputs they are float32, and so is the arithmetic.

    Args:
        axis: The axis, the axes or a slice of the axes to take statistics over. Inputs of rank 3
            or more require it: `-1` normalises each step of a sequence by itself, and
            `slice(1, None)` pools over all of an example.
        offset: Whether to add a learned `beta`.
        scale: Whether to multiply by a learned `gamma`.
        eps: Added to the variance.

    >>> snt.LayerNorm()(tf.constant([[1.0, 3.0], [50.0, 10.0]])).numpy().round(3).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """

    GAMMA = "gamma"
    BETA = "beta"
    POSSIBLE_INITIALIZER_KEYS = frozenset({GAMMA, BETA})

    _gamma = WeightAttribute(GAMMA)
    _beta = WeightAttribute(BETA)

    def __init__(
        self,
        axis: Axes = None,
        offset: bool = True,
        scale: bool = True,
        eps: Scalar = 1e-5,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        name: str = "layer_norm",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            name=name,
            custom_getter=custom_getter,
        )
        self._axis = self._read_axis(axis)
        unused.refuse_absent_weights(self, has_gamma=scale, has_beta=offset)
        self._offset = offset
        self._scale = scale
        self._eps = eps

    def _read_axis(self, axis: Axes) -> list[int] | slice | None:
        if axis is None or isinstance(axis, slice):
            return axis
        axes: list[Any] = list(axis) if isinstance(axis, Iterable) else [axis]
        # A boolean is an integer to Python, but here it is `offset` given in the wrong place.
        if not all(isinstance(x, numbers.Integral) and not isinstance(x, bool) for x in axes):
            raise ValueError(
                f"{self.scope_name}: axis must be an integer, a list of them or a slice, but got "
                f"{axis!r}."
            )
        return [int(each) for each in axes]

    def _build(self, inputs: TensorLike) -> tf.Tensor:
        """Normalises `inputs`, which has rank 2 or more."""
        inputs = checks.as_tensor(inputs)
        axis = self._axes_of(inputs)
        dtype = statistics_dtype(inputs, self.scope_name)
        shape = inputs.shape.as_list()[-1:]
        if shape == [None] and (self._scale or self._offset):
            raise ValueError(
                f"{self.scope_name}: the last size of the input of shape {inputs.shape} is "
                "unknown. Give it with tf.ensure_shape."
            )
        gamma = (
            self._weight(self.GAMMA, "scale", shape, dtype, initializers.ones)
            if self._scale
            else None
        )
        beta = (
            self._weight(self.BETA, "bias", shape, dtype, initializers.zeros)
            if self._offset
            else None
        )

        wide = cast(meshes.whole_examples(inputs), dtype)
        gamma, beta = (x if x is None else meshes.replicated(x) for x in (gamma, beta))
        mean, variance = moments(wide, axis, real_elements(self, inputs, axis))
        outputs = standardize(wide, mean, variance, beta, gamma, self._eps)
        return cast(outputs, inputs.dtype.base_dtype)

    def _axes_of(self, inputs: tf.Tensor) -> list[int]:
        owner, rank = self.scope_name, inputs.shape.rank
        if rank is None:
            raise TypeError(f"{owner}: the input's rank is unknown. Give it with tf.ensure_shape.")
        if rank < 2:
            raise errors.NotSupportedError(
                f"{owner}: the input must have rank 2 or more, but has shape {inputs.shape}. "
                "Add a batch axis, as in inputs[None]."
            )
        if self._axis is None and rank > 2:
            raise ValueError(
                f"{owner} needs to be told which axes of shape {inputs.shape} to normalise over. "
                "Construct it with axis=-1 to normalise each position by itself, as a sequence "
                f"model must, or with axis={list(range(1, rank))} to pool over all of an example. "
                "Weights that were trained with no axis given need the second."
            )
        axis = [1] if self._axis is None else self._axis
        if isinstance(axis, slice):
            axis = list(range(rank)[axis])
            if not axis:
                raise ValueError(f"{owner}: {self._axis} takes no axis of shape {inputs.shape}.")
        if not all(-rank <= each < rank for each in axis):
            raise ValueError(f"{owner}: axis is {axis}, but the input has shape {inputs.shape}.")
        return axis

    @property
    def gamma(self) -> Weight | None:
        """The scale, or None if there is none."""
        return self._present_weight("gamma")

    @property
    def beta(self) -> Weight | None:
        """The offset, or None if there is none."""
        return self._present_weight("beta")
