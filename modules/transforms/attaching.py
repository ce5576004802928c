"""Attaching getters to a module that exists, and taking them off again."""

import contextlib
from collections.abc import Iterator, Mapping

import tensorflow as tf

from .. import errors
from .._core import context, getters, naming, reach, rereading, roles, routing, selection, variables
from .._core.asked import Asked
from .._core.hints import Getter
from .._core.pickling import Picklable
from .._core.rules import DIRECT
from .._core.selection import Key
from .._core.store import Usage, clock
from ..base import AbstractModule
from . import held_weights, links
from .each_weight import Place, checked_usage, paths_of_weights, place_of
from .links import Link


def add_getter(
    module: AbstractModule, getter_or_dict: Getter | Mapping[Key, Getter], name: str | None = None
) -> "AttachedGetter":
    """Attaches a getter to all weights that a connected module uses, those of its children too.

    It acts on the weights as the module has seen them so far. Its variables are made at once, and
    what it freezes leaves `trainable_variables`. A `tf.function` is traced again at its next call.
    Of all getters, only `non_trainable` reaches a Keras layer or a bare `tf.Variable`.

    Args:
        module: The module.
        getter_or_dict: A getter, or a dict of them as for `custom_getter`. A pattern matches from
            the start of a variable's path, or of its name.
        name: Makes the getter one of several to switch between. It disables those with other names.

    Raises:
        ValueError: A key of the dict selects nothing, a getter is meant for a trainable weight
            that it cannot reach, or a getter refuses. Nothing is changed.

    >>> mlp = snt.nets.MLP([8, 1])
    >>> _ = mlp(tf.ones([1, 3]))
    >>> handle = snt.add_getter(mlp, snt.custom_getters.lora(2))
    >>> [v.name for v in mlp.trainable_variables][:2]
    ['mlp/linear_0/w_lora_a:0', 'mlp/linear_0/w_lora_b:0']
    >>> handle.remove()
    >>> [v.name for v in mlp.trainable_variables][:2]
    ['mlp/linear_0/b:0', 'mlp/linear_0/w:0']
    """
    root = checked_usage(module, "add_getter")
    _check_is_outside("add_getter")
    if getter_or_dict is None:
        raise TypeError("add_getter takes a getter or a dict of getters, but got None.")
    routing.check_custom_getter(getter_or_dict, "add_getter")
    if not isinstance(name, str | None):
        raise TypeError(f"add_getter: name must be a string or None, but got {name!r}.")
    if name is not None and any(each.name == name for each in attached_getters(module)):
        raise ValueError(f"{module.scope_name} has a getter called {name!r} already.")
    switch = next(clock)
    shares = held_weights.new_links(module, switch, name, *_routes(module, getter_or_dict))
    with _in_place_of_others(module, name), held_weights.toggling(module, shares):
        links.attach(module, shares)
    next(link for link in root.links if link.switch == switch).is_root = True
    return AttachedGetter(module, switch, name)


def attached_getters(module: AbstractModule) -> tuple["AttachedGetter", ...]:
    """The getters that `add_getter` has attached to this module, oldest first, enabled or not.

    >>> linear = snt.Linear(2)
    >>> _ = linear(tf.ones([1, 3]))
    >>> for name in "french", "german":
    ...     _ = snt.add_getter(linear, snt.custom_getters.lora(1), name)
    >>> [(each.name, each.is_enabled) for each in snt.attached_getters(linear)]
    [('french', False), ('german', True)]
    """
    own = checked_usage(module, "attached_getters").links
    return tuple(AttachedGetter(module, link.switch, link.name) for link in own if link.is_root)


