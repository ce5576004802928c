"""Vector quantizers."""

import tensorflow as tf

from .._core.hints import Argument, Flag
from .._core.roles import STATE
from ..nets.quantizers import moving_average
from ..nets.quantizers.codebook import Match
from .base import AbstractModule

_TRAINABLE_ROLES = {"embedding": "embedding", "ema_cluster_size": None, "ema_dw": None}


class VectorQuantizerEMA(moving_average.VectorQuantizerEMA, AbstractModule, opens_older_files=True):
    """`sestet.nets.VectorQuantizerEMA`, whose codebook and averages count as trainable.

    In a graph, the update only runs with the returned `loss`.

    As in Sonnet 1.36, the names of its accumulators repeat the module's scope. Their key in a
    `tf.train.Checkpoint` is `accumulators`, whatever the module's name.

    Unlike in Sonnet 1.36:

    - The differences of `VectorQuantizer` apply.
    - The first call may have `is_training=False`, and the flag may be a tensor. Both crashed.
    - Under `tf.distribute` it averages over the global batch.
    - A `decay` outside [0, 1) is a `ValueError`.
    """

    def _kind(self, name: str) -> dict[str, Argument]:
        if name in _TRAINABLE_ROLES:
            return {"role": _TRAINABLE_ROLES[name], "use_resource": True}
        return {"role": STATE, "trainable": False}

    def _after_update(self, match: Match, is_training: Flag) -> Match:
        return match

    def _total_loss(self, commitment: tf.Tensor, match: Match, is_training: Flag) -> tf.Tensor:
        return self._learn_before(commitment, match, is_training)
