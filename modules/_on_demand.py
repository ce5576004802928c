"""Importing a file of the library when a program first reaches for it."""

import importlib
import importlib.util
import sys
import threading
import types

# Two threads that import a folder and one of its files at once can each wait for the other.
_importing = threading.RLock()


def load(file: str) -> types.ModuleType:
    """A file or folder, by its dotted path below the package.

    No import of the library's may come here, since it would wait for the lock while it holds one of
    Python's. So the library writes `from .rnn import LSTM`, and never `from . import rnn`.
    """
    with _importing:
        return importlib.import_module(f".{file}", __package__)


def offer_files(folder: str) -> None:
    """Makes each file of `folder` an attribute of it, whether or not it has been imported yet."""

    def import_file(name: str) -> types.ModuleType:
        path = f"{folder}.{name}"
        may_be_file = name.isidentifier() and not name.startswith("_")
        if may_be_file and (path in sys.modules or importlib.util.find_spec(path)):
            return importlib.import_module(path)
        raise AttributeError(f"module {folder!r} has no attribute {name!r}")

    vars(sys.modules[folder])["__getattr__"] = import_file