def switch_getter(module: AbstractModule, name: str | None) -> None:
    """Enables the getter that `add_getter` attached under `name`, and disables other named ones.

    With None, all named ones are disabled.

    >>> linear = snt.Linear(2)
    >>> _ = linear(tf.ones([1, 3]))
    >>> for name, rank in ("small", 1), ("large", 2):
    ...     _ = snt.add_getter(linear, snt.custom_getters.lora(rank), name)
    >>> snt.switch_getter(linear, "small")
    >>> linear.trainable_variables[0].shape
    TensorShape([3, 1])
    """
    named = {each.name: each for each in attached_getters(module) if each.name is not None}
    if name is None:
        for each in named.values():
            each.disable()
    elif name in named:
        named[name].enable()
    else:
        raise KeyError(f"{module.scope_name} has no getter called {name!r}, but {list(named)}.")


class AttachedGetter(Picklable, kind="attached getter"):
    """What `add_getter` returns. As a context manager, it removes the getter at the block's end.

    Attributes:
        name: The name that it was given, or None.
    """

    def __init__(self, module: AbstractModule, switch: int, name: str | None) -> None:
        self._module, self._switch, self.name = module, switch, name

    def __repr__(self) -> str:
        return f"<getter {self.name or ''} attached to {self._module.scope_name}>".replace(
            "  ", " "
        )

    def _links(self) -> dict[Usage, Link]:
        used = variables.used_by(self._module._initialized_scope().usage)
        return {usage: x for usage in used for x in usage.links if x.switch == self._switch}

    def _existing_links(self) -> dict[Usage, Link]:
        if found := self._links():
            return found
        raise ValueError(f"{self!r} was removed. Attach a getter again with snt.add_getter.")

    @property
    def is_enabled(self) -> bool:
        """Whether the module's weights go through the getter."""
        return any(link.is_enabled for link in self._links().values())

    @property
    def variables(self) -> tuple[tf.Variable, ...]:
        """The variables that were made for it, in order of name, whether or not it is enabled."""
        own = (each for link in self._links().values() for _, each in link.own)
        return tuple(sorted((part for each in own for part in each.parts), key=lambda v: v.name))

    def remove(self) -> None:
        """Takes the getter and its variables off for good, and thaws what it froze."""
        _check_is_outside("remove")
        found = self._links()
        if any(link.is_permanent for link in found.values()):
            raise ValueError(f"{self!r} was made permanent, and cannot be removed.")
        self.disable()
        links.forget(found)

    def disable(self) -> None:
        """As `remove`, but the handle keeps the getter and its variables for `enable`."""
        _check_is_outside("disable")
        if self.is_enabled:
            if any(link.is_permanent for link in self._links().values()):
                raise ValueError(f"{self!r} was made permanent, and cannot be disabled.")
            self._toggle(self._links())

    def enable(self) -> None:
        """Undoes `disable`. If the getter has a name, it disables those with other names."""
        _check_is_outside("enable")
        if not self.is_enabled:
            found = self._existing_links()
            with _in_place_of_others(self._module, self.name):
                self._toggle(found)

    def _toggle(self, shares: dict[Usage, Link]) -> None:
        with held_weights.toggling(self._module, shares):
            links.toggle(self._module, shares)

    def make_permanent(self) -> None:
        """Gives up `remove` and `disable`, and so frees the floats that `quantize` has replaced."""
        if not self.is_enabled:
            raise ValueError(f"{self!r} can only be made permanent while it is enabled.")
        for link in self._links().values():
            link.make_permanent()

    def bypassed(self) -> contextlib.AbstractContextManager[None]:
        """A block in which the weights pass the getter by, as for a reference model's outputs.

        Unlike `disable`, it changes no variable, holds for this thread only, and works inside a
        `tf.function`.
        """
        if any(link.replaces_variables for link in self._existing_links().values()):
            raise errors.NotSupportedError(
                f"{self!r} has replaced variables, so it cannot be bypassed. Use disable()."
            )
        return context.switched_on(self._switch)

    def __enter__(self) -> "AttachedGetter":
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def _check_is_outside(caller: str) -> None:
    if tf.inside_function() or context.current().rules.policy is not DIRECT:
        raise errors.NotSupportedError(
            f"{caller} changes a module for all later calls, so it cannot run inside a tf.function "
            "or a transform. Call it before, or use snt.use_getter or the handle's bypassed()."
        )


