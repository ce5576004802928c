"""T5 (Raffel et al., 2020), and its variants T5 1.1 and Flan-T5."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ... import errors, initializers
from ..._core import meshes, runtime_checks
from ..._core.hints import Argument, CustomGetter, DTypeLike, Flag, Size, TensorLike
from ...base import AbstractModule
from ...layers import checks
from ...layers.dropout import Dropout
from ...layers.multi_head import AttentionCache, MultiHeadAttention, ProjectedMemory, masks
from ...layers.multi_head.cache import next_slots
from ...layers.normalization import RMSNorm
from ...layers.normalization.statistics import cast, statistics_dtype
from ...layers.shapes import sizes_of, with_new_axes
from ...util import reuse_variables, scope_of
from . import heads, tokens
from .tokens import Activation, Cache, Text, TokenModel, dense

ENCODER_TASKS = ("token-classification", "embedding")  # These have no decoder.
_TASKS = (None, *heads.TASKS_WITH_LABELS, "embedding")


class T5(TokenModel):
    """An encoder of text, and a decoder that attends to it. Positions are relative.

    Without a task, `model(ids, decoder_ids, mask=None)` gives the decoder's logits. To train it,
    pass `decoder_start_token` and then the targets but for their last token as `decoder_ids`.

    With a task it is called as `model(ids, mask=None)`. `"embedding"` and `"token-classification"`
    use the encoder alone. For `"question-answering"` and `"classification"` the decoder reads the
    same text, one token later. Padding on either side does not change the results.

    Args:
        num_layers: That of the encoder.
        mlp_size: The width inside each block's MLP; by default `4 * hidden_size`.
        key_size: The size of a head; by default `hidden_size / num_heads`.
        num_decoder_layers: By default `num_layers`.
        gated: Whether the activation multiplies a second projection, as in T5 1.1.
        tie_embeddings: Whether the logits use the table of tokens, or a `head` of their own.
        scale_logits: Whether the logits are divided by `sqrt(hidden_size)`, as in the first T5.
        num_buckets: The number of ranges of distance, each of which has a bias for each head.
        max_distance: All distances from this one on are in the last bucket.
        eps: That of the norms.
        dropout_rate: For the inputs and outputs of the encoder and the decoder, for attention's
            weights, inside each MLP, and for what each attention and MLP adds.
        dtype: The type of the weights and the outputs. float16 is refused, since the activations of
            the published models overflow it.
        decoder_start_token: The first id that the decoder reads.
        end_token: `"classification"` reads the decoder's output at the last token with this id,
            which each row must have. With None, or for vectors, it reads at the last token.
        stop_tokens: The ids that end a text, at which `generate` stops.

    The other arguments are those of `BERT`.

    >>> model = snt.nets.T5(vocab_size=100, hidden_size=16, num_layers=2, num_heads=4)
    >>> model([[5, 8, 13, 0]], [[0, 21]], mask=[[1, 1, 1, 0]]).shape
    TensorShape([1, 2, 100])
    """

    def __init__(
        self,
        vocab_size: int,
        hidden_size: int,
        num_layers: int,
        num_heads: int,
        mlp_size: int | None = None,
        *,
        key_size: int | None = None,
        num_decoder_layers: int | None = None,
        activation: Activation = tf.nn.relu,
        gated: bool = False,
        tie_embeddings: bool = True,
        scale_logits: bool = False,
        num_buckets: int = 32,
        max_distance: int = 128,
        eps: float = 1e-6,
        dropout_rate: float = 0.1,
        dtype: DTypeLike = tf.float32,
        decoder_start_token: int = 0,
        end_token: int | None = None,
        stop_tokens: Sequence[int] = (),
        task: str | None = None,
        labels: heads.Labels = (),
        head_options: heads.Options = None,
        remat: bool = False,
        custom_getter: CustomGetter = None,
        name: str = "t5",
    ) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        heads.check_task(task, _TASKS, self.scope_name)
        if tf.as_dtype(dtype) == tf.float16:
            raise errors.NotSupportedError(
                f"{self.scope_name} cannot compute in float16, which T5's activations overflow. "
                "Pass dtype='bfloat16', which takes the same memory."
            )
        if not 4 <= num_buckets < 2 * max_distance:
            raise ValueError(
                f"{self.scope_name}: num_buckets must be at least 4, and below twice "
                f"max_distance={max_distance}, but is {num_buckets}."
            )
        self.task, self.labels = task, heads.label_names(task, labels, self.scope_name)
        self.vocab_size, self.remat, self._dtype = vocab_size, remat, dtype
        self.decoder_start_token, self.end_token = decoder_start_token, end_token
        self.stop_tokens, self.tie_embeddings = stop_tokens, tie_embeddings and task is None
        self._scale = hidden_size**-0.5 if scale_logits else 1.0
        depth = checks.as_count(num_layers, "num_layers", self)
        stack: dict[str, Argument] = {
            "size": hidden_size,
            "mlp_size": mlp_size or 4 * hidden_size,
            "num_heads": num_heads,
            "key_size": key_size or tokens.head_size(hidden_size, num_heads, self),
            "activation": activation,
            "gated": gated,
            "num_buckets": num_buckets,
            "max_distance": max_distance,
            "eps": eps,
            "rate": dropout_rate,
        }
        with scope_of(self):
            self._tokens = tokens.table(vocab_size, hidden_size, dtype, "tokens")
            self._encoder = Stack(depth, is_decoder=False, name="encoder", **stack)
            if task not in ENCODER_TASKS:
                if num_decoder_layers is not None:
                    depth = checks.as_count(num_decoder_layers, "num_decoder_layers", self)
                self._decoder = Stack(depth, is_decoder=True, name="decoder", **stack)
            if task is not None:
                by_row = {"pooling": "last", "activation": tf.tanh, "drops_inputs": True}
                defaults = {"classification": by_row}
                self._head = heads.for_task(task, self.labels, defaults, head_options)
            elif not tie_embeddings:
                self._output = dense(vocab_size, "head", use_bias=False)

    def _build(
        self,
        ids: TensorLike,
        decoder_ids: TensorLike = None,
        mask: TensorLike = None,
        *,
        is_training: Flag = False,
        decoder_mask: TensorLike = None,
        positions: TensorLike = None,
        segments: TensorLike = None,
        decoder_segments: TensorLike = None,
        remat: bool | None = None,
    ) -> tf.Tensor:
        """Gives the `[batch, decoder length, vocab_size]` logits, or the results of the task.

        Args:
            ids: `[batch, length]`, the encoder's tokens, or their vectors from `embed`.
            decoder_ids: Those of the decoder. A model with a task takes the mask in this place.
            mask: `[batch, length]`, with 1 or True for a token and 0 or False for padding.
            is_training: Whether dropout applies.
            decoder_mask: That of `decoder_ids`. Padding on the right needs none.
            positions: Those of `ids`. Only their differences count, so padding needs none.
            segments: `[batch, length]`, for packed texts: the number of each token's text.
            decoder_segments: Those of `decoder_ids`. Each sees the encoder's text of that number.
            remat: Whether to recompute each block's activations; by default as the model says.
        """
        if self.task is not None:
            if decoder_ids is not None and mask is None:
                mask, decoder_ids = decoder_ids, None
            if any(x is not None for x in (decoder_ids, decoder_mask, decoder_segments)):
                raise ValueError(
                    f"{self.scope_name} has the task {self.task!r}, so it takes no inputs for the "
                    "decoder. Call it as model(ids, mask)."
                )
        elif decoder_ids is None:
            raise ValueError(
                f"{self.scope_name} needs decoder_ids: call it as model(ids, decoder_ids, mask). "
                "To have it write a text, use snt.nets.generate(model, ids, n)."
            )
        elif (segments is None) != (decoder_segments is None):
            raise ValueError(
                f"{self.scope_name}: packed texts need both segments and decoder_segments, which "
                "say what input each target belongs to."
            )
        options = {"is_training": is_training, "remat": self.remat if remat is None else remat}
        text = self._read(ids, mask, None, positions, segments)
        x = self._encoder(text.x, text.mask, text.positions, **options)
        if self.task is None:
            target = self._read(decoder_ids, decoder_mask, None, None, decoder_segments)
            visible = None if text.is_real is None else with_new_axes(text.is_real, 1, 2)
            if segments is not None:
                ours, theirs = (tf.cast(each, tf.int32) for each in (decoder_segments, segments))
                visible = masks.both(visible, tokens.in_same_text(ours, theirs))
            x = self._decoder(target.x, target.mask, target.positions, x, visible, **options)
            return self._logits(x)
        if self.task not in ENCODER_TASKS:
            shifted = self._shifted(text)
            x = self._decoder(shifted, text.mask, text.positions, x, text.mask, **options)
        if self.task == "classification" and text.ids is not None and self.end_token is not None:
            return self._head(*self._with_ends(x, text), is_training)
        return self._head(x, text.is_real, is_training)

    @reuse_variables
    def encode(self, ids: TensorLike, mask: TensorLike = None) -> tuple[ProjectedMemory, ...]:
        """Runs the encoder without dropout, and returns the keys and values that `decode` reads."""
        self._check_writes_text()
        text = self._read(ids, mask)
        x = self._encoder(text.x, text.mask)
        blocks = self._decoder.blocks
        return tuple(each.cross.attention.project_memory(x, text.is_real) for each in blocks)

    @reuse_variables
    def decode(
        self, ids: TensorLike, memory: Sequence[ProjectedMemory], cache: Cache | None = None
    ) -> tf.Tensor | tuple[tf.Tensor, Cache]:
        """Runs the decoder without dropout on what `encode` gave, and returns the logits.

        With a cache of what came before `ids`, it returns the logits and the extended cache.

        >>> model = snt.nets.T5(vocab_size=100, hidden_size=16, num_layers=2, num_heads=4)
        >>> memory, cache = model.encode([[5, 8, 13]]), model.initial_cache(1, 10)
        >>> logits, cache = model.decode([[model.decoder_start_token]], memory, cache)
        >>> np.allclose(logits, model([[5, 8, 13]], [[0]]), atol=1e-5)
        True
        """
        self._check_writes_text()
        x = self._read(ids, None, cache).x
        if cache is None:
            return self._logits(self._decoder(x, memory=memory))
        x, cache = self._decoder(x, memory=memory, cache=cache)
        return self._logits(x), cache

    def initial_cache(self, batch_size: Size, length: Size) -> Cache:
        """An empty cache for `decode`, with room for `length` tokens."""
        self._check_writes_text()
        layers = (each.own.attention for each in self._decoder.blocks)
        return tuple(each.initial_cache(batch_size, length, self._dtype) for each in layers)

    def _check_writes_text(self) -> None:
        if self.task is not None:
            raise errors.NotSupportedError(
                f"{self.scope_name} has the task {self.task!r}, so it gives no logits of tokens. "
                "Call it as model(ids, mask), or make the model without a task."
            )

    def _logits(self, x: tf.Tensor) -> tf.Tensor:
        # In bfloat16 the factor itself would be rounded, which shifts all logits the same way.
        x = cast(cast(x, statistics_dtype(x, self.scope_name)) * self._scale, x.dtype)
        if self.tie_embeddings:
            return tokens.logits(x, self._tokens.embeddings)
        return meshes.whole_examples(self._output(x))

    def _shifted(self, text: Text) -> tf.Tensor:
        """For each token, the vector of the one before it in its own text, or that of the start."""
        batch, length, _ = sizes_of(text.x)
        columns = tf.range(length)
        is_before = columns < with_new_axes(columns, 0, 2)
        if text.mask is not None:
            is_before &= text.mask[:, 0]
        before = tf.reduce_max(tf.where(is_before, columns + 1, 0), -1)
        start = self.embed(tf.fill([batch, 1], self.decoder_start_token))
        choices = tf.concat([start, text.x], 1)
        return tf.gather(choices, tf.broadcast_to(before, [batch, length]), batch_dims=1)

    def _with_ends(self, x: tf.Tensor, text: Text) -> tuple[tf.Tensor, tf.Tensor]:
        """`x`, after a check that each row has an end token, and a mask of those tokens."""
        is_end = masks.both(tf.equal(tf.cast(text.ids, tf.int64), self.end_token), text.is_real)
        problem = (
            f"{self.scope_name} classifies a text by its end token, {self.end_token}, which a row "
            "lacks. Let the tokenizer add its special tokens, also to a text that it shortens."
        )
        return runtime_checks.checked(x, tf.reduce_any(is_end, 1), problem), is_end


class Stack(AbstractModule):
    """The encoder or the decoder: blocks that share one bias for each head and distance."""

    def __init__(
        self,
        depth: int,
        is_decoder: bool,
        num_buckets: int,
        max_distance: int,
        eps: float,
        rate: float,
        name: str,
        **block: Argument,
    ) -> None:
        super().__init__(name=name)
        self.is_decoder, self.num_heads = is_decoder, block["num_heads"]
        self.num_buckets, self.max_distance = num_buckets, max_distance
        with scope_of(self):
            self.blocks = [
                Block(is_decoder, eps, rate, f"block_{i}", **block) for i in range(depth)
            ]
            self.norm, self.dropout = RMSNorm(eps=eps, name="norm"), Dropout(rate)

    def _build(
        self,
        x: tf.Tensor,
        mask: tf.Tensor | None = None,
        positions: tf.Tensor | None = None,
        memory: tf.Tensor | Sequence[ProjectedMemory] | None = None,
        memory_mask: tf.Tensor | None = None,
        cache: Cache | None = None,
        is_training: Flag = False,
        remat: bool = False,
    ) -> tf.Tensor | tuple[tf.Tensor, Cache]:
        """`memory` is the encoder's outputs, or for each block its projection of them."""
        bias, depth = self._bias(x, positions, cache), len(self.blocks)
        blocks = tokens.recomputed(self.blocks, remat, False)
        memories = memory if isinstance(memory, Sequence) else [memory] * depth
        x, extended = self.dropout(x, is_training), []
        for block, source, past in zip(blocks, memories, cache or [None] * depth, strict=True):
            x, past = block(x, mask, bias, source, memory_mask, past, is_training)
            extended.append(past)
        x = self.dropout(self.norm(x), is_training)
        return x if cache is None else (x, tuple(extended))

    def _bias(self, x: tf.Tensor, positions: tf.Tensor | None, cache: Cache | None) -> tf.Tensor:
        """`[batch or 1, heads, queries, keys]`. Like the scores, it is at least float32."""
        shape, dtype = [self.num_buckets, self.num_heads], statistics_dtype(x, self.scope_name)
        table = self.add_variable(
            "position_bias", shape, dtype=dtype, initializer=initializers.zeros, role="bias"
        )
        length, most = sizes_of(x)[1], self.max_distance
        queries = keys = with_new_axes(tf.range(length), 0) if positions is None else positions
        if cache is not None:
            queries = next_slots(cache[0], length)
            keys = with_new_axes(tf.range(sizes_of(cache[0].keys)[2]), 0)
        offsets = tf.expand_dims(keys, 1) - tf.expand_dims(queries, 2)
        offsets = tf.clip_by_value(offsets, -most, most)
        by_offset = meshes.constant(buckets(self.num_buckets, most, self.is_decoder))
        chosen, table = tf.gather(by_offset, offsets + most), meshes.replicated(table)
        return tf.transpose(tf.gather(tf.transpose(table), chosen, axis=1), [1, 0, 2, 3])


