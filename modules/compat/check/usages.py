"""Finds the outside names that a Python file uses, through its imports and aliases."""

import ast
import collections
import dataclasses
import operator
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

_Children: TypeAlias = Iterator[ast.AST | None]
_Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_ABSENCE = frozenset({"AttributeError", "ImportError", "ModuleNotFoundError", "NameError"})
_ANY_ERROR = frozenset({"BaseException", "Exception"})
_QUESTIONS = frozenset(
    {"PY2", "PY3", "find_spec", "getattr", "hasattr", "platform", "version_info"}
)
_FACTS = {
    "builtins.__name__": "__main__",
    "os.name": os.name,
    "six.PY2": False,
    "six.PY3": True,
    "sys.platform": sys.platform,
    "sys.version_info": tuple(sys.version_info),
    "sys.version_info.major": sys.version_info.major,
    "typing.TYPE_CHECKING": False,
}
_COMPARISONS = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Usage:
    """A use of `name`, such as `tensorflow.nn.relu`, `builtins.len` or the method `keys`.

    Attributes:
        kind: `from` imports the name's last part from the rest. A relative name starts with dots.
        keywords: Those of the call, if it is one.
        in_function: It is not reached by merely importing the file.
        fallback_for: It is only reached if one of these fails, in the body of a `try`.
    """

    line: int
    name: str
    kind: Literal["name", "method", "import", "from"] = "name"
    keywords: tuple[str, ...] | None = None
    in_function: bool = False
    fallback_for: tuple["Usage", ...] | None = None


def usages(tree: ast.Module, is_main: bool) -> list[Usage]:
    """The usages in a file, but for those that are guarded, as by `hasattr`, or never reached."""
    reader = _Reader({**_FACTS, **({} if is_main else {"builtins.__name__": ""})})
    reader.read(tree.body)
    # A function runs after the code around it, so it sees the names that are bound later too.
    reader.in_function = True
    while reader.functions:
        function, around, reader.fallback_for = reader.functions.popleft()
        parameters = (each for each in ast.iter_child_nodes(function.args))
        names = [each.arg for each in parameters if isinstance(each, ast.arg)]
        reader.names = around.new_child(dict.fromkeys(names))
        reader.read(function.body if isinstance(function.body, list) else [function.body])
    found = (usage for usage in reader.found if usage.name not in reader.assigned)
    return sorted(found, key=lambda usage: usage.line)


def bound_names(tree: ast.Module) -> set[str] | None:
    """All names that a file binds, in any scope. None if it may bind others too."""
    names = {"__builtins__", "__file__", "__path__"}
    for node in ast.walk(tree):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif (isinstance(node, ast.Name) and node.id in ("exec", "globals", "locals", "vars")) or (
            isinstance(node, ast.Attribute) and node.attr in ("__dict__", "modules")
        ):
            return None
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        else:
            names.update(str(getattr(node, field, "")) for field in ("arg", "name", "rest"))
    return None if names & {"*", "__getattr__"} else names


def _mentioned(node: ast.AST) -> set[str]:
    return {getattr(each, "id", None) or getattr(each, "attr", "") for each in ast.walk(node)}


