"""Wrappers like `lambda *args, **kwargs: Variable(*args, **kwargs).cuda()`."""

from __future__ import annotations

import ast

from rlfix.kit.code import (
    LOOPS,
    AnySite,
    call_of,
    function_name,
    has_stars,
    is_a,
    keyword,
    mentions,
    parameters_of,
    variable,
)
from rlfix.kit.facts import Facts
from rlfix.kit.rule import Change, Rewrite, Signature, syntax

from ._arguments import may_have_effects
from ._calls import Call


def modern_wrapper(facts: Facts, wrapper: AnySite, calls: list[Call]) -> list[Change]:
    """Gives it Variable's own signature, without `volatile` where that can be taken from every caller."""
    if not _only_passes_on(wrapper, calls):
        return []
    modern = syntax.becomes("data.detach().requires_grad_(requires_grad)")
    fix: list[Change] = [Rewrite(call, modern) for call in calls]
    callers = _all_callers(wrapper, calls[0])
    flags = [flag for caller in callers or () if (flag := keyword(caller, "volatile"))]
    if callers is None or any(may_have_effects(facts, flag) for flag in flags):
        return [*fix, Signature(wrapper, "data, requires_grad=False, volatile=False")]
    fix += [Rewrite(flag.parent.parent, lambda call: syntax.without_keywords(call, "volatile")) for flag in flags]
    return [*fix, Signature(wrapper, "data, requires_grad=False")]


def _all_callers(wrapper: AnySite, inside: AnySite) -> list[Call] | None:
    """None unless they are all plain to see. A file with a loop at its top is a script, which nothing imports."""
    holder, tree = wrapper.parent.node, wrapper.module.tree
    name = variable(holder.targets[0]) if isinstance(holder, ast.Assign) else function_name(inside)
    if wrapper.statement.node not in tree.body or not any(isinstance(node, LOOPS) for node in tree.body):
        return None
    uses = [call_of(use) for read, use in mentions(wrapper.at(tree), ast.Load) if read == name]
    plain = [call for call in uses if call and not has_stars(call.node) and len(call.node.args) < 3]
    return plain if uses and plain == uses else None


def _only_passes_on(function: AnySite, calls: list[Call]) -> bool:
    """Whether it takes just `*args, **kwargs`, gives both to each of these calls, and has no other use for them."""
    if not isinstance(function.node, ast.Lambda | ast.FunctionDef):
        return False
    signature = function.node.args
    if parameters_of(function) or not signature.vararg or not signature.kwarg:
        return False
    rest, options = signature.vararg.arg, signature.kwarg.arg
    passed = ([*map(ast.unparse, call.node.args), *map(ast.unparse, call.node.keywords)] for call in calls)
    if any(arguments != [f"*{rest}", f"**{options}"] for arguments in passed):
        return False
    used = [site.node.id for site in function.walk() if is_a(site, ast.Name)]
    return used.count(rest) + used.count(options) == 2 * len(calls) and {"data", "requires_grad"}.isdisjoint(used)
