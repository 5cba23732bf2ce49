"""Whether code runs only under a condition, so that another phase or setting may do without it."""

from __future__ import annotations

import ast
from itertools import takewhile

from rlfix.analysis.code.module import AnySite, Stack, is_a
from rlfix.analysis.code.scopes import preceding
from rlfix.analysis.code.tree import last_name


def is_switched(path: Stack, other: Stack) -> bool:
    """Whether a condition stands over `path` that does not stand over `other` too."""
    return any(_is_in_a_branch(site, other) or _follows_a_return(site, other) for site in path)


def _is_in_a_branch(site: AnySite, other: Stack) -> bool:
    around = takewhile(lambda above: above is not site.scope, site.ancestors())
    return any(_chooses(above.node) and not any(map(above.contains, other)) for above in around)


def _chooses(node: ast.AST) -> bool:
    if isinstance(node, ast.With):  # as `with torch.set_grad_enabled(step > warm_up):`, or a context in a variable
        return any(_is_a_chosen_context(item.context_expr) for item in node.items)
    return isinstance(node, ast.If | ast.IfExp | ast.Match)


def _is_a_chosen_context(context: ast.expr) -> bool:
    if not isinstance(context, ast.Call):
        return True
    is_given_a_variable = not all(isinstance(argument, ast.Constant) for argument in context.args)
    return is_given_a_variable and last_name(context.func) in ("set_grad_enabled", "inference_mode")


def _follows_a_return(site: AnySite, other: Stack) -> bool:
    if any(call.scope is site.scope for call in other):
        return False
    branches = (statement for statement in preceding(site) if is_a(statement, ast.If))
    return any(is_a(part, ast.Return) for branch in branches for part in branch.walk())
