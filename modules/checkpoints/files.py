"""Opening, writing and listing files of named arrays, in whichever format."""

import math
import os
import sys
from collections.abc import Iterator, Mapping

import tensorflow as tf
import tqdm

from .._core.dtensors import Mesh
from .._core.hints import TensorLike
from ..report import variable_tables
from . import finding, staging, storage, together
from .formats import npz, safetensors, tensorflow
from .outgoing import Outgoing, Piece, Tensors, as_bytes
from .record import Record
from .sources import DictSource, WeightFile
from .storage import PathLike

PROGRESS_DELAY = 1.0  # In seconds.
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_OTHER_FILES = {
    b"version https://git-lfs": "is a pointer of Git LFS. Fetch the file with `git lfs pull`",
    b"\x89HDF": "is an HDF5 file. Load it with Keras, or pass load_weights a dict of its arrays",
    b"\x93NUMPY": "holds one array without a name. Pass load_weights {key: np.load(path)}",
    b"GGUF": "is a GGUF file, which is not read. Use the model's safetensors",
}


class ProgressBar(tqdm.tqdm):
    """Counts bytes on a terminal. It appears after a second, and is erased at the end."""

    monitor_interval = 0  # Otherwise tqdm starts a thread that outlives the bar.

    def __init__(self, action: str, total: int) -> None:
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        super().__init__(
            desc=action,
            total=total,
            unit="B",
            unit_scale=True,
            delay=PROGRESS_DELAY,
            leave=False,
            disable=not is_terminal,
        )


# tqdm's default lock also spans processes. Making it would fix the start method of
# `multiprocessing`, and the program's own `set_start_method` would then fail.
ProgressBar.set_lock(tqdm.std.TqdmDefaultWriteLock.th_lock)


def open_weights(path: PathLike) -> WeightFile:
    """Opens weights as a mapping from keys to arrays, each of which is read when it is asked for.

    Use it in a `with` statement. The mapping also has the dicts `shapes`, `dtypes` and `metadata`,
    which come from the file's headers alone.

    Nothing is unpickled, because that can run code. So PyTorch's `.bin`, `.pt` and `.pth` files are
    refused, with an error that shows how to convert them to safetensors.

    Args:
        path: A local path, or a string with any address of `tf.io.gfile`, such as `file://`,
            `ram://` or `gs://`. It may name:

            - `model.safetensors`, whether that was saved as one file or in shards;
            - `model.safetensors.index.json`, for the shards that it lists;
            - `model.npz`, compressed or not;
            - a TensorFlow checkpoint, by its prefix or by one of its files;
            - a folder. That stands for the checkpoint that its `checkpoint` state file names, or
              else for the only weights in it. If the named checkpoint is gone, as after moving the
              folder, the one of the same name in the folder is used.
    """
    with storage.plain_errors(f"Cannot read {path}"):
        found = finding.resolve(storage.address(path))
        is_prefix = storage.is_file(found + tensorflow.INDEX_SUFFIX) and not found.endswith(
            (safetensors.SUFFIX, npz.SUFFIX)
        )
        if is_prefix or not storage.is_file(found):
            return tensorflow.Checkpoint(found)
        return _by_content(found)


def _by_content(path: str) -> WeightFile:
    with storage.open_file(path, "rb") as stream:
        start = stream.read(32)
    if start[6:9] == b"\0\0{":
        return safetensors.SafetensorsFile(path)
    if start.startswith(_PICKLE_STARTS) or path.endswith(".bin" + safetensors.INDEX_SUFFIX):
        raise _pickled(path)
    for magic, what in _OTHER_FILES.items():
        if start.startswith(magic):
            raise ValueError(f"{path} {what}.")
    if start.startswith(b"PK") or path.endswith(npz.SUFFIX):
        archive = npz.NpzFile(path)
        if not archive and any(name.endswith("data.pkl") for name in archive.members):
            raise _pickled(path)
        return archive
    if path.endswith(".json"):
        return safetensors.ShardedSafetensors(path)
    if path.endswith(safetensors.SUFFIX):
        return safetensors.SafetensorsFile(path)
    return tensorflow.Checkpoint(path)


