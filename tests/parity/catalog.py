"""Finds the groups in cases/ and collects what they define."""

import importlib
from pathlib import Path
from typing import Callable, NamedTuple, Optional, Sequence

MODES = ("graph", "eager", "function", "xla")


class Case(NamedTuple):
    """A small model. README.md describes the fields."""

    name: str
    make: Callable
    inputs: Sequence
    call: Callable = lambda module, *inputs: module(*inputs)
    gradients: bool = True
    modes: Sequence[str] = MODES
    no_xla: Optional[str] = None


class Misuse(NamedTuple):
    """A snippet that must raise."""

    name: str
    snippet: Callable


def group_names():
    return sorted(path.stem for path in Path(__file__).with_name("cases").glob("[!_]*.py"))


def load_group(snt, group):
    """Returns a group's cases and misuses, written against the library `snt`, by full name."""
    found = {}

    def collector(kind):
        def add(name, *args, **kwargs):
            entry = kind(f"{group}.{name}", *args, **kwargs)
            if entry.name in found:
                raise ValueError(f"{entry.name} is defined twice.")
            if kind is Case and not (entry.modes and set(entry.modes) <= set(MODES)):
                raise ValueError(f"{entry.name} needs some of the modes {MODES}.")
            found[entry.name] = entry

        return add

    module = importlib.import_module(f"tests.parity.cases.{group}")
    if hasattr(module, "define"):
        module.define(snt, collector(Case))
    if hasattr(module, "define_misuses"):
        module.define_misuses(snt, collector(Misuse))
    if not found:
        raise ValueError(f"cases/{group}.py adds nothing in define() or define_misuses().")
    return found
