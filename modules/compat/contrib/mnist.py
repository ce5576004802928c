"""The MNIST reader of TensorFlow 1's tutorials."""

import gzip
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
import tensorflow as tf

from ..._core.hints import DTypeLike
from ..namespaces import Namespace, gone

_FILES = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")


class DataSet:
    """Images and labels, which `next_batch` deals out epoch after epoch."""

    def __init__(
        self,
        images: np.ndarray,
        labels: np.ndarray,
        fake_data: bool = False,
        one_hot: bool = False,
        dtype: DTypeLike = tf.float32,
        reshape: bool = True,
        seed: int | None = None,
    ) -> None:
        if fake_data:
            gone("MNIST's fake_data", "Give DataSet arrays of zeros.")
        if tf.as_dtype(dtype) not in (tf.uint8, tf.float32):
            raise TypeError(f"MNIST's images can be uint8 or float32, but got {dtype!r}.")
        if len(images) != len(labels):
            raise ValueError(f"There are {len(images)} images, but {len(labels)} labels.")
        # As it always has, this seeds NumPy for the whole program.
        graph_seed, op_seed = tf.compat.v1.get_seed(seed)
        np.random.seed(graph_seed if seed is None else op_seed)
        if reshape:
            images = images.reshape(len(images), int(np.prod(images.shape[1:])))
        if tf.as_dtype(dtype) == tf.float32:
            images = images.astype(np.float32) * np.float32(1 / 255)
        self.images, self.labels, self.num_examples = images, labels, len(images)
        self.epochs_completed = self._position = 0

    def _shuffle(self) -> None:
        order = np.random.permutation(self.num_examples)
        self.images, self.labels = self.images[order], self.labels[order]

    def next_batch(
        self, batch_size: int, fake_data: bool = False, shuffle: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next examples. The last batch of an epoch is filled up from the one after it."""
        if fake_data:
            gone("MNIST's fake_data", "Give DataSet arrays of zeros.")
        if shuffle and self.epochs_completed == self._position == 0:
            self._shuffle()
        start, self._position = self._position, self._position + batch_size
        images, labels = self.images[start : self._position], self.labels[start : self._position]
        if self._position <= self.num_examples:
            return images, labels
        self.epochs_completed += 1
        self._position = rest = batch_size - len(images)
        if shuffle:
            self._shuffle()
        return np.concatenate([images, self.images[:rest]]), np.concatenate(
            [labels, self.labels[:rest]]
        )


class Datasets(NamedTuple):
    """The three splits."""

    train: DataSet
    validation: DataSet
    test: DataSet


def _read_idx(path: Path) -> np.ndarray:
    """An IDX file of bytes: two zeros, the type, the rank, four bytes a size, and the data."""
    try:
        data = gzip.decompress(path.read_bytes())
        if data[:3] != b"\0\0\x08":
            raise ValueError("it does not start as an IDX file of bytes does")
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape).copy()
    except (EOFError, gzip.BadGzipFile, IndexError, ValueError) as error:
        raise ValueError(f"{path} is not one of MNIST's files: {error}.") from None


def read_data_sets(
    train_dir: str,
    fake_data: bool = False,
    one_hot: bool = False,
    dtype: DTypeLike = tf.float32,
    reshape: bool = True,
    validation_size: int = 5000,
    seed: int | None = None,
    source_url: str | None = None,
) -> Datasets:
    """Reads the four files in `train_dir`. If it has none of them, Keras fetches MNIST."""
    paths = [Path(train_dir, f"{name}-ubyte.gz") for name in _FILES]
    if fake_data:
        gone("MNIST's fake_data", "Give DataSet arrays of zeros.")
    if source_url is None and not any(path.exists() for path in paths):
        (images, labels), (test_images, test_labels) = tf.keras.datasets.mnist.load_data()
    else:
        images, labels, test_images, test_labels = map(_read_idx, paths)
    if not 0 <= validation_size <= len(images):
        raise ValueError(f"validation_size must be from 0 to {len(images)}: {validation_size}.")

    def split(images: np.ndarray, labels: np.ndarray) -> DataSet:
        labels = np.eye(10)[labels] if one_hot else labels
        return DataSet(images[..., None], labels, dtype=dtype, reshape=reshape, seed=seed)

    return Datasets(
        split(images[validation_size:], labels[validation_size:]),
        split(images[:validation_size], labels[:validation_size]),
        split(test_images, test_labels),
    )


def _refuse(name: str) -> NoReturn:
    gone(f"The example or data set {name}", "tf.keras.datasets has the data, as in load_data().")


def reader() -> Namespace:
    """The module that programs knew as `input_data`."""
    members = {"DataSet": DataSet, "Datasets": Datasets, "read_data_sets": read_data_sets}
    return Namespace("tensorflow.examples.tutorials.mnist.input_data", members, _refuse)


def examples() -> Namespace:
    """`tensorflow.examples`, with nothing in it but that module."""
    module = reader()
    while module.__name__ != "tensorflow.examples":
        parent, _, name = module.__name__.rpartition(".")
        module = Namespace(parent, {name: module}, _refuse)
    return module
