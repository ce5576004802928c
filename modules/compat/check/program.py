"""Checks the files of a program, and follows its imports into its other files."""

import builtins
import functools
import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from .. import advice
from . import libraries, search_paths, sources, usages
from .search_paths import Roots
from .usages import Usage

_IMPORTS = ("import", "from")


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
    roots: Roots
    is_main: bool


class _Outcome(NamedTuple):
    """What one visit finds, and the visits that its imports lead to."""

    findings: list[Finding]
    failed_imports: list[Finding]
    imported: list[_Visit]


def check(files: Iterable[Path], folders: Sequence[Path] = ()) -> tuple[list[Finding], int]:
    """The findings in some files and all that they import, and the number of files that is.

    It looks names up, so `install()` must have run. Imports may start from any of `folders`.
    """
    importlib.invalidate_caches()
    checker = _Checker()
    visits = checker.reached(checker.starts(files, folders))
    findings = dict.fromkeys(each for visit in visits for each in checker.outcome(visit).findings)
    return sorted(findings, key=lambda finding: finding.path), len({each.path for each in visits})


class _Checker:
    def __init__(self) -> None:
        self.outcome = functools.cache(self._outcome)
        self._names_of_files: dict[str, Path] = {}  # By real path, as each was first met.
        self._read = functools.cache(sources.read)
        self._own_module = functools.cache(search_paths.own_module)
        self._bound = functools.cache(lambda path: usages.bound_names(self._read(path).tree))
        self._usages = functools.cache(
            lambda path, main: usages.usages(self._read(path).tree, main)
        )
        self._added = functools.cache(self._added_to_path)

    def starts(self, files: Iterable[Path], folders: Sequence[Path]) -> list[_Visit]:
        """A visit to each file, with the roots under which its imports work best."""
        paths = list(dict.fromkeys(map(self._name_of, files)))
        scripts = [_Visit(path, search_paths.for_script(path, folders), True) for path in paths]
        # A file may also rely on the roots of a script that imports it.
        inherited: dict[Path, list[Roots]] = {}
        for visit in self.reached(scripts):
            inherited.setdefault(visit.path, []).append(visit.roots)
        named = {p: search_paths.packages_around(p, self._imports(p)) for p in inherited}
        packages = {folder for each in named.values() for folder in each}

        def best(script: _Visit) -> _Visit:
            needed = {folder for visit in self.reached([script]) for folder in named[visit.path]}
            own = search_paths.alternatives(script.path, folders, packages, needed)
            ways = dict.fromkeys([*own, *inherited[script.path]])
            return self._with_fewest_failures([script._replace(roots=roots) for roots in ways])

        return list(map(best, scripts))

    def reached(self, starts: list[_Visit]) -> list[_Visit]:
        """The given visits, and all that their imports lead to."""
        return [visit for level in self._levels(starts) for visit in level]

    def _levels(self, level: list[_Visit]) -> Iterator[list[_Visit]]:
        """The given visits, then those that they import, and so on."""
        seen = set(level)
        while level:
            yield level
            imported = (each for visit in level for each in self.outcome(visit).imported)
            level = [visit for visit in dict.fromkeys(imported) if visit not in seen]
            seen.update(level)

    def _with_fewest_failures(self, ways: list[_Visit]) -> _Visit:
        """The first of the visits whose imports fail least, in the file itself and then deeper.

        Deeper files only decide between ways that have failed alike so far. A total would favour a
        way that fails at once, and so never reaches the other files.
        """
        walks = {way: self._levels([way]) for way in ways}
        while len(walks) > 1:
            levels = {way: next(walk, []) for way, walk in walks.items()}
            if not any(levels.values()):
                break
            failures = {
                way: {each for visit in level for each in self.outcome(visit).failed_imports}
                for way, level in levels.items()
            }
            fewest = min(failures.values(), key=len)
            walks = {way: walk for way, walk in walks.items() if failures[way] == fewest}
        return next(iter(walks))

    def _name_of(self, path: Path) -> Path:
        return self._names_of_files.setdefault(os.path.realpath(path), path)

    def _imports(self, path: Path) -> set[str]:
        try:
            return {usage.name for usage in self._usages(path, True) if usage.kind in _IMPORTS}
        except sources.UnreadableError:
            return set()

    def _added_to_path(self, path: Path) -> list[str]:
        try:
            return search_paths.added_by(self._read(path).tree, path)
        except sources.UnreadableError:
            return []

    def _outcome(self, visit: _Visit) -> _Outcome:
        try:
            source = self._read(visit.path)
        except sources.UnreadableError as error:
            return _Outcome([Finding(visit.path, *error.args)], [], [])
        findings, failed_imports, imported = [], [], []
        has_run = [visit.path]
        for usage in self._usages(visit.path, visit.is_main):
            # What a file adds to `sys.path` also holds for the rest of the file that imported it.
            if added := [folder for path in has_run for folder in self._added(path)]:
                visit = visit._replace(roots=search_paths.as_roots([*visit.roots, *added]))
            has_run = []
            if message := self._problem(usage, visit, has_run):
                findings.append(Finding(visit.path, source.place(usage.line), message))
                if usage.kind in _IMPORTS:
                    failed_imports.append(findings[-1])
            imported += [_Visit(path, visit.roots, False) for path in has_run]
        return _Outcome(findings, failed_imports, imported)

    def _problem(self, usage: Usage, visit: _Visit, files: list[Path]) -> str | None:
        """Why a usage fails, if it does. The own files that it imports are added to `files`."""
        attempts = usage.fallback_for
        if attempts is not None and not any(self._problem(u, visit, []) for u in attempts):
            return None
        name, package = usage.name, usage.name.partition(".")[0]
        if usage.kind == "method":
            return advice.for_python_2(f".{name}")
        if package == "builtins" and usage.kind == "name":
            return self._undefined(name.split(".")[1], usage, visit)
        if not package:
            return self._relative_import(usage, visit, files)
        if spec := self._own_module(package, visit.roots):
            is_import = usage.kind != "name"
            return self._follow(spec, name.split("."), usage, files) if is_import else None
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

    def _relative_import(self, usage: Usage, visit: _Visit, files: list[Path]) -> str | None:
        inner = usage.name.lstrip(".")
        folders = Path(os.path.abspath(visit.path)).parents
        folder = folders[min(len(usage.name) - len(inner), len(folders)) - 1]
        start = folder / "__init__.py"
        spec = ModuleSpec(folder.name, None, origin=str(start) if start.exists() else None)
        spec.submodule_search_locations = [str(folder)]
        return self._follow(spec, [folder.name, *inner.split(".")], usage, files)

    def _follow(
        self, spec: ModuleSpec, parts: list[str], usage: Usage, files: list[Path]
    ) -> str | None:
        """Goes down an import of the program's own modules, from `spec`, which is the first."""
        for depth in range(1, len(parts) + 1):
            path = Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None
            if path is not None:
                path = self._name_of(_shortest(path))
                files.append(path)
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