def buckets(count: int, max_distance: int, is_causal: bool) -> np.ndarray:
    """The bucket for each offset of a key from its query, from `-max_distance` to `max_distance`.

    Half of the buckets hold one distance each, and the others grow geometrically. Unless attention
    is causal, the keys before the query and those after it each get half of all buckets.
    """
    offsets = np.arange(-max_distance, max_distance + 1)
    count = count if is_causal else count // 2
    distances, exact = np.maximum(-offsets, 0) if is_causal else np.abs(offsets), count // 2
    # Each step is rounded to float32 as in transformers, which decides a distance on a border.
    ratios = np.maximum(distances, exact).astype(np.float32) / np.float32(exact)
    logs = np.log(ratios, dtype=np.float64).astype(np.float32)
    steps = logs / np.float32(math.log(max_distance / exact)) * np.float32(count - exact)
    found = np.minimum(np.minimum(distances, exact) + steps.astype(np.int64), count - 1)
    return (found if is_causal else found + count * (offsets > 0)).astype(np.int32)


class Block(AbstractModule):
    """Attention over `x`, in the decoder also over the encoder's outputs, and then an MLP."""

    def __init__(
        self,
        is_decoder: bool,
        eps: float,
        rate: float,
        name: str,
        size: int,
        mlp_size: int,
        activation: Activation,
        gated: bool,
        **attention: int,
    ) -> None:
        super().__init__(name=name)
        with scope_of(self):
            self.own = Attention(size, eps, rate, is_decoder, "self", **attention)
            if is_decoder:
                self.cross = Attention(size, eps, rate, False, "cross", **attention)
            self.mlp_norm = RMSNorm(eps=eps, name="mlp_norm")
            self.gate = dense(mlp_size, "mlp_gate", use_bias=False) if gated else None
            # Published files name this layer differently in a gated MLP.
            self.up = dense(mlp_size, "mlp_up_gated" if gated else "mlp_up", use_bias=False)
            self.down = dense(size, "mlp_down", use_bias=False)
            self.activation, self.dropout = activation, Dropout(rate)

    def _build(
        self,
        x: tf.Tensor,
        mask: tf.Tensor | None,
        bias: tf.Tensor,
        memory: tf.Tensor | ProjectedMemory | None,
        memory_mask: tf.Tensor | None,
        cache: AttentionCache | None,
        is_training: Flag,
    ) -> tuple[tf.Tensor, AttentionCache | None]:
        x, cache = self.own(x, mask, None, bias, cache, is_training)
        if memory is not None:
            x, _ = self.cross(x, memory_mask, memory, None, None, is_training)
        normal = self.mlp_norm(x)
        if self.gate is None:
            hidden = self.activation(self.up(normal))
        else:
            hidden = self.activation(self.gate(normal)) * self.up(normal)
        added = meshes.whole_examples(self.down(self.dropout(hidden, is_training)))
        return x + self.dropout(added, is_training), cache


