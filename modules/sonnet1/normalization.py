"""The norms. Each accepts an initializer or regularizer for a weight that it does not have."""

from typing import Any

from ..layers.normalization import batch_norm, group_norm, layer_norm, rms_norm
from .base import AbstractModule
from .counterparts import with_defaults

_DECAY_RATE = 0.999
_ALL_BUT_THE_BATCH = slice(1, None)


class BatchNorm(batch_norm.BatchNorm, AbstractModule, opens_older_files=True):
    """`sestet.BatchNorm`, which by default evaluates with the batch's own statistics.

    The moving ones decay at 0.999. In a graph they only move if you run the `UPDATE_OPS`.
    """

    __init__ = with_defaults(
        batch_norm.BatchNorm.__init__, decay_rate=_DECAY_RATE, update_ops_collection="update_ops"
    )
    _build = with_defaults(batch_norm.BatchNorm._build, test_local_stats=True)


class BatchNormV2(batch_norm.BatchNormV2, AbstractModule, opens_older_files=True):
    """`sestet.BatchNormV2`, with moving statistics that decay at 0.999."""

    __init__ = with_defaults(batch_norm.BatchNormV2.__init__, decay_rate=_DECAY_RATE)


class LayerNorm(layer_norm.LayerNorm, AbstractModule, opens_older_files=True):
    """`sestet.LayerNorm`, which by default takes its statistics over all axes but the first."""

    def _read_axis(self, axis: layer_norm.Axes) -> list[int] | slice | None:
        return super()._read_axis(_ALL_BUT_THE_BATCH if axis is None else axis)

    @staticmethod
    def _upgrade(attributes: dict[str, Any]) -> None:
        if attributes["_axis"] is None:
            attributes["_axis"] = _ALL_BUT_THE_BATCH


class GroupNorm(group_norm.GroupNorm, AbstractModule, opens_older_files=True):
    """See `sestet.GroupNorm`."""


class InstanceNorm(group_norm.InstanceNorm, AbstractModule, opens_older_files=True):
    """See `sestet.InstanceNorm`."""


class RMSNorm(rms_norm.RMSNorm, AbstractModule, opens_older_files=True):
    """See `sestet.RMSNorm`."""
