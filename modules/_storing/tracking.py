"""What `tf.train.Checkpoint`, SavedModel and `tf.Module` find in a module."""

import re
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from typing import Any

import tensorflow as tf

from .._core import context, variables
from .._core.hints import CustomGetter
from .._core.holdings import HasScope
from .._core.pickling import Picklable
from .._core.private_tf import tf_restoring, tf_variables
from .._core.scope import ModuleScope
from .._core.store import ModuleRecord, StoredVariable
from .._getters import reach, selection
from .._getters.routing import PrefixRoutes, Router
from .._getters.weight_getter import mesh_of
from . import copying

# Each is told when a checkpoint's restore reaches a module, before any variable gets its value.
restore_listeners: list[Callable[[ModuleRecord, tf_restoring.Restore], None]] = []


class ScopeOwner(HasScope, tf_variables.AutoTrackable):
    """Base of modules and templates: an object whose variables live in a scope's store."""

    __setattr__ = object.__setattr__
    __delattr__ = object.__delattr__
    __deepcopy__ = copying.deep_copy
    __getstate__ = copying.get_state
    __setstate__ = copying.set_state
    autograph_info__ = None  # See `hidden_from_autograph`.

    _module_scope: ModuleScope | None = None
    _awaited_keys: Set[str] = frozenset()  # Of children that an early restore has not met yet.

    def _own_scope(self, scope: ModuleScope, custom_getter: CustomGetter) -> None:
        may_miss = scope.is_born_later or isinstance(custom_getter, PrefixRoutes)
        if isinstance(custom_getter, Mapping):
            custom_getter = Router(custom_getter, scope.name)
        if custom_getter is not None:
            scope.record.mesh = mesh_of(custom_getter, scope.name)
            scope.variable_scope.put_on_top(custom_getter)
            scope.unchecked = None if may_miss else reach.watch(custom_getter)
        self._module_scope, scope.record.module = scope, weakref.ref(self)
        scope.record.classes = selection.class_names(type(self))
        around = context.current().scope
        if around is not None and scope.record.lies_in(around.record):
            scope.record.classes |= around.record.classes

    def _check_getter(self, method: str) -> None:
        """After a first call of `method`, raises if the module's getter has missed a weight."""
        scope, around = self._module_scope, context.current()
        assert scope is not None
        is_nested = any(outer.scope is scope and outer.is_first for outer in around.stack())
        if is_nested or scope.unchecked is None or around.rules.policy.is_rerun:
            return
        finished = {*scope.finished, method}
        is_lenient = getattr(self, "_is_lenient", False)
        if is_lenient or reach.check(scope.unchecked, scope.record, self, finished):
            scope.unchecked = None

    def _trackable_children(
        self, save_type: str = "checkpoint", **kwargs: object
    ) -> dict[str, Any]:
        self._maybe_initialize_trackable()
        return {**variables.children_of(self), **super()._trackable_children(save_type, **kwargs)}

    @property
    def _deferred_dependencies(self) -> dict[str, Any]:
        """Where a restore leaves what it cannot place yet: with the node that will get it."""
        if self._module_scope is None:
            self._maybe_initialize_trackable()
            return self._self_unconditional_deferred_dependencies
        return self._module_scope.node._deferred_dependencies

    def _lookup_dependency(
        self, name: str, cached_dependencies: dict[str, Any] | None = None
    ) -> tf_variables.Trackable | None:
        found = (cached_dependencies or self._trackable_children()).get(name)
        if found is None and name.startswith("@"):
            self.__dict__.setdefault("_awaited_keys", set()).add(name)
        return found

    @property
    def _update_uid(self) -> int:
        """The number of the last restore, which sets it on each object that it reaches."""
        return self._self_update_uid

    @_update_uid.setter
    def _update_uid(self, number: int) -> None:
        self._self_update_uid = number
        if self._module_scope is not None:
            for listener in restore_listeners:
                listener(self._module_scope.record, tf_restoring.Restore.numbered(number))

    def _name_based_attribute_restore(self, checkpoint: object) -> None:
        if self._module_scope is not None:
            self._module_scope.node._name_based_attribute_restore(checkpoint)

    def _resume_restore(
        self,
        of_call: dict[Hashable, Any],
        caller: ModuleRecord,
        new_dependency: ModuleRecord | StoredVariable,
    ) -> None:
        """Restores the awaited children that a dependency brings. `of_call` ends with the call."""
        awaited = self.__dict__["_awaited_keys"]
        if not awaited:
            return
        found, is_stale = of_call.get(variables.ExternalChildren, (None, True))
        if is_stale:
            found = variables.ExternalChildren(self)
            arrived = awaited & found.children.keys()
            # The call may yet set an attribute that is awaited, which only a new search would see.
            is_stale = any(not re.fullmatch(r"@(\d+|/.*)", key) for key in awaited - arrived)
            of_call[variables.ExternalChildren] = found, is_stale
        else:
            arrived = awaited.intersection(found.take_in(caller, new_dependency))
        awaited -= arrived
        for key in sorted(arrived):
            tf_variables.restore_awaited(self, key, found.children[key])


class UsedVariables(Picklable, Sequence[tf.Variable], kind="used variables"):
    """An attribute that shows a module's variables to a `tf.Module` that holds the module."""

    def __init__(self, owner: ScopeOwner) -> None:
        self._owner = weakref.ref(owner)

    def __getstate__(self) -> dict[str, Any]:
        return {"owner": self._owner()}

    def _set_fields(self, fields: dict[str, Any]) -> None:
        self._owner = weakref.ref(fields["owner"])

    def __iter__(self) -> Iterator[tf.Variable]:
        owner = self._owner()
        if owner is not None and owner._module_scope is not None:
            used = variables.stored_variables(owner._module_scope.record)
            stored = {id(part) for each in used for part in each.parts}
            owned = variables.owned_by(owner)
            trained = {id(each.variable) for each in owned if each.trainable}
            # The parent goes by the variable's own flag, and would train a frozen weight.
            for each in used:
                whole = each.value if id(each.parts[0]) in trained else each.readable
                yield from tf_variables.parts_of(whole)
            for variable, trainable, _ in owned:
                if id(variable) not in stored and trainable == variable.trainable:
                    yield variable

    def __getitem__(self, index: Any) -> Any:
        return [*iter(self)][index]

    def __len__(self) -> int:
        return sum(1 for _ in self)
