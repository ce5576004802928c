"""A user's `process_logits`, as ops.

It is traced at every call of `generate`, which is quick, and the loop is compiled for those ops. So
a new function with the same ops needs no compilation, and one whose Python values have changed
never runs with the old ones.
"""

import hashlib
from collections.abc import Hashable

import tensorflow as tf

from ... import errors
from ..._core.private_tf import tf_functions
from .choice import LogitsProcessor

_PYTHON_OPS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc", "PrintV2"})


class Traced:
    """The trace of a `process_logits`. Two are equal if they have the same ops and tensors.

    Attributes:
        needs_python: Whether it calls Python or prints, which XLA cannot compile.
        reads_state: Whether it may give other logits for the same arguments later.
    """

    def __init__(
        self, process: LogitsProcessor, logits: tf.TensorShape, text: tf.TensorShape, owner: str
    ) -> None:
        converted = tf_functions.with_autograph_on(process)

        def checked(logits: tf.Tensor, tokens: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
            result = converted(logits, tokens, lengths)
            is_float = tf.is_tensor(result) and result.dtype.is_floating
            if not is_float or not result.shape.is_compatible_with(logits.shape):
                raise errors.IncompatibleShapeError(
                    f"{owner}: process_logits must return the new logits, as a tensor of floats "
                    f"of shape {logits.shape}, but returned {result!r}."
                )
            return tf.ensure_shape(tf.cast(result, tf.float32), logits.shape)

        self._function = tf.function(checked, autograph=False).get_concrete_function(
            tf.TensorSpec(logits), tf.TensorSpec(text, tf.int32), tf.TensorSpec(text[:1], tf.int32)
        )
        graph = self._function.graph.as_graph_def()
        inner = [node for function in graph.library.function for node in function.node_def]
        self.needs_python = any(node.op in _PYTHON_OPS for node in [*graph.node, *inner])
        captured = self._function.graph.external_captures
        self.reads_state = self.needs_python or any(x.dtype == tf.resource for x in captured)
        self._key = _as_text(graph), *map(_identity, captured)

    def __call__(self, logits: tf.Tensor, tokens: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """The new logits."""
        return self._function(logits, tokens, lengths)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self._key == other._key


def _identity(tensor: tf.Tensor) -> Hashable:
    """The value of a captured tensor if it has one, and otherwise the object itself."""
    if tf.is_symbolic_tensor(tensor) or not (tensor.dtype.is_numeric or tensor.dtype.is_bool):
        return id(tensor)
    return hashlib.sha256(tensor.numpy().tobytes()).digest()


def _as_text(graph: tf.compat.v1.GraphDef) -> str:
    """The ops, without the serial number that ends the name of each branch and loop body."""

    # Shorter numbers are smaller, so this is the order in which they were made.
    def serial_number(name: str) -> tuple[int, str]:
        number = name.rpartition("_")[2]
        return len(number), number

    functions = {function.signature.name: function for function in graph.library.function}
    names = sorted(functions, key=serial_number)
    text = "".join(map(str, [*graph.node, *(functions[name] for name in names)]))
    for index, name in enumerate(names):
        text = text.replace(f'"{name}"', f"function {index}")
    return text
