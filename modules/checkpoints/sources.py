"""`WeightFile`, the interface of every format's reader, and a `WeightFile` over a dict."""

import contextlib
import difflib
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

import numpy as np
import tensorflow as tf

from .._core import dtensors, naming
from .._core.hints import TensorLike

Shape = tuple[int, ...]
RECORD = "_SESTET_RECORD"  # The key of `record.Record`, in a file's metadata or among its tensors.


class WeightFile(Mapping[str, np.ndarray]):
    """An open file of weights. Only its headers are read until an array is asked for.

    Attributes:
        path: Where it is.
        shapes: The shape under each key.
        dtypes: The type under each key, or the file's name for a type that cannot be read.
        metadata: The file's text entries, by name.
    """

    has_checksums: ClassVar[bool] = False  # If so, damage is found only when a tensor is read.

    def __init__(self, path: str) -> None:
        self.path = path
        self.shapes: dict[str, Shape] = {}
        self.dtypes: dict[str, tf.DType | str] = {}
        self.metadata: dict[str, str] = {}
        self.rereads_safely = True  # Whether a second read is cheap and gives the same value.
        self._resources = contextlib.ExitStack()

    def read(self, key: str) -> np.ndarray | tf.Tensor:
        """The value of an existing key: an array or a tensor, whichever needs no copy."""
        raise NotImplementedError

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self.shapes:
            raise KeyError(f"{self.path} has no {key!r}; {nearest(key, self.shapes)}")
        if isinstance(self.dtypes[key], str):
            raise ValueError(f"In {self.path}, {self.unreadable(key)}.")
        array = as_array(self.read(key))
        return array if array.flags.writeable else array.copy()

    def __contains__(self, key: object) -> bool:
        return key in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def __enter__(self) -> "WeightFile":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        """Closes the files."""
        self._resources.close()

    def size_of(self, key: str) -> int:
        """The size of a key's tensor, in bytes."""
        return size_in_bytes(self.shapes[key], self.dtypes[key])

    def unreadable(self, key: str) -> str:
        """Says what to do about a tensor whose type cannot be read."""
        return (
            f"{key!r} has the type {self.dtypes[key]}, which cannot be read; convert it to "
            "float32 or bfloat16 with the program that wrote it"
        )

    def damaged(self, cause: object) -> ValueError:
        """The error to raise for a damaged file."""
        return ValueError(f"{self.path} is damaged or incomplete ({cause}). Copy it again.")


def size_in_bytes(shape: Shape, dtype: tf.DType | str) -> int:
    """The size of a tensor in bytes, or 0 if its type has no fixed size."""
    is_fixed = isinstance(dtype, tf.DType) and dtype.is_numpy_compatible and dtype != tf.string
    return math.prod(shape) * dtype.size if is_fixed else 0  # type: ignore[union-attr]


def nearest(key: str, shapes: Mapping[str, Shape]) -> str:
    """The keys that are most like `key`, with their shapes, for an error message."""
    found = difflib.get_close_matches(key, shapes, n=3, cutoff=0)
    return f"the nearest keys are {listing(found, shapes) or 'none'}"


def listing(keys: Iterable[str], shapes: Mapping[str, Shape]) -> str:
    """Keys with their shapes."""
    return ", ".join(f"{key!r} {shapes[key]}" for key in keys)


def number_type(dtype: np.dtype) -> tf.DType | str:
    """The TensorFlow type for a NumPy type, or its name if TensorFlow has no such numeric type."""
    with contextlib.suppress(TypeError):
        found = tf.as_dtype(dtype.newbyteorder("=") if not dtype.isnative else dtype)
        if found != tf.string:
            return found
    return str(dtype)


def is_torch_tensor(value: object) -> bool:
    """Whether `value` is a PyTorch tensor. It does not import PyTorch."""
    return any(kind.__module__ == "torch" for kind in type(value).__mro__)


def as_array(value: TensorLike) -> np.ndarray:
    """An array, list, variable or tensor as an array. Graph tensors run in the default session."""
    if is_torch_tensor(value):
        value = value.detach().cpu()
        return np.asarray(value.float() if str(value.dtype) == "torch.bfloat16" else value)
    if not (tf.is_tensor(value) or hasattr(value, "__tf_tensor__")):
        return np.asarray(value)
    if isinstance(value, tf.Variable) and not tf.executing_eagerly():
        return np.asarray(value.eval())
    tensor = value if _is_eager(value) else tf.convert_to_tensor(value)
    if not _is_eager(tensor):
        return np.asarray(tensor.eval())
    tensor = dtensors.whole(tensor)
    return np.asarray(tensor if tensor.shape.rank else tensor.numpy())  # The first makes no copy.


def _is_eager(value: object) -> bool:
    return isinstance(value, tf.Tensor) and not tf.is_symbolic_tensor(value)


class DictSource(WeightFile):
    """A mapping of arrays or tensors. The keys of one inside another are joined with `/`."""

    def __init__(self, values: Mapping[str, TensorLike]) -> None:
        super().__init__("the dict")
        self._entries: dict[str, tuple[Mapping[str, TensorLike], str]] = {}
        self.mesh: dtensors.Mesh | None = None  # That of the values, if any lie on one.
        self._add(values, "")

    def _add(self, values: Mapping[str, TensorLike], prefix: str) -> None:
        for name, value in values.items():
            if not isinstance(name, str):
                raise TypeError(f"The keys of a dict of weights must be strings, not {name!r}.")
            key = naming.join(prefix, name)
            if isinstance(value, Mapping):
                self._add(value, key)
                continue
            if key in self._entries:
                raise ValueError(f"The dict of weights has two values for {key!r}.")
            self._entries[key] = values, name
            if isinstance(value, tf.Variable) and tf.executing_eagerly():
                value = tf.convert_to_tensor(value)  # It keeps its value if the variable changes.
                self._entries[key] = {name: value}, name
            self.shapes[key], self.dtypes[key] = _shape_and_type(value)
            if is_torch_tensor(value):
                self.metadata["format"] = "pt"
            # Any other value may depend on the variables that are about to be assigned.
            is_fixed = isinstance(value, np.ndarray) or _is_eager(value) or is_torch_tensor(value)
            self.rereads_safely &= is_fixed and isinstance(values, dict)
            if (mesh := dtensors.mesh_of(value)) is not None:
                # Processes must gather tensors in one order, so several threads may not read.
                self.mesh = mesh
                self.rereads_safely &= not dtensors.has_other_processes(mesh)

    def read(self, key: str) -> np.ndarray | tf.Tensor:
        """The value of an existing key."""
        values, name = self._entries[key]
        value = values[name]
        return dtensors.whole(value) if _is_eager(value) else as_array(value)


def _shape_and_type(value: TensorLike) -> tuple[Shape, tf.DType | str]:
    if isinstance(value, tf.Tensor | tf.Variable) and value.shape.is_fully_defined():
        return tuple(value.shape), value.dtype.base_dtype
    try:
        array = as_array(value)
    except (TypeError, ValueError):
        return (), str(getattr(value, "dtype", type(value).__name__))
    return array.shape, number_type(array.dtype)
