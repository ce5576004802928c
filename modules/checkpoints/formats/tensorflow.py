"""TensorFlow's checkpoints: an index and data files, or the single file from before 1.0."""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from ..._core.private_tf import tf_saving
from .. import staging, storage
from ..outgoing import Outgoing, Tensors, in_shards
from ..sources import RECORD, WeightFile, as_array

INDEX_SUFFIX = ".index"
FILE_SUFFIX = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_WILDCARDS = re.compile(r"[*?\[\\]")
_PADDING = "_SESTET_PADDING"  # The prefix of dummy keys, which add data files to a bridge.
# TensorFlow needs all the tensors of a data file in memory at once. Tensors from a session or a
# GPU are copies, so then a data file gets at most this many bytes.
COPIED_SHARD_SIZE = 1 << 26


class Checkpoint(WeightFile):
    """A checkpoint, by its prefix."""

    has_checksums = True

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        self.rereads_safely = storage.is_local(prefix)
        self._lock = threading.Lock()
        self._is_bundle = storage.is_file(prefix + INDEX_SUFFIX)
        self._room, self._reads = storage.files_to_keep_open(), 0
        self._unpinned: dict[str, tuple[int, ...] | None] = {}  # The version of each such file.
        self._prefix = self._pinned(prefix)
        with self._reporting_damage():
            self._reader = tf.compat.v1.train.NewCheckpointReader(self._prefix)
            dtypes = self._reader.get_variable_to_dtype_map()
            for key, shape in self._reader.get_variable_to_shape_map().items():
                if key == RECORD:
                    self.metadata[key] = self._reader.get_tensor(key).decode()
                elif not key.startswith(_PADDING):
                    dtype = dtypes[key]
                    self.shapes[key] = tuple(shape)
                    self.dtypes[key] = dtype if dtype.is_numpy_compatible else dtype.name

    def _pinned(self, prefix: str) -> str:
        """An alias for `prefix` that has no wildcards, and that a later save does not affect.

        TensorFlow reopens a checkpoint for each tensor, and treats its path as a glob pattern.
        Data files that cannot all stay open are linked by name. If a save replaces those, the
        checksums in the pinned index make the read fail.
        """
        folder, name = storage.split(prefix)
        can_link = storage.is_local(prefix) and os.path.isdir("/dev/fd")
        if self._is_bundle:
            data = filter(_data_names(name).fullmatch, storage.names_in(folder))
            names = [name + INDEX_SUFFIX, *data]
        else:
            names = [name] if storage.is_file(prefix) else []  # Or a pattern for several files.
        if not names or not (can_link or _WILDCARDS.search(prefix)):
            return prefix
        pinned = os.path.join(self._resources.enter_context(tempfile.TemporaryDirectory()), "it")
        for number, each in enumerate(names):
            path, alias = storage.join(folder, each), pinned + each.removeprefix(name)
            if can_link and number > self._room:
                self._unpinned[path], self.rereads_safely = storage.version_of(path), False
                os.symlink(os.path.abspath(path), alias)
            elif can_link:
                stream = self._resources.enter_context(storage.open_file(path, "rb"))
                os.symlink(f"/dev/fd/{stream.fileno()}", alias)
            else:
                tf.io.gfile.copy(path, alias)
        return pinned

    def read(self, key: str) -> np.ndarray | tf.Tensor:
        """The value of an existing key."""
        with self._reporting_damage():
            if self._is_bundle and tf.executing_eagerly():  # This saves a copy, and frees the GIL.
                with tf.device("CPU:0"):
                    return tf.raw_ops.RestoreV2(
                        prefix=self._prefix,
                        tensor_names=[key],
                        shape_and_slices=[""],
                        dtypes=[self.dtypes[key]],
                    )[0]
            with self._lock:
                self._reads += 1
                if self._unpinned and self._reads % self._room == 0:
                    # A reader never closes a data file that it has read from.
                    self._reader = tf.compat.v1.train.NewCheckpointReader(self._prefix)
                return np.asarray(self._reader.get_tensor(key))

    @contextlib.contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, RuntimeError, IndexError, UnicodeDecodeError) as error:
            for path, version in self._unpinned.items():
                storage.require_version(path, version)
            raise ValueError(
                f"{self.path} is damaged, incomplete or not a checkpoint. Copy or download all of "
                f"its files again. TensorFlow says: {str(error).replace(self._prefix, self.path)}"
            ) from None


def _data_names(name: str) -> re.Pattern[str]:
    return re.compile(rf"{re.escape(name)}\.data-\d+-of-(\d+)")


def write(
    target: str, scratch: str, tensors: Tensors, metadata: Mapping[str, str], limit: int | None
) -> str:
    """Writes a checkpoint whose data files have at most `limit` bytes, and returns its prefix."""
    folder, name = storage.split(target)
    if not all(tensor.is_zero_copy for tensor in tensors.values()):
        limit = min(limit or COPIED_SHARD_SIZE, COPIED_SHARD_SIZE)
    shards = in_shards(tensors, limit)
    if RECORD in metadata:
        shards[0] = {**shards[0], RECORD: _text(metadata[RECORD])}
    staged, parts = staging.subfolder(scratch, "new"), staging.subfolder(scratch, "parts")
    prefixes = [_save(storage.join(parts, f"{n}"), shard) for n, shard in enumerate(shards)]
    _merge(prefixes, storage.join(staged, name))

    def make_bridge(total: int) -> str:
        bridge, twin = staging.subfolder(scratch, "bridge"), storage.join(parts, "twin")
        for each in storage.names_in(staged):
            storage.duplicate(storage.join(staged, each), twin + each.removeprefix(name))
        padding = [
            _save(storage.join(parts, f"{number}"), {f"{_PADDING}{number}": _text("")})
            for number in range(len(shards), total)
        ]
        _merge([twin, *padding], storage.join(bridge, name))
        return bridge

    staging.publish(staged, folder, name + INDEX_SUFFIX, _data_names(name), make_bridge)
    return target


def _text(text: str) -> Outgoing:
    return Outgoing((), tf.string, lambda: [((), np.array(text.encode(), object))])


def _save(prefix: str, tensors: Tensors) -> str:
    pieces = [
        (key, tf_saving.extent(tensor.shape, where), value)
        for key, tensor in tensors.items()
        for where, value in tensor.pieces()
    ]
    keys, specs, values = map(list, zip(*pieces, strict=True))
    _run(
        lambda *given: tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=keys, shape_and_slices=specs, tensors=given
        ),
        values,
    )
    return prefix


def _merge(prefixes: list[str], prefix: str) -> None:
    _run(
        lambda: tf.raw_ops.MergeV2Checkpoints(
            checkpoint_prefixes=prefixes, destination_prefix=prefix, delete_old_dirs=False
        ),
        [],
    )


def _run(operation: Callable[..., tf.Operation], values: list[np.ndarray | tf.Tensor]) -> None:
    """Runs an op now. In graph mode that takes another graph, to add nothing to the caller's."""
    if tf.executing_eagerly():
        with tf.device("CPU:0"):
            operation(*map(tf.convert_to_tensor, values))
        return
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        feeds = {tf.compat.v1.placeholder(tf.as_dtype(v.dtype)): v for v in map(as_array, values)}
        session.run(operation(*feeds), feeds)
