"""What the models of token sequences share: their base class, tables and checks of their inputs."""

import numbers
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import tensorflow as tf

from ... import errors
from ..._core import dtensors, meshes, runtime_checks
from ..._core.hints import DTypeLike, Size, TensorLike, Weight
from ...base import AbstractModule
from ...initializers import PartitionInfo
from ...layers import checks, keras_masks
from ...layers.embed import Embed
from ...layers.linear import Linear
from ...layers.multi_head import AttentionCache, masks
from ...layers.shapes import sizes_of, with_columns, with_new_axes
from ...transforms.remat import remat
from .architecture import Architecture

Activation: TypeAlias = Callable[[tf.Tensor], tf.Tensor]
Cache: TypeAlias = tuple[AttentionCache, ...]  # One for each block.
_Block = TypeVar("_Block", bound=AbstractModule)


class Text(NamedTuple):
    """A model's inputs, after their checks.

    Attributes:
        x: `[batch, length, size]`, the vector of each token. It carries the run-time checks.
        ids: `[batch, length]`, or None if the model was given vectors.
        is_real: `[batch, length]`, False for padding, or None if there is no mask. With a cache it
            has a column for each slot.
        mask: Which keys each query may see, as attention takes it.
        positions: `[batch or 1, length]`, or None if neither positions nor segments were given.
        is_packed: Whether segments were given.
    """

    x: tf.Tensor
    ids: tf.Tensor | None
    is_real: tf.Tensor | None
    mask: tf.Tensor | None
    positions: tf.Tensor | None
    is_packed: bool = False


