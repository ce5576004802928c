"""How data flows between the module calls of a trace.

The nodes are the inputs, the outputs, the calls that make no further calls, and the ops between
those.
"""

import collections
import dataclasses
import os
import re
from collections.abc import Hashable, Iterator

import tensorflow as tf

from .calls import Array, ModuleCall, describe
from .recording import Recording

_TENSORFLOW_FOLDER = os.path.dirname(tf.__file__) + os.sep
_PASS_THROUGH = ("Identity", "IdentityN", "EnsureShape", "ReadVariableOp")
_SHAPE_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_PLAIN_NAMES = {
    "TensorListFromTensor": "Unstack",
    "TensorListGetItem": "Unstack",
    "Unpack": "Unstack",
    "TensorListSetItem": "Stack",
    "TensorListStack": "Stack",
    "Pack": "Stack",
}


@dataclasses.dataclass(eq=False)
class Node:
    """A box or an oval. `call` is the call that it shows, or the call that contains its ops."""

    kind: str  # "input", "output", "call" or "ops".
    call: ModuleCall | None
    names: list[str]
    # The shapes of the tensors from each node. Dicts serve as sets that keep their order.
    sources: dict["Node", dict[str, None]] = dataclasses.field(default_factory=dict)

    def connect(self, source: "Node", shapes: dict[str, None]) -> None:
        """Adds an edge from `source`."""
        self.sources.setdefault(source, {}).update(shapes)


def data_flow(recording: Recording) -> list[Node]:
    """The nodes of a drawing, with one for each op between calls."""
    return _Tracer(recording).trace()


def _dense(tensors: list[Array]) -> list[tf.Tensor]:
    parts = tf.nest.flatten(tensors, expand_composites=True)
    return [part for part in parts if tf.is_symbolic_tensor(part)]


def _handles(values: list[Array], graph: tf.Graph) -> list[tf.Tensor]:
    """What stands in `graph` for the variables among `values`."""
    copies = tf.distribute.get_strategy().experimental_local_results
    variables = (copies(each)[0] for each in values if isinstance(each, tf.Variable))
    handles = {id(getattr(variable, "handle", None)) for variable in variables}
    return [inner for outer, inner in getattr(graph, "captures", ()) if id(outer) in handles]


def _numbered(name: str, tensors: list[Array]) -> list[tuple[str, Array]]:
    return [(name if len(tensors) == 1 else f"{name}[{i}]", t) for i, t in enumerate(tensors)]


