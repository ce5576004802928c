"""NumPy's `.npz`: a zip archive with one `.npy` file for each array. Nothing is unpickled."""

import contextlib
import io
import threading
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np
import tensorflow as tf
from numpy.lib import format as npy

from .. import storage
from ..outgoing import Tensors
from ..sources import RECORD, WeightFile, number_type

SUFFIX = ".npz"
_DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, ValueError, RuntimeError)


class NpzFile(WeightFile):
    """An archive, compressed or not."""

    has_checksums = True

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.rereads_safely = storage.is_local(path)
        self._lock = threading.Lock()
        stream = self._resources.enter_context(storage.open_file(path, "rb"))
        with self._reporting_damage():
            self._archive = self._resources.enter_context(zipfile.ZipFile(stream))
            self.members = self._archive.namelist()
            for name in self.members:
                if name == f"{RECORD}.npy":
                    self.metadata[RECORD] = str(self.read(RECORD))
                elif name.endswith(".npy"):
                    self._take_header(name)

    def _take_header(self, name: str) -> None:
        key = name.removesuffix(".npy")
        with self._archive.open(name) as member:
            is_first = npy.read_magic(member) == (1, 0)
            read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            self.shapes[key], _, dtype = read(member)
            self.dtypes[key] = number_type(dtype)
            if member.tell() + self.size_of(key) > self._archive.getinfo(name).file_size:
                raise EOFError(f"{key} is shorter than its shape says")

    def read(self, key: str) -> np.ndarray:
        """The value of an existing key."""
        with self._lock, self._reporting_damage(), self._archive.open(f"{key}.npy") as member:
            array = npy.read_array(member, allow_pickle=False)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    @contextlib.contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        with storage.plain_errors(f"Cannot read {self.path}"):
            try:
                yield
            except _DAMAGE as error:
                raise self.damaged(error) from None


class _Unseekable(io.RawIOBase):
    """Tells `zipfile` not to seek, which a `tf.io.gfile.GFile` cannot do while it writes."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._stream.write(bytes(data))
        return len(data)


def write(
    target: str, scratch: str, tensors: Tensors, metadata: Mapping[str, str], limit: int | None
) -> str:
    """Writes an archive without compression. bfloat16 and float8 become NumPy's float32."""
    if limit is not None:
        raise ValueError(f"{SUFFIX} files have no shards. Use .safetensors, or no max_shard_size.")
    for key, tensor in tensors.items():
        if tensor.dtype == tf.string:
            raise ValueError(
                f"{SUFFIX} files cannot hold the strings of {key!r}. Leave out the suffix to get a "
                "TensorFlow checkpoint."
            )
    staged = storage.join(scratch, "new")
    with (
        storage.open_file(staged, "wb") as stream,
        zipfile.ZipFile(
            stream if storage.is_local(staged) else _Unseekable(stream), "w"
        ) as archive,
    ):
        for key, tensor in tensors.items():
            array = tensor.whole()
            is_foreign = tensor.dtype.name.startswith(("bfloat16", "float8"))
            _add(archive, key, array.astype(np.float32) if is_foreign else array)
        if RECORD in metadata:
            _add(archive, RECORD, np.array(metadata[RECORD]))
    storage.move(staged, target)
    return target


def _add(archive: zipfile.ZipFile, key: str, array: np.ndarray) -> None:
    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
        npy.write_array(member, array, allow_pickle=False)
