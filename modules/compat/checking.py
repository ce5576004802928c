"""Lists what will not work in an old program, without running any of it."""

import ast
import functools
import importlib
import os
import sys
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .namespaces import LEGACY_PACKAGES, UnavailableError, is_installed, needs_extra
from .tensorflow1 import GONE
from .usages import Usage, usages

# Names are looked up in these packages alone, so none of the program's own code is imported.
_LOOKED_UP = frozenset(
    {"collections", "inspect", "numpy", "sonnet", "tensorflow", *LEGACY_PACKAGES}
)
_PYTHON_2_MODULES = {
    "ConfigParser": "configparser",
    "Queue": "queue",
    "StringIO": "io",
    "Tkinter": "tkinter",
    "__builtin__": "builtins",
    "cPickle": "pickle",
    "cStringIO": "io",
    "urllib2": "urllib.request",
    "urlparse": "urllib.parse",
}
_PYTHON_2_NAMES = {
    ".has_key": "the operator `in`",
    ".iteritems": ".items()",
    ".iterkeys": ".keys()",
    ".itervalues": ".values()",
    "builtins.basestring": "str",
    "builtins.execfile": "runpy.run_path",
    "builtins.long": "int",
    "builtins.raw_input": "input",
    "builtins.reduce": "functools.reduce",
    "builtins.unichr": "chr",
    "builtins.unicode": "str",
    "builtins.xrange": "range",
    "itertools.ifilter": "filter",
    "itertools.imap": "map",
    "itertools.izip": "zip",
    "sys.maxint": "sys.maxsize",
}
_DROPPED_MODULES = {
    "distutils": "Install setuptools.",
    "imp": "Use importlib.",
    "tensorflow_estimator": GONE["estimator"],
}


class Finding(NamedTuple):
    """One thing that will not work."""

    path: Path
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.message}"


def python_files(path: Path) -> list[Path]:
    """The file itself, or those in a folder, outside hidden folders and virtual environments."""
    if not path.is_dir():
        path.stat()
        if path.suffix == ".ipynb":
            raise ValueError(f"{path} is a notebook. Use jupyter nbconvert --to script first.")
        return [path]
    found = []
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith(".") and not Path(folder, name, "pyvenv.cfg").exists()
        ]
        found += [Path(folder, name) for name in files if name.endswith(".py") and name[0] != "."]
    if not found:
        raise ValueError(f"{path} has no .py files.")
    return sorted(found)


def check_file(path: Path) -> Iterator[Finding]:
    """The findings in one file, by line. It looks names up, so `install()` must have run."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(path.read_bytes())
    except OSError as error:
        yield Finding(path, 1, f"The file cannot be read: {error.strerror}.")
        return
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", str(error)).rstrip(".")
        advice = "If it is Python 2, convert the file with 2to3. Then check it again."
        line = getattr(error, "lineno", None) or 1
        yield Finding(path, line, f"This is not Python 3 syntax ({reason}). {advice}")
        return
    problems = ((usage.line, _problem(usage, path.parent)) for usage in usages(tree))
    for line, message in dict.fromkeys(problems):
        if message:
            yield Finding(path, line, message)


def _problem(usage: Usage, folder: Path) -> str | None:
    name, package = usage.name, usage.name.partition(".")[0]
    if name in _PYTHON_2_NAMES:
        return f"{name.removeprefix('builtins.')} is Python 2. Use {_PYTHON_2_NAMES[name]}."
    if package in _LOOKED_UP:
        return _failure_of(name)
    if not usage.is_import or (folder / f"{package}.py").exists() or (folder / package).exists():
        return None
    if package in _PYTHON_2_MODULES:
        return f"{package} is Python 2. Use {_PYTHON_2_MODULES[package]}."
    if package in _DROPPED_MODULES and not is_installed(package):
        return f"{package} is gone. {_DROPPED_MODULES[package]}"
    return None


@functools.cache
def _failure_of(name: str) -> str | None:
    """Follows a dotted name for as long as it leads through modules."""
    path, *parts = name.split(".")
    if path in LEGACY_PACKAGES and not is_installed(path):
        return needs_extra(path)
    found = importlib.import_module(path)
    for part in parts:
        if not isinstance(found, types.ModuleType):
            break
        path += "." + part
        try:
            found = _member(found, part, path)
        except UnavailableError as error:
            return str(error)
        except (AttributeError, ImportError):
            return _explain_absence(path)
    return None


def _explain_absence(path: str) -> str:
    package, name = path.partition(".")[0], path.rpartition(".")[2]
    if package == "tensorflow" and name in GONE:
        return f"{path} is gone. {GONE[name]}"
    return f"{path} is not in the installed {package}. Its release notes name the successor."


def _member(module: types.ModuleType, name: str, path: str) -> types.ModuleType:
    if path in sys.modules:
        return sys.modules[path]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return getattr(module, name)
    except UnavailableError:
        raise
    except AttributeError:
        if name == "__main__":  # Importing it would run it.
            raise
        return importlib.import_module(path)
