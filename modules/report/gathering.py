"""Reducing the ops between module calls to a few nodes."""

from collections.abc import Hashable

from .flow import Node


def gather_ops(nodes: list[Node]) -> list[Node]:
    """Drops the ops that no data reaches, such as a getter's, and joins those that go together."""
    nodes = _without_constants(nodes)
    while _merge_into_consumers(nodes) or _merge_twins(nodes):
        pass
    return nodes


def _consumers(nodes: list[Node]) -> dict[Node, list[Node]]:
    found: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for source in node.sources:
            found[source].append(node)
    return found


def _without_constants(nodes: list[Node]) -> list[Node]:
    consumers = _consumers(nodes)
    reached = [node for node in nodes if node.kind != "ops"]
    kept = set(reached)
    for node in reached:
        fresh = [each for each in consumers[node] if each not in kept]
        kept.update(fresh)
        reached.extend(fresh)
    for node in kept:
        node.sources = {source: shapes for source, shapes in node.sources.items() if source in kept}
    return [node for node in nodes if node in kept]


def _merge_into_consumers(nodes: list[Node]) -> bool:
    """Joins ops to the only ops that use them. Returns whether any were."""
    consumers, gone = _consumers(nodes), set()
    for node in nodes:
        users = [user for user in consumers[node] if user is not node]
        if node.kind == "ops" and [(u.kind, u.call) for u in users] == [("ops", node.call)]:
            users[0].names = list(dict.fromkeys([*node.names, *users[0].names]))
            _replace(node, users[0], consumers)
            gone.add(node)
    nodes[:] = [node for node in nodes if node not in gone]
    return bool(gone)


def _merge_twins(nodes: list[Node]) -> bool:
    """Joins the ops that an unrolled loop repeats between the same calls."""
    consumers, gone = _consumers(nodes), set()
    firsts: dict[Hashable, Node] = {}
    for node in nodes:
        if node.kind == "ops":
            ends = frozenset(node.sources), frozenset(consumers[node])
            first = firsts.setdefault((node.call, frozenset(node.names), ends), node)
            if first is not node:
                _replace(node, first, consumers)
                gone.add(node)
    nodes[:] = [node for node in nodes if node not in gone]
    return bool(gone)


def _replace(old: Node, new: Node, consumers: dict[Node, list[Node]]) -> None:
    """Gives the edges of `old` to `new`, but for those between the two."""
    for source, shapes in old.sources.items():
        consumers[source].remove(old)
        if source not in (old, new):
            if source not in new.sources:
                consumers[source].append(new)
            new.connect(source, shapes)
    for user in consumers[old]:
        shapes = user.sources.pop(old)
        if user is not new:
            if new not in user.sources:
                consumers[new].append(user)
            user.connect(new, shapes)
