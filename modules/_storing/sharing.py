"""A copy of a module that shares its variables, and whatever else is no part of a module.

Only the modules, their records and the objects that lead to them are copied. So the copy takes no
memory for weights or arrays, and it can have attributes that `deepcopy` refuses, such as locks.
"""

import collections
import copy
import types
import weakref
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, TypeVar

import tensorflow as tf
import wrapt

from .._core import holdings, naming, variables
from .._core.connections import History
from .._core.frozen import FrozenVariable
from .._core.holdings import HasScope
from .._core.pickling import Picklable
from .._core.private_tf import tf_functions
from .._core.recorded_request import RecordedRequest
from .._core.signatures import Construction
from .._core.store import ModuleRecord, ScopeNode, Store, StoredVariable
from . import copying
from .functions import FunctionCopies

Value = TypeVar("Value")

_ALWAYS_COPIED = Store, StoredVariable, RecordedRequest, History, Construction
_CONTAINERS = list, tuple, set, dict, collections.deque
_PLAIN_CONTAINERS = *_CONTAINERS, collections.OrderedDict, collections.defaultdict
# These may refer to a whole program, and a module is not called through them.
_NOT_SEARCHED = (
    *(type, types.ModuleType, tf.Variable, tf.Tensor, tf.Operation, tf.Graph, tf.data.Dataset),
    *(tf.distribute.Strategy, tf.types.experimental.ConcreteFunction),
)


class SharingCopy:
    """Copies a connected module.

    Args:
        module: The module.
        replacements: By the id of a variable, what the copy is to have in its place.
        stand_ins: The same, but only where the user's attributes and closures have the variable.
            Each stand-in is copied along with the module.

    Attributes:
        own: The records that are copied.
        unheld: The records of the modules that it calls but does not hold, as through a global
            name. The copy goes on calling those very modules.
    """

    def __init__(
        self,
        module: HasScope,
        replacements: Mapping[int, Any] | None = None,
        stand_ins: Mapping[int, Any] | None = None,
    ) -> None:
        replacements, stand_ins = replacements or {}, stand_ins or {}
        parts = parts_of(module).values()
        used = records_of(parts)
        self._stores = {record.store for record in used}
        self._variable_ids = {id(x.variable) for each in parts for x in variables.owned_by(each)}
        found, copied = self._search(module, replacements, stand_ins)
        modules = [each for each in copied if self._is_module_to_copy(each)]
        self.unheld = copying.not_held(used, set(map(holdings.record_of, modules)))
        self.own = [record for record in used if record not in self.unheld]

        copied_ids = set(map(id, copied))
        shared = (x for x in found if id(x) not in copied_ids and type(x) not in _PLAIN_CONTAINERS)
        self._memo = {**{id(each): each for each in (*shared, *self.unheld)}, **replacements}
        FunctionCopies(self._memo).state.update(copied_ids, stand_ins)
        self._copy(copied, stand_ins)
        for record in self.own:
            self._copy_what_pickles_lack(record)
        module._module_scope.record.has_copies = True

    def of(self, value: Value) -> Value:
        """What the copy has in the place of the module, or of a record or object within it."""
        return copy.deepcopy(value, self._memo)

    def _is_module_to_copy(self, value: object) -> bool:
        if not issubclass(type(value), HasScope):  # `isinstance` would see through `remat`.
            return False
        record = holdings.record_of(value)
        return record is None or record.store in self._stores

    def _search(
        self, module: HasScope, replaced: Container[int], stood_in_for: Container[int]
    ) -> tuple[list[Any], list[Any]]:
        """All objects within the module, nearest first, and those that have to be copied."""
        found: list[Any] = [module]
        holders: dict[int, list[object]] = {id(module): []}
        for value in found:
            for part in self._parts(value):
                if type(part) not in holdings.ATOMS:
                    if id(part) not in holders:
                        found.append(part)
                    holders.setdefault(id(part), []).append(value)
        essential = [each for each in found if id(each) in replaced or self._must_be_copied(each)]
        to_copy = _leading_to(essential, holders, lambda _: True)
        # An optimizer, a checkpoint or a Keras variable has to keep the variable itself.
        weights = [each for each in found if id(each) in stood_in_for]
        to_copy |= _leading_to(weights, holders, _may_hold_a_stand_in) - set(map(id, weights))
        return found, [each for each in found if id(each) in to_copy and id(each) not in replaced]

    def _must_be_copied(self, value: Any) -> bool:
        if isinstance(value, tf.types.experimental.ConcreteFunction):  # Which is then refused.
            return not self._variable_ids.isdisjoint(map(id, value.variables))
        return isinstance(value, _ALWAYS_COPIED) or self._is_module_to_copy(value)

    def _parts(self, value: Any) -> Iterable[object]:
        if isinstance(value, wrapt.FunctionWrapper | tf_functions.TracedFunction):
            return holdings.parts_of_function(value)
        if isinstance(value, HasScope):
            return copying.attributes_of(value).values() if self._is_module_to_copy(value) else ()
        if isinstance(value, ModuleRecord):
            layers = holdings.keras_layers_built_in(value)
            return *value.__getstate__().values(), value.kept_module, *layers
        if isinstance(value, RecordedRequest):
            return vars(value).copy().values()
        if isinstance(value, Picklable):
            return value.__getstate__().values()
        if isinstance(value, _NOT_SEARCHED):
            return ()
        items = list(value.items()) if isinstance(value, dict) else []
        members = list(value) if isinstance(value, _CONTAINERS) else []
        fields = list(holdings.fields_of(value).values())
        return *members, *(item for _, item in items), *fields, *holdings.parts_of_function(value)

    def _copy(self, copied: list[Any], stand_ins: Mapping[int, Any]) -> None:
        """Makes empty copies first and fills them afterwards, since they refer to each other.

        `deepcopy` is left the rest. It would keep a function as it is, and would rebuild a Keras
        layer with new weights.
        """
        functions, by_hand = FunctionCopies(self._memo), list(filter(_is_copied_by_hand, copied))
        for each in by_hand:
            self._memo[id(each)] = _built_in_base(each).__new__(type(each))
        fills = [functions.start(each) for each in copied if type(each) is types.FunctionType]
        for each in copied:
            if isinstance(each, tf.types.experimental.Callable):
                functions.redirect(each)
        self.of(copying.innermost_first(self.own))
        self.of([each for each in copied if isinstance(each, StoredVariable | ScopeNode)])
        self._memo.update(self.of(dict(stand_ins)))  # The stores have the variables by now.
        for fill in fills:
            fill()
        for each in by_hand:
            twin, base = self.of(each), _built_in_base(each)
            if isinstance(each, HasScope):
                copying.set_attributes(twin, self.of(copying.attributes_of(each)))
            else:
                vars(twin).update(self.of(vars(each)))
            if base is not object:
                base.__init__(twin, self.of(base(each)))

    def _copy_what_pickles_lack(self, record: ModuleRecord) -> None:
        twin, layers = self.of(record), holdings.keras_layers_built_in(record)
        twin.original = weakref.ref(record)
        twin.kept_module = self.of(record.kept_module)
        twin.keras_layers = tuple(map(weakref.ref, self.of(layers)))
        for key, request in twin.requests.items():
            request.getter = self.of(record.requests[key].getter)


