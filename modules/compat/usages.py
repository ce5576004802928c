"""Finds the outside names that a Python file uses, through its imports and aliases."""

import ast
import collections
import re
from collections.abc import Iterable
from typing import NamedTuple

_CATCHES_ABSENCE = re.compile(r"\b(Import|ModuleNotFound|Attribute|Name)Error\b")
_ASKS_FIRST = re.compile(r"\b(PY2|PY3|version_info|hasattr)\b")


class Usage(NamedTuple):
    """A use of `name`, such as `tensorflow.nn.relu`, `builtins.len` or the method `.keys`."""

    line: int
    name: str
    is_import: bool = False


def usages(tree: ast.Module) -> list[Usage]:
    """The usages in a file, except those guarded by `try`, `hasattr` or a version check."""
    reader = _Reader()
    reader.visit(tree)
    # A function runs after the code around it, so it sees the names that are bound later too.
    while reader.functions:
        function, around = reader.functions.popleft()
        reader.names = around.new_child(dict.fromkeys(_parameters(function.args)))
        reader.visit_all(function.body if isinstance(function.body, list) else [function.body])
    return sorted(set(reader.found))


def _parameters(arguments: ast.arguments) -> list[str]:
    return [each.arg for each in ast.iter_child_nodes(arguments) if isinstance(each, ast.arg)]


class _Reader(ast.NodeVisitor):
    def __init__(self) -> None:
        self.found: list[Usage] = []
        # A name maps to what it stands for, or to None if that is the program's own.
        self.names: collections.ChainMap[str, str | None] = collections.ChainMap()
        self.functions: collections.deque[
            tuple[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, collections.ChainMap]
        ] = collections.deque()
        self._guarded = False

    def visit_all(self, nodes: Iterable[ast.AST | None], guarded: bool = False) -> None:
        before, self._guarded = self._guarded, self._guarded or guarded
        for node in filter(None, nodes):
            self.visit(node)
        self._guarded = before

    def _note(self, node: ast.stmt | ast.expr | ast.alias, name: str | None) -> None:
        if name is not None and not self._guarded:
            self.found.append(Usage(node.lineno, name, isinstance(node, ast.alias)))

    def _meaning(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Name):
            return self.names.get(node.id, None if "*" in self.names else f"builtins.{node.id}")
        if isinstance(node, ast.Attribute) and (owner := self._meaning(node.value)):
            return f"{owner}.{node.attr}"
        return None

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self._note(alias, alias.name)
            package = alias.name.partition(".")[0]
            meaning = alias.name if alias.asname else package
            self._bind(alias.asname or package, meaning)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            meaning = None if node.level else f"{node.module}.{alias.name}".removesuffix(".*")
            self._note(alias, meaning)
            self._bind(alias.asname or alias.name, meaning)

    def _bind(self, name: str, meaning: str | None) -> None:
        # Either of two guarded imports of a name may be the one that runs, so keep the first.
        if not (self._guarded and self.names.get(name)):
            self.names[name] = meaning

    def visit_Assign(self, node: ast.Assign) -> None:
        meaning = self._meaning(node.value)
        self.visit(node.value)
        for target in node.targets:
            if isinstance(target, ast.Name):
                self._bind(target.id, meaning)
            else:
                self.visit(target)

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            self.names[node.id] = None
        elif node.id not in self.names:
            self._note(node, self._meaning(node))

    def visit_Attribute(self, node: ast.Attribute) -> None:
        meaning = self._meaning(node)
        if meaning is not None and isinstance(node.ctx, ast.Load):
            self._note(node, meaning)
        else:
            self.visit(node.value)

    def visit_Call(self, node: ast.Call) -> None:
        if isinstance(node.func, ast.Attribute):
            owner = self._meaning(node.func.value)
            if owner is None or owner.startswith("builtins."):
                self._note(node, "." + node.func.attr)
        self.generic_visit(node)

    def visit_Try(self, node: ast.Try) -> None:
        caught = [ast.unparse(each.type) for each in node.handlers if each.type]
        only_imports = all(isinstance(each, (ast.Import, ast.ImportFrom)) for each in node.body)
        guarded = any(map(_CATCHES_ABSENCE.search, caught)) or only_imports
        self.visit_all([*node.body, *node.handlers], guarded)
        self.visit_all([*node.orelse, *node.finalbody])

    def visit_If(self, node: ast.If | ast.IfExp) -> None:
        guarded = bool(_ASKS_FIRST.search(ast.unparse(node.test)))
        self.visit_all(ast.iter_child_nodes(node), guarded)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        self.visit_all([node.args, *getattr(node, "decorator_list", ())])
        if not isinstance(node, ast.Lambda):
            self.names[node.name] = None
        if not self._guarded:
            self.functions.append((node, self.names))

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.names[node.name] = None
        around, self.names = self.names, self.names.new_child()
        self.generic_visit(node)
        self.names.maps[0].clear()  # Methods do not see the names of their class.
        self.names = around

    def visit_ListComp(self, node: ast.expr) -> None:
        around, self.names = self.names, self.names.new_child()
        children = ast.iter_child_nodes(node)
        self.visit_all(sorted(children, key=lambda each: not isinstance(each, ast.comprehension)))
        self.names = around

    visit_IfExp = visit_If
    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef
    visit_DictComp = visit_GeneratorExp = visit_SetComp = visit_ListComp
