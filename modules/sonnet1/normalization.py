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

    Unlike in Sonnet 1.36:

    - Statistics of float16 and bfloat16 inputs are taken in float32. When not fused, 1.36 took them
      in the input's type, and the variance overflowed at inputs of ±300. The variables keep 1.36's
      types.
    - `fused=True` takes every float type. 1.36 refused float64 and bfloat16.
    - Inside a loop or branch, the updates run as part of the call, as they do eagerly and in
      `tf.function`. In 1.36 those update ops could not be run.
    - Eagerly and in `tf.function` the mean is subtracted first, so a large mean costs no digits.
      1.36 lost some, and under XLA its fused kernel lost the whole variance. A session's own graph
      still rounds as 1.36 does.
    - An empty batch leaves the moving statistics as they are. In 1.36 they became NaN.
    - Second derivatives match finite differences. 1.36 used `tf.nn.moments` when not fused, whose
      stopped gradient made them wrong, and with them gradient penalties. Values and first
      derivatives are the same.
    - A subclass's `_build_statistics` is also used with `fused=True`. In 1.36 the fused kernel took
      its own statistics of the batch.
    """

    __init__ = with_defaults(
        batch_norm.BatchNorm.__init__, decay_rate=_DECAY_RATE, update_ops_collection="update_ops"
    )
    _build = with_defaults(batch_norm.BatchNorm._build, test_local_stats=True)


class BatchNormV2(batch_norm.BatchNormV2, AbstractModule, opens_older_files=True):
    """`sestet.BatchNormV2`, with moving statistics that decay at 0.999.

    It differs from Sonnet 1.36 as `BatchNorm` does.
    """

    __init__ = with_defaults(batch_norm.BatchNormV2.__init__, decay_rate=_DECAY_RATE)


class LayerNorm(layer_norm.LayerNorm, AbstractModule, opens_older_files=True):
    """`sestet.LayerNorm`, which by default takes its statistics over all axes but the first.

    As in Sonnet 1.36, `gamma` and `beta` span only the last axis, whatever `axis` is.

    Unlike in Sonnet 1.36:

    - Eagerly and in `tf.function` the mean is subtracted first, so a large mean costs no digits. A
      session's own graph rounds as 1.36 does.
    - Second derivatives match finite differences. 1.36 used `tf.nn.moments`, whose stopped gradient
      made them wrong, and with them gradient penalties. Values and first derivatives are the same.
    """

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