class Attention(AbstractModule):
    """Attention that reads a normalised `x` and adds to it."""

    def __init__(
        self,
        size: int,
        eps: float,
        rate: float,
        causal: bool,
        name: str,
        num_heads: int,
        key_size: int,
    ) -> None:
        super().__init__(name=name)
        # T5 does not scale its scores. With weights this small they still start near 1.
        stddev = size**-0.5 * checks.as_count(key_size, "key_size", self) ** -0.25
        with scope_of(self):
            self.norm, self.dropout = RMSNorm(eps=eps, name="norm"), Dropout(rate)
            self.attention = MultiHeadAttention(
                num_heads,
                key_size,
                causal=causal,
                dropout_rate=rate,
                use_bias=False,
                scale=1.0,
                initializers={"w": tf.compat.v1.random_normal_initializer(stddev=stddev)},
                name="attention",
            )

    def _build(
        self,
        x: tf.Tensor,
        mask: tf.Tensor | None,
        memory: tf.Tensor | ProjectedMemory | None,
        bias: tf.Tensor | None,
        cache: AttentionCache | None,
        is_training: Flag,
    ) -> tuple[tf.Tensor, AttentionCache | None]:
        normal = self.norm(x)
        read = self.attention(normal, mask, memory, cache=cache, is_training=is_training, bias=bias)
        if cache is not None:
            read, cache = read
        return x + self.dropout(read, is_training), cache
