"""The folders in which Python may look for a program's own modules.

They depend on how a file is started: as a script, or with `-m` from a folder above it. The file
does not say which, so `check` tries each way.
"""

import ast
import functools
import os
import sys
import sysconfig
from collections.abc import Collection, Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TypeAlias

Roots: TypeAlias = tuple[str, ...]  # Absolute folders that come before `sys.path`.

_PROVIDED = ("sonnet", "tensorflow")  # No file of the program can take the place of these.
_TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")


def as_roots(folders: Iterable[str | Path]) -> Roots:
    """The absolute path of each folder, once."""
    return tuple(dict.fromkeys(map(os.path.abspath, folders)))


def _folders_above(path: Path) -> Sequence[Path]:
    return Path(os.path.abspath(path)).parents


def _is_package(folder: Path) -> bool:
    return os.path.exists(folder / "__init__.py")


def for_script(path: Path, checked: Sequence[Path]) -> Roots:
    """The file's own folder, and the project's, which is often on `PYTHONPATH` when scripts run.

    Args:
        path: The file.
        checked: The folders that the user has asked to check.
    """
    above = _folders_above(path)
    outside_packages = (f for f in above if not _is_package(f) or f == f.parent)
    around = [folder for folder in checked if path.is_relative_to(folder)]
    return as_roots([Path(os.path.realpath(path)).parent, next(outside_packages), *around])


def packages_around(path: Path, imports: Collection[str]) -> set[Path]:
    """The folders above a file that its imports name, as `shop.parts` does in `shop/main.py`.

    A bare `import gym` in a folder `gym` without an `__init__.py` means a library, not the folder.
    """

    def leads_into(folder: Path, name: str) -> bool:
        package, *inner = name.split(".")
        entries = ["__init__.py", *(f"{x}{suffix}" for x in inner[:1] for suffix in ("", ".py"))]
        return package == folder.name and any(os.path.exists(folder / x) for x in entries)

    return {f for f in _folders_above(path) if f.name and any(leads_into(f, n) for n in imports)}


def alternatives(
    path: Path, checked: Sequence[Path], packages: Collection[Path], needed: Collection[Path]
) -> list[Roots]:
    """The roots for each way to start a file, with the likeliest first.

    Args:
        path: The file.
        checked: The folders that the user has asked to check.
        packages: The folders that any of the program's files import by name.
        needed: Those that this file imports by name, itself or through other files.
    """
    script = for_script(path, checked)
    above = _folders_above(path)
    inside = [f for f in above if any(f.is_relative_to(root) for root in script)]
    homes = [folder.parent for folder in above if folder in packages]
    # `-m` from inside a package would take a subpackage such as `keras` for the library.
    starts = as_roots(f for f in [*inside, *homes] if not _is_package(f))
    by_name = as_roots(folder.parent for folder in reversed(above) if folder in needed)
    found = [*((root,) for root in by_name if root in starts), script, *((r,) for r in starts)]
    if any(map(path.match, _TEST_FILES)):  # `-m pytest` adds the test's folder to the current one.
        found += [as_roots([script[0], root]) for root in starts]
    return found


def added_by(tree: ast.Module, path: Path) -> list[str]:
    """The folders that a file may add to `sys.path`: nearby ones, and those that it names."""
    statements = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Expr | ast.Assign | ast.AugAssign)
        and any(
            isinstance(each, ast.Attribute)
            and each.attr == "path"
            and getattr(each.value, "id", getattr(each.value, "attr", None)) == "sys"
            for each in ast.walk(node)
        )
    ]
    if not statements:
        return []
    constants = (each for node in statements for each in ast.walk(node))
    texts = [c.value for c in constants if isinstance(c, ast.Constant) and isinstance(c.value, str)]
    starts = [*_folders_above(path)[:3], Path.cwd()]
    tails = ["", *texts, *(text.lstrip("/") for text in texts), "/".join(texts)]
    found = (os.path.abspath(os.path.join(start, tail)) for start in starts for tail in tails)
    return list(filter(os.path.isdir, dict.fromkeys(found)))


@functools.cache
def _holds_libraries(folder: str) -> bool:
    is_pythons = Path(folder).is_relative_to(sysconfig.get_path("stdlib"))
    return is_pythons or any(Path(folder).glob("*.*-info"))


def own_module(name: str, roots: Roots) -> ModuleSpec | None:
    """The top-level module `name`, if it is the program's own and no installed library."""
    if name in _PROVIDED or name in sys.builtin_module_names:
        return None
    spec = PathFinder.find_spec(name, [*roots, *sys.path])
    if spec is None:
        return None
    places = spec.submodule_search_locations or [str(spec.origin)]
    folders = [os.path.dirname(os.path.abspath(place)) for place in places]
    return spec if all(f in roots or not _holds_libraries(f) for f in folders) else None