def _gives_up(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    return isinstance(last, ast.Raise) or (
        isinstance(last, ast.Expr) and "exit" in _mentioned(last)
    )


class _Reader:
    """Each `visit_` method yields the nodes to visit next, so no depth of nesting recurses."""

    def __init__(self, facts: dict[str, object]) -> None:
        self.found: list[Usage] = []
        self.assigned: set[str] = set()  # Attributes that the file itself gives to other modules.
        # A name maps to what it stands for, or to None if that is the program's own.
        self.names: collections.ChainMap[str, str | None] = collections.ChainMap()
        self.functions: collections.deque[
            tuple[_Function, collections.ChainMap, tuple[Usage, ...] | None]
        ] = collections.deque()
        self.in_function = False
        self.fallback_for: tuple[Usage, ...] | None = None
        self._facts = facts
        self._is_guarded = False
        self._bases: dict[str, str] = {}  # What the file's own classes derive from.

    def read(self, nodes: Iterable[ast.AST]) -> None:
        stack: list[_Children] = [iter(nodes)]
        while stack:
            node = next(stack[-1], stack)
            if node is stack:
                stack.pop()
            elif isinstance(node, ast.AST):
                visit = getattr(self, f"visit_{type(node).__name__}", ast.iter_child_nodes)
                stack.append(visit(node) or iter(()))

    def _guarded(self, nodes: Iterable[ast.AST], attempts: list[Usage]) -> _Children:
        """Visits code that may fail, and moves its usages to `attempts`."""
        start, before, self._is_guarded = len(self.found), self._is_guarded, True
        yield from nodes
        attempts += self.found[start:]
        del self.found[start:]
        self._is_guarded = before

    def _note(
        self,
        node: ast.stmt | ast.expr | ast.alias,
        name: str | None,
        kind: Literal["name", "method", "import", "from"] = "name",
        keywords: tuple[str, ...] | None = None,
    ) -> None:
        if name is not None:
            usage = Usage(node.lineno, name, kind, keywords, self.in_function, self.fallback_for)
            self.found.append(usage)

    def _meaning(self, node: ast.AST) -> str | None:
        attributes = []
        while isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return None
        is_unknown = "*" in self.names and node.id != "__name__"
        owner = self.names.get(node.id, None if is_unknown else f"builtins.{node.id}")
        return owner and ".".join([owner, *reversed(attributes)])

    def _bind(self, name: str, meaning: str | None) -> None:
        # Which of two attempts at a name succeeds is not known here, so it then means nothing.
        is_unsure = self._is_guarded or self.fallback_for is not None
        known = self.names.get(name, meaning)
        self.names[name] = None if is_unsure and known != meaning else meaning

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self._note(alias, alias.name, "import")
            package = alias.name.partition(".")[0]
            self._bind(alias.asname or package, alias.name if alias.asname else package)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (f"{node.module}." if node.module else "")
        for alias in node.names:
            self._note(alias, module + alias.name, "from")
            is_known = not node.level and alias.name != "*"
            self._bind(alias.asname or alias.name, module + alias.name if is_known else None)

    def visit_Assign(self, node: ast.Assign) -> _Children:
        meaning = self._meaning(node.value)
        yield node.value
        for target in node.targets:
            if isinstance(target, ast.Name):
                self._bind(target.id, meaning)
            else:
                yield target

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            self.names[node.id] = None
        elif node.id not in self.names:
            self._note(node, self._meaning(node))

    def visit_Attribute(self, node: ast.Attribute) -> _Children:
        meaning = self._meaning(node)
        if meaning is not None and isinstance(node.ctx, ast.Load):
            self._note(node, meaning)
        else:
            self.assigned.add(meaning or "")
            yield node.value

    def visit_Call(self, node: ast.Call) -> _Children:
        keywords = tuple(each.arg for each in node.keywords if each.arg)
        self._note(node, self._meaning(node.func), keywords=keywords)
        if isinstance(node.func, ast.Name):
            self._note(node, self._bases.get(node.func.id), keywords=())
        elif isinstance(node.func, ast.Attribute):
            owner = self._meaning(node.func.value)
            if owner is None or owner.startswith("builtins."):
                self._note(node, node.func.attr, "method")
        return ast.iter_child_nodes(node)

    def visit_Try(self, node: ast.Try) -> _Children:
        # Few who catch every error mean a missing name, unless all that they try is to import.
        only_imports = all(isinstance(each, ast.Import | ast.ImportFrom) for each in node.body)
        caught = _ABSENCE | _ANY_ERROR if only_imports else _ABSENCE
        guards = [
            each
            for each in node.handlers
            if (_mentioned(each.type) if each.type else _ANY_ERROR) & caught and not _gives_up(each)
        ]
        if not guards:
            yield from ast.iter_child_nodes(node)
            return
        attempts: list[Usage] = []
        yield from self._guarded([*node.body, *node.orelse], attempts)
        before, self.fallback_for = self.fallback_for, tuple(attempts)
        yield from node.handlers
        self.fallback_for = before
        yield from node.finalbody

    def _value(self, node: ast.expr) -> object:
        """The value of a simple question about Python or the system. Others raise `LookupError`."""
        if isinstance(node, ast.Subscript):
            owner, index = self._value(node.value), node.slice
            if isinstance(index, ast.Slice) and index.upper and not (index.lower or index.step):
                return owner[: self._value(index.upper)]  # type: ignore[index]
            return owner[self._value(index)]  # type: ignore[index]
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            compare = getattr(operator, _COMPARISONS[type(node.ops[0])])
            return compare(self._value(node.left), self._value(node.comparators[0]))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return not self._value(node.operand)
        if isinstance(node, ast.Constant | ast.Tuple):
            return ast.literal_eval(node)
        return self._facts[self._meaning(node) or ""]

    def visit_If(self, node: ast.If | ast.IfExp) -> _Children:
        try:
            taken = node.body if self._value(node.test) else node.orelse
        except (LookupError, RecursionError, TypeError, ValueError):
            children = ast.iter_child_nodes(node)
            return self._guarded(children, []) if _mentioned(node.test) & _QUESTIONS else children
        return iter(taken if isinstance(taken, list) else [taken])

    def visit_FunctionDef(self, node: _Function) -> _Children:
        yield from (*node.args.defaults, *node.args.kw_defaults)
        yield from getattr(node, "decorator_list", ())
        if not isinstance(node, ast.Lambda):
            self.names[node.name] = None
        if not self._is_guarded:
            self.functions.append((node, self.names, self.fallback_for))

    def visit_ClassDef(self, node: ast.ClassDef) -> _Children:
        if node.bases and (base := self._meaning(node.bases[0])):
            self._bases[node.name] = base
        self.names[node.name] = None
        around, self.names = self.names, self.names.new_child()
        yield from ast.iter_child_nodes(node)
        self.names.maps[0].clear()  # Methods do not see the names of their class.
        self.names = around

    def visit_ListComp(self, node: ast.expr) -> _Children:
        around, self.names = self.names, self.names.new_child()
        children = ast.iter_child_nodes(node)
        yield from sorted(children, key=lambda each: not isinstance(each, ast.comprehension))
        self.names = around

    visit_IfExp = visit_If
    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef
    visit_DictComp = visit_GeneratorExp = visit_SetComp = visit_ListComp
