"""Going over all the weights that a module has asked for, in the surroundings of its calls."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, NoReturn

import numpy as np
import tensorflow as tf

from .._core import context, dtensors, fingerprints, meshes, naming, state, store_scope, variables
from .._core.hints import Weight
from .._core.placement import Placement
from .._core.private_tf import tf_functions, tf_graphs, tf_variables
from .._core.recorded_request import RecordedRequest
from .._core.store import ModuleRecord, Store, StoredVariable
from .._getters import rereading
from ..base import AbstractModule
from .layer_stack import LayerStack

Layers = tuple[int, ...]  # The number of a layer in each `LayerStack` around a weight.
Act = Callable[[ModuleRecord, RecordedRequest, Layers], object]
Address = tuple[Store, str]  # Where a weight is: its store, and its full name.


def checked_record(module: object, caller: str) -> ModuleRecord:
    """The record of a connected module."""
    if not isinstance(module, AbstractModule):
        raise TypeError(
            f"{caller} takes a module, but got {module!r}. "
            "Wrap a function in snt.Module, in place of a template."
        )
    module._ensure_is_connected()
    return module._initialized_scope().record


def for_each_weight(root: ModuleRecord, act: Act, first_layers_only: bool = False) -> None:
    """Calls `act` for each request, with the wrappers' getters and stacks' policies in force."""
    seen: set[Hashable] = set()
    given = context.current().rules.getters

    def visit(
        record: ModuleRecord, lenders: tuple[ModuleRecord, ...], around: dict[ModuleRecord, int]
    ) -> None:
        layers = tuple(index for stack, index in around.items() if record.lies_in(stack))
        if (record, lenders, layers) in seen or record in lenders:
            return
        seen.add((record, lenders, layers))
        module = record.module()
        with contextlib.ExitStack() as entered:
            if getattr(module, "_lends_getter", False):
                entered.enter_context(module._lending_getter())  # type: ignore[attr-defined]
                lenders += (record,)
            entered.enter_context(meshes.entered(record.mesh))
            entered.enter_context(rereading.visit(record))
            for request in rereading.requests_of(record):
                is_past_wrapper = lenders and not request.is_lent
                with context.changed(**({"getters": given} if is_past_wrapper else {})):
                    act(record, request, layers)

            def callees(index: int | None = None) -> None:
                for callee in list(record.callees):
                    visit(callee, lenders, around if index is None else {**around, record: index})

            if isinstance(module, LayerStack):
                _in_each_layer(module, callees, 1 if first_layers_only else module.num_layers)
            else:
                callees()

    variables.used_by(root)  # Forgets the children that were replaced.
    visit(root, (), {})


def _in_each_layer(stack: LayerStack, act: Callable[[int], None], count: int) -> None:
    rows: dict[StoredVariable, list[tf.Tensor]] = {}
    for index in range(count):
        policy = stack._one_layer(index, {})
        with policy.running():
            act(index)
        for stored, row in policy.written().items():
            rows.setdefault(stored, []).append(row)
    for stored, values in rows.items():
        state.update([stored], lambda values=values: [tf.stack(values)], ())  # type: ignore[misc]


def address_of(record: ModuleRecord, request: RecordedRequest) -> Address:
    """Where a request ends."""
    return request.getter.store if request.getter else record.store, request.name


def paths_of_weights(module: AbstractModule) -> dict[Address, str]:
    """The path of each weight, whole, whether or not a variable has its name."""
    by_id = {id(variable): path for path, variable in variables.by_path(module).items()}
    found: dict[Address, str] = {}
    for record in variables.used_by(module._initialized_scope().record):
        own = {
            stored.name: _of_whole(by_id[id(stored.parts[0])], stored.parts[0])
            for stored in record.variables.values()
            if not stored.is_adopted and id(stored.parts[0]) in by_id
        }
        for request in rereading.requests_of(record):
            # A Bayesian weight has only variables whose names go on from its own.
            stems = (
                path.removesuffix(name[len(request.name) :])
                for name, path in own.items()
                if name.startswith(request.name)
            )
            last_resort = naming.relative(request.name, module.scope_name) or request.name
            found.setdefault(
                address_of(record, request), own.get(request.name) or next(stems, last_resort)
            )
    return found


def _of_whole(path: str, variable: tf.Variable) -> str:
    return path.rpartition("/")[0] if tf_variables.partitioned_name(variable) else path


@tf_functions.hidden_from_autograph
def effective_weights(module: AbstractModule) -> dict[str, tf.Tensor]:
    """The weights and state as a connected module sees them after all getters, by path.

    The getters' own variables are left out, so `load_weights` puts the result into a model without
    getters, which then gives the same outputs. No state moves. A getter that draws gives one
    sample, and LoRA drops nothing. In graph mode the values are tensors to run. On a mesh each is
    split as its variable is.

    Raises:
        ValueError: The module reads one weight through different getters in different places.

    >>> linear = snt.Linear(2, custom_getter=snt.custom_getters.lora(1))
    >>> _ = linear(tf.ones([1, 3]))
    >>> {path: tuple(value.shape) for path, value in snt.effective_weights(linear).items()}
    {'b': (2,), 'w': (3, 2)}
    """
    checked_record(module, "effective_weights")
    paths, found = paths_of_weights(module), dict[str, tf.Tensor]()
    with tf_graphs.inside(module.graph), tf.name_scope("effective_weights"):
        weights, others = read_effective(module)
        for address, (value, _) in weights.items():
            # Two places have one path if the module holds both a model and an adapted copy of it.
            first = found.setdefault(paths[address], value)
            if first is not value and not _are_equal(first, value):
                _refuse_two_values(module, paths[address])
        used = variables.stored_variables(module._initialized_scope().record)
        stored = {id(each.value): each for each in used}
        for path, variable in others.items():
            known = stored.get(id(variable))
            found.setdefault(path, state.value_of(known) if known else variable.read_value())
    return dict(sorted(found.items()))


class EffectiveWeight(NamedTuple):
    """A weight as its module sees it after all getters."""

    value: tf.Tensor
    layers: tuple[int, ...]  # In a `LayerStack`, the sizes of its leading axes.


def _as_tensor(record: ModuleRecord, request: RecordedRequest) -> tf.Tensor:
    """On a mesh it is split at once, so that the weights are never all whole."""
    weight = tf.convert_to_tensor(rereading.ask_again(record, request))
    if (placement := placement_of(record, request)) is None:
        return weight
    return dtensors.laid_out(weight, placement.layout(weight.shape.as_list()))


def placement_of(record: ModuleRecord, request: RecordedRequest) -> Placement | None:
    """How a weight lies on its mesh, if it has one."""
    if record.mesh is None:
        return None
    # A Bayesian weight has only variables whose names go on from its own.
    others = (x for x in record.variables.values() if x.name.startswith(request.name))
    stored = record.variables.get(request.name) or next(others, None)
    return getattr(stored and stored.value, "placement", None)


def read_effective(
    module: AbstractModule, ask: Callable[[ModuleRecord, RecordedRequest], Weight] = _as_tensor
) -> tuple[dict[Address, EffectiveWeight], dict[str, tf.Variable]]:
    """The weights that the module asks for, and by path the variables that no getter has read."""
    root, rows = module._initialized_scope().record, dict[Address, dict[Layers, tf.Tensor]]()
    chains: dict[Address, Hashable] = {}
    memo: fingerprints.Memo = {}

    def read(record: ModuleRecord, request: RecordedRequest, layers: Layers) -> None:
        address = address_of(record, request)
        weight = ask(record, request)
        getters = store_scope.chain_for(request.name, record, request.getter.getters)
        chain = store_scope.chain_fingerprint(getters, memo)
        known = rows.setdefault(address, {}).setdefault(layers, weight)
        if chains.setdefault(address, chain) != chain and not _are_equal(known, weight):
            _refuse_two_values(module, paths_of_weights(module)[address])

    with rereading.read_only(), _watching_reads() as read_variables:
        for_each_weight(root, read)
    accounted = {id(part) for each in (*read_variables, *_companions(root)) for part in each.parts}
    others = {path: v for path, v in variables.by_path(module).items() if id(v) not in accounted}
    return {address: _stacked(values) for address, values in rows.items()}, others


def _refuse_two_values(module: AbstractModule, path: str) -> NoReturn:
    raise ValueError(
        f"{module.scope_name} reads {path!r} through different getters in different places, so no "
        "one value would give its outputs."
    )


def _are_equal(first: tf.Tensor, second: tf.Tensor) -> bool:
    """False also where only a run could tell."""
    first, second = dtensors.whole(first), dtensors.whole(second)
    return tf.executing_eagerly() and np.array_equal(first, second, equal_nan=True)


def _companions(root: ModuleRecord) -> Iterator[StoredVariable]:
    """The variables of the library's getters, of which one that is switched off reads none."""
    for record in variables.used_by(root):
        notes = (note for request in record.requests.values() for note in request.notes.values())
        names = {name for note in notes for name in note.companions}
        yield from (each for each in record.variables.values() if each.name in names)


class _Watching(rereading.ReadOnlyPolicy):
    def __init__(self) -> None:
        super().__init__()
        self.read_variables: set[StoredVariable] = set()

    def read(self, stored: StoredVariable) -> Weight:
        self.read_variables.add(stored)
        return super().read(stored)


@contextlib.contextmanager
def _watching_reads() -> Iterator[set[StoredVariable]]:
    with context.changed(policy=(policy := _Watching())):
        yield policy.read_variables


def _stacked(rows: dict[Layers, tf.Tensor]) -> EffectiveWeight:
    if () in rows:
        return EffectiveWeight(rows[()], ())
    whole, sizes = tf.stack([rows[x] for x in sorted(rows)]), tuple(last + 1 for last in max(rows))
    return EffectiveWeight(tf.reshape(whole, [*sizes, *whole.shape[1:]]), sizes)
