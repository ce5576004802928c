"""`merged`: a new module without getters, whose variables hold what the getters gave."""

import collections
import contextlib
from collections.abc import Container, Mapping

import tensorflow as tf

from .. import errors
from .._core import half_precision, meshes
from .._core.hints import DTypeLike, ShapeLike
from .._core.private_tf import tf_variables
from .._core.recorded_request import RecordedRequest
from .._core.store import ModuleRecord, StoredVariable
from .._getters import rereading
from .._storing import copying
from .._storing.sharing import SharingCopy, parts_of, records_of
from ..base import AbstractModule
from ..initializers import PartitionInfo
from ..transforms import held_weights
from ..transforms.each_weight import (
    Address,
    EffectiveWeight,
    address_of,
    placement_of,
    read_effective,
)
from . import kept_weights, own_variables
from .adapt import Model, check_may_copy


def merged(model: Model) -> Model:
    """A new module with the outputs of `model` and no getters. Its variables hold the weights.

    The new variables hold the `effective_weights`: an adapter is added to its weight, and a
    quantised weight becomes floats again. The new module shares no variable with `model`, and
    nothing in it is frozen by a getter. In graph mode you still have to initialize its variables,
    and the weights of Keras layers and bare `tf.Variable`s stay shared. On a mesh, each new
    variable is split as the old one was.

    A half-precision weight rounds the sum, and so loses an adapter's term that is below its
    precision. In that case keep the adapter, or merge in float32. A model cannot be merged if its
    own code uses `use_getter` or `call_with` on a weight that also has other getters.

    `repr` and `clone()` use the original constructor's arguments, so a clone has the
    `custom_getter` that was passed there. For a copy without getters, use `copy.deepcopy`.

    >>> linear = snt.Linear(1, use_bias=False)
    >>> _ = linear(tf.ones([1, 1]))
    >>> adapted = snt.adapt(linear, snt.custom_getters.lora(rank=1))
    >>> w, a, b = adapted.variables
    >>> _ = w.assign([[1.0]]), a.assign([[2.0]]), b.assign([[3.0]])
    >>> [v.numpy().item() for v in snt.merged(adapted).variables]
    [7.0]
    """
    check_may_copy(model, "merged")
    parts, is_eager = parts_of(model).values(), model.graph is None
    weights: dict[Address, EffectiveWeight] = {}
    as_they_are: dict[int, tf.Variable] = {}  # The variables that no getter has a part in.
    with own_variables.placed_like(model), tf.compat.v1.name_scope(None):
        for part in parts:
            with contextlib.nullcontext() if is_eager else rereading.first_values():
                effective, others = read_effective(part)
            weights.update(effective)
            unread = *others.values(), *held_weights.out_of_reach(part).values()
            as_they_are.update({id(each): each for each in unread})
        records = records_of(parts)
        requests = [(x, each) for x in records for each in x.requests.values()]
        requests = [pair for pair in requests if not held_weights.is_kept(*pair)]
        _check_nothing_acts_beneath(model, requests, records)
        to_copy = as_they_are.values() if is_eager else ()
        copy = own_variables.copy_with_own(model, to_copy, kept_weights.stand_ins(requests))
        copying.check_shares_nothing(model, copy.unheld)
        by_address = {address_of(*pair): pair for pair in requests}
        made = {key: _stored_weight(model, *pair, weights[key]) for key, pair in by_address.items()}

    _replace_variables(copy, copy.own, made, kept=as_they_are)
    return copy.of(model)