def _pickled(path: str) -> ValueError:
    return ValueError(
        f"{path} is pickled, as PyTorch's files are, and reading a pickle can run any code. "
        "Convert it where PyTorch is installed:\n"
        "    import torch, safetensors.torch\n"
        "    state = torch.load(path, map_location='cpu', weights_only=True)\n"
        "    state = {key: value.contiguous().clone() for key, value in state.items()}\n"
        "    safetensors.torch.save_file(state, 'model.safetensors')\n"
        'Then load that with layout="torch".'
    )


def write_weights(
    path: PathLike, arrays: Mapping[str, TensorLike], metadata: Mapping[str, str] | None = None
) -> str:
    """Writes a dict of arrays as `save_weights` writes a module's, and returns the path.

    Only safetensors files have room for `metadata`.
    """
    source = DictSource(arrays)
    if not source:
        raise ValueError(f"There are no arrays to write to {path}.")
    if "" in source:
        raise ValueError(f"An array for {path} has an empty key. Give it a name.")
    if metadata and not finding.stem_of(storage.address(path)).endswith(safetensors.SUFFIX):
        raise ValueError(f"Only {safetensors.SUFFIX} files hold metadata, and {path} is not one.")
    if not all(isinstance(text, str) for item in (metadata or {}).items() for text in item):
        raise TypeError(f"metadata must map strings to strings, but got {metadata!r}.")

    def outgoing(key: str) -> Outgoing:
        if isinstance(dtype := source.dtypes[key], str):
            raise TypeError(f"{key!r} must be an array of numbers, but its type is {dtype}.")
        return Outgoing(source.shapes[key], dtype, lambda: [((), source.read(key))])

    return write(path, {key: outgoing(key) for key in source}, metadata or {}, None, source.mesh)


def write(
    path: PathLike,
    tensors: Tensors,
    metadata: Mapping[str, str],
    max_shard_size: int | str | None,
    mesh: Mesh | None = None,
) -> str:
    """Writes the format that `path` ends in. Earlier files stay until the new ones are whole.

    If the tensors come from `mesh`, all of its processes must call this, and the first one writes.
    """
    return together.write_once(mesh, tensors, lambda x: _write(path, x, metadata, max_shard_size))


def _write(
    path: PathLike, tensors: Tensors, metadata: Mapping[str, str], max_shard_size: int | str | None
) -> str:
    limit, target = as_bytes(max_shard_size), finding.stem_of(storage.address(path))
    writers = {safetensors.SUFFIX: safetensors.write, npz.SUFFIX: npz.write}
    writer = next((w for end, w in writers.items() if target.endswith(end)), tensorflow.write)
    total = sum(tensor.size for tensor in tensors.values())

    def counted(tensor: Outgoing) -> Outgoing:
        def pieces() -> Iterator[Piece]:
            bar.update(tensor.size)
            yield from tensor.pieces()

        return tensor._replace(pieces=pieces)

    with storage.plain_errors(f"Cannot write {path}"):
        if storage.is_folder(target):
            example = storage.join(target, "model")
            raise IsADirectoryError(f"{target} is a folder. Give a prefix in it: {example}")
        with staging.scratch_folder(target) as scratch, ProgressBar("Saving", total) as bar:
            counting = {key: counted(tensor) for key, tensor in tensors.items()}
            written = writer(target, scratch, counting, metadata, limit)
    return f"file://{written}" if os.fspath(path).startswith("file://") else written


def describe(path: PathLike) -> str:
    """A table of the names, shapes, types and sizes in a file, with their total and its getters.

    The command `sestet inspect PATH` prints it. The weights themselves are not read.
    """
    rows = [("Name", "Shape", "Type", "Scalars", "Size")]
    with open_weights(path) as file:
        for key, shape in sorted(file.shapes.items()):
            dtype = file.dtypes[key]
            is_known = isinstance(dtype, tf.DType)
            size = variable_tables.format_bytes(file.size_of(key)) if is_known else "?"
            shown = "x".join(map(str, shape)) or "scalar"
            rows.append((key, shown, getattr(dtype, "name", dtype), f"{math.prod(shape):,}", size))
        scalars = sum(map(math.prod, file.shapes.values()))
        size = variable_tables.format_bytes(sum(map(file.size_of, file)))
        total = f"{len(file)} tensors, {scalars:,} scalars, {size}"
        notes = record.notes() if (record := Record.of(file)) else []
    lines = (variable_tables.layout([[line]]) for line in [total, *notes])
    return "\n".join(map(str, [variable_tables.layout(rows), *lines]))
