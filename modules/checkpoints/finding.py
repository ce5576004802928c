"""Finding the one set of weights that a user's path refers to."""

import re

import tensorflow as tf
from google.protobuf import text_format

from . import storage
from .formats import npz, safetensors, tensorflow

_STATE_FILE = "checkpoint"
_SHARD_INDEX = safetensors.SUFFIX + safetensors.INDEX_SUFFIX
_SINGLE_FILES = (safetensors.SUFFIX, npz.SUFFIX)
_TORCH_SUFFIXES = (".bin", ".pt", ".pth")


def stem_of(path: str) -> str:
    """`path` without the suffix of an index or data file: a prefix, or the shards' common name."""
    if path.endswith(_SHARD_INDEX):
        return path.removesuffix(safetensors.INDEX_SUFFIX)
    return tensorflow.FILE_SUFFIX.sub("", path)


def resolve(path: str) -> str:
    """A checkpoint's prefix, or the path of a file."""
    if found := _existing(path):
        return found
    if storage.is_folder(path):
        return _in_folder(path)
    if found := _existing(stem_of(path)):
        return found
    folder, name = storage.split(path)
    if stem_of(path) == path and storage.is_file(path):
        return _in_folder(folder) if name == _STATE_FILE else path
    beside = _candidates(folder)
    raise FileNotFoundError(
        f"There is no checkpoint at {path}: neither that file nor {stem_of(name)}.index exists."
        + (f" That folder has {beside}." if beside else "")
    )


def _existing(path: str) -> str | None:
    if path.endswith((*_SINGLE_FILES, _SHARD_INDEX)) and storage.is_file(path):
        return path
    if path.endswith(safetensors.SUFFIX) and storage.is_file(path + safetensors.INDEX_SUFFIX):
        return path + safetensors.INDEX_SUFFIX
    return path if storage.is_file(path + tensorflow.INDEX_SUFFIX) else None


def _in_folder(folder: str) -> str:
    if latest := _latest(folder):
        return latest
    found = _candidates(folder)
    if len(found) > 1:
        raise ValueError(f"{folder} has several checkpoints: {found}. Name one.")
    # A PyTorch file is returned so that opening it can say how to convert it.
    found = found or [name for name in storage.names_in(folder) if name.endswith(_TORCH_SUFFIXES)]
    if not found:
        raise FileNotFoundError(f"The folder {folder} has no .index, .safetensors or .npz file.")
    path = storage.join(folder, found[0])
    return _existing(path) or path


def _latest(folder: str) -> str | None:
    """The checkpoint that the folder's `checkpoint` file names, even if the folder has moved."""
    if not storage.is_file(storage.join(folder, _STATE_FILE)):
        return None
    try:
        state = tf.train.get_checkpoint_state(folder)
    except (ValueError, text_format.ParseError):
        return None
    if state is None:
        return None
    recorded = state.model_checkpoint_path
    for path in (recorded, storage.join(folder, re.split(r"[/\\]", recorded)[-1])):
        try:
            path = storage.address(path)
            is_pattern = "?????-of-" in path and tf.io.gfile.glob(path)  # Shards from before 1.0.
            if _existing(path) or storage.is_file(path) or is_pattern:
                return path
        except tf.errors.OpError:  # The file was written on a file system that is out of reach.
            continue
    return None


def _candidates(folder: str) -> list[str]:
    """The names of the sets of weights in a folder.

    Shards without an index, and `.npz` files, which may be data, count only if they are alone.
    """
    names = [name for name in storage.names_in(folder) if not name.startswith("._")]  # From macOS.
    if storage.is_file(storage.join(folder, "variables/variables.index")):  # A SavedModel.
        names.append("variables/variables.index")
    indexed = {stem_of(n) for n in names if n.endswith((tensorflow.INDEX_SUFFIX, _SHARD_INDEX))}
    files = {name for name in names if name.endswith(safetensors.SUFFIX)}
    shards = {name for name in files if re.search(r"\d-of-\d", name)}
    archives = {name for name in names if name.endswith(npz.SUFFIX)}
    return sorted(indexed | (files - shards) or shards or archives)
