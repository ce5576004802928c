"""Reads the weights of a Keras layer from a file of Sestet 0.1, which listed some differently.

Keras lists a layer's weights by position, the trainable ones first. In those files the codebook
and the averages of a `VectorQuantizerEMA` are among the trainable ones, and a `RelationalMemory`
has no learned initial memory.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import keras

from .._core import naming, variables
from ..base import AbstractModule
from ..rnn.relational_memory import identity_memory, initial_memories
from ..transforms.held_weights import trainable_ids

_OF_A_QUANTIZER = ("embedding", "ema_cluster_size", "ema_dw")


def load(layer: keras.Layer, store: Mapping[str, Any]) -> bool:
    """Assigns the weights of a `ModuleLayer` if `store` lists them in the older way.

    Returns whether it does. The two ways never give the same list of shapes: either a memory is
    absent, or a quantizer's matrices and its scalar step counts have changed places.
    """
    memories = {id(each.value) for each in initial_memories(layer.module)}
    codebooks = _codebooks_and_averages(layer.module)
    if not (memories or codebooks):
        return False
    values = [store[str(position)] for position in range(len(store.keys()))]
    as_listed_today: dict[str, keras.Variable] = {}
    layer.save_own_variables(as_listed_today)
    if _shapes(as_listed_today.values()) == _shapes(values):
        return False

    trainable = trainable_ids(layer.module)
    kept = [each for each in layer.shared if id(each.value) not in memories]
    for first in (trainable | codebooks, trainable):  # A getter may have frozen the codebooks.
        order = [each for each in kept if id(each.value) in first]
        order += [each for each in kept if id(each.value) not in first]
        if _shapes(order) == _shapes(values):
            for weight, value in zip(order, values, strict=True):
                weight.assign(value)
            for weight in (each for each in layer.shared if id(each.value) in memories):
                weight.assign(identity_memory(weight.shape, weight.dtype))
            return True
    return False


def _shapes(arrays: Iterable[Any]) -> list[tuple[int, ...]]:
    return [tuple(each.shape) for each in arrays]


def _codebooks_and_averages(module: AbstractModule) -> set[int]:
    """The ids of those variables. Only a `VectorQuantizerEMA` has all three names in one scope."""
    found: set[int] = set()
    for record in variables.used_by(module._initialized_scope().record):
        own = [record.variables.get(naming.join(record.scope_name, x)) for x in _OF_A_QUANTIZER]
        if all(own):
            found.update(id(part) for stored in own if stored for part in stored.parts)
    return found
