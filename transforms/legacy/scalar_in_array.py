"""A 0-dim tensor takes part in updating a NumPy array in place, as in `x += a.dot(b) * array`.

Why it is wrong: before torch 0.4, `dot`, `sum` and `norm` of a tensor gave a Python number. They now give a tensor,
which makes the whole right side one, and an array cannot be updated with that.

The fix: the scalar gets `.item()`.

When it will not edit: if the right side has a tensor with a dimension, or one with a graph, it is left alone.

Example:
      import numpy as np
      solution, size = np.zeros(6), returns.dot(returns)
    - solution += size * returns.numpy()
    + solution += size.item() * returns.numpy()
      (net(states) * torch.from_numpy(solution).float().mean()).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, is_a
from rlfix.kit.facts import Facts, updates_an_array
from rlfix.kit.rule import Finding, Kind, Rewrite, Rule, quoted, syntax

_ERRORS = ("Concatenation operation is not implemented for NumPy arrays",)
_ON_A_GPU = "device type tensor to numpy"


def find(facts: Facts) -> Iterator[Finding]:
    raised = facts.raised(*_ERRORS, _ON_A_GPU)
    update = raised.statement if raised else None
    if not is_a(update, ast.AugAssign) or (facts.raised(_ON_A_GPU) and not updates_an_array(facts, update)):
        return
    tensors = {x: nodes for x in _operands(update.at(update.node.value)) if (nodes := facts.tensors(x))}
    if tensors and all(node.shape == () and node.graph is False for nodes in tensors.values() for node in nodes):
        first = next(iter(tensors))
        message = f"{quoted(first)} was a number and is now a tensor, with which an array cannot be updated."
        yield Finding(first, message, Kind.SAFE, [Rewrite(x, syntax.calling("item")) for x in tensors], update)


def _operands(site: AnySite) -> list[AnySite]:
    if is_a(site, ast.BinOp):
        return [*_operands(site.at(site.node.left)), *_operands(site.at(site.node.right))]
    return _operands(site.at(site.node.operand)) if is_a(site, ast.UnaryOp) else [site]


RULE = Rule("RLF439", "scalar-in-array", find, errors=_ERRORS)
