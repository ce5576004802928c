"""Opens pickles and Keras files of Sestet 0.1, whose modules had Sonnet 1.36's defaults.

All that a pickle holds of the library passes through `upgraded`, so the classes know only their
present fields.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from ._core.holdings import HasScope
from ._core.pickling import Picklable
from ._core.private_tf import tf_variables
from ._getters.routing import PrefixRoutes
from .base import AbstractModule
from .sonnet1.counterparts import counterpart_of

_Value = TypeVar("_Value")
Fields = dict[str, Any]

# By kind, the fields that version 1 lacks, with the values that keep its behaviour.
_ADDED: dict[str, Fields] = {
    "bayes_by_backprop": {"float32_variables": False},
    "lora": {"trains_by_default": True},
}


def upgraded(blank: Picklable | HasScope, stored: Fields) -> Fields:
    """The fields of today for an object that is being unpickled, from those of version 1."""
    fields = dict(stored)
    if isinstance(blank, HasScope):
        _upgrade_module(blank, fields)
        _drop_kept_weights(blank, fields)
        return fields
    if blank.kind == "usage":
        _upgrade_record(fields)
    elif blank.kind == "module scope":
        fields["record"] = fields.pop("usage")
    elif blank.kind == "variable":
        fields.pop("lora", None)
        for part in fields["parts"] if fields.get("is_frozen") else ():
            tf_variables.make_trainable(part)  # The record is frozen now, and not the variable.
    return {**_ADDED.get(blank.kind, {}), **fields}


def _upgrade_record(fields: Fields) -> None:
    """Makes a module with attached getters an adapted one."""
    for name in "getters_changed", "has_all_requests":
        fields.pop(name, None)
    fields["stored_links"] = fields.pop("links", ())
    with_switches = fields.get("attached", {})
    fields["attached"] = {name: tuple(x for _, x in pairs) for name, pairs in with_switches.items()}
    fields["lacks_requests"] = "asked" not in fields and bool(fields["variables"])
    fields["requests"] = fields.pop("asked", {})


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


def _upgrade_module(module: object, attributes: Fields) -> None:
    """Has a module that is being unpickled with these attributes compute what it used to."""
    upgrade_arguments(attributes, "_custom_getter")
    attributes["_is_lenient"] = True
    for cls in type(module).__mro__:  # A user's subclass has the attributes of its bases.
        if upgrade := vars(counterpart_of(cls)).get("_upgrade"):
            upgrade(attributes)
    module.__class__ = as_it_was(type(module))


def _drop_kept_weights(module: Any, attributes: Fields) -> None:
    """Drops the weights of a layer's last call, which version 1 kept in `_w` and the like.

    They stay until the next call if a subclass may have assigned them, or if the pickle is too old
    to have the requests with which the layer could ask for them again.
    """
    attributes.pop("_plain_weights", None)
    if not (weight_attributes := getattr(module, "_weight_attributes", None)):
        return
    is_ours = type(module)._build.__module__.split(".")[0] == __name__.split(".")[0]
    has_requests = bool(
        getattr(getattr(attributes["_module_scope"], "record", None), "requests", None)
    )
    for attribute in weight_attributes.values():
        if (is_ours and has_requests) or attributes.get(attribute.name) is None:
            attributes.pop(attribute.name, None)
