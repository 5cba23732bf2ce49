"""The result of a tensor's `.to()` or `.cuda()` is thrown away.

Why it is wrong: these methods move a module in place, but for a tensor they return a copy. The variable still holds the
CPU tensor, which raises a device error later.

The fix: the result is assigned to the variable.

When it will not edit:
- The source must show that every later use accepts the copy, and that no write has to pass between the copy and the
  original. Otherwise RLF501 moves the tensor where it is used.
- rlfix gives advice if the tensor is a leaf that an optimizer may hold, or if the assignment would not reach the code
  that needs it, as in `for x in tensors: x.cuda()`.
- If the tensor may be 0-dim, which PyTorch accepts from the CPU, rlfix waits for a run.

Example:
      net.cuda()
    - states.cuda()
    + states = states.cuda()
      net(states).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, bound_names, method_call, variable
from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Rewrite, Rule, advice, cst, line_of, quoted, safe_if, syntax

from ._misplaced import MIXED_ERRORS, Misplaced, caused_by


def find(facts: Facts) -> Iterator[Finding]:
    for case, call in caused_by(facts, "discarded move"):
        message = (
            f"{quoted(call)} returns a copy, which is thrown away. "
            f"The tensor stays on the CPU, and meets a GPU tensor at {line_of(case.meeting, call)}."
        )
        if _can_be_rebound(case, call) and not any(node.leaf for node in case.history):
            fix = [Rewrite(call.statement, _assigned)]
            yield Finding(call, message, safe_if(case.certain), fix, case.meeting, assumes=case.assumes)
        else:
            choice = "Keep the result of .to(), or make the tensor with device=."
            yield advice(call, message, choice, symptom=case.meeting, assumes=case.assumes)


def _can_be_rebound(case: Misplaced, call: AnySite) -> bool:
    """Whether assigning to the moved variable would reach the code that needs the tensor."""
    moved = method_call(call, "to", "cuda")
    name, loop = moved and variable(moved.node), call.parent.parent.node
    if not name or (name.isidentifier() and name not in bound_names(call.scope.node)):
        return False
    if isinstance(loop, ast.For) and name in bound_names(loop.target) and len(loop.body) == 1:
        return False
    is_returned = any(isinstance(site.node, ast.Return) for site in call.scope.walk())
    return "." in name or is_returned or any(site.scope is call.scope for site in case.refusal.path)


def _assigned(node: cst.Expr) -> cst.Assign:
    target = syntax.receiver(cst.ensure_type(node.value, cst.Call))
    return cst.Assign([cst.AssignTarget(target)], node.value)  # type: ignore[arg-type]


RULE = Rule("RLF503", "discarded-move", find, errors=MIXED_ERRORS)
