"""Weights that a module uses without asking its getters, such as those of a Keras layer.

No getter can change what they give. All that `adapt` can do is to leave them out of the new
module's `trainable_variables`.
"""

import tensorflow as tf

from .._core import holdings, variables
from .._core.recorded_request import RecordedRequest
from .._core.store import ModuleRecord
from .._getters import rereading
from ..base import AbstractModule


def is_kept(record: ModuleRecord, request: RecordedRequest) -> bool:
    """Whether a module got the variable in its constructor, and has it in an attribute."""
    stored, module = record.variables.get(request.name), record.module()
    if not request.is_from_constructor or stored is None or module is None:
        return False
    return any(each.value is stored.value for each in holdings.held_by(module))


def out_of_reach(module: AbstractModule) -> dict[str, tf.Variable]:
    """By path, the variables that no request of a call leads to."""
    reached = _reached_ids(module)
    return {path: v for path, v in variables.by_path(module).items() if id(v) not in reached}


def trainable_out_of_reach(module: AbstractModule) -> list[str]:
    """The paths of those that the module trains."""
    if not (missed := trainable_ids(module) - _reached_ids(module)):
        return []  # The usual case, which needs no search for paths.
    return [path for path, variable in variables.by_path(module).items() if id(variable) in missed]


def trainable_ids(module: AbstractModule) -> set[int]:
    """The ids of the variables that the module trains, which a frozen Keras layer's are not."""
    return {id(each.variable) for each in variables.owned_by(module) if each.trainable}


def _reached_ids(module: AbstractModule) -> set[int]:
    reached: set[int] = set()
    for record in variables.used_by(module._initialized_scope().record):
        requests = rereading.requests_of(record)
        in_calls = {request.name for request in requests if not is_kept(record, request)}
        # A variable that the module has not asked for at all is a getter's own.
        kept = {request.name for request in requests} - in_calls
        for stored in record.variables.values() if in_calls else ():
            if not stored.is_adopted and stored.name not in kept:
                reached.update(map(id, stored.parts))
    return reached
