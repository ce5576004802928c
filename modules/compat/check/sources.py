"""Finding a program's files, and parsing them."""

import ast
import bisect
import os
import warnings
from pathlib import Path
from typing import NamedTuple

from .. import advice, notebooks

_SUFFIXES = (".py", notebooks.SUFFIX)


class UnreadableError(Exception):
    """A file that could not be checked. The arguments are the place in it, and the reason."""


class Source(NamedTuple):
    """A parsed file. The cells of a notebook follow each other in one tree."""

    tree: ast.Module
    cells: tuple[tuple[int, int], ...] = ()  # For each: the lines before it, and its number.

    def place(self, line: int) -> str:
        """A line of the tree, as the user can find it."""
        if not self.cells:
            return str(line)
        before, number = self.cells[bisect.bisect_left(self.cells, (line, 0)) - 1]
        return f"cell {number}:{line - before}"


def program_files(path: Path) -> list[Path]:
    """The file itself, or those in a folder, outside hidden folders and virtual environments.

    A folder that cannot be listed is among them, so that reading it reports the reason.
    """
    if not path.is_dir():
        path.stat()
        return [path]
    found: list[Path] = []
    walk = os.walk(path, onerror=lambda error: found.append(Path(error.filename)))
    for folder, subfolders, files in walk:
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith(".") and not os.path.exists(Path(folder, name, "pyvenv.cfg"))
        ]
        found += [Path(folder, n) for n in files if n.endswith(_SUFFIXES) and n[0] != "."]
    if not found:
        raise ValueError(f"{path} has no .py files and no notebooks.")
    return sorted(found)


def read(path: Path) -> Source:
    """Parses a Python file or a notebook.

    Raises:
        UnreadableError: If it cannot be opened, or Python would refuse it.
    """
    try:
        if path.is_fifo():
            raise ValueError("It is a pipe.")
        if path.suffix != notebooks.SUFFIX:
            return Source(_parse(path.read_bytes(), ""))
        body: list[ast.stmt] = []
        cells, before = [], 0
        for number, text in notebooks.code_cells(path):
            code = notebooks.as_python(notebooks.without_timing(text))
            body += ast.increment_lineno(_parse(code, f"cell {number}:"), before).body
            cells.append((before, number))
            before += code.count("\n") + 1
        return Source(ast.Module(body, []), tuple(cells))
    except (ImportError, OSError, ValueError) as error:
        reason = f"{error.strerror}." if isinstance(error, OSError) else error
        raise UnreadableError("1", f"The file cannot be read: {reason}") from None


def _parse(code: str | bytes, cell: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(code, "", "exec", dont_inherit=True)  # It refuses more than the parser does.
            return ast.parse(code)
    except (MemoryError, RecursionError):
        reason = "The file cannot be read: it is nested too deeply for Python."
        raise UnreadableError(f"{cell}1", reason) from None
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", str(error)).rstrip(".")
        message = f"This is not Python 3 syntax ({reason}), so the file is not checked further."
        line = getattr(error, "lineno", None) or 1
        raise UnreadableError(f"{cell}{line}", f"{message} {advice.CONVERT}") from None
