"""The variables of a module that `adapt` puts on a mesh."""

from collections.abc import Mapping

import tensorflow as tf

from .. import errors
from .._core import variables
from .._core.dtensors import Mesh
from .._core.placement import Placement
from .._core.request import ChainGetter, Request
from .._core.sharded_variable import ShardedVariable
from .._core.store import ModuleRecord
from .._getters.weight_getter import shards_in
from .._storing.sharing import parts_of
from ..base import AbstractModule


def copies_on(
    mesh: Mesh, model: AbstractModule, routes: Mapping[ModuleRecord, Mapping[str, ChainGetter]]
) -> dict[int, ShardedVariable]:
    """By the id of each variable of `model`, a copy on `mesh`, split as its new getter says."""
    if model.graph is not None:
        raise errors.NotSupportedError(
            f"adapt cannot shard {model.scope_name}, because DTensor does not work in graph mode. "
            "Construct and call it outside any tf.Graph."
        )
    placements = _placements(routes)
    owned = [x for part in parts_of(model).values() for x in variables.owned_by(part)]
    originals = {id(each.variable): each.variable for each in owned}

    def copy_of(variable: tf.Variable) -> ShardedVariable:
        before = getattr(variable, "placement", None)
        otherwise = before if before and before.mesh == mesh else Placement.replicated(mesh)
        return ShardedVariable.like(variable, placements.get(id(variable), otherwise))

    return {key: copy_of(variable) for key, variable in originals.items()}


def _placements(routes: Mapping[ModuleRecord, Mapping[str, ChainGetter]]) -> dict[int, Placement]:
    found = {}
    for record, getters in routes.items():
        for stored in record.variables.values():
            if len(stored.parts) > 1:
                raise errors.NotSupportedError(
                    f"adapt cannot shard {stored.name!r}, which is partitioned. Construct the "
                    "module with shard as its custom_getter, and use snt.copy_variables."
                )
        for asked in record.requests.values():
            for getter in shards_in(getters.get(asked.name))[-1:]:
                request = Request(asked.name, asked.options, known_role=asked.guessed_role)
                weight = record.variables.get(asked.name)
                found[id(weight and weight.value)] = placement = getter.placement(request)
                companions = {name for note in asked.notes.values() for name in note.companions}
                for stored in record.variables.values():  # A Bayesian weight has `w/posterior_loc`.
                    if stored.name in companions or stored.name.startswith(f"{asked.name}/"):
                        found[id(stored.value)] = placement
    return found
