"""Keeping the processes of a mesh in step. All of them must make each of these calls together."""

import builtins
import json
from typing import NoReturn

import numpy as np
import tensorflow as tf

from .. import errors
from . import dtensors
from .dtensors import Mesh


def is_first(mesh: Mesh) -> bool:
    """Whether this process has the mesh's first device."""
    return 0 in mesh.local_device_ids()


def first_number(number: int, mesh: Mesh) -> int:
    """The first process's `number`."""
    return int(dtensors.from_each_device(number, mesh)[0])


def first_text(text: str, mesh: Mesh) -> str:
    """The first process's `text`."""
    data = np.frombuffer(json.dumps(text).encode(), np.uint8).astype(np.int32)
    with dtensors.off_mesh():
        own = tf.constant(np.resize(data, first_number(len(data), mesh)))
    return json.loads(dtensors.agreed(own, mesh).numpy().astype(np.uint8).tobytes())


def describe(error: Exception) -> str:
    """An error as a text for `raise_described`."""
    known = next(x for x in type(error).__mro__ if _error_class(x.__name__) is x)
    return f"{known.__name__} {error}"


def raise_described(text: str) -> NoReturn:
    """Raises another process's error, as the nearest class that Python or Sestet defines."""
    name, _, message = text.partition(" ")
    raise _error_class(name)(f"In the first process: {message}")


def _error_class(name: str) -> type[Exception]:
    is_plain = not name.startswith("Unicode") and not name.endswith("Group")  # Made from a text.
    found = getattr(errors, name, None) or getattr(builtins, name, None)
    is_error = is_plain and isinstance(found, type) and issubclass(found, Exception)
    return found if is_error else Exception  # type: ignore[return-value]
