"""A DataLoader gives a list of fields, even if its dataset has only one."""

from __future__ import annotations

import ast

from rlfix.analysis.code.module import AnySite, is_a
from rlfix.analysis.code.scopes import definition
from rlfix.analysis.facts import Facts
from rlfix.analysis.model.values import Seq, is_tensor


def loop_over_one_field(facts: Facts, use: AnySite) -> AnySite | None:
    """The loop's variable, if `use` reads one that holds a tuple of a single tensor."""
    values = facts.source.values(use) if is_a(use, ast.Name) else []
    are_single = (isinstance(x, Seq) and x.kind == "tuple" and x.content.length == 1 for x in values)
    if not values or not all(are_single) or definition(use) is not use:
        return None
    if not all(is_tensor(item) for x in values if isinstance(x, Seq) for item in x.items):
        return None
    targets = (x for loop in use.loops() if is_a(loop, ast.For) for x in loop.at(loop.node.target).walk())
    return next((x for x in targets if x.text == use.text), None)
