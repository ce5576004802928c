"""Compressors: each shortens `[batch, slots, width]`, and returns that with a loss."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from ..._core.hints import CustomGetter, Flag, Scalar, TensorLike
from ...base import AbstractModule
from ...layers import checks
from ...layers.conv import Conv1D, Conv1DTranspose
from .attention import MultiheadAttention, simple_attention
from .state import AttentionState, size


class PoolCompressor(AbstractModule):
    """Pools windows of `compression_rate + kernel_size` slots. It has no weights and no loss.

    Args:
        compression_rate: The stride.
        kernel_size: By how much windows overlap.
        pooling: `"AVG"` or `"MAX"`.
        compressed_memory_size: Unused; `CompressiveTransformer` gives it to every compressor.
        episodic_memory_size: The same.
    """

    def __init__(
        self,
        compression_rate: int = 2,
        kernel_size: int = 0,
        pooling: str = "AVG",
        compressed_memory_size: int | None = None,
        episodic_memory_size: int | None = None,
        name: str | None = "pool_compressor",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if pooling not in ("AVG", "MAX"):
            raise ValueError(f"{self.scope_name}: pooling must be AVG or MAX, not {pooling!r}.")
        self._stride = compression_rate
        self._window = compression_rate + kernel_size
        self._pooling = pooling

    def _build(self, memory: tf.Tensor, **unused_kwargs: object) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the pooled memory, and zero."""
        memory = _long_enough(self, memory, self._window)
        pooled = tf.nn.pool(memory, [self._window], self._pooling, [self._stride], "VALID")
        return pooled, tf.zeros([], memory.dtype)


class ConvCompressor(AbstractModule):
    """A strided convolution with a loss of its own, whose gradient reaches no other module.

    Args:
        compression_rate: The stride.
        compressed_memory_size: Unused; `CompressiveTransformer` gives it to every compressor.
        episodic_memory_size: The size of the memory that the slots have just left.
        kernel_size: By how much windows overlap.
        dilation_rates: For each, a convolution of width 2 and a ReLU come first.
        loss: `"mha"` is the squared error of what attention reads from the compressed slots,
            against the original ones. `"ae"` is that of a transposed convolution that decodes them.
    """

    def __init__(
        self,
        compression_rate: int,
        compressed_memory_size: int,
        episodic_memory_size: int,
        kernel_size: int = 0,
        dilation_rates: Iterable[int] | None = None,
        loss: str = "mha",
        name: str | None = "conv_compressor",
        custom_getter: CustomGetter = None,
    ) -> None:
        super().__init__(name=name, custom_getter=custom_getter)
        if loss not in ("mha", "ae"):
            raise NotImplementedError(f"{self.scope_name}: loss must be mha or ae, not {loss!r}.")
        self._stride = compression_rate
        self._window = compression_rate + kernel_size
        self._episodic_memory_size = episodic_memory_size
        self._dilation_rates = tuple(dilation_rates or ())
        self._loss = loss
        self._attention: MultiheadAttention | None = None

    def _build(
        self,
        memory: tf.Tensor,
        attention_state: AttentionState | None = None,
        attention_module: MultiheadAttention | None = None,
        is_training: Flag | None = False,
        dropout_keep_prob: Scalar = 0.5,
        is_due: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the compressed memory and the loss.

        `is_training` and `dropout_keep_prob` are unused. An example for which the `[batch]`
        booleans `is_due` are False has an error of zero.
        """
        memory = _long_enough(self, memory, self._window + sum(self._dilation_rates))
        features = memory = tf.stop_gradient(memory)
        width = size(memory, 2)
        plain: dict[str, Any] = {"padding": "VALID", "use_bias": False}
        for rate in self._dilation_rates:
            dilated = Conv1D(width, 2, rate=rate, name=f"conv_rate_{rate}", **plain)
            features = tf.nn.relu(dilated(features))
        compressed = Conv1D(width, self._window, self._stride, **plain)(features)

        if self._loss == "ae":
            slots = size(features, 1)
            decoder = Conv1DTranspose(width, [slots], self._window, self._stride, **plain)
            error = decoder(compressed) - memory[:, -slots:]
        elif attention_state is None or attention_module is None:
            raise ValueError(
                f"{self.scope_name}: the loss mha needs attention_state and attention_module. "
                "Without a transformer, use loss='ae'."
            )
        else:
            self._attention = attention_module  # A deep copy needs this module to hold it.
            queries = self._queries(attention_state, size(memory, 1))
            wanted, got = (_read(attention_module, queries, x) for x in (memory, compressed))
            error = got - wanted
        if is_due is not None:
            is_due = tf.reshape(is_due, [-1] + [1] * (error.shape.rank - 1))
            error = tf.where(is_due, error, tf.zeros([], error.dtype))
        return compressed, tf.reduce_mean(tf.square(error))

    def _queries(self, attention_state: AttentionState, slots: int) -> tf.Tensor:
        """Skips the steps that are among the slots themselves, unless that leaves none."""
        start = max(slots - self._episodic_memory_size, 0)
        queries = tf.stop_gradient(attention_state.queries)
        return queries[:, :, start:] if start < size(queries, 2) else queries


def _read(attention: MultiheadAttention, queries: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
    # Attention that learned from this loss would learn to ignore what is hard to compress.
    keys = attention.multihead_linear(memory, "key", stop_gradient=True)
    values = attention.multihead_linear(memory, "value", stop_gradient=True)
    return simple_attention(queries, keys, values)


def _long_enough(compressor: AbstractModule, memory: TensorLike, needed: int) -> tf.Tensor:
    memory = checks.as_tensor(memory)
    if memory.shape.rank != 3 or (memory.shape.as_list()[1] or needed) < needed:
        raise ValueError(
            f"{compressor.scope_name} takes [batch, slots, width] with at least {needed} slots, "
            f"but got {memory.shape}. Use longer chunks, or a smaller kernel or compression rate."
        )
    return memory
