"""Whether `Variable(x)` or `x.data` needs a `detach()` in its place."""

from __future__ import annotations

import ast

from rlfix.kit.code import AnySite, is_a, method_call
from rlfix.kit.facts import Facts, Node, has_no_graph, is_fresh


def is_redundant(facts: Facts, wrapper: AnySite, inner: AnySite) -> bool:
    """Whether `wrapper`, a detached `inner`, is as good as `inner`."""
    if not has_no_graph(facts, inner):
        return False
    if is_fresh(facts, inner) or method_call(inner, "detach"):
        return True
    originals = _tensors(facts, inner)
    related = (*_tensors(facts, wrapper), *originals, *(original.storage for original in originals))
    return not _is_kept(wrapper) and not any(map(_is_changed, related))


def _tensors(facts: Facts, site: AnySite) -> list[Node]:
    return [value for value in (*facts.always(site), *facts.values(site)) if isinstance(value, Node)]


def _is_kept(site: AnySite) -> bool:
    """Returned, or stored in an object, so that what becomes of it cannot be seen."""
    if is_a(site.parent, ast.Return) or is_a(site.parent.parent, ast.Return):
        return True
    targets = getattr(site.parent.node, "targets", ())
    return any(not isinstance(target, ast.Name | ast.Tuple) for target in targets)


def _is_changed(node: Node) -> bool:
    """Given a graph or another shape in place, which a detached twin would not have been."""
    while successor := node.successor:
        if successor.graph is not False or successor.shape != node.shape or not successor.op.endswith("_"):
            return True
        node = successor
    return False
