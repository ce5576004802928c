"""Opens pickles and Keras files of Sestet 0.1, whose modules had Sonnet 1.36's defaults."""

from collections.abc import Mapping
from typing import Any, TypeVar

from .._core.routing import PrefixRoutes
from ..base import AbstractModule
from .counterparts import counterpart_of

_Value = TypeVar("_Value")


def as_it_was(value: _Value) -> _Value:
    """The class that does today what `value` did in Sestet 0.1. Anything else stays as it is."""
    counterpart = counterpart_of(value)
    return counterpart if getattr(counterpart, "_opens_older_files", False) else value


def upgrade_arguments(arguments: dict[str, Any], key: str = "custom_getter") -> None:
    """Keeps the meaning of the dict of getters, if there is one, among a module's arguments."""
    if isinstance(arguments.get(key), Mapping):
        arguments[key] = PrefixRoutes(arguments[key])


def upgrade_constructed(value: object) -> None:
    """Has a module that a Keras file has just constructed accept the calls that it used to."""
    if isinstance(value, AbstractModule):
        value._is_lenient = True


def upgrade_module(module: object, attributes: dict[str, Any]) -> None:
    """Has a module that is being unpickled with these attributes compute what it used to."""
    upgrade_arguments(attributes, "_custom_getter")
    attributes["_is_lenient"] = True
    for cls in type(module).__mro__:  # A user's subclass has the attributes of its bases.
        if upgrade := vars(counterpart_of(cls)).get("_upgrade"):
            upgrade(attributes)
    module.__class__ = as_it_was(type(module))


def drop_kept_weights(module: Any, attributes: dict[str, Any], scope: Any) -> None:
    """Drops the weights of a layer's last call, which formats 1 and 2 kept in `_w` and the like.

    They stay until the next call if a subclass may have assigned them, or if the pickle is too old
    to have the requests with which the layer could ask for them again.
    """
    attributes.pop("_plain_weights", None)
    is_ours = type(module)._build.__module__.split(".")[0] == __name__.split(".")[0]
    has_requests = bool(getattr(getattr(scope, "usage", None), "asked", None))
    for attribute in module._weight_attributes.values():
        if (is_ours and has_requests) or attributes.get(attribute.name) is None:
            attributes.pop(attribute.name, None)
