"""Image data sets: scikit-learn's digits, or four IDX files as MNIST has, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from . import extras

Split = tuple[np.ndarray, np.ndarray]

_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTES = 0x08


class DataError(Exception):
    """A data file is missing or damaged. The message is one line, and names the file."""


def read_dataset(folder: Path) -> tuple[Split, Split]:
    """Returns the training and the test split, each as images `[N, H, W]` and labels `[N]`."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder; pass the folder that holds the four IDX files")
    train, test = _read_split(folder, "train"), _read_split(folder, "t10k")
    train_size, test_size = train[0].shape[1:], test[0].shape[1:]
    if train_size != test_size:
        raise DataError(f"{folder} has training images of {train_size} but tests of {test_size}")
    return train, test


def read_array(path: Path, rank: int) -> np.ndarray:
    """Returns the array of unsigned bytes in an IDX file, which must have this rank."""
    content = _read_bytes(path)
    magic, header_size = bytes([0, 0, _UNSIGNED_BYTES, rank]), 4 + 4 * rank
    if not magic.startswith(content[:4]):
        raise DataError(f"{path} is not an IDX file of bytes with {rank} dimension(s)")
    if len(content) < header_size:
        raise DataError(f"{path} is cut off within its header; fetch it again")
    shape = struct.unpack_from(f">{rank}I", content, offset=4)
    expected, found = math.prod(shape), len(content) - header_size
    if found != expected:
        fault = "is cut off" if found < expected else "is too long"
        raise DataError(f"{path} {fault}: it has {found} values, not {expected}; fetch it again")
    if not expected:
        raise DataError(f"{path} holds no values")
    return np.frombuffer(content, np.uint8, offset=header_size).reshape(shape)


def _read_split(folder: Path, prefix: str) -> Split:
    images_path = _find(folder, f"{prefix}-images", "idx3-ubyte")
    labels_path = _find(folder, f"{prefix}-labels", "idx1-ubyte")
    images, labels = read_array(images_path, rank=3), read_array(labels_path, rank=1)
    if len(images) != len(labels):
        raise DataError(
            f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels"
        )
    return images, labels


def _find(folder: Path, stem: str, kind: str) -> Path:
    # Some copies of MNIST have a dot in place of the last but one hyphen.
    for name in (f"{stem}-{kind}", f"{stem}.{kind}"):
        for path in (folder / name, folder / f"{name}.gz"):
            if path.is_file():
                return path
    raise DataError(f"{folder} has no file {stem}-{kind} or {stem}-{kind}.gz")


def _read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes()
        # Browsers may unpack a download and keep its name, so the content decides.
        return gzip.decompress(content) if content.startswith(_GZIP_MAGIC) else content
    except EOFError:
        raise DataError(f"{path} is cut off; fetch it again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path} is damaged ({error}); fetch it again") from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from None


def load_digits() -> tuple[Split, Split]:
    """Splits scikit-learn's 1,797 digits three to one, the same way whatever the seed."""
    digits = extras.require("sklearn.datasets").load_digits()
    held_out = np.arange(len(digits.target)) % 4 == 0
    train = digits.images[~held_out], digits.target[~held_out]
    return train, (digits.images[held_out], digits.target[held_out])
