"""Tensors that have to stay in host memory, so that only what is taken from them may be moved."""

from __future__ import annotations

import ast

from rlfix.kit.code import AnySite, Site, is_a, method_call, variable
from rlfix.kit.facts import Facts

from ._misplaced import Misplaced, misplaced


def belongs_on_the_host(facts: Facts, case: Misplaced, origin: AnySite) -> bool:
    made = [(node.op, node.site) for node in case.history if node.site]
    is_sampled_from = any(op == "getitem" and site.loops() != origin.loops() for op, site in made)
    # A join that the program does not spell out is a DataLoader's, whose workers cannot use the GPU.
    joins = (site for op, site in made if op in ("stack", "cat"))
    is_batched_later = any(x.scope is not origin.scope or not facts.callee(x).startswith("torch.") for x in joins)
    goes_to_numpy = any(is_needed_on_host(facts, site) for _, site in made)
    return is_sampled_from or is_batched_later or goes_to_numpy or _serves_the_host(facts, case, origin)


def _serves_the_host(facts: Facts, case: Misplaced, origin: AnySite) -> bool:
    """Whether a helper makes the tensor for other callers too, some of whom keep theirs on the CPU."""
    strays = {node.path for other in (case, *facts.source.once(misplaced)) for node in other.history}
    return any(node.path not in strays and node.stack for node in facts.source.tensors(origin) if node.site is origin)


def is_needed_on_host(facts: Facts, site: AnySite) -> bool:
    """Whether the variable that `site` is assigned to also goes to NumPy."""
    names = {name for target in getattr(site.statement.node, "targets", ()) if (name := variable(target))}
    region = site.at(site.module.tree) if any("." in name for name in names) else site.scope
    for call in (part for part in region.walk() if is_a(part, ast.Call)):
        for operand in _given_to_numpy(facts, call):
            is_brought_back = any(method_call(part, "cpu", "item") for part in operand.walk())
            if not is_brought_back and any(variable(part.node) in names for part in operand.walk()):
                return True
    return False


def _given_to_numpy(facts: Facts, call: Site[ast.Call]) -> list[AnySite]:
    if receiver := method_call(call, "numpy"):
        return [receiver]
    return list(map(call.at, call.node.args)) if facts.callee(call).startswith(("numpy.", "matplotlib.")) else []