def parts_of(module: HasScope) -> dict[str, Any]:
    """By path, a module and the modules that it holds but that only its plain methods call."""
    root = module._module_scope.record
    parts, used, pending = {"": module}, set(variables.used_by(root)), [("", module)]
    seen = {root}
    for prefix, holder in pending:
        for path, child, _ in holdings.held_by(holder):
            record = holdings.record_of(child)
            if record is None or record in seen:
                continue
            seen.add(record)
            within = [] if record in used else variables.used_by(record)
            if root in within or (record not in used and root.lies_in(record)):
                continue  # A reference back to a parent.
            path = naming.join(prefix, variables.plain_spelling(f"@{path}"))
            pending.append((path, child))
            if getattr(child, "is_connected", False) and within:
                parts[path] = child
                used.update(within)
    return parts


def records_of(modules: Iterable[HasScope]) -> list[ModuleRecord]:
    """The records of these modules and of all that they call. A caller comes before its callees."""
    records = (x for each in modules for x in variables.used_by(each._module_scope.record))
    return list(dict.fromkeys(records))


def _leading_to(
    targets: list[Any], holders: Mapping[int, list[Any]], may_pass: Callable[[Any], bool]
) -> set[int]:
    """The ids of `targets`, and of the objects from which a way leads to one of them."""
    found, pending = set(map(id, targets)), list(targets)
    for value in pending:
        for holder in holders[id(value)]:
            if id(holder) not in found and may_pass(holder):
                found.add(id(holder))
                pending.append(holder)
    return found


def _may_hold_a_stand_in(value: object) -> bool:
    is_foreign = type(value).__module__.startswith(("keras.", "tensorflow."))
    return not (is_foreign or isinstance(value, Picklable)) or isinstance(value, FrozenVariable)


def _is_copied_by_hand(value: object) -> bool:
    classes = type(value).__mro__ if hasattr(value, "__dict__") else ()
    return any(x in (HasScope, tf.Module) or x.__module__.startswith("keras.") for x in classes)


def _built_in_base(value: object) -> Any:
    return next(each for each in (list, dict, set, object) if isinstance(value, each))
