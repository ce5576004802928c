"""An attribute for the weight that a layer's last call got, which does not keep a trace alive."""

import weakref
from typing import Any

import tensorflow as tf

from .lazy import LazyWeight
from .pickling import Picklable
from .private_tf import tf_graphs, tf_variables


class _Box:
    """Holds a value to which no weak reference could be made, such as a tuple."""

    def __init__(self, value: object) -> None:
        self.value = value


class InTrace(weakref.ref[_Box]):
    """A weak reference to a value that belongs to the graph of a traced function."""


class LastWeight:
    """Acts as a plain attribute, except for what a getter computes inside a traced function.

    Such a tensor refers to the function's graph, and so to all that the function has captured.
    The graph keeps it instead of the module, and the attribute is None once the graph is gone.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: object, owner: type | None = None) -> Any:
        if module is None:
            return self
        value = vars(module).get(self._name)
        if type(value) is not InTrace:
            return value
        box = value()
        return box.value if box else None

    def __set__(self, module: object, value: Any) -> None:
        if not tf.executing_eagerly() and _is_computed(value):
            graph = tf.compat.v1.get_default_graph()
            if graph.building_function:
                box = tf_graphs.notes(graph)[LastWeight, id(module), self._name] = _Box(value)
                value = InTrace(box)
        vars(module)[self._name] = value


def _is_computed(weight: object) -> bool:
    """Whether a weight is, or holds, tensors of the running call."""
    if type(weight) is tuple or isinstance(weight, tf_variables.PartitionedVariable):
        return any(map(_is_computed, weight))
    if isinstance(weight, tf_variables.StandIn):
        return not isinstance(weight, Picklable)  # A stack's row, which holds no tensor, is one.
    return tf.is_symbolic_tensor(weight) or isinstance(weight, LazyWeight)