class _Tracer:
    """Follows tensors back to where they were made, in and out of loops, branches and functions."""

    def __init__(self, recording: Recording) -> None:
        root = self._root = recording.root
        self._shown: dict[ModuleCall, ModuleCall] = {}  # The call that stands for a folded one.
        self._note_shown(root, root)
        self._by_scope = {(call.graph, call.name_scope): call for call in self._shown}
        self._variable_names = {weight.name for weight in root.all_weights()}
        self._callers: dict[tf.Graph, tf.Operation] = {}
        self._bodies: dict[tf.Operation, list[tf.Graph]] = collections.defaultdict(list)
        for call in self._shown:
            self._find_caller(call.graph)
        graphs: list[tf.Graph] = [root.graph, *self._callers]
        self._places = {op: i for graph in graphs for i, op in enumerate(graph.get_operations())}

        self._arguments = recording.arguments
        self._nodes: dict[Hashable, Node] = {}
        self._unvisited: list[tuple[Node, tf.Operation]] = []
        self._visited: set[tf.Operation] = set()
        # A module that returns its input has no op to show that the data went through it.
        self._handed_on: dict[Hashable, list[ModuleCall]] = collections.defaultdict(list)

    def trace(self) -> list[Node]:
        self._add_inputs()
        self._add_calls()
        for label, tensor in _numbered("output", self._root.outputs):
            node = self._nodes[label] = Node("output", None, [label])
            for part in (*_dense([tensor]), *_handles([tensor], self._root.graph)):
                self._connect(node, part, None, shown_as=tensor)
        while self._unvisited:
            node, op = self._unvisited.pop()
            for tensor in () if op.type in _SHAPE_ONLY and node.kind == "ops" else op.inputs:
                if node.kind == "ops" or self._owner(tensor.op) is not self._owner(op):
                    self._connect(node, tensor, op)
        return list(dict.fromkeys(self._nodes.values()))

    def _add_inputs(self) -> None:
        for name, tensors in self._arguments.items():
            for label, tensor in _numbered(name, tensors):
                node = Node("input", None, [label])
                self._nodes.update({part.ref(): node for part in _dense([tensor])})

    def _add_calls(self) -> None:
        leaves = [call for call in self._shown if not call.children]
        for call in sorted(leaves, key=lambda call: call.serial):
            shown = self._shown[call]
            node = self._nodes.setdefault(shown, Node("call", shown, []))
            for tensor in _dense(call.inputs):
                if any(tensor is returned for returned in _dense(call.outputs)):
                    self._connect(node, tensor, None)
                    self._handed_on[tensor.ref()].append(call)
            for handle in _handles(call.outputs, call.graph):
                self._handed_on[handle.ref()].append(call)
        for op in self._places:
            owner = self._owner(op)
            if owner is not None and not owner.children:
                self._node_of(op)

    def _note_shown(self, call: ModuleCall, shown: ModuleCall) -> None:
        self._shown[call] = shown
        for child, shown_child in zip(call.children, shown.children, strict=True):
            for each in (child, *child.repeats):
                self._note_shown(each, shown_child)

    def _find_caller(self, graph: tf.Graph) -> None:
        """Notes the op that runs `graph`, if that is a body, a branch or an inner function."""
        if graph is self._root.graph or graph in self._callers:
            return
        self._find_caller(graph.outer_graph)
        name = re.compile(rf"{re.escape(graph.name)}|__inference_{re.escape(graph.name)}_\d+")
        for op in graph.outer_graph.get_operations():
            attributes = op.node_def.attr.values()
            names = (f.name for each in attributes for f in (each.func, *each.list.func))
            is_taken = any(body.name == graph.name for body in self._bodies.get(op, ()))
            if not is_taken and any(map(name.fullmatch, names)):
                self._callers[graph] = op
                self._bodies[op].append(graph)
                return

    def _owner(self, op: tf.Operation) -> ModuleCall | None:
        """The innermost call that made `op`."""
        scope = "" if op.type == "Placeholder" else op.name  # A capture is named after its user.
        while scope := scope.rpartition("/")[0]:
            if (op.graph, scope) in self._by_scope:
                return self._by_scope[op.graph, scope]
            if scope in self._variable_names:  # A getter's op, whose name says nothing of the call.
                return None
        return self._owner(self._callers[op.graph]) if op.graph in self._callers else None

    def _node_of(self, op: tf.Operation) -> Node:
        owner = self._owner(op)
        if owner is not None and not owner.children:
            node = self._nodes[self._shown[owner]]
        else:
            owner = owner or self._root
            name = _PLAIN_NAMES.get(op.type) or re.sub(r"V\d$", "", op.type)
            box = self._shown[owner] if owner.children else None
            node = self._nodes.setdefault(self._key(op, owner), Node("ops", box, [name]))
        if op not in self._visited:
            self._visited.add(op)
            self._unvisited.append((node, op))
        return node

    def _key(self, op: tf.Operation, owner: ModuleCall) -> Hashable:
        """Equal for the ops that do the same job in each round of a folded loop."""
        calls = (each for child in owner.children for each in (child, *child.repeats))
        earlier = [call for call in calls if self._returned_before(call, op)]
        last = max(earlier, key=lambda call: call.serial, default=None)
        if last is not None and self._shown[last].repeats:
            lines = [(frame.filename, frame.lineno) for frame in op.traceback or ()]
            own_lines = [line for line in lines if not line[0].startswith(_TENSORFLOW_FOLDER)]
            return self._shown[last], op.type, *own_lines[-1:]
        inner_graph = None if op.graph is owner.graph else op.graph
        return self._shown[owner], inner_graph, op.name.removeprefix(owner.name_scope)

    def _connect(
        self,
        node: Node,
        tensor: tf.Tensor,
        user: tf.Operation | None,
        shown_as: Array | None = None,
    ) -> None:
        shown = tensor if shown_as is None else shown_as
        shapes = {} if shown.dtype in (tf.variant, tf.resource) else {describe([shown]): None}
        for source in self._origins(tensor, user, set()):
            node.connect(source, shapes)

    def _origins(
        self, tensor: tf.Tensor, user: tf.Operation | None, seen: set[Hashable]
    ) -> Iterator[Node]:
        """The nodes that `tensor` may come from, as the op `user` sees it, or else as of now."""
        key, op = tensor.ref(), tensor.op
        if key in seen:
            return
        seen.add(key)
        owner = self._owner(op)
        earlier = [call for call in self._handed_on[key] if self._returned_before(call, user)]
        if earlier:
            yield self._nodes[self._shown[earlier[-1]]]
        elif key in self._nodes:
            yield self._nodes[key]
        elif (sources := self._same_data(tensor, owner)) is None:
            yield self._node_of(op)
        else:
            for source in sources:
                yield from self._origins(source, op, seen)

    def _same_data(self, tensor: tf.Tensor, owner: ModuleCall | None) -> list[tf.Tensor] | None:
        """The tensors that `tensor` merely hands on, if it does."""
        op, graph, index = tensor.op, tensor.graph, tensor.value_index
        if op.type == "Placeholder":
            if graph not in self._callers:
                return []
            caller = self._callers[graph]
            place = next(i for i, each in enumerate(graph.inputs) if each is tensor)
            fed_back = [graph.outputs[place]] if "While" in caller.type else []
            return [caller.inputs[place - len(graph.inputs)], *fed_back]
        if op in self._bodies:
            return [body.outputs[index] for body in self._bodies[op]]
        in_leaf = owner is not None and not owner.children
        return [op.inputs[index]] if op.type in _PASS_THROUGH and not in_leaf else None

    def _returned_before(self, call: ModuleCall, user: tf.Operation | None) -> bool:
        return user is None or (user.graph is call.graph and self._places[user] >= call.num_ops)
