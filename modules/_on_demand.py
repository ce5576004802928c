"""Importing a file of the library when a program first reaches for it, or for a name in it.

A folder's `__init__.py` imports its exports under `TYPE_CHECKING` only, and calls `defer_imports`.
Since it then waits for none of its files, no two threads that import can wait for each other.
"""

import dis
import functools
import importlib
import importlib.util
import sys
import types
from collections.abc import Callable

_code_of: dict[str, types.CodeType] = {}  # Of each folder's `__init__.py`.


class _Folder(types.ModuleType):
    """A package whose exports and files are attributes even before they are imported."""

    def __getattr__(self, name: str) -> object:
        path = f"{self.__name__}.{name}"
        is_public = name.isidentifier() and not name.startswith("_")
        if is_public and (file := _files_by_export(self.__name__).get(name)):
            found = getattr(importlib.import_module(f".{file}", self.__name__), name)
        elif is_public and (path in sys.modules or importlib.util.find_spec(path)):
            found = importlib.import_module(path)
        else:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        setattr(self, name, found)
        return found

    @property
    def __dict__(self) -> dict[str, object]:  # type: ignore[override]
        """Has all the exports, for `dir`, and for programs that look a class up in `vars`."""
        for name in getattr(self, "__all__", ()):
            getattr(self, name)
        return super().__dict__

    def __reduce__(self) -> tuple[Callable[[str], types.ModuleType], tuple[str]]:
        # cloudpickle stores the `snt` that a function uses, and only knows the plain module class.
        return importlib.import_module, (self.__name__,)


def defer_imports() -> None:
    """Has the calling `__init__.py` do its imports under `TYPE_CHECKING` at their first use."""
    caller = sys._getframe(1)
    folder = caller.f_globals["__name__"]
    _code_of[folder] = caller.f_code
    sys.modules[folder].__class__ = _Folder


def import_all(folder: types.ModuleType) -> None:
    """Imports all that a folder exports, and all that the folders among that do."""
    for export in (getattr(folder, name) for name in folder.__all__):
        if isinstance(export, _Folder):
            import_all(export)


@functools.cache
def _files_by_export(folder: str) -> dict[str, str]:
    """Reads each `from .file import name` from the bytecode, which even a frozen program has."""
    files, file = {}, ""
    for instruction in dis.get_instructions(_code_of[folder]):
        if instruction.opname == "IMPORT_NAME":
            file = instruction.argval
        elif instruction.opname == "IMPORT_FROM":
            files[instruction.argval] = file
    return files
