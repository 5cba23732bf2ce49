"""Gives a running sum or count its first value again for each update."""

from __future__ import annotations

import ast

from rlfix.kit.code import AnySite, Site, block_of, function_name, preceding, reads, variable, writes
from rlfix.kit.facts import Facts
from rlfix.kit.rule import Change, Insert, Move

from ._carrying import Carrier


def _first_value(total: Carrier) -> tuple[Site[ast.Assign], AnySite] | None:
    """The assignment that starts the sum, and the value that it gives."""
    name = variable(total.read.node)
    nearby = [site for site in preceding(total.update) if isinstance(site.node, ast.Assign)]
    constructors = [site for site in total.read.module.every(ast.Assign) if function_name(site) == "__init__"]
    for site in (*nearby, *(site for site in constructors if site.scope.parent is total.read.scope.parent)):
        assignment = site.node
        if not isinstance(assignment, ast.Assign) or name in reads(site):
            continue
        for target in assignment.targets:
            pairs = [(target, assignment.value)]
            if isinstance(target, ast.Tuple) and isinstance(assignment.value, ast.Tuple):
                pairs = list(zip(target.elts, assignment.value.elts, strict=False))
            for part, value in pairs:
                if variable(part) == name:
                    return site.at(assignment), site.at(value)
    return None


def reset(facts: Facts, total: Carrier) -> Change | None:
    first = _first_value(total)
    if first is None:
        return None
    start, value = first
    is_zero = isinstance(value.node, ast.Constant) or facts.callee(value).startswith("torch.")
    if not is_zero or (start.scope is not total.update.scope and not isinstance(value.node, ast.Constant)):
        return None
    block, line = block_of(total.update), f"{total.name} = {value.text}"
    loop = total.update.parent
    if isinstance(loop.node, ast.For | ast.While) and start.scope is loop.scope and loop.contains(total.read):
        return Move([start], block[0]) if writes(start) == {total.name} else Insert(block[0], line, "before")
    last = block[-1]
    if isinstance(last.node, ast.Return | ast.Break | ast.Continue):
        return None if total.name in reads(last) or last is total.update else Insert(last, line, "before")
    loops = total.update.loops()
    is_read_later = bool(loops) and any(
        total.name in reads(site) for site in map(loops[0].at, loops[0].node.body) if site.line > last.end_line
    )
    return None if is_read_later else Insert(last, line)
