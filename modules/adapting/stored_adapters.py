"""The adapters in a pickle of Sestet 0.1, which kept several in one model and switched them."""

from typing import Any

from .._core import variables
from .._core.pickling import Picklable
from .._core.request import ChainGetter
from .._core.store import Store, StoredVariable
from .._storing.sharing import SharingCopy
from ..base import AbstractModule
from . import first_read, own_variables
from .adapt import Model, check_may_copy


class _Link(Picklable, kind="link"):
    """One module's part of such an adapter.

    Attributes:
        switch: The same in all parts of one adapter, and larger for a later adapter.
        getters: By the full name of a weight.
        own: The adapter's variables, which are in their stores if it is enabled.
        replaced: Those that they stand for, which are in their stores if it is not.
    """

    switch: int
    name: str | None
    getters: dict[str, ChainGetter]
    own: list[tuple[Store, StoredVariable]]
    replaced: list[tuple[Store, StoredVariable]]
    is_enabled = is_permanent = False


class _Handle(Picklable, kind="attached getter"):
    """What stood for such an adapter. All that is left of it is its `name`."""

    name: str | None

    def _set_fields(self, fields: dict[str, Any]) -> None:
        self.name = fields["name"]


def stored_adapters(model: Model) -> dict[str | int | None, Model]:
    """A module for each adapter in a pickle of Sestet 0.1, which could hold disabled ones.

    The model itself opens with the adapters that were enabled. The modules share its variables.

    Returns:
        Each adapter under its name, on top of the enabled ones that have no name. A disabled one
        without a name is under its position among all, from 0. Under None is the base model. The
        dict is empty for any other model.

    >>> linear = snt.Linear(1)
    >>> _ = linear(tf.ones([1, 1]))
    >>> snt.stored_adapters(linear)
    {}
    """
    check_may_copy(model, "stored_adapters")
    links = _links_of(model)
    switches = sorted({link.switch for link in links})
    always = {link.switch for link in links if link.is_permanent}
    beneath = [link for link in links if link.is_enabled and link.name is None]
    adapters: dict[str | int, list[_Link]] = {}
    for link in (each for each in links if each not in beneath):
        key = switches.index(link.switch) if link.name is None else link.name
        adapters.setdefault(key, []).append(link)

    found: dict[str | int | None, Model] = {None: _with(model, always)} if links else {}
    for key, parts in adapters.items():
        names = {stored.name for link in parts for _, stored in link.own}
        clashing = {x.switch for x in beneath if any(each.name in names for _, each in x.own)}
        enabled = {link.switch for link in (*parts, *beneath)} - clashing
        found[key] = _with(model, enabled | always)
    return found


def _links_of(model: AbstractModule) -> list[_Link]:
    used = variables.used_by(model._initialized_scope().record)
    return sorted((x for record in used for x in record.stored_links), key=lambda x: x.switch)


def _with(model: Model, switches: set[int]) -> Model:
    """A copy in which just the adapters with these switches are enabled."""
    model = SharingCopy(model).of(model)
    links, removed = _links_of(model), set[StoredVariable]()
    leaving = [(x.own, x.replaced) for x in links[::-1] if x.is_enabled and not x.is_permanent]
    coming = [(x.replaced, x.own) for x in links if x.switch in switches and not x.is_permanent]
    for old, new in (*leaving, *coming):
        for store, stored in old:
            store.remove(stored)
            removed.add(stored)
        for store, stored in new:
            store.add(stored)
            removed.discard(stored)

    used = variables.used_by(model._initialized_scope().record)
    for record in used:
        attached: dict[str, tuple[ChainGetter, ...]] = {}
        for link in (each for each in record.stored_links if each.switch in switches):
            for name, getter in link.getters.items():
                attached[name] = (*attached.get(name, ()), getter)
        record.attached, record.stored_links, record.frozen = attached, (), ()
    for store in {record.store for record in used}:
        for stored in store.variables.values():
            stored.set_frozen(False)
    names = {record: {request.name for request in record.requests.values()} for record in used}
    own_variables.forget(used, removed)
    first_read.read_weights(model, used, names)
    return model
