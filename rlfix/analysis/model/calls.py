"""The parts of a call, which of them held an operand, and where a call puts a value away."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from rlfix.analysis.code.module import AnySite, Site, is_a
from rlfix.analysis.model.values import Node

_PACKING = (ast.Tuple, ast.List, ast.Dict, ast.keyword)


def method_call(site: AnySite | None, *names: str) -> AnySite | None:
    """The receiver, if `site` calls a method of one of these names."""
    if site and isinstance(site.node, ast.Call) and isinstance(site.node.func, ast.Attribute):
        return site.at(site.node.func.value) if site.node.func.attr in names else None
    return None


def keyword(call: Site[ast.Call], name: str) -> Site[ast.expr] | None:
    return next((call.at(given.value) for given in call.node.keywords if given.arg == name), None)


def has_stars(call: ast.Call) -> bool:
    return any(isinstance(x, ast.Starred) for x in call.args) or any(x.arg is None for x in call.keywords)


def operands_of(site: AnySite) -> Iterator[AnySite]:
    """The expressions that an operation or a call takes, also from within a list or tuple written in place."""
    for child in ast.iter_child_nodes(site.node):
        is_callee = isinstance(site.node, ast.Call) and child is site.node.func
        if isinstance(child, ast.keyword | ast.List | ast.Tuple) or (is_callee and isinstance(child, ast.Attribute)):
            yield from operands_of(site.at(child))
        if isinstance(child, ast.expr) and not is_callee and not isinstance(getattr(child, "ctx", None), ast.Store):
            yield site.at(child)


def holders(path: Iterable[AnySite], node: Node) -> list[AnySite]:
    """The operands, along a chain of calls, that gave `node`: the innermost first."""
    found = [operand for call in reversed(list(path)) for operand in operands_of(call) if operand in node.seen]
    return [site for site in found if not isinstance(site.node, ast.List | ast.Tuple)]


def container_of(site: AnySite) -> AnySite | None:
    """What the expression's value is appended to, alone or in a record, or is set as an item of."""
    while isinstance(site.parent.node, _PACKING) or _is_field_of_a_record(site):
        site = site.parent
    holder = site.parent
    if is_a(holder, ast.Assign) and site.node is holder.node.value:
        target = holder.node.targets[0]
        return site.at(target.value) if isinstance(target, ast.Subscript) else None
    return method_call(holder, "append") if is_a(holder, ast.Call) and site.node in holder.node.args else None


def _is_field_of_a_record(site: AnySite) -> bool:
    """As in `memory.append(Transition(state, value))`."""
    call = site.parent
    is_argument = is_a(call, ast.Call) and isinstance(call.node.func, ast.Name) and site.node is not call.node.func
    return is_argument and method_call(call.parent, "append") is not None


def call_of(function: AnySite) -> Site[ast.Call] | None:
    parent = function.parent
    return parent if is_a(parent, ast.Call) and parent.node.func is function.node else None
