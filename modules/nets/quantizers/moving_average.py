"""The quantizer whose codes are moving averages of the vectors that chose them."""

from collections.abc import Sequence

import tensorflow as tf

from ... import errors, initializers, util
from ..._core import context, meshes, replicas, state
from ..._core.hints import Argument, CustomGetter, DTypeLike, Flag, Nest, Scalar, Weight
from ..._core.private_tf import tf_graphs, tf_ops, tf_variables
from ..._core.roles import STATE
from ..._core.store import StoredVariable
from ...initializers import PartitionInfo
from .codebook import Match, Quantizer, like

Writes = dict[StoredVariable, tf.Tensor]


class VectorQuantizerEMA(Quantizer):
    """Snaps vectors to the nearest of a set of codes, which follow moving averages of the inputs.

    Each call with `is_training` moves the codebook `embedding`; in a graph, the update runs with
    any result or gradient. A session does not order calls that are independent of each other, so
    join their inputs into one call. All variables are state, so optimizers, penalties and getters
    that act on weights leave them alone.

    Under `tf.distribute` the averages are those of the global batch, while the loss and the
    perplexity are each replica's own. The variables are float32 whatever the inputs are, unless
    the variable scope has another type.

    Args:
        embedding_dim: The size of a vector.
        num_embeddings: The number of codes.
        commitment_cost: The weight of the loss, which draws inputs to their codes.
        decay: How much of the averages each update keeps, in [0, 1).
        epsilon: Added to the count of each code, so that an unused one stays finite.

    >>> quantizer = snt.nets.VectorQuantizerEMA(2, 1, commitment_cost=0.25, decay=0.99)
    >>> _ = quantizer(tf.constant([[1.0, 4.0], [3.0, 6.0]]), is_training=True)
    >>> quantizer.quantize(0).numpy().round(3)
    array([2., 5.], dtype=float32)
    """

    def __init__(
        self,
        embedding_dim: int,
        num_embeddings: int,
        commitment_cost: Scalar,
        decay: Scalar,
        epsilon: float = 1e-5,
        name: str | None = "VectorQuantizerEMA",
        custom_getter: CustomGetter = None,
    ) -> None:
        if not tf_ops.is_tensor(decay) and not 0 <= decay < 1:
            raise ValueError(f"{name}: decay must lie in [0, 1), as 0.99 does, but got {decay!r}.")
        super().__init__(
            embedding_dim, num_embeddings, commitment_cost, name, custom_getter=custom_getter
        )
        self._decay = decay
        self._epsilon = epsilon
        with self._enter_variable_scope():
            self._averages()
        self._give_accumulators_a_fixed_key()

    def _codebook(self) -> Weight:
        shape = self._embedding_dim, self._num_embeddings
        return self.add_variable("embedding", shape, initializer=_normal, **self._kind("embedding"))

    def _kind(self, name: str) -> dict[str, Argument]:
        """The options that say what kind of variable `name` is."""
        penalty = tf.compat.v1.no_regularizer  # Overrides the variable scope's.
        return {"role": STATE, "trainable": False, "regularizer": penalty, "use_resource": True}

    def _averages(self) -> tuple[StoredVariable, StoredVariable]:
        """The stored averages of how many vectors chose each code, and of their sum."""
        codebook = state.find("embedding")

        def first_codes(
            shape: Sequence[int], dtype: DTypeLike, partition_info: PartitionInfo | None = None
        ) -> tf.Tensor:
            return tf_variables.part_of(state.first_value(codebook), shape, partition_info)

        shape = self._embedding_dim, self._num_embeddings
        counts, sums = "ema_cluster_size", "ema_dw"
        self.add_variable(counts, shape[1:], initializer=initializers.zeros, **self._kind(counts))
        self.add_variable(sums, shape, initializer=first_codes, **self._kind(sums))
        return state.find(counts), state.find(sums)

    def _give_accumulators_a_fixed_key(self) -> None:
        """Keeps the module's name, which accumulator names repeat, out of `Checkpoint` keys."""
        scope = self._initialized_scope()
        node, nodes = scope.node, scope.record.store.nodes
        if "accumulators" not in node.members:
            inner = scope.record.store.node(f"{scope.name}/{scope.name}")
            outer = nodes[f"{scope.name}/{scope.name.partition('/')[0]}"]
            node.members = {key: each for key, each in node.members.items() if each is not outer}
            node.add("accumulators", inner)

    def _after_update(self, match: Match, is_training: Flag) -> Match:
        if tf_graphs.keeps_program_order() or not _may_train(is_training):
            return self._learn_before(match, match, is_training)
        # A session only runs what is needed, and a gradient need not depend on any result. This
        # factor is part of every gradient that reaches the inputs.
        one = tf.ones([], match.vectors.dtype)
        match, one = self._learn_before((match, one), match, is_training)
        return match._replace(vectors=match.vectors * one)

    def _learn_before(self, outputs: Nest, match: Match, flag: Flag) -> Nest:
        """Returns `outputs`, once the codebook has learned from `match` if `flag` is true."""
        if not _may_train(flag):
            return outputs
        with tf.control_dependencies([match.codes]):  # The codebook is read before it is written.
            writes = self._update(tf.stop_gradient(match.vectors), match.encodings, flag)
            return state.update(list(writes), lambda: list(writes.values()), outputs)

    @util.auto_reuse_variables  # The first call in training need not be the first call.
    def _update(self, vectors: tf.Tensor, encodings: tf.Tensor, flag: Flag) -> Writes:
        """The next value of each variable."""
        self._codebook()
        average_counts, average_sums = self._averages()
        batch = [tf.reduce_sum(encodings, 0), tf.matmul(vectors, encodings, transpose_a=True)]
        batch = self._over_all_replicas(batch)

        writes: Writes = {}
        counts = self._debiased("ema_cluster_size", average_counts, batch[0], writes)
        sums = self._debiased("ema_dw", average_sums, batch[1], writes)
        total, epsilon = tf.reduce_sum(counts), like(self._epsilon, counts)
        smoothed = (counts + epsilon) / (total + self._num_embeddings * epsilon) * total
        writes[state.find("embedding")] = sums / smoothed

        if tf_ops.is_tensor(flag):  # Not `tf.cond`: replicas cannot synchronise inside a branch.
            flag = tf.cast(flag, tf.bool)
            return {
                each: meshes.where(flag, new, state.value_of(each)) for each, new in writes.items()
            }
        return writes

    def _over_all_replicas(self, sums: list[tf.Tensor]) -> list[tf.Tensor]:
        """Adds up the replicas' sums, so that all write the same values."""
        # A rerun writes nothing. If it waited, other replicas would find its stand-ins in modules.
        if context.current().rules.policy.is_rerun:
            return sums
        try:
            return replicas.combine("SUM", sums)
        except RuntimeError as error:
            if not replicas.could_not_meet(error):
                raise
            raise errors.NotSupportedError(
                f"{self.scope_name} averages over all replicas, which cannot meet inside a loop, "
                "branch or nested tf.function. Train it outside that; is_training may be a tensor."
            ) from error

    def _debiased(
        self, name: str, average: StoredVariable, value: tf.Tensor, writes: Writes
    ) -> tf.Tensor:
        """The next value of `average`, corrected for its start at zero. Adds to `writes`."""

        def accumulator(leaf: str, shape: tuple[int, ...] | None) -> StoredVariable:
            path = f"{self.scope_name}/{name}/{leaf}"  # Sonnet 1's checkpoints repeat the scope.
            options = {"initializer": initializers.zeros, **self._kind(leaf)}
            self.add_variable(path, shape, average.dtype, **options)
            return state.find(path)

        biased, step = (
            accumulator("biased", tuple(state.value_of(average).shape)),
            accumulator("local_step", ()),
        )
        value, before = tf_ops.cast(value, average.dtype), state.value_of(biased)
        rate = like(1 - self._decay, value)
        writes[biased], writes[step] = before + rate * (value - before), state.value_of(step) + 1
        writes[average] = writes[biased] / (1 - (1 - rate) ** writes[step])
        return writes[average]


def _may_train(flag: Flag) -> bool:
    return tf_ops.is_tensor(flag) or bool(flag)


def _normal(
    shape: Sequence[int], dtype: DTypeLike, partition_info: PartitionInfo | None = None
) -> tf.Tensor:
    return tf.random.normal(shape, dtype=dtype)
