"""Safetensors: the length of a JSON header, that header, and the bytes of the tensors.

The `safetensors` package reaches only local files, writes only from memory, and keeps all that it
has read mapped, so it is not used.
"""

import contextlib
import functools
import json
import os
import re
import threading
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np
import tensorflow as tf

from .. import staging, storage
from ..outgoing import Tensors, in_shards
from ..sources import WeightFile

SUFFIX, INDEX_SUFFIX = ".safetensors", ".index.json"
_LARGEST_HEADER = 100_000_000  # The format's own limit, in bytes. An index gets the same.
_TYPES = {
    "BOOL": tf.bool,
    "BF16": tf.bfloat16,
    "C64": tf.complex64,
    **{f"F{bits}": tf.as_dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": tf.as_dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": tf.as_dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


class SafetensorsFile(WeightFile):
    """One file. It stays open, so a save to the same path does not change what is read."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.rereads_safely = storage.is_local(path)
        self._version = storage.version_of(path)
        self._reopens = False
        self._stream = self._resources.enter_context(storage.open_file(path, "rb"))
        self._lock = threading.Lock()
        self._starts: dict[str, int] = {}
        size, length = storage.size_of(path), int.from_bytes(self._stream.read(8), "little")
        if length > min(size - 8, _LARGEST_HEADER):
            raise self.damaged("it has no safetensors header")
        self._size, self._header = size, self._stream.read(length)
        try:
            end = self._take_header(json.loads(self._header), 8 + length)
        except _MALFORMED as error:
            raise self.damaged(f"its header is not valid: {error!r}") from None
        if end != size:
            raise self.damaged(f"it has {size:,} bytes, and its header describes {end:,}")

    def _take_header(self, header: dict[str, Any], start: int) -> int:
        """Notes what the header says, and returns where the last tensor ends."""
        self.metadata = {k: str(v) for k, v in (header.pop("__metadata__", None) or {}).items()}
        end = 0
        for key, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            shape, (first, last) = tuple(entry["shape"]), entry["data_offsets"]
            if not all(type(number) is int and number >= 0 for number in (*shape, first, last)):
                raise ValueError(f"{key} has a size that is no whole number")
            self.shapes[key] = shape
            self.dtypes[key] = _TYPES.get(entry["dtype"], str(entry["dtype"]))
            is_known = entry["dtype"] in _TYPES
            if first != end or last < first or (is_known and last - first != self.size_of(key)):
                raise ValueError(f"the offsets of {key} do not fit")
            self._starts[key], end = start + first, last
        return start + end

    def read(self, key: str) -> np.ndarray:
        """The value of an existing key."""
        dtype = tf.as_dtype(self.dtypes[key]).as_numpy_dtype
        with self._lock, storage.plain_errors(f"Cannot read {self.path}"), self._open() as stream:
            stream.seek(self._starts[key])
            try:
                return storage.read_array(stream, self.shapes[key], dtype)
            except EOFError as error:
                raise self.damaged(error) from None

    def close_between_reads(self) -> None:
        """Frees the file descriptor. From now on, a read fails if the file has been replaced."""
        self._stream.close()
        self._reopens = True

    @contextlib.contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if not self._reopens:
            yield self._stream
            return
        try:
            with storage.open_file(self.path, "rb") as stream:
                yield stream
        finally:
            storage.require_version(self.path, self._version)

    def read_in_graph(self, key: str) -> tf.Tensor:
        """A tensor that reads the value from the file whenever a session runs it."""
        with tf.device("/CPU:0"), tf.control_dependencies([self._has_same_header]):
            data = self._bytes_in_graph(self._starts[key], self.size_of(key))
            return tf.reshape(tf.io.decode_raw(data, self.dtypes[key]), self.shapes[key])

    @functools.cached_property
    def _has_same_header(self) -> tf.Operation:
        """Fails if the file has been replaced by one whose tensors lie elsewhere."""
        header = self._bytes_in_graph(8, len(self._header))
        problem = f"{self.path} has changed since the graph was built. Build the graph again."
        return tf.Assert(tf.equal(header, self._header), [problem])

    def _bytes_in_graph(self, start: int, size: int) -> tf.Tensor:
        # This is the op that can read a part of a file. Unlike a Python function, it works in any
        # process that imports the graph.
        records = tf.raw_ops.FixedLengthRecordDataset(
            filenames=os.path.abspath(self.path) if storage.is_local(self.path) else self.path,
            header_bytes=start,
            record_bytes=size,
            footer_bytes=self._size - start - size,
            buffer_size=0,  # The default size.
        )
        return tf.raw_ops.DatasetToSingleElement(
            dataset=records, output_types=[tf.string], output_shapes=[[]]
        )[0]


class ShardedSafetensors(WeightFile):
    """The files that the `weight_map` of an index lists."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.rereads_safely = storage.is_local(path)
        self._shards: dict[str, SafetensorsFile] = {}
        opened: dict[str, SafetensorsFile] = {}
        version, room = storage.version_of(path), storage.files_to_keep_open()
        for key, name in self._weight_map().items():
            if name not in opened:
                opened[name] = self._open(name)
                self._resources.enter_context(opened[name])
                self.metadata.update(opened[name].metadata)
                if len(opened) > room and storage.is_local(path):
                    opened[name].close_between_reads()
                    self.rereads_safely = False
            shard = self._shards[key] = opened[name]
            if key not in shard:
                raise self.damaged(f"it says that {name} has {key!r}, which is not so")
            self.shapes[key], self.dtypes[key] = shard.shapes[key], shard.dtypes[key]
        storage.require_version(path, version)  # Or else the shards may be those of two saves.

    def _weight_map(self) -> dict[str, str]:
        if storage.size_of(self.path) > _LARGEST_HEADER:
            raise ValueError(f"{self.path} is too large for an index: over 100 MB.")
        try:
            with storage.open_file(self.path, "rb") as stream:
                index = json.loads(stream.read())
        except _MALFORMED as error:
            raise self.damaged(f"it is not JSON: {error}") from None
        names = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(names, dict) or not all(isinstance(n, str) for n in names.values()):
            raise ValueError(
                f"{self.path} is no index of shards: it has no weight_map from keys to file names."
            )
        return names

    def _open(self, name: str) -> SafetensorsFile:
        steps = re.split(r"[/\\]", name)
        if ".." in steps or "" in steps or ":" in name:
            raise ValueError(f"{self.path} lists {name!r}, which is outside its folder.")
        path = storage.join(storage.split(self.path)[0], name)
        if not storage.is_file(path):
            raise FileNotFoundError(f"{self.path} lists {name!r}, which is not there. Copy it too.")
        return SafetensorsFile(path)

    def read(self, key: str) -> np.ndarray | tf.Tensor:
        """The value of an existing key."""
        return self._shards[key].read(key)


def as_tensor(file: WeightFile, key: str) -> tf.Tensor:
    """The value of an existing key. In a graph, the file is read whenever a session runs it."""
    if tf.executing_eagerly():
        return tf.convert_to_tensor(file[key])
    file = file._shards[key] if isinstance(file, ShardedSafetensors) else file
    if not isinstance(file, SafetensorsFile):
        raise ValueError(f"{file.path} is no safetensors file, whatever its name says.")
    if isinstance(file.dtypes[key], str):
        raise ValueError(f"In {file.path}, {file.unreadable(key)}.")
    return file.read_in_graph(key)


def shard_names(name: str) -> re.Pattern[str]:
    """Matches the shards of the file called `name`. The group is their number."""
    return re.compile(rf"{re.escape(name.removesuffix(SUFFIX))}-\d{{5,}}-of-(\d{{5,}})\{SUFFIX}")


def write(
    target: str, scratch: str, tensors: Tensors, metadata: Mapping[str, str], limit: int | None
) -> str:
    """Writes one file, or shards if it would exceed `limit`. Returns the path of file or index."""
    if "__metadata__" in tensors:
        raise ValueError("Safetensors reserves the key '__metadata__'. Give that array another.")
    for key, tensor in tensors.items():
        if tensor.dtype not in _TYPE_NAMES:
            raise ValueError(
                f"Safetensors cannot hold {key!r}, which is {tensor.dtype.name}. Leave out the "
                f"suffix {SUFFIX} to get a TensorFlow checkpoint."
            )
    (folder, name), shards = storage.split(target), in_shards(tensors, limit)
    if len(shards) == 1:
        _write_file(storage.join(scratch, name), tensors, metadata)
        storage.move(storage.join(scratch, name), target)
        storage.remove(target + INDEX_SUFFIX)
        staging.remove_data(folder, shard_names(name), keep=[])
        return target

    def with_index(into: str, total: int) -> list[str]:
        stem, numbers = name.removesuffix(SUFFIX), range(1, len(shards) + 1)
        names = [f"{stem}-{number:05}-of-{total:05}{SUFFIX}" for number in numbers]
        index = {
            "metadata": {"total_size": sum(tensor.size for tensor in tensors.values())},
            "weight_map": {k: n for n, shard in zip(names, shards, strict=True) for k in shard},
        }
        with storage.open_file(storage.join(into, name + INDEX_SUFFIX), "wb") as stream:
            stream.write(json.dumps(index, indent=2).encode())
        return [storage.join(into, each) for each in names]

    def make_bridge(total: int) -> str:
        bridge = staging.subfolder(scratch, "bridge")
        for path, twin in zip(paths, with_index(bridge, total), strict=True):
            storage.duplicate(path, twin)
        return bridge

    staged = staging.subfolder(scratch, "new")
    paths = with_index(staged, len(shards))
    for path, shard in zip(paths, shards, strict=True):
        _write_file(path, shard, metadata)
    staging.publish(staged, folder, name + INDEX_SUFFIX, shard_names(name), make_bridge)
    storage.remove(target)  # Readers prefer a single file to the index beside it.
    return target + INDEX_SUFFIX


def _write_file(path: str, tensors: Tensors, metadata: Mapping[str, str]) -> None:
    # With the widest types first, every tensor starts at a multiple of its element's size.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.size)
    header: dict[str, object] = {"__metadata__": dict(metadata)} if metadata else {}
    end = 0
    for key, tensor in ordered:
        dtype, offsets = _TYPE_NAMES[tensor.dtype], [end, end := end + tensor.size]
        header[key] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with storage.open_file(path, "wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for _, tensor in ordered:
            storage.write_array(stream, tensor.whole())