class TokenModel(Architecture):
    """A model that starts by looking its tokens up in the table `_tokens`."""

    # Pickles of earlier releases lack these attributes.
    task: str | None = None
    labels: Sequence[str] = ()
    padding_token: int | None = None
    remat = False

    _tokens: Embed

    def embed(self, ids: TensorLike) -> tf.Tensor:
        """The vectors of the tokens, which you can change and then pass in place of the ids."""
        ids = checks.as_tensor(ids)
        x = look_up(self._tokens, ids, self._id_without_gradient)
        return keras_masks.put_on(x, keras_masks.heeded_by(self, ids))

    @property
    def _id_without_gradient(self) -> int | None:
        return None if self.padding_token is None else self.padding_token % self._tokens.vocab_size

    def _read(
        self,
        inputs: TensorLike,
        mask: TensorLike,
        cache: Cache | None = None,
        positions: TensorLike = None,
        segments: TensorLike = None,
    ) -> Text:
        """Checks the arguments of a call, and looks up the tokens."""
        inputs = checks.as_tensor(inputs)
        if inputs.dtype.is_floating and inputs.shape.rank == 3:
            ids, x = None, self._as_vectors(inputs)
        else:
            ids = as_ids(inputs, self)
            x = look_up(self._tokens, ids, self._id_without_gradient)
        x, is_real = _with_mask(x, inputs, mask, cache, self)
        if ids is None and is_real is not None and cache is None:
            x = checks.finite_where_hidden(x, is_real)
        visible = None if is_real is None else with_new_axes(is_real, 1, 2)
        if segments is not None:
            self._check_may_pack(cache)
            x, segments = _one_for_each(x, segments, "segments", self)
            visible = masks.both(visible, in_same_text(segments, segments))
        if positions is not None:
            positions = checks.as_tensor(positions)
            positions = with_new_axes(positions, 0) if positions.shape.rank == 1 else positions
            x, positions = for_each_token(x, positions, "positions", self)
        elif segments is not None:
            positions = _number_of_earlier_keys(visible)
        if positions is not None:
            x, positions = self._in_range(x, _zero_for_padding(positions, is_real, cache))
        return Text(x, ids, is_real, visible, positions, segments is not None)

    def _in_range(self, x: tf.Tensor, positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`x`, after a check of the positions, and positions that cause no second error."""
        limit = getattr(self, "max_positions", None) or tf.int32.max
        is_valid = (positions >= 0) & (positions < limit)
        problem = (
            f"{self.scope_name}: the positions of real tokens must lie in [0, {limit}). Mask the "
            "padding, and shorten a text that is too long. Their range:"
        )
        extremes = tf.reduce_min(positions), "to", tf.reduce_max(positions)
        x = runtime_checks.checked(x, tf.reduce_all(is_valid, 1), problem, *extremes)
        return x, tf.where(is_valid, positions, 0)

    def _as_vectors(self, given: tf.Tensor) -> tf.Tensor:
        # The look-up of no ids makes the table, if this is the first call.
        like = self._tokens(tf.zeros([0], tf.int32))
        shape = [None, None, self._tokens.embed_dim]
        if not given.shape.is_compatible_with(shape):
            raise errors.IncompatibleShapeError(
                f"{self.scope_name} takes vectors of shape [batch, length, "
                f"{self._tokens.embed_dim}] in place of ids, but got {given.shape}."
            )
        return meshes.ensure_shape(tf.cast(given, like.dtype), shape)

    def _check_may_pack(self, cache: Cache | None) -> None:
        if cache is not None:
            raise errors.NotSupportedError(
                f"{self.scope_name} got segments and a cache, which does not remember them. Give "
                "each text a row of its own."
            )
        if self.task in ("classification", "embedding"):
            raise errors.NotSupportedError(
                f"{self.scope_name} got segments, but its task {self.task!r} gives one result for "
                "each row. Give each text a row of its own."
            )


def recomputed(blocks: Sequence[_Block], wanted: bool | None, by_default: bool) -> list[_Block]:
    """The blocks, under `remat` if the call asks for that, or else if the model does."""
    return [remat(x) if (by_default if wanted is None else wanted) else x for x in blocks]


def small_normal(
    shape: Sequence[int], dtype: DTypeLike = tf.float32, partition_info: PartitionInfo | None = None
) -> tf.Tensor:
    """Normal values with standard deviation 0.02."""
    return tf.random.normal(shape, stddev=0.02, dtype=dtype)


def table(rows: int, size: int, dtype: DTypeLike, name: str) -> Embed:
    """An embedding that starts small, so that logits which are tied to it start near zero."""
    # If the variable scope partitions it, row `i` must still be id `i`, as in a published table.
    strategy = "div" if tf.compat.v1.get_variable_scope().partitioner else None
    start = {"embeddings": small_normal}
    return Embed(
        rows, size, initializers=start, dtype=dtype, name=name, partition_strategy=strategy
    )


def look_up(rows: Embed, ids: tf.Tensor, fixed_id: int | None) -> tf.Tensor:
    """The vectors of the ids. The row of `fixed_id` gets no gradient from this."""
    x = rows(ids)
    # NumPy is far quicker than the ops below, which an eager step of decoding seldom needs.
    if fixed_id is None or (tf.executing_eagerly() and fixed_id not in dtensors.whole(ids).numpy()):
        return x
    return tf.where(tf.expand_dims(tf.equal(ids, fixed_id), -1), tf.stop_gradient(x), x)


def logits(x: tf.Tensor, w: Weight, is_table: bool = True) -> tf.Tensor:
    """`x` times a table of tokens or a kernel. On a mesh, each device has the whole vocabulary."""
    return meshes.whole_examples(tf.matmul(meshes.whole_examples(x), w, transpose_b=is_table))


def as_padding_token(token: int | None, vocab_size: int, model: AbstractModule) -> int | None:
    """`token`, after a check that the table has such a row."""
    if token is None:
        return None
    if not isinstance(token, numbers.Integral) or not -vocab_size <= token < vocab_size:
        raise ValueError(
            f"{model.scope_name}: padding_token must be one of the {vocab_size} ids, or None, but "
            f"got {token!r}."
        )
    return int(token)


def dense(size: int, name: str, use_bias: bool = True) -> Linear:
    """A `Linear` for each position of a sequence."""
    return Linear(size, use_bias, name=name)


def head_size(hidden_size: int, num_heads: int, model: AbstractModule) -> int:
    """The share of `hidden_size` that each head gets."""
    if hidden_size % checks.as_count(num_heads, "num_heads", model):
        raise ValueError(
            f"{model.scope_name}: num_heads={num_heads} must divide hidden_size={hidden_size}."
        )
    return hidden_size // num_heads


def as_ids(ids: TensorLike, model: AbstractModule) -> tf.Tensor:
    """`ids` as a `[batch, length]` tensor."""
    ids = checks.as_tensor(ids)
    if ids.shape.rank != 2:
        raise errors.IncompatibleShapeError(
            f"{model.scope_name} takes ids of shape [batch, length], but got {ids.shape}. For one "
            "sequence, pass [ids]."
        )
    return ids


def for_each_token(
    x: tf.Tensor, given: TensorLike, what: str, model: AbstractModule
) -> tuple[tf.Tensor, tf.Tensor]:
    """`x`, after a check that `given` has an integer for each token, and `given` as int32."""
    x, given = _one_for_each(x, given, what, model)
    # What is out of range stays so. `tf.saturate_cast` does this with an op that LiteRT lacks.
    if given.dtype.max > tf.int32.max:
        given = tf.minimum(given, tf.int32.max)
    if given.dtype.min < tf.int32.min:
        given = tf.maximum(given, tf.int32.min)
    return x, tf.cast(given, tf.int32)


def _one_for_each(
    x: tf.Tensor, given: TensorLike, what: str, model: AbstractModule
) -> tuple[tf.Tensor, tf.Tensor]:
    given = checks.as_tensor(given)
    if not given.dtype.is_integer:
        raise TypeError(f"{model.scope_name}: {what} must be integers, but are {given.dtype.name}.")
    rows = 1 if given.shape[:1] == [1] else x.shape[0]  # One row serves the whole batch.
    if given.shape.rank != 2 or not given.shape.is_compatible_with([rows, x.shape[1]]):
        raise errors.IncompatibleShapeError(
            f"{model.scope_name}: {what} must have the shape of the ids, {x.shape[:2]}, but has "
            f"{given.shape}."
        )
    (rows, width), (batch, length, _) = sizes_of(given), sizes_of(x)
    if tf.is_tensor(rows) or tf.is_tensor(batch):
        problem = f"{model.scope_name}: {what} needs one row, or a row for each row of the ids."
        x = runtime_checks.checked(x, tf.equal(rows, batch) | tf.equal(rows, 1), problem)
    problem = f"{model.scope_name}: {what} needs a column for each token."
    return runtime_checks.of_size(x, width, length, problem), given


def _zero_for_padding(
    positions: tf.Tensor, is_real: tf.Tensor | None, cache: Cache | None
) -> tf.Tensor:
    """The usual `cumsum(mask) - 1` gives -1 for padding on the left, which no table has."""
    if is_real is None:
        return positions
    if cache is not None:
        slots = cache[0].lengths[:, None] + tf.range(sizes_of(positions)[1])
        is_real = tf.broadcast_to(is_real, [sizes_of(slots)[0], sizes_of(is_real)[1]])
        is_real = tf.gather(is_real, tf.minimum(slots, sizes_of(is_real)[1] - 1), batch_dims=1)
    return tf.where(is_real, positions, 0)


def in_same_text(queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """`[batch, 1, queries, keys]`, a mask for attention from the segments of both."""
    return tf.equal(with_new_axes(queries, 1, 3), with_new_axes(keys, 1, 2))


def _number_of_earlier_keys(visible: tf.Tensor) -> tf.Tensor:
    """For each token of a packed row, its position in its own text."""
    columns = tf.range(sizes_of(visible)[-1])
    return tf.reduce_sum(tf.cast(visible[:, 0] & (columns < columns[:, None]), tf.int32), -1)


def _with_mask(
    x: tf.Tensor, inputs: tf.Tensor, mask: TensorLike, cache: Cache | None, model: AbstractModule
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """`x`, after the checks of `mask`, and that mask together with the inputs' Keras mask."""
    is_real = keras_masks.heeded_by(model, inputs) if cache is None else None
    if is_real is not None and is_real.shape.rank == 1:
        is_real = tf.broadcast_to(is_real[:, None], sizes_of(x)[:2])
    if mask is None:
        if cache is not None:
            keras_masks.refuse(model, inputs, "a cache does not remember padding. Pass a mask")
        return x, is_real
    x, given = _with_booleans(x, checks.as_tensor(mask), model)
    if cache is not None:
        return _over_slots(x, given, cache[0], model)
    problem = f"{model.scope_name}: the mask needs a column for each token."
    x = runtime_checks.of_size(x, sizes_of(given)[1], sizes_of(x)[1], problem)
    return x, masks.both(is_real, given)


def _over_slots(
    x: tf.Tensor, mask: tf.Tensor, cache: AttentionCache, model: AbstractModule
) -> tuple[tf.Tensor, tf.Tensor]:
    """`x`, after a check of the mask's width, and the mask with a column for each slot."""
    width, slots = sizes_of(mask)[1], sizes_of(cache.keys)[2]
    if isinstance(width, int) and isinstance(slots, int) and width == slots:
        return x, mask
    problem = (
        f"{model.scope_name}: the mask needs a column for each token so far, the cached and the "
        "new ones, or for each slot of the cache. Its columns:"
    )
    fits = tf.equal(width, slots) | tf.equal(width, cache.lengths + sizes_of(x)[1])
    x = runtime_checks.checked(x, fits, problem, width)
    return x, with_columns(mask, slots)


def _with_booleans(
    x: tf.Tensor, mask: tf.Tensor, model: AbstractModule
) -> tuple[tf.Tensor, tf.Tensor]:
    """`x`, after a check that the mask has only ones and zeros, and the mask as booleans."""
    takes = f"{model.scope_name} takes a mask of shape [batch, length], with 1 for a token and 0 "
    takes += "for padding"
    if mask.shape.rank != 2:
        raise errors.IncompatibleShapeError(f"{takes}, but got shape {mask.shape}.")
    if mask.dtype.base_dtype == tf.bool:
        return x, mask
    is_one = tf.equal(mask, 1)
    is_valid = tf.reduce_all(is_one | tf.equal(mask, 0))
    if mask.dtype.is_floating:  # An additive mask is all zeros for a batch without padding.
        is_valid &= tf.reduce_any(is_one) | tf.equal(tf.size(mask), 0)
    problem = (
        f"{takes}, but got other numbers, or floats that are all 0. For a mask that is meant to be "
        "added to the scores, pass mask == 0. If 0 marks the padding, pass mask != 0."
    )
    # Where the check gives NaN and no error, the wrong mask must not hide that NaN.
    return runtime_checks.checked(x, is_valid, problem), is_one | ~is_valid


def check_length(length: Size, max_positions: int, model: AbstractModule) -> None:
    """Refuses a sequence that is known to be longer than the table of positions."""
    if isinstance(length, int) and length > max_positions:
        raise ValueError(
            f"{model.scope_name} has learned {max_positions} positions, too few for a sequence of "
            f"{length} tokens. Shorten it."
        )


def columns(x: tf.Tensor, max_positions: int, model: AbstractModule) -> tf.Tensor:
    """The numbers of the columns of `x`, which are its positions by default."""
    length = sizes_of(x)[1]
    check_length(length, max_positions, model)
    # Too long a sequence gets a wrong shape here, which is an error under XLA too.
    return tf.reshape(tf.range(tf.minimum(length, max_positions)), [length])
