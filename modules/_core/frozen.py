"""A variable as a model sees it that has frozen it, while other models may go on training it."""

import operator
from typing import Any

import tensorflow as tf

from .pickling import Picklable
from .private_tf import tf_tapes, tf_variables


class FrozenVariable(Picklable, tf_variables.StandIn, kind="frozen variable"):
    """Reads and assigns as the variable does, but is not trainable and has no gradient."""

    trainable = False

    def __init__(self, variable: tf.Variable) -> None:
        self._variable = variable

    def __getstate__(self) -> dict[str, Any]:
        return {"_variable": self._variable}

    def value(self) -> tf.Tensor:
        """The variable's value."""
        with tf_tapes.stopped():
            return _without_gradient(self._variable.value())

    def read_value(self) -> tf.Tensor:
        """The variable's value, read after the control dependencies in force."""
        with tf_tapes.stopped():
            return _without_gradient(self._variable.read_value())

    def sparse_read(self, indices: tf.Tensor, name: str | None = None) -> tf.Tensor:
        """Some rows, without a read of the whole variable."""
        with tf_tapes.stopped():
            return _without_gradient(tf.gather(self._variable, indices, name=name))


def _without_gradient(value: tf.Tensor) -> tf.Tensor:
    # Stopping the tapes is enough eagerly. `tf.gradients` follows the graph instead.
    return value if tf.executing_eagerly() else tf.stop_gradient(value)


_WRITES = (name for name in dir(tf.Variable) if "assign" in name or "scatter" in name)
for _name in *_WRITES, "initial_value", "initializer", "eval", "_as_graph_element":
    setattr(FrozenVariable, _name, property(operator.attrgetter(f"_variable.{_name}")))
