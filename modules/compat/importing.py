"""Routes imports: old code gets the old packages, and today's libraries keep today's."""

import builtins
import contextlib
import functools
import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from . import old_keras
from ._tf_internals import MOVED_FILES
from .namespaces import LEGACY_PACKAGES, Lazy, Namespace, UnavailableError, needs_extra

# These packages need the real TensorFlow 2, and import parts of themselves long after `install()`.
_MODERN = frozenset(
    {
        *LEGACY_PACKAGES,
        *("keras", "sestet", "tensorboard", "tensorflow"),
        *("tensorflow_datasets", "tensorflow_hub", "tensorflow_io", "tensorflow_text"),
    }
)
# Folders of TensorFlow that hold its implementation, which is the same for both APIs.
_ON_DISK = frozenset(
    {"_api", "compat", "compiler", "core", "dtensor", "lite", "python", "security", "tools", "tsl"}
)


def _is_redirected(name: str) -> bool:
    package, _, rest = name.partition(".")
    if package == "tensorflow":
        has_moved = any(f"{name}.".startswith(f"{old}.") for old in MOVED_FILES)
        is_api = rest.startswith(("compat.v1.", "compat.v2.estimator", "compat.v2.keras"))
        return has_moved or is_api or rest.partition(".")[0] not in _ON_DISK
    return package == "sonnet"


def _submodule(parent: str, name: str) -> object:
    if moved := MOVED_FILES.get(f"{parent}.{name}"):
        return importlib.import_module(moved)
    package = sys.modules[parent]
    is_alias = not package.__name__.startswith(("sonnet", "tensorflow.")) or parent in MOVED_FILES
    if is_alias and parent != "tensorflow" and name not in vars(package):
        # Python would load the file a second time, under the old name.
        with contextlib.suppress(ModuleNotFoundError):
            return importlib.import_module(f"{package.__name__}.{name}")
    return getattr(package, name)


class _AttributeImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes `import a.b` give the attribute `a.b`."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        parent, _, name = fullname.rpartition(".")
        if not parent or not _is_redirected(fullname):
            return None
        try:
            found = _submodule(parent, name)
        except UnavailableError as error:
            # Not ModuleNotFoundError: `from a import b` would replace that, and lose the advice.
            raise ImportError(str(error), name=fullname) from None
        except AttributeError:
            return None
        if not isinstance(found, types.ModuleType):
            return None
        return importlib.machinery.ModuleSpec(fullname, self, loader_state=found)

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = module.__spec__.loader_state


def _from_private_keras(package: str, names: Sequence[str]) -> types.ModuleType | None:
    """What `from package import names` imports from, if one of them lies in the private Keras."""
    if not any(old_keras.homes_of_private(f"{package}.{name}") for name in names):
        return None
    if list(names) == ["*"]:
        return importlib.import_module(old_keras.homes_of_private(package)[0])

    def find(name: str) -> object:
        path = f"{package}.{name}"
        for home in [*old_keras.homes_of_private(path), path]:
            parent = home.rpartition(".")[0]
            with contextlib.suppress(AttributeError, ImportError):
                return getattr(importlib.__import__(parent, fromlist=[name]), name)
        raise AttributeError(name)

    return Namespace(package, {}, find)


def redirect(tensorflow: types.ModuleType, sonnet: Mapping[str, types.ModuleType]) -> None:
    """Puts the two packages, and all that lies below them, in place of the installed ones."""
    for name in list(filter(_is_redirected, sys.modules)):
        del sys.modules[name]
    sys.modules.update(sonnet, tensorflow=tensorflow)
    sys.meta_path.insert(0, _AttributeImporter())
    plain_import = builtins.__import__
    with_keras_2 = Namespace(
        "tensorflow",
        {"__internal__": tf.__internal__, "keras": Lazy(lambda: tf.compat.v2.keras)},
        functools.partial(getattr, tf),
    )

    # Only `__import__` sees which module is importing. Finders are not asked about loaded modules.
    @functools.wraps(plain_import)
    def import_by_age(
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> types.ModuleType:
        __tracebackhide__ = True
        importer = str((globals or {}).get("__name__")).partition(".")[0]
        may_want_keras = name.startswith("tensorflow.python") and importer not in _MODERN
        if may_want_keras and (found := _from_private_keras(name, fromlist or ())):
            return found
        try:
            module = plain_import(name, globals, locals, fromlist, level)
        except ModuleNotFoundError as error:
            if error.name in LEGACY_PACKAGES:
                error.msg = needs_extra(error.name)
            raise
        if module is tensorflow and globals:
            if importer == "tensorflow_estimator":  # It wants TensorFlow 2 with Keras 2.
                return with_keras_2
            return tf if importer in _MODERN else module
        return module

    builtins.__import__ = import_by_age