@contextlib.contextmanager
def _in_place_of_others(module: AbstractModule, name: str | None) -> Iterator[None]:
    """For a getter with a name, disables the other named ones, unless the block fails."""
    named = [each for each in attached_getters(module) if each.name is not None]
    others = [each for each in named if each.is_enabled and name is not None]
    for each in others:
        each.disable()
    try:
        yield
    except BaseException:
        for each in others:
            each.enable()
        raise


def _routes(
    module: AbstractModule, given: Getter | Mapping[Key, Getter]
) -> tuple[dict[Usage, dict[str, Getter]], list[tf.Variable]]:
    """The getter of each weight that has one, by module and full name; and what else to freeze."""
    root, paths = module._initialized_scope().usage, paths_of_weights(module)
    router = routing.Router(given if isinstance(given, Mapping) else {...: given}, "")
    reach.watch(router)
    around = selection.classes_around(root)
    requests = [(usage, x) for usage in around for x in rereading.requests_of(usage)]
    in_reach = [(usage, x) for usage, x in requests if not held_weights.is_kept(usage, x)]
    classes: dict[Place, frozenset[str]] = {}
    for usage, asked in in_reach:
        place = place_of(usage, asked)
        classes[place] = classes.get(place, around[usage]) | around[usage]

    routes: dict[Usage, dict[str, Getter]] = {root: {}}
    for usage, asked in in_reach:
        place, role = place_of(usage, asked), asked.guessed_role.kind
        names = paths[place], naming.relative(asked.name, root.scope_name) or asked.name
        if getter := router.route(names, role, classes[place]):
            _check_not_interleaved(usage, asked, role)
            routes.setdefault(usage, {})[asked.name] = getter

    to_freeze = _to_freeze(module, router)
    if unused := router.unused_keys():
        raise ValueError(f"add_getter: in {module.scope_name}, {router.complaint(unused)}")
    if not (to_freeze or any(routes.values())):
        raise ValueError(f"add_getter: {module.scope_name} has no weights for it.")
    return routes, to_freeze


def _to_freeze(module: AbstractModule, router: routing.Router) -> list[tf.Variable]:
    """Those weights out of the getters' reach that `non_trainable` takes. Another is refused."""
    trainable = held_weights.trainable_ids(module)
    to_freeze, missed = [], []
    for path, variable in held_weights.out_of_reach(module).items():
        is_parameter = variable.trainable or held_weights.can_thaw(module, variable)
        role = roles.guess(path, is_parameter, variable.shape.rank).kind
        getter = router.route([path], role, ()) if is_parameter else None
        if getter is not None and getters.only_freezes(getter):
            to_freeze.append(variable)
        elif getter is not None and id(variable) in trainable:
            missed.append(path)
    if missed:
        raise ValueError(
            f"add_getter: no getter but non_trainable reaches {reach.listed(missed)}, which "
            f"{module.scope_name} does not ask for in each call: they belong to a Keras layer, "
            "were made with tf.Variable, or are kept from the constructor. Select the other "
            "weights with a dict, as in {snt.Linear: getter}, and add "
            "`...: snt.custom_getters.non_trainable` to it to freeze the rest."
        )
    return to_freeze


def _check_not_interleaved(usage: Usage, asked: Asked, role: str) -> None:
    stored = usage.variables.get(asked.name)
    finds_its_rows = getattr(usage.module(), "_partition_strategy", None) is not None
    if role == "embedding" and stored is not None and len(stored.parts) > 1 and not finds_its_rows:
        raise errors.NotSupportedError(
            f"{asked.name!r} is a partitioned table, whose parts may take the ids in turn, and a "
            "getter would join them in another order. Route the getter past it, or use snt.Embed "
            "with a partition_strategy."
        )
