"""The first read of a new module's weights through its new getters.

It makes the getters' variables, and shows which variables they freeze or store in another form.
Nothing else refers to the module yet, so nothing can see it half done.
"""

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from .._core import context, half_precision, variables
from .._core.hints import Initializer, ShapeLike, Weight
from .._core.private_tf import tf_graphs, tf_variables
from .._core.recorded_request import RecordedRequest
from .._core.request import Request, stored_variable
from .._core.rules import ADAPTING, WITHOUT_DROPOUT
from .._core.store import ModuleRecord, StoredVariable, clock
from .._getters import rereading
from .._getters.weight_getter import WeightGetter
from .._storing.sharing import parts_of
from ..base import AbstractModule
from ..transforms.each_weight import Layers, address_of, for_each_weight
from . import own_variables


def read_weights(
    model: AbstractModule,
    own: list[ModuleRecord],
    names: Mapping[ModuleRecord, Collection[str]],
    to_freeze: Collection[tf.Variable] = (),
) -> None:
    """Finishes a copy whose getters have changed.

    Args:
        model: The copy.
        own: The records that it does not share with its base.
        names: For its modules, the full names of the weights to read.
        to_freeze: Variables to freeze that no getter reaches.
    """
    policy = _FirstRead()

    def read(record: ModuleRecord, request: RecordedRequest, layers: Layers) -> None:
        if request.name in names.get(record, ()):
            policy.read_weight(record, request)

    rules = {"getters": (), "seeds": None, "reads": None, "observers": (), "interceptors": ()}
    with (
        own_variables.placed_like(model),
        context.isolated(policy=policy, switches=(ADAPTING, WITHOUT_DROPOUT), **rules),
    ):
        for part in parts_of(model).values():
            for_each_weight(part._initialized_scope().record, read, first_layers_only=True)
    own_variables.forget(own, policy.replaced)
    _freeze(own, to_freeze)


def _freeze(records: list[ModuleRecord], out_of_reach: Collection[tf.Variable]) -> None:
    """Freezes those variables, and has each module note the frozen ones among its attributes."""
    frozen = set(map(id, out_of_reach))
    for stored in (each for record in records for each in record.variables.values()):
        if id(stored.parts[0]) in frozen:
            stored.set_frozen(True)
        elif stored.is_frozen:
            frozen.update(map(id, stored.parts))
    for record in records if frozen else ():
        own = frozen.union(map(id, record.frozen))
        record.frozen = tuple(each for each in variables.in_attributes(record) if id(each) in own)


class _FirstRead(rereading.ReadOnlyPolicy):
    """The policy of that read.

    Attributes:
        replaced: The variables that the module no longer uses.
    """

    def __init__(self) -> None:
        super().__init__()
        self.replaced: list[StoredVariable] = []
        self._were_read: set[StoredVariable] = set()

    def read_weight(self, record: ModuleRecord, request: RecordedRequest) -> None:
        """Reads one weight."""
        self._store, name = address_of(record, request)
        self._may_freeze = request.options.get("trainable") is not False
        weight, start, request.notes = self._store.variables.get(name), next(clock), {}
        self._were_read.clear()
        attached, getters = record.attached, record.attached.get(name, ())
        record.attached = {name: (*getters[:-1], _KeepsInitializers(), *getters[-1:])}
        rereading.ask_again(record, request, True, initializer=weight and _values_of(weight))
        record.attached = attached
        # A getter such as Bayes by backprop uses its own variables in place of the weight.
        has_made_some = any(each.created > start for each in self._were_read)
        if has_made_some and weight is not None and weight not in self._were_read:
            self._replace(weight)
        if weight is not None and self.replaced[-1:] == [weight]:  # `merged` gives them back.
            request.of_replaced = (
                weight.regularizer,
                half_precision.asked_constraint(weight.parts[0]),
            )

    def _replace(self, stored: StoredVariable) -> None:
        self._store.remove(stored)
        self.replaced.append(stored)

    def stored_as(self, name: str, request: dict[str, Any]) -> dict[str, Any]:
        """Makes way for `quantize`'s integers or `mixed_precision`'s float32, of the same name."""
        stored = self._store.variables.get(name)
        if stored is None or not stored.dtype.is_floating:
            return request
        dtype = tf.as_dtype(request["dtype"])
        if dtype.is_integer:
            self._replace(stored)
        elif dtype == tf.float32 and stored.dtype in half_precision.HALF_TYPES:
            self._replace(stored)
            constraint = half_precision.asked_constraint(stored.parts[0])
            trainable = request["trainable"] and not stored.is_frozen
            kept = {"regularizer": stored.regularizer, "constraint": constraint}
            # An older getter, such as `override_args`, may have put in another initializer.
            start = _values_of(stored, by_layer=False)
            return {**request, **kept, "trainable": trainable, "initializer": start}
        return request

    def create(self, name: str, request: dict[str, Any]) -> Weight | None:
        """A variable that no other module can find by its name."""
        with tf_graphs.init_scope():
            return own_variables.create(name, request)

    def note_request(self, request: Request, stored: StoredVariable) -> None:
        """Freezes a variable that a getter has asked for with `trainable=False`."""
        self._were_read.add(stored)
        if self._may_freeze and stored.is_trainable and not request.is_trainable:
            stored.set_frozen(True)


class _KeepsInitializers(WeightGetter):
    """Stands beneath the new getter, and has its variables start from what it says.

    An older getter, such as `restore_initializer`, would otherwise give them the initializer that
    it has for the model's weights, and so change the model's outputs.
    """

    def _answer(self, request: Request) -> Weight:
        def end(last: Request) -> Weight:
            if last.name == request.name and last.dtype == request.dtype:
                start = {key: request.options.get(key) for key in ("shape", "initializer")}
                last = last._replace(options={**last.options, **start})
            return request.end(last)

        is_new = stored_variable(request.name) is None
        return (request._replace(end=end) if is_new else request).pass_on()


def _values_of(stored: StoredVariable, by_layer: bool = True) -> Initializer | None:
    """Starts what replaces a variable from its value. A stack calls it for each layer in turn."""
    if not stored.dtype.is_floating:
        return None
    layers = itertools.cycle(itertools.product(*map(range, stored.layers)))

    def initialize(
        shape: ShapeLike, dtype: tf.DType = stored.dtype, partition_info: Any = None
    ) -> tf.Tensor:
        whole = tf.cast(tf_variables.first_value(stored.value), dtype)
        whole = whole[next(layers)] if by_layer and stored.layers else whole
        return tf_variables.part_of(whole, shape, partition_info)

    return initialize
