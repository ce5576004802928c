"""Scaled dot-product attention with several heads."""

from collections.abc import Callable

import tensorflow as tf

from ... import errors
from ..._core import meshes, noise, runtime_checks
from ..._core.flags import as_flag
from ..._core.hints import Argument, CustomGetter, DTypeLike, Flag, Scalar, Size, TensorLike
from ...util import reuse_variables, scope_of
from .. import checks, keras_masks
from ..linear import Linear
from ..normalization import RMSNorm
from ..normalization.statistics import cast, statistics_dtype
from ..shapes import last_size, sizes_of, with_new_axes
from ..weighted import ByKey, WeightedModule
from . import cache as caching
from . import masks
from . import rotary as rotation
from .cache import AttentionCache, ProjectedMemory


class MultiHeadAttention(WeightedModule):
    """Multi-head attention (Vaswani et al., 2017), over its own input or over a memory.

    Its children are the `Linear` modules `query`, `key`, `value` and `output`. Their keys `w` and
    `b` are those of the initializers, partitioners and regularizers. For half-precision inputs the
    scores and their softmax are float32. A query with nothing to attend to reads zeros, and has
    finite gradients.

    Args:
        num_heads: The number of heads.
        key_size: The size of each head's queries, keys and values.
        output_size: The size of the output; by default that of the input.
        num_key_heads: The number of heads of keys and values, if it is lower. Each then serves a
            run of neighbouring query heads.
        causal: Whether the query at index `i` sees only the keys up to index `i`. A call's `mask`
            can hide further keys.
        rotary: Turns queries and keys by their positions, pairing feature `i` with feature
            `i + key_size / 2`, as Llama does in the transformers library. It is True for the base
            10,000, or another base, or the `key_size / 2` frequencies themselves.
        dropout_rate: The share of attention weights to drop in training.
        use_bias: Whether the projections have biases.
        scale: The factor of the scores; by default `1 / sqrt(key_size)`.
        fused: Whether one child, `query_key_value`, does the work of three. It excludes a memory.
        window: For a sliding window: the query at index `i` sees the key at index `j` only if
            `abs(i - j) < window`. With a cache the indices are its slots, and it keeps all keys.
        head_norm_eps: If it is given, each head's queries and keys are normalised before they are
            turned, by the `RMSNorm` children `query_norm` and `key_norm` with this `eps`.
        output_bias: Whether `output` has a bias; by default as `use_bias` says.

    >>> attention = snt.MultiHeadAttention(num_heads=4, key_size=8, causal=True, rotary=True)
    >>> x = tf.random.normal([2, 5, 16])
    >>> _, cache = attention(x[:, :4], cache=attention.initial_cache(2, 5))
    >>> last, cache = attention(x[:, 4:], cache=cache)
    >>> np.allclose(last, attention(x)[:, 4:], atol=1e-5)
    True
    """

    _window: int | None = None  # Pickles of earlier releases lack these attributes.
    _norms: tuple[RMSNorm, RMSNorm] | None = None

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
        *,
        window: int | None = None,
        head_norm_eps: float | None = None,
        output_bias: bool | None = None,
    ) -> None:
        output_bias = use_bias if output_bias is None else output_bias
        super().__init__(
            initializers=initializers,
            partitioners=partitioners,
            regularizers=regularizers,
            keys=self.get_possible_initializer_keys(use_bias or output_bias),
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
        if window is not None:
            self._window = min(checks.as_count(window, "window", self), tf.int32.max)
        self._frequencies = rotation.frequencies(rotary, size, self.scope_name)
        self._dropout_rate = checks.as_rate(dropout_rate, "dropout_rate", self)
        self._scale = size**-0.5 if scale is None else scale
        self._input_size = 0

        self._widths = [self._heads * size, self._key_heads * size, self._key_heads * size]
        widths = dict(zip(["query", "key", "value"], self._widths, strict=True))
        with scope_of(self):
            widths = {"query_key_value": sum(self._widths)} if fused else widths
            self._inputs = [self._linear(width, use_bias, key) for key, width in widths.items()]
            width = self._size_of_input if output_size is None else output_size
            self._output = self._linear(width, output_bias, "output")
            if head_norm_eps is not None:
                self._norms = (
                    RMSNorm(eps=head_norm_eps, name="query_norm"),
                    RMSNorm(eps=head_norm_eps, name="key_norm"),
                )

    def _linear(self, size: int | Callable[[], int], use_bias: bool, name: str) -> Linear:
        """A projection, with the initializers and so on of the weights that it has."""
        options: dict[str, Argument] = {
            kind: {key: x for key, x in by_key.items() if use_bias or key != "b"}
            for kind, by_key in self._weight_options().items()
        }
        return Linear(size, use_bias, name=name, **options)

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

    @reuse_variables
    def project_memory(self, memory: TensorLike, is_real: TensorLike = None) -> ProjectedMemory:
        """The keys and values of a memory. Pass them as `memory`, and no call makes them again.

        Args:
            memory: `[batch, keys, any size]`.
            is_real: `[batch, keys]` booleans, False for padding. A Keras mask marks padding too.

        >>> attention = snt.MultiHeadAttention(num_heads=4, key_size=8)
        >>> x, memory = tf.random.normal([2, 1, 16]), tf.random.normal([2, 5, 16])
        >>> projected = attention.project_memory(memory)
        >>> np.allclose(attention(x, memory=projected), attention(x, memory=memory), atol=1e-5)
        True
        """
        self._check_takes_memory(None)
        memory = self._as_sequences(memory, "memory")
        seen = tf.ones(sizes_of(memory)[:2], tf.bool)
        if is_real is not None:
            is_real = masks.as_booleans(is_real, self.scope_name)
            if is_real.shape.rank != 2 or not masks.broadcasts(is_real, seen.shape.as_list()):
                raise errors.IncompatibleShapeError(
                    f"{self.scope_name}: is_real must be [batch, keys], but has shape "
                    f"{is_real.shape} for a memory of shape {memory.shape}."
                )
            seen &= is_real
        if (marked := keras_masks.heeded_by(self, memory)) is not None:
            seen &= keras_masks.over(memory, marked)[:, :, 0]
        memory = checks.finite_where_hidden(memory, seen)
        keys, values = (self._by_head(each(memory), memory) for each in self._inputs[1:])
        return ProjectedMemory(keys, values, seen)

    def _build(
        self,
        x: TensorLike,
        mask: TensorLike = None,
        memory: TensorLike | ProjectedMemory = None,
        positions: TensorLike = None,
        cache: AttentionCache | None = None,
        is_training: Flag = False,
        bias: TensorLike = None,
    ) -> tf.Tensor | tuple[tf.Tensor, AttentionCache]:
        """Maps `[batch, queries, size]` to `[batch, queries, output size]`.

        A mask with two or three axes is refused if its first axis could be the batch. So it is only
        accepted if that axis has size 1, or if it is `[queries, keys]` and the batch is known to
        have another size than `queries`.

        Args:
            x: What the queries are made from.
            mask: Booleans of shape `[batch, heads, queries, keys]`, True where a query may see a
                key. Any axis may have size 1: for padding, pass `is_real[:, None, None, :]`. A
                Keras mask on the memory, or without one on `x`, hides keys too. NaN and infinity
                in a step that is hidden from all queries count as zero.
            memory: `[batch, keys, any size]`, to make the keys and values from in place of `x`.
                It may also be what `project_memory` returned.
            positions: Those of `x`, for `rotary`, as `[queries]` or `[batch, queries]`. By default
                they count from 0, or from the cache's lengths. A memory's count from 0.
            cache: What came before `x`. The keys are then the cache's slots, so `mask` needs a
                column for each slot. The result is the outputs and the extended cache. If the cache
                is too small, the call fails, or under XLA gives NaN.
            is_training: Whether dropout applies.
            bias: Floats to add to the scaled scores, such as a bias for each relative position.
                Its shape follows the rules for `mask`. To hide a key, use `mask`.
        """
        x, owner = self._as_sequences(x, "x"), self.scope_name
        real_queries = keras_masks.heeded_by(self, x)
        if memory is not None:
            self._check_takes_memory(cache)
        dtype, wide = x.dtype.base_dtype, statistics_dtype(x, owner)
        batch, length, _ = sizes_of(x)
        if isinstance(memory, ProjectedMemory):
            keys, values, mask = self._from_projected(memory, x, mask)
            queries = self._by_head(self._inputs[0](x), x)
        else:
            source = x if memory is None else self._as_memory(memory, x)
            mask = self._mask_of_keys(mask, x, source, cache)
            if mask is not None and cache is None:
                source = checks.finite_where_hidden(source, tf.reduce_any(mask, [1, 2]))
            queries, keys, values = self._project(source if memory is None else x, source)
        if self._norms is not None:
            queries, keys = self._norms[0](queries), self._norms[1](keys)
        indices = _counting(length) if cache is None else caching.next_slots(cache, length)

        queries = cast(queries, wide)
        if self._frequencies is not None:
            at = indices if positions is None else self._as_positions(positions, x)
            if positions is not None:
                problem = f"{owner}: positions needs an entry for each query."
                queries = runtime_checks.of_size(queries, sizes_of(at)[1], length, problem)
            keys_at = at if memory is None else _counting(sizes_of(keys)[2])
            queries = rotation.rotated(queries, at, self._frequencies)
            keys = cast(rotation.rotated(cast(keys, wide), keys_at, self._frequencies), dtype)
        elif positions is not None:
            raise ValueError(f"{owner} got positions, which only count with rotary=True.")
        if cache is not None:
            keys, values, _ = cache = caching.extended(cache, keys, values, owner)
            values = values if mask is None else _zero_where_hidden(values, mask)

        # The heads that share keys are stacked as further queries, so no key is copied.
        slots, rows = sizes_of(keys)[2], self._heads // self._key_heads * length
        queries = tf.reshape(queries * self._scale, [batch, self._key_heads, rows, self._key_size])
        scores = tf.matmul(queries, cast(keys, wide), transpose_b=True)
        scores = tf.reshape(scores, [batch, self._heads, length, slots])
        if bias is not None:
            scores += cast(self._for_scores(self._as_bias(bias), "bias", x, keys.shape[2]), wide)
        visible = masks.both(self._reachable(slots, indices, cache), mask)
        outruns_memory = memory is not None and self._window is not None
        may_be_empty = mask is not None or bias is not None or outruns_memory
        weights = masks.softmax(scores, visible, rows_may_be_empty=may_be_empty)
        is_training = as_flag(is_training, "is_training", owner)
        weights = noise.dropout(weights, self._dropout_rate, is_training)
        weights = tf.reshape(weights, [batch, self._key_heads, rows, slots])
        read = cast(tf.matmul(weights, cast(values, wide)), dtype)
        read = tf.reshape(read, [batch, self._heads, length, self._key_size])
        read = self._in_whole_heads(tf.transpose(self._in_whole_heads(read, 1), [0, 2, 1, 3]), 2)
        read = tf.reshape(read, [batch, length, self._widths[0]])
        self._input_size = last_size(x, owner)
        outputs = meshes.whole_examples(self._output(self._in_whole_heads(read, 2)))
        if cache is None:
            return keras_masks.put_on(outputs, real_queries)
        return caching.unless_overfull(cache, outputs, owner), cache

    def _project(self, x: tf.Tensor, source: tf.Tensor) -> list[tf.Tensor]:
        """Queries, keys and values, each as `[batch, heads, length, key size]`."""
        origins = [x, source, source]
        parts = [linear(y) for linear, y in zip(self._inputs, origins, strict=False)]
        if len(parts) == 1:
            parts = meshes.split(parts[0], self._widths, -1)
        return [self._by_head(part, y) for part, y in zip(parts, origins, strict=True)]

    def _by_head(self, projection: tf.Tensor, origin: tf.Tensor) -> tf.Tensor:
        """A projection of `origin`, as `[batch, heads, length, key size]`."""
        # tf2onnx wrongly merges two reshapes if the second takes its sizes from the first. Linear
        # ends in one, and tf2onnx makes another of a transpose that only moves a single head.
        heads = last_size(projection, self.scope_name) // self._key_size
        projection = self._in_whole_heads(projection, 2)
        if heads == 1:
            return tf.expand_dims(projection, 1)
        split = tf.reshape(projection, [*sizes_of(origin)[:2], heads, self._key_size])
        return self._in_whole_heads(tf.transpose(self._in_whole_heads(split, 2), [0, 2, 1, 3]), 1)

    def _in_whole_heads(self, x: tf.Tensor, axis: int) -> tf.Tensor:
        """On a mesh, splits `axis` as the queries' columns are, unless that would cut a head.

        DTensor needs to be told on both sides of a transpose, which cannot change the layout.
        """
        if (mesh := meshes.current()) is None:
            return x
        dimension = self._inputs[0]._spec()[1]
        fits = dimension is not None and self._key_heads % mesh.dim_size(dimension) == 0
        return meshes.split_features(x, dimension if fits else None, axis)

    def _check_takes_memory(self, cache: AttentionCache | None) -> None:
        if cache is not None or len(self._inputs) == 1:
            raise errors.NotSupportedError(
                f"{self.scope_name}: a memory excludes both a cache and fused=True, which serve "
                "attention over the input itself."
            )

    def _from_projected(
        self, memory: ProjectedMemory, x: tf.Tensor, mask: TensorLike
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The keys, the values, and the caller's mask together with the memory's own."""
        keys, values, is_real = memory
        wanted = [x.shape[0], self._key_heads, None, self._key_size]
        if not keys.shape.is_compatible_with(wanted):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: for x of shape {x.shape}, the memory's keys must have the "
                f"shape {wanted}, but have {keys.shape}. Project a memory of the same batch size."
            )
        if mask is not None:
            mask = masks.as_booleans(mask, self.scope_name)
            mask = self._for_scores(mask, "mask", x, keys.shape[2])
            values = _zero_where_hidden(values, mask)
        return keys, values, masks.both(mask, with_new_axes(is_real, 1, 2))

    def _reachable(
        self, count: Size, indices: tf.Tensor, cache: AttentionCache | None
    ) -> tf.Tensor | None:
        """Which of `count` keys the queries at `indices` may see without a mask. None means all."""
        near = None
        if self._window is not None:
            near = tf.abs(tf.range(count) - with_new_axes(indices, 1, 3)) < self._window
        if self._causal:
            return masks.both(near, tf.range(count) <= with_new_axes(indices, 1, 3))
        filled = None if cache is None else tf.range(count) < with_new_axes(cache.lengths, 1, 2, 3)
        return masks.both(near, filled)

    def _for_scores(self, value: tf.Tensor, what: str, x: tf.Tensor, keys: int | None) -> tf.Tensor:
        """A mask or a bias with the four axes of the scores, after the checks of its shape."""
        if not self._is_lenient:
            masks.check_unambiguous(value, what, x.shape[0], self.scope_name)
        sizes = tf.TensorShape([x.shape[0], self._heads, x.shape[1], keys]).as_list()
        return masks.with_four_axes(value, what, sizes, self.scope_name)

    def _as_bias(self, bias: TensorLike) -> tf.Tensor:
        bias = checks.as_tensor(bias)
        if not bias.dtype.is_floating:
            raise TypeError(
                f"{self.scope_name}: the bias must be floats, but is {bias.dtype.name}. To hide "
                "keys, pass booleans as the mask."
            )
        return bias

    def _mask_of_keys(
        self, mask: TensorLike, x: tf.Tensor, source: tf.Tensor, cache: AttentionCache | None
    ) -> tf.Tensor | None:
        """The caller's mask and the Keras mask of `source` as one, with four axes."""
        if mask is not None:
            mask = masks.as_booleans(mask, self.scope_name)
            keys = source.shape[1] if cache is None else cache.keys.shape[2]
            mask = self._for_scores(mask, "mask", x, keys)
        if cache is not None:
            if mask is None:
                reason = "a cache does not remember padding. Pass a mask for all its slots"
                keras_masks.refuse(self, x, reason)
            return mask
        if (is_real := keras_masks.heeded_by(self, source)) is None:
            return mask
        return masks.both(mask, with_new_axes(keras_masks.over(source, is_real)[:, :, 0], 1, 2))

    def _as_memory(self, memory: TensorLike, x: tf.Tensor) -> tf.Tensor:
        memory = self._as_sequences(memory, "memory")
        if not memory.shape[:1].is_compatible_with(x.shape[:1]):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: x of shape {x.shape} and the memory of shape {memory.shape} "
                "must have the same batch size."
            )
        return memory

    def _as_sequences(self, value: TensorLike, what: str) -> tf.Tensor:
        value = checks.as_floats(value, self)
        if value.shape.rank != 3:
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: {what} must be [batch, length, size], but has shape "
                f"{value.shape}."
            )
        return value

    def _as_positions(self, positions: TensorLike, x: tf.Tensor) -> tf.Tensor:
        positions = checks.as_tensor(positions)
        wanted = x.shape.as_list()[:2]
        if positions.shape.rank not in (1, 2) or not masks.broadcasts(positions, wanted):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name}: positions must be [queries] or [batch, queries], but have "
                f"shape {positions.shape} for x of shape {x.shape}."
            )
        return with_new_axes(positions, 0) if positions.shape.rank == 1 else positions


def _counting(length: Size) -> tf.Tensor:
    """One row of the numbers from 0 on."""
    return with_new_axes(tf.range(length), 0)


def _zero_where_hidden(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """The values of the keys that some query sees. A weight of zero would not hide a NaN."""
    is_seen = with_new_axes(tf.reduce_any(mask, [1, 2]), 1, 3)
    return tf.where(is_seen, values, tf.zeros([], values.dtype))
