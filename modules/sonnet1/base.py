"""Sonnet 1.36's base classes, and its way of matching a dict of getters."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from .. import base, util
from .._core.hints import Argument, Getter
from .._getters.routing import PrefixRoutes
from . import counterparts

_Class = TypeVar("_Class", bound=type)


class AbstractModule(base.AbstractModule):
    """`sestet.AbstractModule`, without the refusals that Sonnet 1.36 did not have.

    A pattern in a dict of getters matches any prefix of a name, so `linear_1` takes `linear_10/w`
    too, and it may match nothing. Optimizers may train weights in half precision. The built-in
    subclasses accept arguments that have no effect, and ignore Keras's masks.

    A class in this package that derives from this one stands for its first base class, and takes
    its place in `sestet.sonnet1`. With `opens_older_files=True` in its class statement, it also
    takes its place in pickles and Keras files of Sestet 0.1, which had the same defaults.
    """

    _is_lenient = True
    _original: ClassVar[type] = base.AbstractModule
    _opens_older_files: ClassVar[bool] = False

    def __init_subclass__(cls, opens_older_files: bool = False, **kwargs: Argument) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith(f"{__package__}."):
            cls._original, cls._opens_older_files = cls.__bases__[0], opens_older_files
            counterparts.register(cls._original, cls)

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        # In 1.36 there is one `Linear`, so `isinstance` must accept the `Linear` of any module.
        return vars(cls).get("_original") in getattr(other, "__mro__", ()) or NotImplemented

    @staticmethod
    def _variant_of(cls: _Class) -> _Class:
        return counterparts.counterpart_of(cls)

    @staticmethod
    def _upgrade(attributes: dict[str, Any]) -> None:
        """Brings the attributes of the original class up to date, in a pickle of Sestet 0.1."""


counterparts.register(base.AbstractModule, AbstractModule)


class Module(base.Module, AbstractModule):
    """See `sestet.Module`."""


@counterparts.stands_for(util.custom_getter_router)
def custom_getter_router(
    custom_getter_map: Mapping[str, Getter], name_fn: Callable[[str], str]
) -> Getter:
    """`sestet.custom_getter_router`, with patterns that match any prefix of a name."""
    return util.custom_getter_router(PrefixRoutes(custom_getter_map), name_fn)


@counterparts.stands_for(util.parse_string_to_constructor)
def parse_string_to_constructor(ctor_string: str) -> Callable[..., Any]:
    """`sestet.parse_string_to_constructor`, which finds this package's classes and functions."""
    return counterparts.counterpart_of(util.parse_string_to_constructor(ctor_string))
