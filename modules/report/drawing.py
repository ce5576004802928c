"""A drawing of the calls that a module makes, as Graphviz source."""

import collections
import html
import itertools
from collections.abc import Iterator, Sequence

from .._core.hints import Argument
from .._core.private_tf import tf_functions
from ..base import AbstractModule
from .calls import ModuleCall, printable
from .flow import Node, data_flow
from .gathering import gather_ops
from .recording import record, room_to_recurse

_HEADER = (
    'graph [fontname="Helvetica", fontsize=11, labeljust=l, ranksep=0.2, nodesep=0.35, pad=0.1]',
    'node [fontname="Helvetica", fontsize=11, color="#5b6b7f", height=0.3, margin="0.1,0.03"]',
    'edge [fontname="Helvetica", fontsize=9, color="#5b6b7f", fontcolor="#3d4855", arrowsize=0.6]',
)
_CLUSTER_FILLS = ("#f6f8fa", "#e9edf2")
_SHARED_FILLS = ("#ffe3b3", "#cdeccf", "#f3d1ea", "#fff6ae", "#d9d2f7", "#c5eeee")
_MOST_OP_NAMES = 4


@tf_functions.hidden_from_autograph
def to_dot(module: AbstractModule, /, *example_inputs: Argument, **kwargs: Argument) -> str:
    """Graphviz source that shows modules as nested boxes, and tensors as edges with their shapes.

    Write the result to a file, and render that with `dot -Tsvg model.dot -o model.svg`.

    A box is a module call. It is blue if it has weights and white if it has none, and boxes that
    share their weights have another colour in common. A box says `frozen` if most of its own
    weights are frozen. Ovals are the ops between the calls. Ops that do not depend on the inputs,
    such as those of a getter, are left out.

    The arguments and the special cases are those of `summary`, and no weight or statistic changes.
    Unlike `summary`, this raises the tracing error for a module that only works eagerly.

    >>> source = snt.to_dot(snt.nets.MLP([8, 2]), tf.zeros([1, 3]))
    >>> source.startswith("digraph") and "linear_1" in source and "[1, 8]" in source
    True
    """
    with room_to_recurse():
        recording = record("to_dot", module, example_inputs, kwargs)
        lines = _Drawing(recording.root, gather_ops(data_flow(recording))).lines()
        return "\n".join(["digraph model {", *_indented(lines), "}", ""])


class _Drawing:
    def __init__(self, root: ModuleCall, nodes: list[Node]) -> None:
        self._root = root
        self._ids = {node: f"n{index}" for index, node in enumerate(nodes)}
        self._members = collections.defaultdict(list)
        for node in nodes:
            self._members[node.call].append(node)
        # Boxes with the same weights get the same colour.
        uses = collections.Counter(weight for call in root.walk() for weight in call.weights)
        groups = dict.fromkeys(tuple(call.weights) for call in root.walk())
        shared = (weights for weights in groups if any(uses[weight] > 1 for weight in weights))
        self._fills = dict(zip(shared, itertools.cycle(_SHARED_FILLS)))

    def lines(self) -> Iterator[str]:
        yield from _HEADER
        yield from map(self._plain_node, self._members[None])
        inputs = (self._ids[node] for node in self._members[None] if node.kind == "input")
        yield f"{{ rank=source {' '.join(inputs)} }}"
        yield from self._call(self._root, None, 0)
        for node, target in self._ids.items():
            for source, shapes in node.sources.items():
                label = "<br/>".join(f" {_text(shape)} " for shape in shapes)
                attributes = f" [label=<{label}>]" if label else ""
                yield f"{self._ids[source]} -> {target}{attributes}"

    def _call(self, call: ModuleCall, parent: ModuleCall | None, depth: int) -> Iterator[str]:
        shared_fill = self._fills.get(tuple(call.weights))
        label = _caption(call, parent, is_shared=shared_fill is not None)
        box = f'style="rounded,filled", label=<{label}>'
        if not call.children:
            (node,) = self._members[call]
            fill = shared_fill or ("#d8e8fb" if call.weights else "white")
            yield f'{self._ids[node]} [shape=box, width=2.7, fillcolor="{fill}", {box}]'
            return
        fill = shared_fill or _CLUSTER_FILLS[depth % 2]
        yield f"subgraph cluster_{call.serial} {{"
        yield f'  graph [color="#aab4c0", margin=12, fillcolor="{fill}", {box}]'
        for child in call.children:
            yield from _indented(self._call(child, call, depth + 1))
        yield from _indented(map(self._plain_node, self._members[call]))
        yield "}"

    def _plain_node(self, node: Node) -> str:
        names = node.names
        if len(names) > _MOST_OP_NAMES:
            names = [*names[: _MOST_OP_NAMES - 2], "...", names[-1]]
        label = _text(", ".join(names))
        if node.kind != "ops":
            return f"{self._ids[node]} [shape=plaintext, label=<<i>{label}</i>>]"
        look = 'style=filled, fillcolor=white, fontsize=9, margin="0.04,0.02", height=0.25'
        return f"{self._ids[node]} [{look}, label=<{label}>]"


def _caption(call: ModuleCall, parent: ModuleCall | None, is_shared: bool) -> str:
    """The label of a box. That of an outer box is narrow, to keep out of the edges' way."""
    size = sum(weight.size for weight in call.all_weights())
    getters = dict.fromkeys(getter for weight in call.weights for getter in weight.getters)
    frozen = sum(weight.size for weight in call.weights if "frozen" in weight.marks)
    is_frozen = frozen > sum(weight.size for weight in call.weights if weight.is_trainable)
    facts = [type(call.module).__name__, size and f"{size:,} parameter{'s' * (size > 1)}"]
    notes = [call.how_often(parent), is_shared and "shared", is_frozen and "frozen", *getters]
    groups: Sequence[Sequence[object]]
    groups = [[each] for each in (*facts, *notes)] if call.children else [facts, notes]
    details = (", ".join(str(each) for each in group if each) for group in groups)
    lines = [f"<b>{_text(call.module.module_name or ' ')}</b>"]
    lines += [f'<font point-size="9">{_text(line)}</font>' for line in details if line]
    side = "left" if call.children else "center"
    rows = "".join(f'<tr><td align="{side}">{line}</td></tr>' for line in lines)
    return f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'


def _text(text: str) -> str:
    """Escapes markup, and the backslash with which Graphviz starts its own substitutions."""
    return html.escape(printable(text).replace("\\", "\\\\"))


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
