"""What an old program gets for `import sonnet`: `sestet.sonnet1`, laid out in 1.36's files."""

import functools
import importlib
from typing import NoReturn

from ... import sonnet1
from ...sonnet1.counterparts import counterpart_of
from ..namespaces import Lazy, Namespace, UnavailableError, gone
from .layout import FILES

VERSION = "1.36"
_LIBRARY = __name__.partition(".")[0]
_GONE = {
    "examples": "Copy the example beside your program, and import it from there.",
    "protos": "Import the meta graph, and read tf.get_collection(snt.SONNET_COLLECTION_NAME).",
}


def _load(module: str, name: str) -> object:
    home = importlib.import_module(f"{_LIBRARY}.{module}".rstrip("."))
    return counterpart_of(getattr(home, name))


def _not_public(path: str, name: str) -> NoReturn:
    raise UnavailableError(
        f"{path}.{name} is not one of Sonnet {VERSION}'s public names, which are all that Sestet "
        "provides. If it was private, copy what you need into your program."
    )


def _not_at_top_level(name: str) -> object:
    if name in _GONE:
        gone(f"sonnet.{name}", _GONE[name])
    return _not_public("sonnet", name)


def _file(path: str, files: dict[str, Namespace]) -> Namespace:
    """A file or folder of `sonnet.python`. It and all that lies below it are added to `files`."""
    members: dict[str, object] = {
        name: Lazy(functools.partial(_load, module, name))
        for module, names in FILES.get(path, {}).items()
        for name in names.split()
    }
    for child in FILES:
        parent, _, name = child.rpartition(".")
        if parent == path:
            # If a getter and a file share a name, the attribute is the getter. Only an import
            # finds the file.
            members.setdefault(name, _file(child, files))
    full_name = f"sonnet.python.{path}".rstrip(".")
    files[full_name] = Namespace(full_name, members, functools.partial(_not_public, full_name))
    return files[full_name]


def modules() -> dict[str, Namespace]:
    """The package `sonnet` and its files, by name. It also has the names that are new in Sestet."""
    files: dict[str, Namespace] = {}
    python = _file("", files)
    members = {
        **{name: getattr(sonnet1, name) for name in sonnet1.__all__},
        "custom_getters": python.custom_getters,
        "nest": python.ops.nest,
        "nets": python.modules.nets,
        "python": python,
    }
    package = Namespace("sonnet", members, _not_at_top_level)
    vars(package).update(__version__=VERSION, __file__=__file__)
    return {"sonnet": package, **files}
