"""The transformer that compresses its oldest memories instead of dropping them."""

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from ... import errors
from ..._core import meshes
from ..._core.hints import Argument, CustomGetter, Flag, Layer
from ..._core.private_tf import tf_graphs
from ...layers import checks, keywords, last_call, unused
from ...util import scope_of
from .compressors import ConvCompressor, PoolCompressor
from .state import AttentionState, CompressedMemoryState, push, size
from .xl import ChunkedCore

_BUCKETS = 6


class CompressiveTransformer(ChunkedCore):
    """Like `TransformerXL`, but what leaves the memory is compressed into a second one.

    The compressors learn from a loss of their own. In graph mode each call in training adds it to
    the collection `auxiliary_losses`; in every mode it is `compression_loss` after the call.
    A call needs `is_training`, unless the `dropout_rate` is 0 and the compressors are built in.

    Args:
        core_config: The arguments of `TransformerTower`.
        chunk_size: The steps in one call. With 0, inputs and outputs have no axis for them. Single
            steps are compressed on every `compression_rate`th call, as each example counts. Make a
            size above 1 a multiple of `compression_rate`. Otherwise the steps that are left over
            are not compressed, or in a chunk shorter than the rate, are compressed more than once.
        episodic_memory_size: How many past steps each layer keeps as they are.
        compressed_memory_size: How many compressed slots each layer keeps.
        compression_rate: How many steps go into one slot.
        compression_ctor: Constructs a layer's compressor from `compression_config`, the rate and
            the two sizes. The compressor gets the slots, `attention_state`, `attention_module`,
            `is_training` and `dropout_keep_prob`, and returns fewer slots and a loss. For single
            steps, one that has the parameter `is_due` is told which examples its loss should count.
            The loss of any other is scaled by the share of those examples.
        compression_config: Further arguments for `compression_ctor`.
        export_stats: Whether to measure `stats`. In graph mode they also go to the collection
            `stats_export`.

    >>> config = {"value_size": 4, "num_heads": 2, "num_layers": 1}
    >>> core = snt.nets.CompressiveTransformer(config, 4, 8, 6)
    >>> outputs, state = core(tf.ones([1, 4, 3]), core.initial_state(1), is_training=True)
    >>> state[0].compressed_memory.shape
    TensorShape([1, 6, 8])
    >>> loss = tf.reduce_mean(outputs**2) + core.compression_loss
    """

    def __init__(
        self,
        core_config: Mapping[str, Any],
        chunk_size: int,
        episodic_memory_size: int,
        compressed_memory_size: int,
        compression_rate: int = 2,
        compression_ctor: Callable[..., Layer] = ConvCompressor,
        compression_config: Mapping[str, Any] | None = None,
        export_stats: bool = False,
        name: str | None = "compressive_transformer",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(core_config, chunk_size, name, custom_getter=custom_getter)
        given = {
            "episodic_memory_size": episodic_memory_size,
            "compressed_memory_size": compressed_memory_size,
            "compression_rate": compression_rate,
        }
        sizes = {what: checks.as_size(value, what, self) for what, value in given.items()}
        self._episodic_size, self._compressed_size, self._rate = sizes.values()
        if not self._rate:
            raise ValueError(f"{self.scope_name}: compression_rate must be at least 1, but got 0.")
        self._check_compression_config(compression_config or {}, sizes)
        self._export_stats = export_stats
        self._latest: dict[str, Any] = {}
        with scope_of(self):
            config = {**(compression_config or {}), **sizes}
            self._compressors = [compression_ctor(**config) for _ in range(self._num_layers)]

    def _check_compression_config(self, config: Mapping[str, Any], sizes: dict[str, int]) -> None:
        for what, value in sizes.items():
            if config.get(what, value) != value:
                unused.refuse(
                    self,
                    f"it has {what}={value}, which its compressors must share, but "
                    f"compression_config has {config[what]!r}. Give it to the transformer alone.",
                )

    def _build(
        self,
        inputs: tf.Tensor,
        prev_state: Sequence[CompressedMemoryState],
        is_training: Flag | None = None,
    ) -> tuple[tf.Tensor, tuple[CompressedMemoryState, ...]]:
        """Returns the outputs for a chunk `[batch, steps, size]`, and the next state."""
        inputs = self._as_inputs(inputs)
        is_built_in = type(self._compressors[0]) in (ConvCompressor, PoolCompressor)
        if is_training is None and not is_built_in:
            raise TypeError(
                f"{self.scope_name} has to tell its compressors whether they train. Pass "
                "is_training=True to train, or is_training=False to evaluate."
            )
        if inputs.shape.rank == 3 and inputs.shape.as_list()[1] is None:
            inputs = meshes.ensure_shape(inputs, [None, max(self._chunk_size, 1), None])
        outputs, attention = self._attend(inputs, prev_state, is_training)
        states, losses = zip(
            *(
                self._remember(i, prev_state[i], each, is_training)
                for i, each in enumerate(attention)
            ),
            strict=True,
        )
        loss = tf.add_n(losses) / len(losses)
        stats = _stats(prev_state, attention, losses) if self._export_stats else {}
        if tf_graphs.outermost_graph() is not None:
            if tf.is_tensor(is_training):
                tf.compat.v1.add_to_collection(
                    "auxiliary_losses", loss * tf.cast(is_training, loss.dtype)
                )
            elif is_training is None or is_training:
                tf.compat.v1.add_to_collection("auxiliary_losses", loss)
            if stats:
                tf.compat.v1.add_to_collection("stats_export", stats)
        # A graph owns its tensors, and a strong hold on one would keep a traced function alive.
        latest = {
            key: weakref.ref(value) if tf.is_symbolic_tensor(value) else value
            for key, value in {"loss": loss, **stats}.items()
        }
        last_call.keep(self, "_latest", latest)
        return outputs, states

    def _remember(
        self,
        layer: int,
        state: CompressedMemoryState,
        attention: AttentionState,
        is_training: Flag | None,
    ) -> tuple[CompressedMemoryState, tf.Tensor]:
        """One layer's next state, and its compression loss."""
        steps = size(attention.embeddings, 1)
        episodic, joined = push(state.episodic_memory, attention.embeddings)
        index = tf.convert_to_tensor(state.index)
        is_due = self._is_due(index) if steps == 1 else None
        slots, loss = _compress(
            self._compressors[layer],
            joined[:, : max(steps, self._rate)],
            is_due,
            attention_state=attention,
            attention_module=self._tower.attention_module(layer),
            is_training=is_training,
            dropout_keep_prob=self._keep_prob,
        )
        compressed, _ = push(state.compressed_memory, slots)
        if is_due is not None:
            compressed = tf.where(is_due[:, None, None], compressed, state.compressed_memory)
        # A 16-bit float stops counting at 256 or 2,048.
        next_index = (index % self._rate if index.dtype.size == 2 else index) + 1
        return CompressedMemoryState(episodic, compressed, next_index), loss

    def _is_due(self, index: tf.Tensor) -> tf.Tensor:
        """For each example, whether this single step completes a slot of the compressed memory."""
        return tf.equal(tf.reshape(index, [-1]) % self._rate, self._rate - 1)

    def _from_latest_call(self) -> dict[str, tf.Tensor]:
        self._ensure_is_connected()
        latest = last_call.read(self, "_latest")
        found = {k: v() if isinstance(v, weakref.ref) else v for k, v in latest.items()}
        if found["loss"] is None:
            raise errors.NotConnectedError(
                f"{self.scope_name} was last called in a traced function that is gone. Read "
                "compression_loss and stats right after the call, in the same function."
            )
        return found

    @property
    def compression_loss(self) -> tf.Tensor:
        """The compressors' mean loss in this thread's last call. It cannot leave a trace."""
        return self._from_latest_call()["loss"]

    @property
    def stats(self) -> dict[str, tf.Tensor]:
        """With `export_stats`, the latest call's losses and attention by layer.

        `compression_loss_l00` is layer 0's loss. `cm_p0_l00` to `cm_p5_l00` are the shares of its
        attention on each sixth of the compressed memory, oldest first; `em` is the episodic memory
        and `seq` the chunk. Keys such as `cm_p0` have the mean over layers.
        """
        return {key: value for key, value in self._from_latest_call().items() if key != "loss"}

    @property
    def state_size(self) -> tuple[CompressedMemoryState, ...]:
        """For each layer, the two memories, each `[slots, width]`, and a count of calls, `[1]`."""
        shapes = [self._episodic_size, self._width], [self._compressed_size, self._width], [1]
        return (CompressedMemoryState(*map(tf.TensorShape, shapes)),) * self._num_layers


def _compress(
    compressor: Layer, slots: tf.Tensor, is_due: tf.Tensor | None, **options: Argument
) -> tuple[tf.Tensor, tf.Tensor]:
    """Compresses the slots of all examples, with a loss for those that are due; by default all."""
    if is_due is None:
        return compressor(slots, **options)
    if keywords.supports_kwargs(compressor, "is_due") == keywords.SUPPORTED:
        return compressor(slots, is_due=is_due, **options)
    compressed, loss = compressor(slots, **options)
    loss = tf.convert_to_tensor(loss)
    share = tf.reduce_mean(tf.cast(is_due, loss.dtype))
    return compressed, tf.where(share > 0, share * loss, tf.zeros_like(loss))


def _stats(
    states: Sequence[CompressedMemoryState],
    attention: Sequence[AttentionState],
    losses: Sequence[tf.Tensor],
) -> dict[str, tf.Tensor]:
    lengths = {
        "cm": size(states[0].compressed_memory, 1),
        "em": size(states[0].episodic_memory, 1),
        "seq": size(attention[0].embeddings, 1),
    }
    buckets = {}
    for (part, length), index in itertools.product(lengths.items(), range(_BUCKETS)):
        remainder = length % _BUCKETS if index == _BUCKETS - 1 else 0
        buckets[f"{part}_p{index}"] = length // _BUCKETS + remainder

    stats = {f"compression_loss_l{layer:02}": loss for layer, loss in enumerate(losses)}
    by_layer_and_key = tf.stack([tf.reduce_mean(each.weights, [0, 1, 2]) for each in attention])
    parts = tf.split(by_layer_and_key, list(buckets.values()), axis=1)
    for bucket, part in zip(buckets, parts, strict=True):
        shares = tf.reduce_sum(part, 1)
        stats.update({f"{bucket}_l{i:02}": share for i, share in enumerate(tf.unstack(shares))})
        stats[bucket] = tf.reduce_mean(shares)
    return stats