def with_own_weights(model: Model, values: Mapping[Address, tf.Tensor]) -> Model:
    """A copy in which these weights have new variables, which start from `values`.

    A layer whose weights are all new loses its getters, as in `merged`, so a quantised one gets
    floats. In any other layer the new variables are of the same kind as the old, but not frozen.
    """
    asking = collections.defaultdict(list)
    for record in records_of(parts_of(model).values()):
        for request in record.requests.values():
            if address_of(record, request) in values:
                asking[record].append(request)
    whole = [record for record, its in asking.items() if len(its) == len(record.requests)]
    pairs = [(record, request) for record in whole for request in asking[record]]
    others = [(x, request) for x in asking if x not in whole for request in asking[x]]

    made = {}
    with own_variables.placed_like(model), tf.compat.v1.name_scope(None):
        originals = [record.variables[request.name].value for record, request in others]
        copy = own_variables.copy_with_own(model, originals, kept_weights.stand_ins(pairs))
        for record, request in pairs:
            address = address_of(record, request)
            weight = EffectiveWeight(tf.cast(values[address], request.options["dtype"]), ())
            made[address] = _stored_weight(model, record, request, weight)
        for record, request in others:
            stored = _thaw(copy.of(record), copy.of(request))
            own_variables.start_at(stored.value, values[address_of(record, request)])
    _replace_variables(copy, whole, made)
    return copy.of(model)


def _thaw(record: ModuleRecord, request: RecordedRequest) -> StoredVariable:
    stored = record.variables[request.name]
    stored.set_frozen(False)
    record.frozen = tuple(each for each in record.frozen if each is not stored.value)
    if not request.notes:  # Its getters keep no variables, and one of them may freeze it.
        record.attached = {name: x for name, x in record.attached.items() if name != request.name}
    return stored


def _replace_variables(
    copy: SharingCopy,
    records: list[ModuleRecord],
    made: Mapping[Address, StoredVariable],
    kept: Container[int] = (),
) -> None:
    """In the copy, these modules lose their getters and all variables but those `kept`, by id."""
    removed = set[StoredVariable]()
    for record in records:
        for stored in (x for x in record.variables.values() if id(x.parts[0]) not in kept):
            copy.of(record.store).remove(copy.of(stored))
            removed.add(copy.of(stored))
        _forget_getters(copy.of(record))
    own_variables.forget(copy.of(copy.own), removed)
    for (store, _), stored in made.items():
        copy.of(store).add(stored)
    for record in copy.own:
        for request in record.requests.values():
            if new := made.get(address_of(record, request)):
                copy.of(record).variables[request.name] = new


def _check_nothing_acts_beneath(
    model: AbstractModule,
    requests: list[tuple[ModuleRecord, RecordedRequest]],
    records: list[ModuleRecord],
) -> None:
    """Such a block would act on the merged weight, where it acted on the stored one alone."""
    own_ids = {record.id for record in records}
    for record, request in requests:
        has_getters = request.getter.changes_reads and not record.is_merged
        has_getters = has_getters or request.is_lent or request.name in record.attached
        if has_getters and not own_ids.isdisjoint(request.changed_by):
            raise errors.NotSupportedError(
                f"{model.scope_name} cannot be merged: its own code changes {request.name!r} with "
                "use_getter or call_with before the getters act on it, so no one value would give "
                "its outputs. Merge the module that is called inside that block."
            )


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
        return tf_variables.part_of(value, shape, partition_info)

    options = {**request.options, "shape": value.shape, "dtype": value.dtype}
    options = {"trainable": True, **options, "initializer": initialize}
    store, name = address_of(record, request)
    old = store.variables.get(name)
    of_old = old and (old.regularizer, half_precision.asked_constraint(old.parts[0]))
    regularizer, options["constraint"] = request.of_replaced or of_old or (None, None)
    if old is not None and not isinstance(old.value, tf.Variable):
        options["partitioner"] = lambda shape, dtype: _partitions(old)
    half_precision.guard(name, options, [model])
    with meshes.placing(placement_of(record, request)):
        variable = own_variables.create(name, options)
    stored = StoredVariable(
        name,
        variable,
        old.maker if old else (record.id, "", 0),
        regularizer,
        options.get("collections"),
        request.role,
    )
    stored.layers, stored.dealt_parts = weight.layers, old.dealt_parts if old else 1
    return stored


def _partitions(stored: StoredVariable) -> list[int]:
    """Into how many parts a partitioned variable is cut along each axis."""
    extents = (tf_variables.slice_of(part)[1] for part in stored.parts)
    return [len({extent.start for extent in axis}) for axis in zip(*extents, strict=True)]
