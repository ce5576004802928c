"""Lists a library's public names with their parameters. Run on the old stack, it writes api.json.

api.json maps a dotted name to its parameters, each `[name]` or `[name, default]`, or to null where
only the name counts.
"""

import functools
import inspect
import json
from pathlib import Path

API = Path(__file__).with_name("api.json")
ANY = "<any>"  # Stands for a default that JSON cannot hold.
_NAMESPACES = ["", "nets", "custom_getters", "custom_getters.bayes_by_backprop", "nest"]
_NOT_API = {"absolute_import", "division", "print_function", "with_deprecation_warning"}


def look_up(library, dotted):
    return functools.reduce(getattr, filter(None, dotted.split(".")), library)


def parameters(function):
    def plain(value):
        return value if isinstance(value, (type(None), bool, int, float, str)) else ANY

    return [
        [p.name] if p.default is p.empty else [p.name, plain(p.default)]
        for p in inspect.signature(function).parameters.values()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in ("self", "_sentinel")
    ]


def _members(cls, base):
    for name, member in inspect.getmembers(cls):
        inherited = cls is not base and getattr(base, name, None) is member
        if inherited or (name.startswith("_") and name not in ("__init__", "_build")):
            continue
        if inspect.isfunction(member):
            yield name, parameters(member)
        elif isinstance(member, (property, str, set, frozenset)) or inspect.ismethod(member):
            yield name, None


def _public_names(library):
    for namespace in _NAMESPACES:
        for name, value in inspect.getmembers(look_up(library, namespace)):
            foreign = not getattr(value, "__module__", "sonnet").startswith("sonnet")
            if name.startswith("_") or name in _NOT_API or inspect.ismodule(value) or foreign:
                continue
            dotted = f"{namespace}.{name}".lstrip(".")
            yield dotted, parameters(value) if inspect.isfunction(value) else None
            if inspect.isclass(value):
                for member, signature in _members(value, library.AbstractModule):
                    yield f"{dotted}.{member}", signature


if __name__ == "__main__":
    import sonnet

    lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in _public_names(sonnet)]
    API.write_text("{\n" + ",\n".join(lines) + "\n}\n")
