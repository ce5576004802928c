"""Prepares a child process, without importing TensorFlow or NumPy before the program does."""

import importlib
import importlib.machinery
import importlib.util
import runpy
import sys
import types
from collections.abc import Sequence
from pathlib import Path

_COMPAT = Path(__file__).parents[1]
_LEAD_TO_TENSORFLOW = ("keras", "sestet", "sonnet", "tensorflow", "tf_keras", "tf_slim")


def _restore(file: str) -> None:
    runpy.run_path(str(_COMPAT / file), run_name="sestet_child")["restore"]()


class _FirstImports:
    """An import hook that steps in once for NumPy, and once for TensorFlow."""

    def __init__(self) -> None:
        self._awaited = {"numpy", "tensorflow"}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        library = "tensorflow" if name.partition("_")[0] == "tensorflow" else name
        library = "tensorflow" if library in _LEAD_TO_TENSORFLOW else library
        if path is not None or library not in self._awaited:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        if spec is None and name == "sonnet":
            spec = importlib.machinery.ModuleSpec(name, None)
        if spec is not None:
            spec.loader, spec.loader_state = self, library  # type: ignore[assignment]
        return spec

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """Leaves it to Python to make the module, which `exec_module` then replaces."""

    def exec_module(self, module: types.ModuleType) -> None:
        """Imports the real module, with the old names in place."""
        name, library = module.__name__, vars(module)["__spec__"].loader_state
        del sys.modules[name]
        self._awaited -= {library, "numpy"}
        if library == "numpy":
            _restore("old_numpy.py")
        else:
            if importlib.util.find_spec("sestet") is None:  # The parent had it on its own path.
                sys.path.append(str(_COMPAT.parents[1]))
            importlib.import_module("sestet.compat").install()
        importlib.import_module(name)


if __name__ == "sestet_child":
    _restore("removed.py")
    sys.meta_path.insert(0, _FirstImports())
