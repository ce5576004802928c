"""Finding, reading and writing files of named arrays."""

import contextlib
import dataclasses
import math
import os
import re
import shutil
import tempfile
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from ..report import variable_tables

PathLike = str | os.PathLike[str]

_SAFETENSORS = ".safetensors"
_CHECKPOINT_SUFFIX = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


@dataclasses.dataclass
class WeightFile:
    """An open file: what it holds, and a function that reads one array."""

    path: str
    shapes: dict[str, tuple[int, ...]]
    dtypes: dict[str, tf.DType]
    read: Callable[[str], np.ndarray]


def open_weights(path: PathLike) -> WeightFile:
    """Opens a safetensors file, or a checkpoint given by its prefix, a file of it or its folder."""
    found = _resolve(Path(path).expanduser())
    if found.suffix == _SAFETENSORS:
        arrays = _read_safetensors(found)
        shapes = {key: array.shape for key, array in arrays.items()}
        dtypes = {key: tf.as_dtype(array.dtype) for key, array in arrays.items()}
        return WeightFile(str(found), shapes, dtypes, arrays.__getitem__)
    if re.search(r"[*?\[]", str(found)):
        raise ValueError(f"TensorFlow takes * ? and [ in {found} for wildcards. Rename it.")
    with _reporting_damage(found):
        reader = tf.compat.v1.train.NewCheckpointReader(str(found))
        shapes = {key: tuple(shape) for key, shape in reader.get_variable_to_shape_map().items()}
        dtypes = reader.get_variable_to_dtype_map()

    def read(key: str) -> np.ndarray:
        with _reporting_damage(found):
            return np.asarray(reader.get_tensor(key))

    return WeightFile(str(found), shapes, dtypes, read)


@contextlib.contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, RuntimeError, IndexError, UnicodeDecodeError) as error:
        raise ValueError(
            f"{path} is damaged, incomplete or not a checkpoint. Copy or download all of its "
            f"files again. TensorFlow says: {error}"
        ) from None


def _resolve(path: Path) -> Path:
    if Path(f"{path}.index").is_file():
        return path
    if path.is_dir():
        return _in_folder(path)
    prefix = Path(_CHECKPOINT_SUFFIX.sub("", str(path)))
    if Path(f"{prefix}.index").is_file():
        return prefix
    if prefix == path and path.is_file():  # Safetensors, or the one-file format before 1.0.
        return path
    beside = sorted(each.stem for each in path.parent.glob("*.index"))
    raise FileNotFoundError(
        f"There is no checkpoint at {path}: neither that file nor {prefix.name}.index exists."
        + (f" That folder has {beside}." if beside else "")
    )


def _in_folder(folder: Path) -> Path:
    if (folder / "checkpoint").is_file():
        state = tf.train.get_checkpoint_state(str(folder))
        # The recorded path is often from another machine, so only its file name is used.
        latest = state and folder / re.split(r"[/\\]", state.model_checkpoint_path)[-1]
        if latest and Path(f"{latest}.index").is_file():
            return Path(latest)
    indexes = [*folder.glob("*.index"), *folder.glob("variables/variables.index")]
    found = sorted([*(each.with_suffix("") for each in indexes), *folder.glob(f"*{_SAFETENSORS}")])
    if not found:
        raise FileNotFoundError(f"The folder {folder} has no .index or {_SAFETENSORS} file.")
    if len(found) > 1:
        raise ValueError(f"{folder} has several checkpoints: {[f.name for f in found]}. Name one.")
    return found[0]


def _safetensors() -> types.ModuleType:
    try:
        import safetensors.numpy
    except ImportError:
        raise ImportError(
            f"{_SAFETENSORS} files need the safetensors package: pip install safetensors"
        ) from None
    return safetensors


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    library = _safetensors()
    try:
        return dict(library.numpy.load_file(path))
    except library.SafetensorError as error:
        raise ValueError(f"{path} is damaged or incomplete ({error}). Copy it again.") from None


def write_weights(path: PathLike, arrays: Mapping[str, np.ndarray]) -> str:
    """Writes `arrays` elsewhere first, so that a failure leaves earlier files as they are."""
    target = Path(_CHECKPOINT_SUFFIX.sub("", os.fspath(path))).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Give a prefix in it: {target / 'model'}")
    write = _write_safetensors if target.suffix == _SAFETENSORS else _write_checkpoint
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        old.mkdir()
        write(new / target.name, arrays)
        _move_into_place(sorted(new.iterdir()), target.parent, old)
    return str(target)


def _move_into_place(files: list[Path], folder: Path, backups: Path) -> None:
    """Moves all of `files` or none: an index is of no use with another checkpoint's data."""
    for file in files:
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())
    for file in files[:-1]:
        if (folder / file.name).exists():
            try:
                os.link(folder / file.name, backups / file.name)
            except OSError:  # The file system has no hard links.
                shutil.copy2(folder / file.name, backups / file.name)
    try:
        for file in files:
            os.replace(file, folder / file.name)
    except BaseException:
        if files[-1].exists():
            for backup in backups.iterdir():
                os.replace(backup, folder / backup.name)
        raise


def _write_safetensors(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    _safetensors().numpy.save_file({k: np.asarray(a, order="C") for k, a in arrays.items()}, path)


def _write_checkpoint(prefix: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # Saving in a separate graph works in every mode, and adds no ops to the caller's graph.
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        feeds = [(tf.compat.v1.placeholder(tf.as_dtype(a.dtype)), a) for a in arrays.values()]
        save = tf.raw_ops.SaveV2(
            prefix=str(prefix),
            tensor_names=list(arrays),
            shape_and_slices=[""] * len(arrays),
            tensors=[placeholder for placeholder, _ in feeds],
        )
        session.run(save, {placeholder.name: array for placeholder, array in feeds})


def describe(path: PathLike) -> str:
    """A table of the names, shapes, types and sizes in a checkpoint, with their total."""
    file = open_weights(path)
    rows, scalars, size = [("Name", "Shape", "Type", "Scalars", "Size")], 0, 0
    for key, shape in sorted(file.shapes.items()):
        count, dtype = math.prod(shape), file.dtypes[key]
        takes = 0 if dtype == tf.string else count * dtype.size
        shown = "x".join(map(str, shape)) or "scalar"
        rows.append((key, shown, dtype.name, f"{count:,}", variable_tables.format_bytes(takes)))
        scalars, size = scalars + count, size + takes
    total = f"{len(file.shapes)} tensors, {scalars:,} scalars, {variable_tables.format_bytes(size)}"
    return f"{variable_tables.layout(rows)}\n{total}"
