"""The tree of the calls and weights in a dry run of a module."""

import contextlib
import sys
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from .._core import context, hints, naming, roles, variables
from .._core.connections import ConnectedSubGraph
from .._core.context import Call
from .._core.request import Request
from .._core.roles import Role
from .._core.store import StoredVariable
from ..transforms.dry_run import DryRun, dry_run
from .calls import ModuleCall, Weight, fold_repeats, tensors_in

_FRAMES_FOR_ONE = 6


class Recording(NamedTuple):
    """The outermost call, and the tensors that were given to it, by argument."""

    root: ModuleCall
    arguments: dict[str, list[Any]]


@contextlib.contextmanager
def room_to_recurse() -> Iterator[None]:
    """Tracing a call, and walking its tree, take several times the frames of the call itself."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(_FRAMES_FOR_ONE * limit)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def record(caller: str, module: Any, args: Any, kwargs: Any, or_run: bool = False) -> Recording:
    """The tree of one call. See `dry_run` for `or_run`."""
    return dry_run(caller, module, (args, kwargs), _Recorder, or_run).finish()


class _Recorder(DryRun):
    """Builds the tree from the inside out, since a call is only reported when it returns."""

    def __init__(self) -> None:
        super().__init__()
        self._weights: dict[int, Weight] = {}  # By the id of the first variable.
        self._pending: list[tuple[Call | None, Weight | ModuleCall]] = []
        self._traces: dict[Hashable, tf.Graph] = {}

    def note_request(self, request: Request, stored: StoredVariable) -> None:
        super().note_request(request, stored)
        if context.current().is_bookkeeping:
            return
        weight = self._stored_weight(stored)
        weight.getters = list(dict.fromkeys([*weight.getters, *reversed(request.effects)]))

    def _stored_weight(self, stored: StoredVariable) -> Weight:
        weight = self._weight(stored.name, stored.parts, stored.value.shape, stored.role)
        weight.is_trainable = stored.is_trainable
        return weight

    def read(self, stored: StoredVariable) -> hints.Weight:
        call = context.current()
        if call.is_bookkeeping:
            return super().read(stored)
        weight = self._stored_weight(stored)
        weight.is_stacked = call.rules.policy.is_stacked(stored.name)
        self._pending.append((call, weight))
        return super().read(stored)

    def _weight(
        self, name: str, parts: tuple[tf.Variable, ...], shape: tf.TensorShape, role: Role | None
    ) -> Weight:
        first = parts[0]
        is_state = roles.is_state(first, role)
        weight = Weight(name, parts, tf.TensorShape(shape), first.trainable, is_state)
        return self._weights.setdefault(id(first), weight)

    def returned(self, subgraph: ConnectedSubGraph) -> None:
        around = context.current()
        inside: list[Weight | ModuleCall] = []
        while self._pending and _lies_below(self._pending[-1][0], around):
            inside.append(self._pending.pop()[1])
        inside.reverse()
        weights = list(dict.fromkeys(each for each in inside if isinstance(each, Weight)))
        graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
        self._note_graph(graph)
        call = ModuleCall(
            subgraph.module,
            subgraph.name_scope.rstrip("/"),
            graph,
            len(self.subgraphs),
            graph.num_operations() if graph else 0,
            tensors_in(subgraph.inputs),
            tensors_in(subgraph.outputs),
            weights,
            [each for each in inside if isinstance(each, ModuleCall)],
        )
        self._pending.append((around, call))
        super().returned(subgraph)

    def _note_graph(self, graph: Any) -> None:
        """An inner `tf.function` that makes variables is traced twice for one call."""
        if getattr(graph, "outer_graph", None) is not None:
            occasion = graph.name, graph.outer_graph, graph.outer_graph.num_operations()
            first = self._traces.setdefault(occasion, graph)
            if first is not graph:
                self._pending = [p for p in self._pending if getattr(p[1], "graph", None) != first]

    def finish(self) -> Recording:
        """The tree, with the variables that no getter saw placed at the module that has them."""
        root = self._pending[-1][1]
        assert isinstance(root, ModuleCall)
        placed = {id(part) for weight in root.all_weights() for part in weight.variables}
        for call in reversed(list(root.walk())):
            held = variables.owned_by(call.module)
            for variable, is_trainable, _ in held:
                if id(variable) not in placed:
                    placed.add(id(variable))
                    name = naming.without_index(variable.name)
                    weight = self._weight(name, (variable,), variable.shape, None)
                    weight.is_trainable = is_trainable
                    call.weights.append(weight)
        for weight in (weight for call in root.walk() for weight in call.weights):
            weight.num_calls += 1
        fold_repeats(root)
        inputs = {"input" if k == "args" else k: v for k, v in self.subgraphs[-1].inputs.items()}
        if isinstance(inputs.get("kwargs"), dict):
            inputs.update(inputs.pop("kwargs"))
        return Recording(root, {name: tensors_in(value) for name, value in inputs.items()})


def _lies_below(call: Call | None, around: Call | None) -> bool:
    return call is not None and any(each.parent is around for each in call.stack())
