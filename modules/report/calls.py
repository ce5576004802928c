"""The tree of module calls that tables and drawings are made from."""

import dataclasses
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from .._core.hints import Nest
from .variable_tables import layout_on_mesh

Array: TypeAlias = tf.Tensor | tf.Variable | tf.SparseTensor | tf.RaggedTensor | np.ndarray

_LONGEST_LOOP_BODY = 8
_MOST_REPEATS_SHOWN = 3


@dataclasses.dataclass(eq=False)
class Weight:
    """A variable, or all the parts of a partitioned one."""

    name: str
    variables: tuple[tf.Variable, ...]
    shape: tf.TensorShape
    is_trainable: bool
    is_state: bool = False  # A module or getter assigns to it.
    getters: list[str] = dataclasses.field(default_factory=list)  # From the variable outwards.
    num_calls: int = 0
    is_stacked: bool = False  # The calls of a `LayerStack`'s layer each have their own row.

    @property
    def size(self) -> int:
        """The number of elements."""
        return int(self.shape.num_elements() or 0)

    @property
    def size_per_device(self) -> int:
        """The number of elements that each device of its mesh holds. Off a mesh, all of them."""
        layout = layout_on_mesh(self.variables[0])
        if layout is None:
            return self.size
        return math.prod(layout.local_shape_from_global_shape(self.shape.as_list()))

    @property
    def dtype(self) -> tf.DType:
        """The type in which it is stored."""
        return self.variables[0].dtype.base_dtype

    @property
    def marks(self) -> list[str]:
        """What is out of the ordinary about it."""
        marks = ["shared"] if self.num_calls > 1 and not self.is_stacked else []
        if not self.is_trainable:
            marks.append("state" if self.is_state else "frozen")
        if self.getters:
            marks.append(f"getter: {' + '.join(self.getters)}")
        return marks


@dataclasses.dataclass(eq=False)
class ModuleCall:
    """One call of a module, with the weights that it read itself and the calls that it made."""

    module: Any
    name_scope: str
    graph: tf.Graph | None  # None for an eager call.
    serial: int  # How many calls had returned before this one.
    num_ops: int  # In the graph, when it returned.
    inputs: list[Array]
    outputs: list[Array]
    weights: list[Weight]
    children: list["ModuleCall"]
    repeats: list["ModuleCall"] = dataclasses.field(default_factory=list)  # Folded into this one.

    def walk(self) -> Iterator["ModuleCall"]:
        """This call and those within it, in order of their start."""
        yield self
        for child in self.children:
            yield from child.walk()

    def all_weights(self) -> list[Weight]:
        """The weights of `walk`, each once."""
        return list(dict.fromkeys(weight for call in self.walk() for weight in call.weights))

    def pattern(self) -> Hashable:
        """Equal for calls that would look alike."""
        shapes = describe(self.inputs), describe(self.outputs)
        children = tuple(child.pattern() for child in self.children)
        return self.module._module_scope.record, shapes, tuple(self.weights), children

    def loops_within(self, parent: "ModuleCall") -> bool:
        """Whether a loop of TensorFlow's lies between `parent` and this call."""
        graph = self.graph
        while graph is not None and graph is not parent.graph:
            if "While" in type(graph).__name__:
                return True
            graph = getattr(graph, "outer_graph", None)
        return False

    def how_often(self, parent: "ModuleCall | None") -> str:
        """A note such as "3 calls" or "in a loop" if this call stands for several."""
        if parent and any(call.loops_within(parent) for call in (self, *self.repeats)):
            return "in a loop"
        return f"{len(self.repeats) + 1} calls" if self.repeats else ""


def fold_repeats(parent: ModuleCall) -> None:
    """Keeps one round of the calls that a loop makes, such as the steps of a recurrent core."""
    calls, kept, start = parent.children, [], 0
    patterns = [call.pattern() for call in calls]
    looping = [call.loops_within(parent) for call in calls]
    for call in calls:
        fold_repeats(call)
    while start < len(calls):
        period, end = _run_at(start, patterns, looping)
        for index in range(start, start + period):
            calls[index].repeats = calls[index + period : end : period]
            kept.append(calls[index])
        start = end
    parent.children = kept


def _run_at(start: int, patterns: list[Hashable], looping: list[bool]) -> tuple[int, int]:
    """The period and end of the calls that repeat from `start`. A lone call has period 1."""
    for period in range(1, _LONGEST_LOOP_BODY + 1):
        body, end = patterns[start : start + period], start + period
        while patterns[end : end + period] == body:
            end += period
        rounds = (end - start) // period
        if rounds > _MOST_REPEATS_SHOWN or (rounds > 1 and any(looping[start:end])):
            return period, end
    return 1, start + 1


def tensors_in(structure: Nest) -> list[Array]:
    """The tensors and arrays in nested arguments or results."""
    if isinstance(structure, dict):  # In the order given, and keys need not be sortable.
        structure = list(structure.values())
    if tf.is_tensor(structure) or isinstance(structure, np.ndarray):
        return [structure]
    if isinstance(structure, list | tuple):
        return [tensor for each in structure for tensor in tensors_in(each)]
    return tensors_in(tf.nest.flatten(structure)) if tf.nest.is_nested(structure) else []


def describe(tensors: Sequence[Array | Weight]) -> str:
    """Shapes, as in `[32, 8] int32[?]`. Only types other than float32 are named."""
    return " ".join(map(_describe_one, tensors))


def _describe_one(tensor: Array | Weight) -> str:
    shape = tf.TensorShape(tensor.shape)
    sizes = ["..."] if shape.rank is None else ["?" if n is None else str(n) for n in shape]
    dtype = getattr(tensor.dtype, "base_dtype", tensor.dtype).name
    return f"{'' if dtype == 'float32' else dtype}[{', '.join(sizes)}]"


def printable(text: str) -> str:
    """Shows control characters rather than obeying them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
