"""Jupyter notebooks: reading their cells, running them, and the extension for a live kernel."""

import importlib
import linecache
import os
import re
import sys
import tempfile
import types
import warnings
from pathlib import Path
from typing import Any

from . import advice

SUFFIX = ".ipynb"
_AROUND_PYTHON = re.compile(r"\A\s*%%(capture|prun|time|timeit)\b.*")


def _library(name: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise ImportError("Notebooks need two libraries: pip install nbformat ipython") from None


def code_cells(path: Path) -> list[tuple[int, str]]:
    """The code cells, each with its number among all cells.

    Raises:
        ValueError: If the file is no notebook, or is one for another language.
    """
    nbformat, text = _library("nbformat"), path.read_text("utf-8-sig", errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            notebook = nbformat.convert(nbformat.reader.reads(text), 4)
        language = notebook.metadata.get("kernelspec", {}).get("language", "python")
        numbered = enumerate(notebook.cells, start=1)
        cells = [(n, "".join(cell.source)) for n, cell in numbered if cell.cell_type == "code"]
    except Exception as error:  # What nbformat raises depends on which part is wrong.
        reason = str(error).partition("\n")[0][:80]
        raise ValueError(f"{path} is not a Jupyter notebook ({reason}).") from None
    if not str(language).lower().startswith("python"):
        raise ValueError(f"{path} is a notebook for {language}, not for Python.")
    return cells


def as_python(cell: str) -> str:
    """A cell with its magics and shell commands turned into calls, on the same lines."""
    transformer = _library("IPython.core.inputtransformer2").TransformerManager()
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")  # IPython drops these.
    return "\n" * blank_lines + str(transformer.transform_cell(cell))


def without_timing(cell: str) -> str:
    """A cell without a first line such as `%%time`, which hides the Python below it."""
    return _AROUND_PYTHON.sub(lambda found: "\n" * found[0].count("\n"), cell)


def run(path: Path, cells: list[tuple[int, str]]) -> None:
    """Runs the cells in order as `__main__`, in the notebook's folder as Jupyter does."""
    interactive = _library("IPython.core.interactiveshell")

    class Shell(interactive.InteractiveShell):  # type: ignore[name-defined]
        def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
            os.environ["MPLBACKEND"] = "agg"  # There is nowhere to show a figure.
            if "matplotlib" in sys.modules:
                sys.modules["matplotlib"].use("agg")
            return None, "agg"

        def init_history(self) -> None:
            self.config.HistoryManager.enabled = False
            super().init_history()

    with tempfile.TemporaryDirectory() as settings:
        interactive.InteractiveShell.clear_instance()
        shell = Shell.instance(ipython_dir=settings)
        extend(shell)
        os.chdir(path.parent)
        sys.path.insert(0, os.getcwd())
        for number, text in cells:
            name, code = f"{path}, cell {number}", as_python(text)
            linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name
            with shell.builtin_trap:
                exec(compile(code, name, "exec", dont_inherit=True), shell.user_ns)


def extend(shell: Any) -> None:
    """Has an IPython shell explain errors from known changes, and take `%tensorflow_version`."""

    def explain(result: Any) -> None:
        error = result.error_before_exec or result.error_in_exec
        if error is not None and (cure := advice.for_error(error)):
            print(f"sestet: {cure}", file=sys.stderr)

    def tensorflow_version(line: str) -> None:
        """Colab's way to ask for TensorFlow 1."""
        if line.strip().startswith("2"):
            raise ValueError("This notebook asks for TensorFlow 2. Run it without Sestet's layer.")

    shell.register_magic_function(tensorflow_version, "line")
    shell.events.register("post_run_cell", explain)
