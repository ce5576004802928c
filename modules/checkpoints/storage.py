"""Files at local paths and at the addresses of `tf.io.gfile`, behind one set of functions."""

import contextlib
import os
import posixpath
import re
import shutil
import sys
from collections.abc import Iterator
from typing import IO

import numpy as np
import tensorflow as tf

if sys.platform != "win32":
    import resource

PathLike = str | os.PathLike[str]

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9.]+://")
_SCHEME_AFTER_PATHLIB = re.compile(r"(file|ram|gs|s3|hdfs|az|https?):/")
_CHUNK = 1 << 24  # `tf.io.gfile` copies what it reads and writes, so it gets this much at a time.


def address(path: PathLike) -> str:
    """`path` as the other functions take it. A `file://` address becomes a local path."""
    text = os.fsdecode(path)
    if text.startswith("file://"):
        return "/" + text.removeprefix("file://").partition("/")[2].rstrip("/")
    if not is_local(text):
        return text.rstrip("/")
    if not isinstance(path, str) and _SCHEME_AFTER_PATHLIB.match(text):
        raise ValueError(f"pathlib has dropped a slash from the address {text}. Pass a string.")
    return os.path.expanduser(text).rstrip("/") or text or "."


def is_local(path: str) -> bool:
    """Whether Python's own file functions reach `path`."""
    return not _SCHEME.match(path)


def split(path: str) -> tuple[str, str]:
    """The folder and the name."""
    scheme = "" if (found := _SCHEME.match(path)) is None else found[0]
    folder, name = os.path.split(path.removeprefix(scheme))
    return scheme + folder or ".", name


def join(folder: str, name: str) -> str:
    """The path of `name` in `folder`."""
    return os.path.join(folder, name) if is_local(folder) else posixpath.join(folder, name)


def is_file(path: str) -> bool:
    """Whether there is a file at `path`."""
    if is_local(path):
        return os.path.isfile(path)
    return tf.io.gfile.exists(path) and not tf.io.gfile.isdir(path)


def is_folder(path: str) -> bool:
    """Whether `path` is a folder. `ram://` says so of any prefix of a name, so this looks in it."""
    if is_local(path):
        return os.path.isdir(path)
    return any(tf.io.gfile.exists(join(path, name)) for name in names_in(path))


def names_in(folder: str) -> list[str]:
    """The sorted names in a folder, and none if there is no such folder."""
    if is_local(folder):
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    if not tf.io.gfile.isdir(folder):
        return []
    return sorted(name.rstrip("/") for name in tf.io.gfile.listdir(folder))


def size_of(path: str) -> int:
    """The length of a file in bytes."""
    return os.path.getsize(path) if is_local(path) else int(tf.io.gfile.stat(path).length)


def open_file(path: str, mode: str) -> IO[bytes]:
    """Opens a file with the mode `rb` or `wb`."""
    return open(path, mode) if is_local(path) else tf.io.gfile.GFile(path, mode)


def files_to_keep_open() -> int:
    """How many files one reader may keep open: a quarter of what the process has left."""
    if sys.platform == "win32":
        return 128
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    return max(1, (limit - len(names_in("/dev/fd"))) // 4)


def version_of(path: str) -> tuple[int, ...] | None:
    """A value that changes when a local file is replaced, written or removed."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def require_version(path: str, version: tuple[int, ...] | None) -> None:
    """Raises an error unless `version_of(path)` is still `version`."""
    if version_of(path) != version:
        raise OSError(f"{path} changed while it was read. Load it again once the save has ended.")


def make_folder(path: str) -> None:
    """Makes a folder and those above it, if they are not there."""
    if is_local(path):
        os.makedirs(path, exist_ok=True)
    else:
        tf.io.gfile.makedirs(path)


def move(source: str, target: str) -> None:
    """Replaces `target` in one step."""
    if is_local(source):
        os.replace(source, target)
    else:
        tf.io.gfile.rename(source, target, overwrite=True)


def duplicate(source: str, target: str) -> None:
    """Gives a file a second name, or copies it where there are no hard links."""
    if not is_local(source):
        tf.io.gfile.copy(source, target)
        return
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def remove(path: str) -> None:
    """Removes a file or a whole folder, if it is there."""
    if is_file(path):
        (os.remove if is_local(path) else tf.io.gfile.remove)(path)
    elif is_local(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(tf.errors.NotFoundError):
            tf.io.gfile.rmtree(path)


def read_array(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The array whose bytes come next in `stream`."""
    array = np.empty(shape, dtype)
    for chunk in _chunks(array):
        if hasattr(stream, "readinto"):
            count = stream.readinto(chunk)
        else:
            count = len(data := stream.read(len(chunk)))
            chunk[:count] = data
        if count != len(chunk):
            raise EOFError("it ends in the middle of a tensor")
    return array


def write_array(stream: IO[bytes], array: np.ndarray) -> None:
    """Writes the bytes of `array`, last axis fastest."""
    for chunk in _chunks(np.ascontiguousarray(array)):
        stream.write(bytes(chunk) if isinstance(stream, tf.io.gfile.GFile) else chunk)


def _chunks(array: np.ndarray) -> Iterator[memoryview]:
    data = array.reshape(-1).view(np.uint8).data
    return (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))


@contextlib.contextmanager
def plain_errors(action: str) -> Iterator[None]:
    """Turns the errors of TensorFlow's file systems into Python's own."""
    try:
        yield
    except tf.errors.OpError as error:
        is_denied = isinstance(error, tf.errors.PermissionDeniedError)
        raise (PermissionError if is_denied else OSError)(f"{action}: {error.message}") from None
