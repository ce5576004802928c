"""What a layer's `w` gives: the weight of the running call, or else the getters' answer now.

A layer keeps no weight between calls, since another thread may be calling it with other getters.
The running outermost call keeps each weight that it has read, so a tied weight is the same sample
in both of its uses. A session's graph keeps the tensor of the last call that was added to it.
"""

from collections.abc import Hashable
from typing import Any

import tensorflow as tf

from .._core import context, naming
from .._core.hints import Weight
from .._core.pickling import Picklable
from .._core.private_tf import tf_graphs, tf_variables
from .._getters import rereading
from .._getters.lazy import LazyWeight
from ..base import AbstractModule
from ..transforms.cached_tensors import DRY_RUN


def remember(module: AbstractModule, key: str, weight: Weight) -> None:
    """Records that the running call of `module` uses `weight` as its weight called `key`."""
    call, entry, graph = context.current(), _entry(module, key), module._graph
    if call.scope is not None:
        call.weights[entry] = weight, call.rules
    if graph is not None and not (call.rules.policy.is_rerun or context.is_switched_on(DRY_RUN)):
        tf_graphs.notes(graph)[remember, entry] = weight if _place(weight).graph is graph else None


def present_weight(module: AbstractModule, key: str) -> Weight | None:
    """The weight called `key` as the getters give it. None if the module has never asked for it."""
    if (weight := _of_running_call(module, key)) is not None:
        return weight
    scope = module._initialized_scope()
    record, name = scope.record, naming.join(scope.name, key)
    request = next((each for each in list(record.requests.values()) if each.name == name), None)
    if request is None:
        return None
    if (weight := _of_last_call_in_graph(module, key)) is not None:
        return weight
    in_program = context.current().scope is not None or tf.inside_function()
    with tf_graphs.inside(module._graph), rereading.read_only(with_dropout=in_program):
        weight = rereading.ask_again(record, request)
        return weight.dense() if isinstance(weight, LazyWeight) and not in_program else weight


def _entry(module: AbstractModule, key: str) -> Hashable:
    """Identifies a weight. A child that `_build` constructs anew in each call keeps its record."""
    return module._initialized_scope().record, key


def _of_running_call(module: AbstractModule, key: str) -> Weight | None:
    call = context.current()
    weight, rules = call.weights.get(_entry(module, key), (None, None))
    if isinstance(weight, tf.Variable):  # A block that has been opened since may have getters.
        return weight if rules is call.rules else None
    return weight if weight is not None and _place(weight).is_around_here() else None


def _of_last_call_in_graph(module: AbstractModule, key: str) -> Weight | None:
    """A session computes this tensor anew in each run, so it is never out of date."""
    if module._graph is None:
        return None
    weight = tf_graphs.notes(module._graph).get((remember, _entry(module, key)))
    is_reachable = _place(weight).old_control_flow in (None, tf_graphs.here().old_control_flow)
    return weight if is_reachable else None


def _place(weight: Weight) -> tf_graphs.Place:
    """Where a weight was computed."""
    if isinstance(weight, tf.Tensor):
        return tf_graphs.place_of(weight)
    return getattr(weight, "place", None) or tf_graphs.Place(None)


class WeightAttribute:
    """An attribute such as `Linear._w`, which subclasses written for Sonnet 1 read and assign.

    It is None before the first call, and `present_weight` after it. A value that a subclass assigns
    takes its place until the layer next asks for the weight itself.

    Args:
        *keys: The weight's name in the module. With several, the attribute is a tuple.
    """

    def __init__(self, *keys: str) -> None:
        self._keys = keys

    def __set_name__(self, owner: Any, name: str) -> None:
        self.name = name
        owner._weight_attributes = {**owner._weight_attributes, **dict.fromkeys(self._keys, self)}

    def __get__(self, module: AbstractModule | None, owner: type | None = None) -> Any:
        if module is None:
            return self
        weights = tuple(self._weight(module, key) for key in self._keys)
        return weights if len(weights) > 1 and weights[0] is not None else weights[0]

    def __set__(self, module: AbstractModule, value: Any) -> None:
        module.__dict__.pop(self.name, None)
        if tf.inside_function() and _is_computed(value):  # The module must not keep a trace alive.
            tf_graphs.notes(tf_graphs.default_graph())[self, module._module_scope] = value
        elif value is not None:
            module.__dict__[self.name] = value
        if module._module_scope is not None:
            for key in self._keys:
                remember(module, key, self._part(value, key))

    def __delete__(self, module: AbstractModule) -> None:
        self.__set__(module, None)

    def assigned(self, module: AbstractModule, key: str) -> Weight | None:
        """What a subclass has assigned for the weight called `key`, if anything."""
        entry = self, module._module_scope
        in_traces = (tf_graphs.notes(graph).get(entry) for graph in tf_graphs.open_traces())
        value = next((x for x in in_traces if x is not None), module.__dict__.get(self.name))
        return self._part(value, key)

    def _weight(self, module: AbstractModule, key: str) -> Weight | None:
        if module._module_scope is None:
            return self.assigned(module, key)
        sources = _of_running_call, self.assigned, present_weight
        return next((x for source in sources if (x := source(module, key)) is not None), None)

    def _part(self, value: Any, key: str) -> Any:
        return value if value is None or len(self._keys) == 1 else value[self._keys.index(key)]


def _is_computed(weight: object) -> bool:
    """Whether a weight is, or holds, tensors of the running call."""
    if type(weight) is tuple or isinstance(weight, tf_variables.PartitionedVariable):
        return any(map(_is_computed, weight))
    if isinstance(weight, tf_variables.StandIn):
        return not isinstance(weight, Picklable)  # A row of a `LayerStack` holds no tensor.
    return tf.is_symbolic_tensor(weight) or isinstance(weight, LazyWeight)
