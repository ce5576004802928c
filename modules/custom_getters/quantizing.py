"""Weights that are stored as small integers, with a scale for each block of them."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence

import tensorflow as tf

from .. import errors
from .._core import context, lookup, roles
from .._core.hints import Argument, Getter, ShapeLike, Weight
from .._core.request import Answer, Request, stored_variable
from .._core.rules import ADAPTING
from .._getters.lazy import LazyWeight
from .._getters.weight_getter import WeightGetter
from ..transforms import virtual_variables
from .matrices import MatrixView

_LARGEST_BLOCK = {8: 64, 4: 32}
_ENCODED_AT_ONCE = 1 << 20  # Numbers. Encoding makes several temporary copies of them.


def quantize(bits: int = 8) -> Getter:
    """Makes a getter that stores each matrix or kernel as integers, which saves memory, not time.

    A weight `w` becomes integers under the same name, and `w_scale`: a float32 for each block of up
    to 64 numbers, or 32 with 4 bits. It is frozen, and turned back into floats for each use. All
    other getters see those floats, wherever this one stands in a chain.

    Args:
        bits: 8 or 4.

    >>> linear = snt.Linear(64, use_bias=False, custom_getter=snt.custom_getters.quantize(4))
    >>> _ = linear(tf.ones([1, 64]))
    >>> sum(v.numpy().nbytes for v in linear.variables) / (64 * 64 * 4)
    0.15625
    """
    if isinstance(bits, bool) or bits not in _LARGEST_BLOCK:
        raise ValueError(f"quantize: bits must be 8 or 4, but got {bits!r}.")
    return _Quantize(int(bits))


class Encoding:
    """How one weight is stored. A block lies within one output unit, or one row of an embedding.

    The integers have the shape `[blocks, size, columns]`, or `[rows, blocks, size]` for an
    embedding. With 4 bits a byte holds a number from each half of a block, plus 8.
    """

    def __init__(
        self, bits: int, shape: Sequence[int], column_axes: Sequence[int], by_row: bool
    ) -> None:
        self.bits, self.shape, self.by_row = bits, tuple(shape), by_row
        self._view = view = MatrixView(shape, column_axes)
        self._length = view.columns if by_row else view.rows
        self._blocks = math.ceil(self._length / _LARGEST_BLOCK[bits])
        self._size = 2 * math.ceil(self._length / self._blocks / 2)
        self._axis = 2 if by_row else 1
        self.integer_type = tf.int8 if bits == 8 else tf.uint8
        self.integer_shape = self._blocked(self._size * bits // 8)
        self.scale_shape = self._blocked(1)

    def _blocked(self, size: int) -> tuple[int, int, int]:
        if self.by_row:
            return self._view.rows, self._blocks, size
        return self._blocks, size, self._view.columns

    def encode(self, weight: Weight) -> tuple[tf.Tensor, tf.Tensor]:
        """The integers and the scales. Each block's largest magnitude gets the largest integer."""
        matrix = self._view.to_matrix(tf.cast(tf.convert_to_tensor(weight), tf.float32))
        padding = [[0, 0], [0, 0]]
        padding[self._axis - 1][1] = self._blocks * self._size - self._length
        blocks = tf.reshape(tf.pad(matrix, padding), self._blocked(self._size))
        step = max(1, _ENCODED_AT_ONCE // math.prod(self._blocked(self._size)[1:]))
        starts = range(0, self.scale_shape[0], step)
        if len(starts) == 1 or not tf.executing_eagerly():  # A graph would run all pieces at once.
            return self._encode_blocks(blocks)
        pieces = [self._encode_blocks(blocks[i : i + step]) for i in starts]
        integers, scales = zip(*pieces, strict=True)
        return tf.concat(integers, 0), tf.concat(scales, 0)

    def _encode_blocks(self, blocks: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        largest = 2 ** (self.bits - 1) - 1
        scales = tf.reduce_max(tf.abs(blocks), self._axis, keepdims=True) / largest
        levels = tf.round(tf.math.divide_no_nan(blocks, scales))
        levels = tf.clip_by_value(levels, -largest, largest)
        if self.bits == 4:
            low, high = tf.split(levels + 8, 2, self._axis)
            levels = low + 16 * high
        return tf.cast(levels, self.integer_type), scales

    def decode(self, integers: Weight, scales: Weight) -> tf.Tensor:
        """The weight in float32."""
        return self._view.to_kernel(self.decode_rows(integers, scales))

    def decode_rows(self, integers: Weight, scales: Weight) -> tf.Tensor:
        """Its matrix. Of an embedding, the integers and scales of some rows give those rows."""
        if self.bits == 4:
            halves = tf.bitwise.bitwise_and(integers, 15), tf.bitwise.right_shift(integers, 4)
            levels = tf.cast(tf.concat(halves, self._axis), tf.float32) - 8
        else:
            levels = tf.cast(integers, tf.float32)
        padded = self._blocks * self._size
        if self.by_row:
            return tf.reshape(levels * scales, [-1, padded])[:, : self._length]
        return tf.reshape(levels * scales, [padded, -1])[: self._length]


class _QuantizedWeight(LazyWeight):
    """Integers and scales. A look-up decodes only the rows that it needs."""

    def __init__(
        self, encoding: Encoding, integers: Weight, scales: Weight, dtype: tf.DType
    ) -> None:
        super().__init__(encoding.shape, dtype)
        self._encoding, self._integers, self._scales = encoding, integers, scales

    def parts(self) -> list[Weight]:
        return [self._integers, self._scales]

    def dense(self) -> tf.Tensor:
        return tf.cast(self._encoding.decode(self._integers, self._scales), self.dtype)

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        if not self._encoding.by_row:
            return super().rows(ids)
        flat, width = tf.reshape(ids, [-1]), self.shape[1]
        rows = self._encoding.decode_rows(*(tf.gather(each, flat) for each in self.parts()))
        rows = tf.reshape(tf.cast(rows, self.dtype), tf.concat([tf.shape(ids), [width]], 0))
        rows.set_shape(ids.shape.concatenate([width]))
        return rows

    def cast(self, dtype: tf.DType) -> Weight:
        return _QuantizedWeight(self._encoding, self._integers, self._scales, dtype)

    def for_many_uses(self) -> Weight:
        return self if self._encoding.by_row else self.dense()


@dataclasses.dataclass(frozen=True, repr=False)
class _Quantize(WeightGetter, kind="quantize"):
    bits: int
    freezes = True

    def is_deterministic(self) -> bool:
        return True

    def _answer(self, request: Request) -> Weight:
        if not request.may_be_matrix:
            return request.pass_on()
        if self.kind in request.effects:
            raise ValueError(f"{request.name!r} is quantised by two getters. Route one past it.")
        if context.current().scope is None:
            raise errors.NotSupportedError(
                f"quantize needs a module or template to keep the integers of {request.name!r}."
            )
        decoder: Answer = self._decode
        if context.is_switched_on(ADAPTING) and stored_variable(request.name) is not None:
            decoder = functools.partial(self._decode_from, request.options.get("initializer"))
        return request._replace(decoder=decoder).read(self.kind)

    def _decode_from(self, start: Argument, request: Request) -> Weight:
        """Starts from the weight that `adapt` gives, whichever initializer an older getter sets."""
        return self._decode(request._replace(options={**request.options, "initializer": start}))

    def _decode(self, request: Request) -> Weight:
        """Stands between all getters and the store."""
        name, shape, dtype = request.name, request.shape, request.dtype
        if not dtype.is_floating or shape.num_elements() == 0:
            return request.pass_on()
        if not shape.is_fully_defined():
            raise ValueError(f"quantize needs the shape of {name!r}. Give it to get_variable.")
        by_row = request.role.kind == "embedding" and request.role.column_axes == (-1,)
        form = (
            self.bits,
            tuple(shape.as_list()),
            request.role.column_axes,
            by_row and len(shape) == 2,
        )
        encoding, known = Encoding(*form), stored_variable(name)
        if known is not None and known.dtype.is_floating and not context.is_switched_on(ADAPTING):
            return _QuantizedWeight(encoding, *encoding.encode(request.pass_on()), dtype)

        integers, scales = _starts(request, encoding)
        fixed = dict.fromkeys(("regularizer", "partitioner", "constraint"), None)
        stored = request.pass_on(dtype=encoding.integer_type, trainable=False, **fixed, **integers)
        scale_name = f"{name}_scale"
        scale = request.companion(
            scale_name, roles.STATE, dtype=tf.float32, trainable=False, **scales
        )
        request.note(self.kind, {"bits": self.bits}, [scale_name], form=form)
        return _QuantizedWeight(encoding, stored, scale, dtype)


def _starts(request: Request, encoding: Encoding) -> tuple[dict[str, Argument], ...]:
    """The shapes and initializers of the integers and the scales, from one draw of the floats."""
    start = lookup.for_new_variable(request.options.get("initializer"))
    if tf.is_symbolic_tensor(start) and start.graph.building_function:
        return tuple({"shape": None, "initializer": each} for each in encoding.encode(start))
    waiting: collections.deque[tf.Tensor] = collections.deque()  # A stack draws one for each layer.

    def integers(shape: ShapeLike, dtype: tf.DType) -> tf.Tensor:
        given = lookup.for_new_variable(start)
        like = encoding.shape if given is None or callable(given) else None
        floats = {"shape": like, "dtype": request.dtype, "initializer": given}
        levels, scales = encoding.encode(virtual_variables.initial_value(request.name, floats))
        waiting.append(scales)
        return levels

    def scales(shape: ShapeLike, dtype: tf.DType) -> tf.Tensor:
        if not waiting:
            integers(shape, dtype)
        return waiting.popleft()

    return (
        {"shape": encoding.integer_shape, "initializer": integers},
        {"shape": encoding.scale_shape, "initializer": scales},
    )
