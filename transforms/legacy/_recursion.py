"""The recursion through `.data` that old code used to unwrap a Variable."""

from __future__ import annotations

import ast

from rlfix.kit.code import AnySite, Site, function_name, is_a, variable
from rlfix.kit.facts import Facts, tested_for_tensor


def endless_recursion(facts: Facts, branch: Site[ast.If]) -> AnySite | None:
    """The `x.data` in `if isinstance(x, Variable): this_function(x.data)`, which passes the same test again."""
    calls = (site for statement in branch.node.body for site in branch.at(statement).walk() if is_a(site, ast.Call))
    function = function_name(branch)
    recursive = [call for call in calls if variable(call.node.func) in (function, f"self.{function}")]
    name = tested_for_tensor(facts, branch.at(branch.node.test)) if recursive else None
    if name is None:
        return None
    given = (call.at(argument) for call in recursive for argument in call.node.args)
    return next((site for site in given if variable(site.node) == f"{name}.data"), None)
