"""Where a function reads and binds its variables."""

from __future__ import annotations

import ast
from collections import defaultdict

from rlfix.analysis.code.module import AnySite, is_a
from rlfix.analysis.code.scopes import bound_names, variable


class Places:
    """Where one function names each variable."""

    def __init__(self, scope: AnySite) -> None:
        self.reads: dict[str, list[AnySite]] = defaultdict(list)
        self.bindings: dict[str, list[AnySite]] = defaultdict(list)
        for site in scope.walk():
            if name := variable(site.node):
                is_read = isinstance(getattr(site.node, "ctx", None), ast.Load)
                (self.reads if is_read else self.bindings)[name].append(site)
            elif not isinstance(site.node, ast.expr) and site is not scope:
                for name in _declared_by(site.node):
                    self.bindings[name].append(site)

    def rebindings(self, place: AnySite) -> list[AnySite]:
        """Of `a.b`, those of `a` count too."""
        names = (variable(part) for part in ast.walk(place.node))
        return [site for name in names if name for site in self.bindings.get(name, ())]


def _declared_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.arg | ast.alias):
        return list(bound_names(node))
    name = getattr(node, "name", None)
    return [name] if isinstance(name, str) else []


def places_in(scope: AnySite) -> Places:
    known = scope.module.places
    if scope not in known:
        known[scope] = Places(scope)
    places: Places = known[scope]
    return places


def later_uses(value: AnySite) -> list[AnySite]:
    """For the value in `x = value`, where its function reads `x` from there on, or updates it as in `x += 1`."""
    statement = value.parent
    if not is_a(statement, ast.Assign) or not (name := variable(statement.node.targets[0])):
        return []
    places = places_in(value.scope)
    updates = (site for site in places.bindings[name] if is_a(site.parent, ast.AugAssign))
    return [site for site in (*places.reads[name], *updates) if site.start >= statement.end]
