"""`adapt`: a new module that shares a model's variables, and reads them through more getters."""

from collections.abc import Mapping
from typing import TypeVar

import tensorflow as tf

from .. import errors
from .._core import context, naming, roles
from .._core.function_getters import FunctionGetter
from .._core.hints import Getter
from .._core.recorded_request import RecordedRequest
from .._core.request import ChainGetter
from .._core.rules import DIRECT
from .._core.store import ModuleRecord
from .._getters import reach, rereading, routing, selection
from .._getters.selection import Key
from .._getters.weight_getter import mesh_of
from .._storing.sharing import SharingCopy, parts_of
from ..base import AbstractModule
from ..custom_getters import non_trainable
from ..transforms import held_weights
from ..transforms.each_weight import Address, address_of, checked_record, paths_of_weights
from . import first_read, kept_weights, resharding

Model = TypeVar("Model", bound=AbstractModule)
Routes = dict[ModuleRecord, dict[str, ChainGetter]]  # By module, and by a weight's full name.


def adapt(model: Model, getter_or_dict: Getter | Mapping[Key, Getter]) -> Model:
    """A new module of the same class that shares the variables of `model`, and has one more getter.

    The getter applies to all weights that the model has used so far, in any module that it holds in
    an attribute or a closure. It acts after the getters that the model already has, and its own
    variables are created at once. The weights that it freezes are left out of the new module's
    `trainable_variables`. `model` keeps its outputs, its trainable variables and its traces.

    Before you adapt, call every method that creates variables. A variable that is created later is
    neither shared nor adapted. Load weights before you adapt, or load them into the new module, so
    that its masks and averages follow them. `adapt` cannot run inside a `tf.function` or a
    transform.

    With `custom_getters.shard`, the new module shares nothing: it has a copy of each variable on
    the mesh.

    The result can be adapted again, copied and pickled, but not stored in a Keras file.

    `adapt` refuses a getter that selects one of these:

    - The weights of a Keras layer, or a bare `tf.Variable`. Only `non_trainable` reaches them, so
      route any other getter to the remaining weights.
    - A module that the model calls through a global name. Call it through an attribute, or route
      the getter to the remaining weights.
    - A partitioned embedding. Give the `Embed` a `partition_strategy`.

    Args:
        model: A module that has been called.
        getter_or_dict: A getter, or a dict of them as for `custom_getter`. A pattern matches from
            the start of a variable's path, or of its name.

    Raises:
        ValueError: A key of the dict selects nothing, a getter is meant for a trainable weight
            that it cannot reach, or a getter refuses.

    >>> mlp = snt.nets.MLP([8, 1])
    >>> _ = mlp(tf.ones([1, 3]))
    >>> adapted = snt.adapt(mlp, snt.custom_getters.lora(2))
    >>> [v.name for v in adapted.trainable_variables][:2]
    ['mlp/linear_0/w_lora_a:0', 'mlp/linear_0/w_lora_b:0']
    >>> [v.name for v in mlp.trainable_variables][:2]
    ['mlp/linear_0/b:0', 'mlp/linear_0/w:0']
    """
    check_may_copy(model, "adapt")
    if getter_or_dict is None:
        raise TypeError("adapt takes a getter or a dict of getters, but got None.")
    routing.check_custom_getter(getter_or_dict, "adapt")
    is_dict = isinstance(getter_or_dict, Mapping)
    router = routing.Router(getter_or_dict if is_dict else {...: getter_or_dict}, "")  # type: ignore[arg-type, dict-item]
    routes, to_freeze = _plan(model, router)
    mesh = mesh_of(router, "adapt")
    moved = {} if mesh is None else resharding.copies_on(mesh, model, routes)
    routed = [(x, each) for x in routes for each in x.requests.values() if each.name in routes[x]]
    copy = SharingCopy(model, moved, kept_weights.stand_ins(routed))
    if unheld := [record for record in copy.unheld if record in routes]:
        raise errors.NotSupportedError(
            f"adapt cannot give a getter to {unheld[0].scope_name}, which {model.scope_name} calls "
            "without holding it, as through a global name. Call that module through an attribute "
            "or a closure, or select the other weights with a dict."
        )
    for original, getters in routes.items():
        record = copy.of(original)
        longer = {name: (*record.attached.get(name, ()), each) for name, each in getters.items()}
        record.attached = {**record.attached, **longer}
    for record in copy.of(copy.own):
        record.stored_links, record.mesh = (), mesh or record.mesh
    names = {copy.of(record): getters.keys() for record, getters in routes.items()}
    to_freeze = [moved.get(id(each), each) for each in to_freeze]
    first_read.read_weights(copy.of(model), copy.of(copy.own), names, to_freeze)
    return copy.of(model)


