"""How the library's private objects appear in a pickle.

A pickle is stored data, so it must not depend on where a private class lies or what it is called.
Each such object is written as a fixed kind, the format's version, and a dict of its fields.
The fields of an older version pass through `upgraded`, so no class has to know its own past.
"""

import importlib
import types
from typing import Any, ClassVar

from .. import errors

VERSION = 2  # Sestet 0.1 wrote version 1.
_IS_OLD = "_is_of_version_1"  # Marks an object whose fields have yet to arrive.

_classes: dict[str, type["Picklable"]] = {}


class Picklable:
    """Pickles and copies under the `kind` that a subclass gives in its class statement."""

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls.kind, _classes[kind] = kind, cls

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.kind, VERSION), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, fields: dict[str, Any]) -> None:
        if vars(self).pop(_IS_OLD, False):
            fields = upgrading().upgraded(self, fields)
        self._set_fields(fields)

    def _set_fields(self, fields: dict[str, Any]) -> None:
        """The inverse of `__getstate__`. The fields are always those of the current version."""
        vars(self).update(fields)


def check_version(version: int) -> None:
    """Refuses a pickle from a release that is newer than this one."""
    if version > VERSION:
        raise errors.NotSupportedError(
            f"This pickle has format version {version}, and this release of Sestet reads versions "
            f"up to {VERSION}. Upgrade Sestet."
        )


def upgrading() -> types.ModuleType:
    """The file that opens version 1. It builds on the whole library, so it is imported late."""
    return importlib.import_module("..._upgrading", __name__)


def _unpickle(kind: str, version: int) -> Picklable:
    check_version(version)
    if kind not in _classes:  # `nets` defines kinds too, and is imported at its first use.
        importlib.import_module("...nets", __name__)
    if kind not in _classes:
        raise errors.NotSupportedError(
            f"This pickle holds a {kind!r}, which this release of Sestet does not know. "
            "Upgrade Sestet."
        )
    blank = _classes[kind].__new__(_classes[kind])
    if version == 1:
        vars(blank)[_IS_OLD] = True
    return blank


_unpickle.__module__ = __name__.partition(".")[0]  # Pickles find it at the top of the package.
