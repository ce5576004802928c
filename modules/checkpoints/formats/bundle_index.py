"""Where in a checkpoint's data files each tensor lies, which no function of TensorFlow's tells.

An index is a table in LevelDB's format: blocks of sorted keys with values, a block that lists
those blocks, and a footer that points to it. Only an index that TensorFlow has read comes here.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tensorflow.core.protobuf import tensor_bundle_pb2

_FOOTER = 48  # Its bytes. It starts with the offsets and sizes of two blocks.


class Place(NamedTuple):
    """The suffix of a data file, and the offset in it."""

    suffix: str
    offset: int


def places(index: bytes) -> dict[str, Place]:
    """The place of each tensor that is stored in one piece, in an index without compression."""
    (_, _, *listing), _ = _numbers(index, len(index) - _FOOTER, 4)
    entries: dict[bytes, bytes] = {}
    for _, handle in _block(index, *listing):
        entries.update(_block(index, *_numbers(handle, 0, 2)[0]))
    header = tensor_bundle_pb2.BundleHeaderProto.FromString(entries.pop(b"", b""))
    found, is_plain = {}, header.num_shards and header.endianness == header.LITTLE
    for key, value in entries.items() if is_plain else ():
        entry = tensor_bundle_pb2.BundleEntryProto.FromString(value)
        if not entry.slices and not key.startswith(b"\0"):  # The keys of slices start so.
            suffix = f".data-{entry.shard_id:05}-of-{header.num_shards:05}"
            found[key.decode()] = Place(suffix, entry.offset)
    return found


def _block(index: bytes, start: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """The entries of a block. Each key is stored as what it adds to the start of the one before."""
    end, key = start + size, b""
    if index[end]:  # The byte after a block names its compression.
        return
    end -= 4 + 4 * int.from_bytes(index[end - 4 : end], "little")  # A table for searching.
    while start < end:
        (shared, added, length), start = _numbers(index, start, 3)
        key = key[:shared] + index[start : start + added]
        start += added + length
        yield key, index[start - length : start]


def _numbers(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    """Some numbers with seven bits a byte, and the position after them."""
    numbers = []
    for _ in range(count):
        number = shift = 0
        while (byte := data[position]) >= 0x80:
            number, shift, position = number | (byte - 0x80) << shift, shift + 7, position + 1
        numbers.append(number | byte << shift)
        position += 1
    return numbers, position
