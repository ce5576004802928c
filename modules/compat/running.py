"""Runs a program as `python` would."""

import os
import runpy
import sys
import types
from collections.abc import Sequence
from pathlib import Path

from . import advice, notebooks

_OWN_FRAMES = ("runpy", "pkgutil", __name__, notebooks.__name__, f"{__package__}.importing")


def import_path() -> list[str]:
    """`sys.path` without the folder of the `sestet` command, which a program would not have."""
    has_folder = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    return sys.path[has_folder:]


def run(target: str, arguments: Sequence[str], as_module: bool) -> int:
    """Runs a file, a notebook, a folder or a module as `__main__`. `SystemExit` passes through.

    Returns:
        The exit status: 1 after an uncaught exception, which is printed, and otherwise 0.
    """
    is_notebook = not as_module and target.endswith(notebooks.SUFFIX)
    cells = notebooks.code_cells(Path(target)) if is_notebook else []
    sys.argv = [target, *arguments]
    sys.path[:] = import_path()
    try:
        if as_module:
            sys.path.insert(0, os.getcwd())
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        elif is_notebook:
            notebooks.run(Path(target), cells)
        else:
            if os.path.isfile(target):
                sys.path.insert(0, os.path.dirname(os.path.realpath(target)))
            runpy.run_path(target, run_name="__main__")
    except Exception as error:
        traceback = _of_program(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        if cure := advice.for_error(error):
            print(f"sestet: {cure}", file=sys.stderr)
        return 1
    return 0


def _of_program(traceback: types.TracebackType | None) -> types.TracebackType | None:
    """The traceback without the frames that `python` would not have had."""
    kept = []
    while traceback is not None:
        if traceback.tb_frame.f_globals.get("__name__") not in _OWN_FRAMES:
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        entry.tb_next, traceback = traceback, entry
    return traceback