def check_may_copy(model: AbstractModule, caller: str) -> None:
    """Refuses what is no connected module, and a call in which no variable can be made."""
    checked_record(model, caller)
    if tf.inside_function() or context.current().rules.policy is not DIRECT:
        raise errors.NotSupportedError(
            f"{caller} makes a module and its variables, so it cannot run inside a tf.function or "
            f"a transform. Call it on {model.scope_name} before, or use snt.use_getter."
        )


def _plan(model: AbstractModule, router: routing.Router) -> tuple[Routes, list[tf.Variable]]:
    """The getter of each weight, and the weights out of reach that `non_trainable` selects."""
    reach.watch(router)
    routes: Routes = {}
    to_freeze: list[tf.Variable] = []
    for prefix, part in parts_of(model).items():
        routes = {**_routes(model, prefix, part, router), **routes}
        to_freeze += _to_freeze(prefix, part, router)
    if unused := router.unused_keys():
        raise ValueError(f"adapt: in {model.scope_name}, {router.complaint(unused)}")
    if not (to_freeze or routes):
        raise ValueError(f"adapt: {model.scope_name} has no weights for it.")
    return routes, to_freeze


def _routes(
    model: AbstractModule, prefix: str, part: AbstractModule, router: routing.Router
) -> Routes:
    """Those for the model itself, or for a `part` of it that lies at the path `prefix`."""
    root, paths = model._initialized_scope().record, paths_of_weights(part)
    around = selection.classes_around(part._initialized_scope().record)
    requests = [(record, x) for record in around for x in rereading.requests_of(record)]
    in_reach = [(record, x) for record, x in requests if not held_weights.is_kept(record, x)]
    classes: dict[Address, frozenset[str]] = {}
    for record, request in in_reach:
        address = address_of(record, request)
        classes[address] = classes.get(address, root.classes) | around[record]

    routes: Routes = {}
    for record, request in in_reach:
        address, role = address_of(record, request), request.guessed_role.kind
        name = naming.relative(request.name, root.scope_name) or request.name
        if getter := router.route(
            [naming.join(prefix, paths[address]), name], role, classes[address]
        ):
            _check_not_interleaved(record, request, role)
            routes.setdefault(record, {})[request.name] = getter
    return routes


def _to_freeze(prefix: str, model: AbstractModule, router: routing.Router) -> list[tf.Variable]:
    """Those weights out of the getters' reach that `non_trainable` takes. Another is refused."""
    trainable = held_weights.trainable_ids(model)
    to_freeze, missed = [], []
    for path, variable in held_weights.out_of_reach(model).items():
        path = naming.join(prefix, path)
        role = roles.guess(path, variable.trainable, variable.shape.rank).kind
        getter = router.route([path], role, ()) if variable.trainable else None
        if isinstance(getter, FunctionGetter) and getter.getter is non_trainable:
            to_freeze.append(variable)
        elif getter is not None and id(variable) in trainable:
            missed.append(path)
    if missed:
        raise ValueError(
            f"adapt: no getter but non_trainable reaches {reach.listed(missed)}, which "
            f"{model.scope_name} does not ask for in each call: they belong to a Keras layer, "
            "were made with tf.Variable, or are kept from the constructor. Select the other "
            "weights with a dict, as in {snt.Linear: getter}, and add "
            "`...: snt.custom_getters.non_trainable` to it to freeze the rest."
        )
    return to_freeze


def _check_not_interleaved(record: ModuleRecord, request: RecordedRequest, role: str) -> None:
    stored = record.variables.get(request.name)
    finds_its_rows = getattr(record.module(), "_partition_strategy", None) is not None
    if role == "embedding" and stored is not None and len(stored.parts) > 1 and not finds_its_rows:
        raise errors.NotSupportedError(
            f"{request.name!r} is a partitioned table, whose parts may take the ids in turn, and "
            "a getter would join them in another order. Route the getter past it, or use snt.Embed "
            "with a partition_strategy."
        )
