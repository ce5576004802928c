"""Reading the constructor arguments of convolutions."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from ... import errors
from ..._core.hints import TensorLike

Sizes = int | Iterable[int]
Channels = int | Callable[[], int]

FLOAT_TYPES = frozenset([tf.float16, tf.bfloat16, tf.float32, tf.float64])

DATA_FORMAT_NWC, DATA_FORMAT_NCW = "NWC", "NCW"
DATA_FORMAT_NHWC, DATA_FORMAT_NCHW = "NHWC", "NCHW"
DATA_FORMAT_NDHWC, DATA_FORMAT_NCDHW = "NDHWC", "NCDHW"
SUPPORTED_1D_DATA_FORMATS = {DATA_FORMAT_NWC, DATA_FORMAT_NCW}
SUPPORTED_2D_DATA_FORMATS = {DATA_FORMAT_NHWC, DATA_FORMAT_NCHW}
SUPPORTED_3D_DATA_FORMATS = {DATA_FORMAT_NDHWC, DATA_FORMAT_NCDHW}
DATA_FORMATS = {
    1: SUPPORTED_1D_DATA_FORMATS,
    2: SUPPORTED_2D_DATA_FORMATS,
    3: SUPPORTED_3D_DATA_FORMATS,
}


def given(constructor_locals: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments by name, from the `locals()` at its start."""
    return {k: v for k, v in constructor_locals.items() if k not in ("self", "__class__")}


def one_of(value: object, choices: Iterable[str], what: str, owner: str) -> str:
    """`value`, if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{owner}: {what} must be one of {sorted(choices)}, but got {value!r}.")
    return value


def positive_int(value: Any) -> int | None:
    """`value` as an `int` if it is a positive integer of any type, or else None."""
    try:
        number = operator.index(value)
    except TypeError:
        return None
    return number if number > 0 else None


def _entries(value: object) -> list[Any] | None:
    """The entries of a sequence of sizes, or None for anything else."""
    if isinstance(value, np.ndarray | tf.Tensor):
        value = np.asarray(tf.get_static_value(value)).tolist()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return None
    # Whole floats count as integers, because old programs compute sizes by division.
    return [int(x) if isinstance(x, float) and x.is_integer() else x for x in value]


def entries_or_value(value: Any) -> Any:
    """A sequence as a list of its own, which can be read again; anything else as it is."""
    entries = _entries(value)
    return value if entries is None else entries


def sizes(
    value: object, rank: int, what: str, owner: str, unknown: bool = False
) -> tuple[Any, ...]:
    """A positive size for each spatial axis, or None where `unknown` allows it."""
    entries = _entries(value)
    entries = [value] * rank if entries is None else entries
    entries = [tf.compat.dimension_value(entry) for entry in entries]
    if len(entries) != rank or not all(positive_int(x) or (unknown and x is None) for x in entries):
        raise errors.IncompatibleShapeError(
            f"{owner}: {what} must be a positive integer or a sequence of {rank} of them, but got "
            f"{value!r}."
        )
    return tuple(positive_int(entry) for entry in entries)


def strides(value: Sizes, data_format: str, owner: str, strict: bool = False) -> tuple[int, ...]:
    """The stride of each spatial axis. `value` may have ones for batch and channels as well."""
    rank = len(data_format) - 2
    entries = _entries(value)
    if entries is None or len(entries) != rank + 2:
        return sizes(value if entries is None else entries, rank, "stride", owner)
    if entries[0] == entries[data_format.index("C")] == 1:
        spatial = [x for x, axis in zip(entries, data_format, strict=True) if axis not in "NC"]
    elif strict:
        raise errors.IncompatibleShapeError(
            f"{owner}: the stride {value!r} must be 1 for N and C of {data_format}."
        )
    else:
        spatial = entries[1:-1]
    return sizes(spatial, rank, "stride", owner)


def mask(value: TensorLike, owner: str) -> tf.Tensor | np.ndarray:
    """A float tensor as it is; other values as an array, which belongs to no graph."""
    if not isinstance(value, tf.Tensor | np.ndarray | list | tuple):
        raise TypeError(f"{owner}: mask must be an array, a list or a tensor, but got {value!r}.")
    if isinstance(value, list | tuple) and any(map(tf.is_tensor, tf.nest.flatten(value))):
        value = tf.convert_to_tensor(value)
    if not isinstance(value, tf.Tensor):
        value = np.array(value)
    if tf.as_dtype(value.dtype).base_dtype not in FLOAT_TYPES:
        raise TypeError(
            f"{owner}: mask must hold floats, but has type {value.dtype.name}. "
            "Convert it: np.asarray(mask, np.float32)."
        )
    return value
