"""The result of a reduction is indexed as a column, as in `q.max(1)[1].data[0, 0]`.

Why it is wrong: before torch 0.2, reducing an `(N, A)` tensor over its second axis gave `(N, 1)`. It now gives `(N,)`,
and the second index raises an error.

The fix: the index of the dropped axis is removed. An element that was read through `.data` was a Python number, so it
gets `.item()`.

When it will not edit: if the source does not show how many dimensions the tensor has, rlfix waits for a run or a
traceback.

Example:
    - action = net(states).max(1)[1].data[0, 0]
    + action = net(states).max(1)[1][0].item()
      net(states)[:, action].mean().backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, Site, definition, is_a, keyword, last_name, method_call, preceding, writes
from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Rewrite, Rule, cst, quoted, safe_if, syntax

_ERRORS = ("too many indices for",)
_REDUCTIONS = {"sum", "mean", "prod", "std", "var", "max", "min", "median"}


def find(facts: Facts) -> Iterator[Finding]:
    for site in facts.around(ast.Subscript, r",\s*0\s*\]"):
        match site.node:
            case ast.Subscript(slice=ast.Tuple(elts=[*rows, ast.Constant(value=0)]), ctx=ast.Load()):
                if rows and facts.may_raise_within(site, *_ERRORS) and not facts.has_succeeded(site):
                    yield from _column(facts, site, rows)


def _column(facts: Facts, site: Site[ast.Subscript], rows: list[ast.expr]) -> Iterator[Finding]:
    indexed = site.at(site.node.value)
    reduction = _reduction_behind(facts, indexed, len(rows))
    ranks = {getattr(value, "rank", None) for value in facts.values(indexed)}
    is_old = last_name(indexed.node) == "data"
    is_proven = ranks == {len(rows)} or facts.raised_at(site, *_ERRORS)
    if reduction is None or ranks - {len(rows), None} or not (is_proven or is_old):
        return
    is_number = is_old and all(isinstance(row, ast.Constant) for row in rows)

    def transform(node: cst.Subscript) -> cst.BaseExpression:
        element = node.with_changes(
            slice=[*node.slice[:-2], node.slice[-2].with_changes(comma=cst.MaybeSentinel.DEFAULT)]
        )
        if not is_number:
            return element
        return syntax.method(element.with_changes(value=cst.ensure_type(node.value, cst.Attribute).value), "item")

    message = f"{quoted(reduction)} no longer keeps the axis that it reduces, so its result has no column 0."
    yield Finding(site, message, safe_if(is_proven), [Rewrite(site, transform)])


def _reduction_behind(facts: Facts, site: AnySite, axis: int) -> AnySite | None:
    while True:
        site = _unpacked_from(definition(site))
        if receiver := method_call(site, "detach", "cpu", "numpy"):
            site = receiver
        elif (is_a(site, ast.Attribute) and site.node.attr == "data") or _is_half_of_a_pair(site):
            site = site.at(getattr(site.node, "value", site.node))
        else:
            break
    if not is_a(site, ast.Call) or last_name(site.node.func) not in _REDUCTIONS:
        return None
    given = site.node.args[facts.callee(site).startswith("torch.") :]
    dimension = site.at(given[0]) if given else keyword(site, "dim")
    is_alone = len(given) + len(site.node.keywords) == 1
    return site if dimension and is_alone and dimension.text in (str(axis), "-1") else None


def _unpacked_from(site: AnySite) -> AnySite:
    """The call in `_, best = scores.max(1)`, for a later `best`."""
    last = next((x for x in preceding(site) if site.text in writes(x)), None) if is_a(site, ast.Name) else None
    if not is_a(last, ast.Assign) or not isinstance(last.node.targets[0], ast.Tuple):
        return site
    is_a_pair = isinstance(last.node.value, ast.Call) and last_name(last.node.value.func) in ("max", "min", "median")
    return last.at(last.node.value) if is_a_pair else site


def _is_half_of_a_pair(site: AnySite) -> bool:
    pair = site.node.value if isinstance(site.node, ast.Subscript) else None
    return isinstance(pair, ast.Call) and last_name(pair.func) in ("max", "min", "median")


RULE = Rule("RLF429", "dropped-column", find, errors=_ERRORS)
