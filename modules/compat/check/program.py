"""Checks the files of a program, and follows its imports into its other files."""

import ast
import builtins
import collections
import functools
import importlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from .. import advice
from . import libraries, sources, usages
from .usages import Usage

_PROVIDED = ("sonnet", "tensorflow")  # No file of the program can take the place of these.


class Finding(NamedTuple):
    """One thing that will not work."""

    path: Path
    place: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}:{self.place}: {self.message}"


class _Visit(NamedTuple):
    """A file, and the folders in which its program's own modules are."""

    path: Path
    roots: tuple[str, ...]
    is_main: bool


def check(files: Iterable[Path], folders: Sequence[Path] = ()) -> tuple[list[Finding], int]:
    """The findings in some files and all that they import, and the number of files that is.

    It looks names up, so `install()` must have run. Imports may start from any of `folders`.
    """
    importlib.invalidate_caches()
    checker = _Checker()
    for path in files:
        around = [folder for folder in folders if path.is_relative_to(folder)]
        roots = [Path(os.path.realpath(path)).parent, _above_packages(path), *around]
        checker.add(_Visit(path, tuple(dict.fromkeys(map(os.path.abspath, roots))), is_main=True))
    findings: dict[Finding, None] = {}
    while checker.waiting:
        findings.update(dict.fromkeys(checker.findings(checker.waiting.popleft())))
    return sorted(findings, key=lambda finding: finding.path), len(checker.names_of_files)


def _above_packages(path: Path) -> Path:
    folders = Path(os.path.abspath(path)).parents
    return next(f for f in folders if not os.path.exists(f / "__init__.py") or f == f.parent)


def _added_to_path(tree: ast.Module, path: Path) -> list[str]:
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
    starts = [*Path(os.path.abspath(path)).parents[:3], Path.cwd()]
    tails = ["", *texts, *(text.lstrip("/") for text in texts), "/".join(texts)]
    found = (os.path.abspath(os.path.join(start, tail)) for start in starts for tail in tails)
    return list(filter(os.path.isdir, dict.fromkeys(found)))


@functools.cache
def _holds_libraries(folder: str) -> bool:
    is_pythons = Path(folder).is_relative_to(sysconfig.get_path("stdlib"))
    return is_pythons or any(Path(folder).glob("*.*-info"))


def _own_module(name: str, roots: Sequence[str]) -> ModuleSpec | None:
    """The top-level module `name`, if it is the program's own and no installed library."""
    if name in _PROVIDED or name in sys.builtin_module_names:
        return None
    spec = PathFinder.find_spec(name, [*roots, *sys.path])
    if spec is None:
        return None
    places = spec.submodule_search_locations or [str(spec.origin)]
    folders = [os.path.dirname(os.path.abspath(place)) for place in places]
    return spec if all(f in roots or not _holds_libraries(f) for f in folders) else None


class _Checker:
    def __init__(self) -> None:
        self.waiting: collections.deque[_Visit] = collections.deque()
        self.names_of_files: dict[str, Path] = {}  # By real path, as each was first met.
        self._seen: set[tuple[Path, frozenset[str], bool]] = set()
        self._read = functools.cache(sources.read)
        self._own_module = functools.cache(_own_module)
        self._bound = functools.cache(lambda path: usages.bound_names(self._read(path).tree))
        self._usages = functools.cache(
            lambda path, main: usages.usages(self._read(path).tree, main)
        )
        self._added = functools.cache(lambda path: _added_to_path(self._read(path).tree, path))

    def add(self, visit: _Visit) -> Path:
        """Has a file checked, and returns the path that it goes by."""
        path = self.names_of_files.setdefault(os.path.realpath(visit.path), visit.path)
        visit = visit._replace(path=path)
        key = path, frozenset(visit.roots), visit.is_main
        if key not in self._seen:
            self._seen.add(key)
            self.waiting.append(visit)
        return path

    def findings(self, visit: _Visit) -> Iterator[Finding]:
        """Those of one file. The program's files that it imports join `waiting`."""
        try:
            source = self._read(visit.path)
        except sources.UnreadableError as error:
            yield Finding(visit.path, *error.args)
            return
        roots = dict.fromkeys([*visit.roots, *self._added(visit.path)])
        visit = visit._replace(roots=tuple(roots))
        for usage in self._usages(visit.path, visit.is_main):
            if message := self._problem(usage, visit):
                yield Finding(visit.path, source.place(usage.line), message)

    def _problem(self, usage: Usage, visit: _Visit, follow: bool = True) -> str | None:
        attempts = usage.fallback_for
        if attempts is not None and not any(self._problem(u, visit, False) for u in attempts):
            return None
        name, package = usage.name, usage.name.partition(".")[0]
        if usage.kind == "method":
            return advice.for_python_2(f".{name}")
        if package == "builtins" and usage.kind == "name":
            return self._undefined(name.split(".")[1], usage, visit)
        if not package:
            return self._relative_import(usage, visit, follow)
        if spec := self._own_module(package, visit.roots):
            is_import = usage.kind != "name"
            return self._follow(spec, name.split("."), usage, visit, follow) if is_import else None
        if usage.kind == "name" and libraries.problem_with(package):
            return None  # The import has been reported, or is guarded.
        name = name.removesuffix(".*")
        return advice.for_python_2(name) or libraries.problem_with(name, usage.keywords)

    def _undefined(self, name: str, usage: Usage, visit: _Visit) -> str | None:
        if hasattr(builtins, name) or name in (self._bound(visit.path) or ()):
            return None
        may_exist = self._bound(visit.path) is None or self._read(visit.path).cells
        is_sure = not (usage.in_function or may_exist or name.startswith("__"))
        return advice.for_python_2(name) or (f"{name} is not defined." if is_sure else None)

    def _relative_import(self, usage: Usage, visit: _Visit, follow: bool) -> str | None:
        inner = usage.name.lstrip(".")
        folders = Path(os.path.abspath(visit.path)).parents
        folder = folders[min(len(usage.name) - len(inner), len(folders)) - 1]
        start = folder / "__init__.py"
        spec = ModuleSpec(folder.name, None, origin=str(start) if start.exists() else None)
        spec.submodule_search_locations = [str(folder)]
        return self._follow(spec, [folder.name, *inner.split(".")], usage, visit, follow)

    def _follow(
        self, spec: ModuleSpec, parts: list[str], usage: Usage, visit: _Visit, follow: bool
    ) -> str | None:
        """Goes down an import of the program's own modules, from `spec`, which is the first."""
        for depth in range(1, len(parts) + 1):
            path = Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None
            if path is not None and follow:
                path = self.add(_Visit(_shortest(path), visit.roots, is_main=False))
            if depth == len(parts) or parts[depth] == "*":
                break
            inner = PathFinder.find_spec(parts[depth], list(spec.submodule_search_locations or ()))
            if inner is None:
                is_member = usage.kind == "from" and depth == len(parts) - 1
                if is_member and spec.origin and (path is None or self._has(path, parts[depth])):
                    return None
                return f"{'.'.join(parts[:depth])} has no {parts[depth]}."
            spec = inner
        return None

    def _has(self, path: Path, name: str) -> bool:
        try:
            bound = self._bound(path)
        except sources.UnreadableError:
            return True  # That is reported for the file itself.
        return bound is None or name in bound or name.startswith("__")


def _shortest(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
