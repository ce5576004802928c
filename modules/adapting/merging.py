"""`merged`: a new module without getters, whose variables hold what the getters gave."""

import contextlib

import tensorflow as tf

from .. import errors
from .._core import half_precision, variables
from .._core.hints import DTypeLike, ShapeLike
from .._core.private_tf import tf_variables
from .._core.recorded_request import RecordedRequest
from .._core.store import ModuleRecord, Store, StoredVariable
from .._getters import rereading
from .._storing import copying
from ..base import AbstractModule
from ..initializers import PartitionInfo
from ..transforms import held_weights
from ..transforms.each_weight import Address, EffectiveWeight, address_of, read_effective
from . import kept_weights, own_variables
from .adapt import Model, check_may_copy


def merged(model: Model) -> Model:
    """A new module with the outputs of `model` and no getters. Its variables hold the weights.

    Those are the `effective_weights`: an adapter is added to its weight, and a quantised weight is
    floats again. It shares no variable with `model`, and trains as one without getters would. In
    graph mode its variables still have to be initialized, and those of Keras layers stay shared.

    >>> linear = snt.Linear(1, use_bias=False)
    >>> _ = linear(tf.ones([1, 1]))
    >>> adapted = snt.adapt(linear, snt.custom_getters.lora(rank=1))
    >>> w, a, b = adapted.variables
    >>> _ = w.assign([[1.0]]), a.assign([[2.0]]), b.assign([[3.0]])
    >>> [v.numpy().item() for v in snt.merged(adapted).variables]
    [7.0]
    """
    used = variables.used_by(check_may_copy(model, "merged"))
    copying.check_holds_all(model)
    is_eager = model.graph is None
    with own_variables.placed_like(model), tf.compat.v1.name_scope(None):
        with contextlib.nullcontext() if is_eager else rereading.first_values():
            weights, others = read_effective(model)
        # Variables that the module uses without its getters only need copying.
        as_they_are = {
            id(x): x for x in (*others.values(), *held_weights.out_of_reach(model).values())
        }
        copy = own_variables.copy_with_own(model, as_they_are.values() if is_eager else ())
        removed: dict[StoredVariable, Store] = {}
        made: dict[Address, StoredVariable] = {}
        for record in used:
            leaving = [x for x in record.variables.values() if id(x.parts[0]) not in as_they_are]
            removed.update(dict.fromkeys(copy.of(leaving), copy.of(record.store)))
            for request in record.requests.values():
                if not held_weights.is_kept(record, request):
                    address = address_of(record, request)
                    if address not in made:
                        made[address] = _stored_weight(model, record, request, weights[address])
                    copy.of(record).variables[request.name] = made[address]
            _forget_getters(copy.of(record))
    for stored, store in removed.items():
        if store.variables.get(stored.name) is stored:
            store.remove(stored)
    for (store, _), stored in made.items():
        copy.of(store).add(stored)
    own_variables.forget(copy.of(used), removed)
    by_address = {(copy.of(store), name): stored.value for (store, name), stored in made.items()}
    successors = {id(x.value): by_address.get((store, x.name)) for x, store in removed.items()}
    kept_weights.replace(copy.of(used), successors)
    return copy.of(model)


def _forget_getters(record: ModuleRecord) -> None:
    record.is_merged, record.attached, record.frozen, record.stored_links = True, {}, (), ()
    for request in record.requests.values():
        request.notes, request.followers, request.is_lent = {}, frozenset(), False
    for stored in record.variables.values():
        stored.set_frozen(False)


def _stored_weight(
    model: AbstractModule, record: ModuleRecord, request: RecordedRequest, weight: EffectiveWeight
) -> StoredVariable:
    """A new variable, as the module would have made it without getters, that starts as `weight`."""
    value, shape = weight.value, weight.value.shape[len(weight.layers) :]
    wanted_type, wanted_shape = request.options["dtype"], request.options["shape"]
    if value.dtype != wanted_type or not shape.is_compatible_with(wanted_shape):
        raise errors.NotSupportedError(
            f"{model.scope_name} cannot be merged: it asks for {request.name!r} as {wanted_type} "
            f"of shape {wanted_shape}, and its getters give {value.dtype.name} of shape {shape}. "
            "Have them give what is asked for."
        )

    def initialize(
        shape: ShapeLike, dtype: DTypeLike, partition_info: PartitionInfo | None = None
    ) -> tf.Tensor:
        return own_variables.part_of(value, shape, partition_info)

    options = {**request.options, "shape": value.shape, "dtype": value.dtype}
    options = {"trainable": True, **options, "initializer": initialize}
    store, name = address_of(record, request)
    old = store.variables.get(name)
    if old is not None:
        options["constraint"] = half_precision.asked_constraint(old.parts[0])
        if not isinstance(old.value, tf.Variable):
            options["partitioner"] = lambda shape, dtype: _partitions(old)
    half_precision.guard(name, options, [model])
    stored = StoredVariable(
        name,
        own_variables.create(name, options),
        old.maker if old else (record.id, "", 0),
        old.regularizer if old else None,
        options.get("collections"),
        request.role,
    )
    stored.layers, stored.dealt_parts = weight.layers, old.dealt_parts if old else 1
    return stored


def _partitions(stored: StoredVariable) -> list[int]:
    """Into how many parts a partitioned variable is cut along each axis."""
    extents = (tf_variables.slice_of(part)[1] for part in stored.parts)
    return [len({extent.start for extent in axis}) for axis in zip(*extents, strict=True)]
