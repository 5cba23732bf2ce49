"""Reads the recorded graph for the gates and witnesses. It is kept apart from the rules' analysis on purpose."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rlfix.analysis.model.trace import Backward, Event
from rlfix.analysis.model.values import Node

Users = dict[Node, list[Node]]
Place = tuple[tuple[object, int | None, int], ...]
# Of these only the first input counts, or all but the first; the others give a shape, a type or a device.
_BY_THE_FIRST = ("expand_as", "view_as", "reshape_as", "type_as", "to")


def sources(node: Node) -> tuple[Node, ...]:
    if node.op == "copy_" or node.op.startswith("new") or node.op.endswith("_like"):
        return node.inputs[1:]
    return node.inputs[:1] if node.op in _BY_THE_FIRST else node.inputs


def behind(roots: Iterable[Node], inputs: Callable[[Node], Iterable[Node]] = sources) -> Users:
    """All that the roots were computed from, each with the nodes that use it."""
    users: Users = {root: [] for root in roots}
    for node in (pending := list(users)):
        for source in inputs(node):
            if source not in users:
                pending.append(source)
            users.setdefault(source, []).append(node)
    return users


def graph_of(backward: Backward) -> Users:
    """The part that autograd walks."""
    roots = (root for root in backward.roots if root.graph)
    return behind(roots, lambda node: () if node.leaf else (x for x in sources(node) if x.graph))


def reached_by(backward: Backward) -> set[Node]:
    leaves = {node for node in graph_of(backward) if node.leaf}
    return leaves.intersection(backward.towards) if backward.towards else leaves


def place_of(event: Event | Node) -> Place:
    """Its lines in the user's files, which are the same in every text of the program."""
    positions = (site.position for site in event.path)
    return tuple((position.path, position.cell, position.line) for position in positions)
