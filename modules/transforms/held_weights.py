"""Weights that a module uses without asking its getters, such as those of a Keras layer.

No getter can change what they give. `non_trainable` changes nothing but a flag, so `add_getter`
sets that flag itself.
"""

import contextlib
from collections.abc import Collection, Iterator

import tensorflow as tf

from .._core import holdings, rereading, variables
from .._core.asked import Asked
from .._core.hints import Getter
from .._core.private_tf import tf_variables
from .._core.store import Usage
from ..base import AbstractModule
from .links import Link


def is_kept(usage: Usage, asked: Asked) -> bool:
    """Whether a module got the variable in its constructor, and has it in an attribute."""
    stored, module = usage.variables.get(asked.name), usage.module()
    if not asked.is_from_constructor or stored is None or module is None:
        return False
    return any(each.value is stored.value for each in holdings.held_by(module))


def out_of_reach(module: AbstractModule) -> dict[str, tf.Variable]:
    """By path, the variables that no request of a call leads to."""
    reached = _reached_ids(module)
    return {path: v for path, v in variables.by_path(module).items() if id(v) not in reached}


def trainable_out_of_reach(module: AbstractModule) -> list[str]:
    """The paths of those that the module trains."""
    if not (missed := trainable_ids(module) - _reached_ids(module)):
        return []  # The usual case, which needs no search for paths.
    return [path for path, variable in variables.by_path(module).items() if id(variable) in missed]


def trainable_ids(module: AbstractModule) -> set[int]:
    """The ids of the variables that the module trains, which a frozen Keras layer's are not."""
    return {id(each.variable) for each in variables.owned_by(module) if each.trainable}


def _reached_ids(module: AbstractModule) -> set[int]:
    reached: set[int] = set()
    for usage in variables.used_by(module._initialized_scope().usage):
        requests = rereading.requests_of(usage)
        in_calls = {asked.name for asked in requests if not is_kept(usage, asked)}
        # A variable that the module has not asked for at all is a getter's own.
        kept = {asked.name for asked in requests} - in_calls
        for stored in usage.variables.values() if in_calls else ():
            if not stored.is_adopted and stored.name not in kept:
                reached.update(map(id, stored.parts))
    return reached


class FreezingLink(Link, kind="freezing link"):
    """A link that also keeps some variables frozen for as long as it is enabled."""

    def __init__(
        self, switch: int, name: str | None, getters: dict[str, Getter], frozen: list[tf.Variable]
    ) -> None:
        super().__init__(switch, name, getters)
        self.frozen = frozen


def _frozen_by(links: Collection[Link]) -> dict[int, tf.Variable]:
    return {id(v): v for link in links if isinstance(link, FreezingLink) for v in link.frozen}


def can_thaw(module: AbstractModule, variable: tf.Variable) -> bool:
    """Whether `variable` is one that an attached getter freezes while it is enabled."""
    used = variables.used_by(module._initialized_scope().usage)
    return any(id(variable) in _frozen_by(usage.links) for usage in used)


def new_links(
    module: AbstractModule,
    switch: int,
    name: str | None,
    routes: dict[Usage, dict[str, Getter]],
    to_freeze: Collection[tf.Variable],
) -> dict[Usage, Link]:
    """The shares of a new getter, which takes these routes and freezes these variables."""
    root = module._initialized_scope().usage
    links = {usage: Link(switch, name, getters) for usage, getters in routes.items()}
    for usage in variables.used_by(root):
        theirs = _frozen_by(usage.links)
        # A child has to know too, or taking off its own getter would thaw them.
        if frozen := [v for v in to_freeze if usage is root or id(v) in theirs]:
            links[usage] = FreezingLink(switch, name, routes.get(usage, {}), frozen)
    return links


@contextlib.contextmanager
def toggling(module: AbstractModule, links: dict[Usage, Link]) -> Iterator[None]:
    """Freezes and thaws for a block that enables or disables `links`, and undoes it on failure."""
    used = variables.used_by(module._initialized_scope().usage)
    enabled_now = {link for usage in used for link in usage.links if link.is_enabled}
    frozen = _frozen_by(enabled_now.symmetric_difference(links.values()))
    changing = [v for v in _frozen_by(links.values()).values() if v.trainable == (id(v) in frozen)]

    def flip() -> None:
        for variable in changing:
            tf_variables.set_trainable(variable, not variable.trainable)

    flip()
    try:
        yield
    except BaseException:
        flip()
        raise
