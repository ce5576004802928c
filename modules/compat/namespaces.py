"""Stand-ins for packages that no longer exist, which explain the names that they lack."""

import dataclasses
import importlib
import importlib.machinery
import importlib.util
import types
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

LEGACY_PACKAGES = ("tensorflow_estimator", "tensorflow_probability", "tf_keras", "tf_slim")

Finder = Callable[[str], Any]


class UnavailableError(AttributeError):
    """An old name that cannot be provided. The message says what to do."""


@dataclasses.dataclass(frozen=True)
class Lazy:
    """A member that is loaded when it is first used."""

    load: Callable[[], Any]


class Namespace(types.ModuleType):
    """A package made of `members`. `otherwise` returns any other name, or raises."""

    def __init__(
        self, name: str, members: Mapping[str, object], otherwise: Finder | None = None
    ) -> None:
        super().__init__(name)
        self.__path__ = []
        self.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
        self.__all__ = list(members)
        self.__members = members
        self.__otherwise = otherwise

    def __getattr__(self, name: str) -> Any:
        if name in self.__members:
            member = self.__members[name]
            value = member.load() if isinstance(member, Lazy) else member
        elif self.__otherwise is None or name.startswith("__"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        else:
            value = self.__otherwise(name)
        setattr(self, name, value)
        return value

    def __dir__(self) -> list[str]:
        return self.__all__


class Placeholder:
    """The base of a class that can be named and subclassed, but not constructed."""

    refusal: str

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise UnavailableError(self.refusal)


def placeholder(name: str, refusal: str) -> type[Placeholder]:
    """A class or function that libraries name as they are imported, and seldom go on to use."""
    return type(name, (Placeholder,), {"refusal": refusal})


def pick(source: object, names: str) -> dict[str, object]:
    """Some attributes of `source`, by their names, which spaces separate."""
    return {name: getattr(source, name) for name in names.split()}


def pick_lazily(load: Callable[[], object], names: str) -> dict[str, object]:
    """The same for a source that `load` returns when one of them is first used."""
    return {name: Lazy(lambda name=name: getattr(load(), name)) for name in names.split()}  # type: ignore[misc]


def gone(name: str, advice: str) -> NoReturn:
    """Raises the error for a name that nothing provides."""
    raise UnavailableError(f"{name} is gone, and Sestet does not provide it. {advice}")


def needs_extra(name: str) -> str:
    """What to tell a user of `name` who lacks the `legacy` extra."""
    return f'{name} needs the extra sestet[legacy]: pip install ".[legacy]" in a clone of Sestet'


def is_installed(package: str) -> bool:
    """Whether a top-level package can be imported."""
    return importlib.util.find_spec(package) is not None


def from_extra(module: str, wanted: str) -> types.ModuleType:
    """Imports a module of the `legacy` extra, for a program that asked for `wanted`."""
    if not is_installed(module.partition(".")[0]):
        raise UnavailableError(needs_extra(wanted))
    return importlib.import_module(module)
