"""Scaled dot-product attention with several heads."""

import tensorflow as tf

from ... import errors
from ..._core import noise
from ..._core.flags import as_flag
from ..._core.hints import CustomGetter, DTypeLike, Flag, Scalar, Size, TensorLike
from .. import checks
from ..linear import Linear
from ..normalization.statistics import cast, statistics_dtype
from ..shapes import last_size, sizes_of
from ..weighted import ByKey, WeightedModule
from . import cache as caching
from . import rotary as rotation
from .cache import AttentionCache


class MultiHeadAttention(WeightedModule):
    """Multi-head attention (Vaswani et al., 2017), over its own input or over a memory.

    Its children are the `Linear` modules `query`, `key`, `value` and `output`. Their keys `w` and
    `b` are those of the initializers, partitioners and regularizers. For half-precision inputs the
    scores and their softmax are float32. A query with nothing to attend to reads zeros.

    Args:
        num_heads: The number of heads.
        key_size: The size of each head's queries, keys and values.
        output_size: The size of the output; by default that of the input.
        num_key_heads: The number of heads of keys and values, if it is lower. Each then serves a
            run of neighbouring query heads.
        causal: Whether the query at index `i` sees only the keys up to index `i`.
        rotary: Turns queries and keys by their positions, pairing feature `i` with feature
            `i + key_size / 2`. It is True for the base 10,000, or another base, or the
            `key_size / 2` frequencies themselves.
        dropout_rate: The share of attention weights to drop in training.
        use_bias: Whether the projections have biases.
        scale: The factor of the scores; by default `1 / sqrt(key_size)`.
        fused: Whether one child, `query_key_value`, does the work of three. It excludes a memory.

    >>> attention = snt.MultiHeadAttention(num_heads=4, key_size=8, causal=True, rotary=True)
    >>> x = tf.random.normal([2, 5, 16])
    >>> _, cache = attention(x[:, :4], cache=attention.initial_cache(2, 5))
    >>> last, cache = attention(x[:, 4:], cache=cache)
    >>> np.allclose(last, attention(x)[:, 4:], atol=1e-5)
    True
    """

    def __init__(
        self,
        num_heads: int,
        key_size: int,
        output_size: int | None = None,
        num_key_heads: int | None = None,
        causal: bool = False,
        rotary: rotation.Rotary = False,
        dropout_rate: Scalar = 0.0,
        use_bias: bool = True,
        scale: float | None = None,
        fused: bool = False,
        initializers: ByKey = None,
        partitioners: ByKey = None,
        regularizers: ByKey = None,
        custom_getter: CustomGetter = None,
        name: str = "multi_head_attention",
    ) -> None:
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            keys=self.get_possible_initializer_keys(use_bias),
            custom_getter=custom_getter,
            name=name,
        )
        self._heads = checks.as_count(num_heads, "num_heads", self)
        self._key_size = size = checks.as_count(key_size, "key_size", self)
        key_heads = num_heads if num_key_heads is None else num_key_heads
        self._key_heads = checks.as_count(key_heads, "num_key_heads", self)
        if self._heads % self._key_heads:
            raise ValueError(
                f"{self.scope_name}: num_key_heads={key_heads} must divide num_heads={num_heads}."
            )
        self._causal = causal
        self._frequencies = rotation.frequencies(rotary, size, self.scope_name)
        self._dropout_rate = checks.as_rate(dropout_rate, "dropout_rate", self)
        self._scale = size**-0.5 if scale is None else scale
        self._input_size = 0

        self._widths = [self._heads * size, self._key_heads * size, self._key_heads * size]
        widths = dict(zip(["query", "key", "value"], self._widths, strict=True))
        options = {"use_bias": use_bias, "allow_many_batch_dims": True, **self._weight_options()}
        with self._enter_variable_scope(check_same_graph=False):
            widths = {"query_key_value": sum(self._widths)} if fused else widths
            self._inputs = [Linear(width, name=key, **options) for key, width in widths.items()]
            width = self._size_of_input if output_size is None else output_size
            self._output = Linear(width, name="output", **options)

    @classmethod
    def get_possible_initializer_keys(cls, use_bias: bool = True) -> set[str]:
        """`w`, and `b` if there are biases."""
        return Linear.get_possible_initializer_keys(use_bias)

    def _size_of_input(self) -> int:
        return self._input_size

    def initial_cache(
        self, batch_size: Size, length: Size, dtype: DTypeLike = tf.float32
    ) -> AttentionCache:
        """An empty cache with room for `length` positions, for inputs of type `dtype`."""
        empty = tf.zeros([batch_size, self._key_heads, length, self._key_size], dtype)
        return AttentionCache(empty, empty, tf.zeros([batch_size], tf.int32))

    def _build(
        self,
        x: TensorLike,
        mask: TensorLike = None,
        memory: TensorLike = None,
        positions: TensorLike = None,
        cache: AttentionCache | None = None,
        is_training: Flag = False,
    ) -> tf.Tensor | tuple[tf.Tensor, AttentionCache]:
        """Maps `[batch, queries, size]` to `[batch, queries, output size]`.

        Args:
            x: What the queries are made from.
            mask: Booleans that broadcast to `[batch, heads, queries, keys]`, True where a query
                may see a key. For padding, pass `is_real[:, None, None, :]`.
            memory: `[batch, keys, any size]`, to make the keys and values from in place of `x`.
            positions: Those of `x`, for `rotary`, as `[queries]` or `[batch, queries]`. By default
                they count from 0, or from the cache's lengths. A memory's count from 0.
            cache: What came before `x`. The keys are then the cache's slots, and the result is
                the outputs and the extended cache. If that is too small, the call fails, or under
                XLA gives NaN.
            is_training: Whether dropout applies.
        """
        x, owner = self._as_sequences(x, "x"), self.scope_name
        if memory is not None and (cache is not None or len(self._inputs) == 1):
            raise errors.NotSupportedError(
                f"{owner}: a memory excludes both a cache and fused=True, which serve attention "
                "over the input itself."
            )
        dtype, wide = x.dtype.base_dtype, statistics_dtype(x, owner)
        batch, length, _ = sizes_of(x)
        queries, keys, values = self._project(x, memory)
        indices = tf.range(length)[None] if cache is None else caching.next_slots(cache, length)

        queries = cast(queries, wide)
        if self._frequencies is not None:
            at = indices if positions is None else self._as_positions(positions, x)
            keys_at = at if memory is None else tf.range(sizes_of(keys)[2])[None]
            queries = rotation.rotated(queries, at, self._frequencies)
            keys = cast(rotation.rotated(cast(keys, wide), keys_at, self._frequencies), dtype)
        elif positions is not None:
            raise ValueError(f"{owner} got positions, which only count with rotary=True.")
        if cache is not None:
            keys, values, _ = cache = caching.extended(cache, keys, values, owner)

        # The heads that share keys are stacked as further queries, so no key is copied.
        slots, rows = sizes_of(keys)[2], self._heads // self._key_heads * length
        queries = tf.reshape(queries * self._scale, [batch, self._key_heads, rows, self._key_size])
        scores = tf.matmul(queries, cast(keys, wide), transpose_b=True)
        scores = tf.reshape(scores, [batch, self._heads, length, slots])
        weights = _softmax(scores, self._visible(scores, mask, indices, cache), mask is not None)
        is_training = as_flag(is_training, "is_training", owner)
        weights = noise.dropout(weights, self._dropout_rate, is_training)
        weights = tf.reshape(weights, [batch, self._key_heads, rows, slots])
        read = cast(tf.matmul(weights, cast(values, wide)), dtype)
        read = tf.reshape(read, [batch, self._heads, length, self._key_size])
        read = tf.reshape(tf.transpose(read, [0, 2, 1, 3]), [batch, length, self._widths[0]])
        self._input_size = last_size(x, owner)
        outputs = self._output(read)
        return outputs if cache is None else (caching.nan_where_overfull(cache, outputs), cache)

    def _project(self, x: tf.Tensor, memory: TensorLike) -> list[tf.Tensor]:
        """Queries, keys and values, each as `[batch, heads, length, key size]`."""
        source = x if memory is None else self._as_sequences(memory, "memory")
        if not source.shape[:1].is_compatible_with(x.shape[:1]):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: x of shape {x.shape} and the memory of shape {source.shape} "
                "must have the same batch size."
            )
        parts = [linear(y) for linear, y in zip(self._inputs, [x, source, source], strict=False)]
        if len(parts) == 1:
            parts = tf.split(parts[0], self._widths, -1)
        heads, size = [self._heads, self._key_heads, self._key_heads], self._key_size
        return [
            tf.transpose(tf.reshape(part, [*sizes_of(part)[:2], count, size]), [0, 2, 1, 3])
            for part, count in zip(parts, heads, strict=True)
        ]

    def _visible(
        self, scores: tf.Tensor, mask: TensorLike, indices: tf.Tensor, cache: AttentionCache | None
    ) -> tf.Tensor | None:
        """Which keys each query may see, or None for all."""
        visible, slots = None, tf.range(sizes_of(scores)[3])
        if self._causal:
            visible = slots <= indices[:, None, :, None]
        elif cache is not None:
            visible = slots < cache.lengths[:, None, None, None]
        if mask is None:
            return visible
        mask = self._as_mask(mask, scores.shape.as_list())
        return mask if visible is None else tf.logical_and(visible, mask)

    def _as_sequences(self, value: TensorLike, what: str) -> tf.Tensor:
        value = checks.as_floats(value, self)
        if value.shape.rank != 3:
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: {what} must be [batch, length, size], but has shape "
                f"{value.shape}."
            )
        return value

    def _as_mask(self, mask: TensorLike, shape: list[int | None]) -> tf.Tensor:
        mask = checks.as_tensor(mask)
        if mask.dtype.base_dtype != tf.bool:
            raise TypeError(
                f"{self.scope_name}: the mask must be boolean, True where a query may see a key, "
                f"but is {mask.dtype.name}. For ones and zeros, pass tf.cast(mask, tf.bool)."
            )
        if not _broadcasts(mask, shape):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: a mask of shape {mask.shape} does not broadcast to [batch, "
                f"heads, queries, keys] = {shape}. For padding, pass mask[:, None, None, :]."
            )
        return mask

    def _as_positions(self, positions: TensorLike, x: tf.Tensor) -> tf.Tensor:
        positions = checks.as_tensor(positions)
        if positions.shape.rank not in (1, 2) or not _broadcasts(positions, x.shape.as_list()[:2]):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: positions must be [queries] or [batch, queries], but have "
                f"shape {positions.shape} for x of shape {x.shape}."
            )
        return positions[None] if positions.shape.rank == 1 else positions


def _broadcasts(value: tf.Tensor, shape: list[int | None]) -> bool:
    """Whether `value` can be stretched to `shape`, as far as is known now."""
    sizes = [] if value.shape.rank is None else value.shape.as_list()
    pairs = zip(reversed(sizes), reversed(shape), strict=False)
    return len(sizes) <= len(shape) and all(a in (1, b, None) or b is None for a, b in pairs)


def _softmax(scores: tf.Tensor, visible: tf.Tensor | None, rows_may_be_empty: bool) -> tf.Tensor:
    """The softmax over the visible keys. A row that has none gets zeros."""
    if visible is None:
        return tf.nn.softmax(scores)
    # The lowest finite score, since a row of minus infinity would have NaN for its gradient.
    weights = tf.nn.softmax(tf.where(visible, scores, scores.dtype.min))
    return weights * tf.cast(visible, weights.dtype) if rows_may_be_empty else weights
