"""Group and instance normalisation."""

import math

import tensorflow as tf

from ... import errors, initializers
from ..._core import meshes
from ..._core.hints import CustomGetter, Scalar, TensorLike
from .. import checks, unused
from ..shapes import known_rank, last_size, sizes_of
from ..weighted import ByKey, WeightedModule
from .statistics import cast, centered, moments, real_elements, standardize, statistics_dtype


class _ByGroups(WeightedModule):
    """Normalises each example's groups of channels. With `groups=None` each channel is one."""

    POSSIBLE_INITIALIZER_KEYS = frozenset({"gamma", "beta"})

    _groups: int | None = None
    _offset: bool
    _scale: bool
    _eps: Scalar

    def _build(self, inputs: TensorLike) -> tf.Tensor:
        """Normalises `[batch, *spatial axes, channels]`."""
        inputs, owner = checks.as_tensor(inputs), self.scope_name
        dtype, channels = statistics_dtype(inputs, owner), last_size(inputs, owner)
        groups, least_rank = (channels, 3) if self._groups is None else (self._groups, 2)
        if known_rank(inputs, owner) < least_rank:
            raise errors.IncompatibleShapeError(
                f"{owner} takes [batch, *spatial axes, channels], of rank {least_rank} or more, "
                f"but got shape {inputs.shape}."
            )
        if channels % groups:
            raise errors.IncompatibleShapeError(
                f"{owner} cannot divide the {channels} channels of shape {inputs.shape} into "
                f"{groups} equal groups. Channels come last."
            )
        batch, *spatial, _ = shape = sizes_of(inputs)
        x = meshes.whole_examples(cast(inputs, dtype))
        x = tf.reshape(x, [batch, math.prod(spatial), groups, channels // groups])
        is_real = real_elements(self, inputs, range(1, len(shape)))
        if is_real is None:
            x, _ = centered(x, [1, 3])  # Long sums over the positions drift beside a large mean.
        else:
            is_real = tf.reshape(is_real, sizes_of(x))
        x = tf.reshape(standardize(x, *moments(x, [1, 3], is_real), None, None, self._eps), shape)
        if self._scale:
            x *= cast(self._weight("gamma", "scale", [channels], dtype, initializers.ones), dtype)
        if self._offset:
            x += cast(self._weight("beta", "bias", [channels], dtype, initializers.zeros), dtype)
        return cast(x, inputs.dtype.base_dtype)


class GroupNorm(_ByGroups):
    """Group normalisation (Wu and He, 2018): each example by the statistics of groups of channels.

    Channels come last, and a group is a run of neighbouring ones, at all positions. `gamma` starts
    at one and `beta` at zero, with an entry for each channel. For half-precision inputs they are
    float32, and so is the arithmetic.

    Args:
        groups: Their number, which must divide that of the channels.
        offset: Whether to add a learned `beta`.
        scale: Whether to multiply by a learned `gamma`.
        eps: Added to the variance.

    >>> snt.GroupNorm(2)(tf.constant([[1.0, 3.0, 50.0, 10.0]])).numpy().round(3).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    def __init__(
        self,
        groups: int,
        offset: bool = True,
        scale: bool = True,
        eps: Scalar = 1e-5,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        custom_getter: CustomGetter = None,
        name: str = "group_norm",
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            custom_getter=custom_getter,
            name=name,
        )
        self._groups = checks.as_count(groups, "groups", self)
        unused.refuse_absent_weights(self, has_gamma=scale, has_beta=offset)
        self._offset, self._scale, self._eps = offset, scale, eps


class InstanceNorm(_ByGroups):
    """A `GroupNorm` with a group for each channel. The input needs a spatial axis.

    >>> snt.InstanceNorm()(tf.constant([[[1.0, 50.0], [3.0, 10.0]]])).numpy().round(3).tolist()
    [[[-1.0, 1.0], [1.0, -1.0]]]
    """

    def __init__(
        self,
        offset: bool = True,
        scale: bool = True,
        eps: Scalar = 1e-5,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        custom_getter: CustomGetter = None,
        name: str = "instance_norm",
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            custom_getter=custom_getter,
            name=name,
        )
        unused.refuse_absent_weights(self, has_gamma=scale, has_beta=offset)
        self._offset, self._scale, self._eps = offset, scale, eps
