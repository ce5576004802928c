"""Taking the tensors of a dry run out of the attributes in which modules have cached them.

Nothing can use a tensor of a trace that has been thrown away. One that is a constant, such as a
mask, is replaced by its value, since the module may have set a flag to say that it has it. In place
of any other, the attribute or item gets back what it had before the call.
"""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from .._core import context, holdings
from .._core.private_tf import tf_graphs, tf_ops
from .._core.rules import Policy

DRY_RUN = "dry run"  # A switch in the rules: nobody will use the tensors that are being made.
_UNUSABLE = object()
_MUTABLE = dict, list, collections.deque


class DryTensors:
    """Construct it before a dry trace begins, and make the call inside `removed`.

    Args:
        in_function: Whether the trace has a graph of its own. If not, it adds to the default graph.
    """

    def __init__(self, in_function: bool = True) -> None:
        self._enclosing_traces = list(tf_graphs.open_traces())
        self._graph = None if in_function else tf_graphs.default_graph()
        self._earlier_ops = set(self._graph.get_operations() if self._graph else ())

    @contextlib.contextmanager
    def removed(self) -> Iterator[None]:
        """At the end of the block, takes the trace's tensors out of the modules that ran in it."""
        watcher = _Watcher(context.current().rules.policy)
        try:
            with context.changed(policy=watcher), context.switched_on(DRY_RUN):
                yield
        finally:
            cleaned: dict[int, tuple[object, object]] = {}
            for attributes in watcher.attributes:
                self._without_dry_tensors(attributes, watcher.before, cleaned)

    def _is_dry(self, tensor: Any) -> bool:
        if not tf.is_symbolic_tensor(tensor):
            return False
        if tensor.graph is self._graph:
            return tensor.op not in self._earlier_ops
        return self._is_dry_trace(tensor.graph)

    def _is_dry_trace(self, graph: tf.Graph | None) -> bool:
        return graph is not None and graph.building_function and graph not in self._enclosing_traces

    def _without_dry_tensors(
        self, value: Any, before: dict[int, Any], cleaned: dict[int, tuple[object, object]]
    ) -> Any:
        """What to keep in place of `value`, or `_UNUSABLE`. Containers are changed in place."""
        if id(value) in cleaned:
            return cleaned[id(value)][1]
        result = value
        if (container := _container(value)) is not None:
            cleaned[id(value)] = value, value  # It may contain itself.
            items = _items(container)
            kept = {k: self._without_dry_tensors(x, before, cleaned) for k, x in items.items()}
            if any(kept[key] is not items[key] for key in items):
                is_new = id(container) not in before
                old = {} if is_new else before[id(container)][1]
                _refill(container, kept, old)
                # A guard such as `if self.cache is None` has to fill a new container again.
                is_lost = is_new and not any(map(_has_variables, kept.values()))
                if is_lost and any(each is _UNUSABLE for each in kept.values()):
                    result = _UNUSABLE
        elif isinstance(value, tuple):
            parts = [self._without_dry_tensors(each, before, cleaned) for each in value]
            if any(each is _UNUSABLE for each in parts):
                result = _UNUSABLE
            elif any(new is not old for new, old in zip(parts, value, strict=True)):
                result = getattr(value, "_make", type(value))(parts)
        elif tf.is_tensor(value) and not isinstance(value, tf.Variable):
            result = self._as_constant(value)
        else:
            return value
        cleaned[id(value)] = value, result
        return result

    def _as_constant(self, tensor: Any) -> Any:
        """A dry tensor's value, or `_UNUSABLE`. It may be a composite, such as a ragged tensor."""
        if isinstance(place := getattr(tensor, "place", None), tf_graphs.Place):  # A lazy weight.
            return _UNUSABLE if self._is_dry_trace(place.graph) else tensor
        parts = tf.nest.flatten(tensor, expand_composites=True)
        if not any(map(self._is_dry, parts)):
            return tensor
        values = [tf_ops.constant_value(each) for each in parts]
        if any(each is None for each in values):
            return _UNUSABLE
        with tf.init_scope():
            constants = [tf.constant(x, part.dtype) for x, part in zip(values, parts, strict=True)]
            return tf.nest.pack_sequence_as(tensor, constants, expand_composites=True)


class _Watcher(Policy):
    """Notes what each module has in its attributes before it runs.

    Attributes:
        attributes: The `__dict__` of each module.
        before: By id, each of those and each container within them, with the items that it had.
    """

    keeps_weights = True

    def __init__(self, outer: Policy) -> None:
        super().__init__(outer)
        self.attributes: list[dict[str, Any]] = []
        self.before: dict[int, tuple[object, dict[Any, Any]]] = {}

    def entering(self, module: object) -> None:
        super().entering(module)
        if not isinstance(module, holdings.HasScope) or id(module.__dict__) in self.before:
            return
        self.attributes.append(module.__dict__)
        pending: list[object] = [module.__dict__]
        for value in pending:
            if isinstance(value, tuple):
                pending += value
            elif (container := _container(value)) is not None and id(container) not in self.before:
                items = _items(container)
                self.before[id(container)] = container, items
                pending += items.values()


def _container(value: object) -> Any:
    """The list, deque or dict that has the items or the fields of `value`, if there is one."""
    if isinstance(value, _MUTABLE):
        return value
    return getattr(value, "__dict__", None) if holdings.is_record(value) else None


def _items(container: Any) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


def _refill(container: Any, items: dict[Any, Any], old: dict[Any, Any]) -> None:
    """Gives a container `items`. An unusable one gives way to the old one, or else is left out."""
    items = {k: old.get(k, _UNUSABLE) if x is _UNUSABLE else x for k, x in items.items()}
    usable = {key: each for key, each in items.items() if each is not _UNUSABLE}
    if isinstance(container, dict):  # Another thread may be reading a module's other attributes.
        container.update(usable)
        for key in items.keys() - usable.keys():
            del container[key]
    else:
        container.clear()
        container.extend(usable.values())


def _has_variables(value: object) -> bool:
    return isinstance(value, holdings.HasScope | tf.Variable) or holdings.is_foreign_layer(value)
