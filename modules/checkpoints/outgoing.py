"""Tensors that are about to be written, and their division into shards."""

import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .sources import Shape, as_array, size_in_bytes

Piece = tuple[tuple[slice, ...], np.ndarray | tf.Tensor]  # A slice and its value; `()` is all.

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMGT])(I?))?B\s*")


class Outgoing(NamedTuple):
    """A tensor whose value is fetched only when its turn comes."""

    shape: Shape
    dtype: tf.DType
    pieces: Callable[[], Iterable[Piece]]
    is_zero_copy: bool = False  # Whether fetching the value takes no extra memory.

    @property
    def size(self) -> int:
        """Its size in bytes."""
        return size_in_bytes(self.shape, self.dtype)

    def whole(self) -> np.ndarray:
        """Its value."""
        array = np.empty(self.shape, self.dtype.as_numpy_dtype)
        for where, value in self.pieces():
            if not where:
                return as_array(value).astype(array.dtype, copy=False)  # In native byte order.
            array[where] = as_array(value)
        return array


Tensors = Mapping[str, Outgoing]


def in_shards(tensors: Tensors, limit: int | None) -> list[Tensors]:
    """Groups of at most `limit` bytes, in order. A larger tensor is a group by itself."""
    shards: list[dict[str, Outgoing]] = [{}]
    size = 0
    for key, tensor in tensors.items():
        if limit is not None and shards[-1] and size + tensor.size > limit:
            shards.append({})
            size = 0
        shards[-1][key] = tensor
        size += tensor.size
    return [*shards]


def as_bytes(size: int | str | None) -> int | None:
    """The bytes that `max_shard_size` stands for."""
    if size is None:
        return None
    count = 0
    if isinstance(size, str) and (found := _SIZE.fullmatch(size.upper())):
        power = "KMGT".index(found[2]) + 1 if found[2] else 0
        count = int(float(found[1]) * (1024 if found[3] else 1000) ** power)
    elif isinstance(size, numbers.Real) and not isinstance(size, bool) and size % 1 == 0:
        count = int(size)
    if count < 1:
        raise ValueError(
            f"max_shard_size must be a number of bytes, or text such as '500MB' or '2GiB', but "
            f"got {size!r}."
        )
    return count
