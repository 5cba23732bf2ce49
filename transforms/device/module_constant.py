"""A constant is kept on a module as a plain attribute, which `Module.to` leaves behind.

It becomes a buffer, which moves with the module. The buffer is not persistent, so that old checkpoints still load.

Only where the source shows that the module is moved as a whole, that every use of the constant can take a GPU tensor,
and that it shares its memory with nothing that changes. Otherwise it is moved where it is used (RLF501).

Example:
      class Scaled(nn.Module):
          def __init__(self):
              super().__init__()
              self.net = net
    -         self.scale = torch.ones(1)
    +         self.register_buffer("scale", torch.ones(1), persistent=False)
          def forward(self, x):
              return self.net(x) * self.scale
      Scaled().cuda()(states.cuda()).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import is_a
from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Rewrite, Rule, cst, line_of, quoted, safe_if, syntax

from ._misplaced import MIXED_ERRORS, caused_by


def find(facts: Facts) -> Iterator[Finding]:
    for case, statement in caused_by(facts, "module constant"):
        if is_a(statement, ast.Assign):
            message = (
                f"{quoted(statement.at(statement.node.targets[0]))} stays on the CPU when its module is moved, "
                f"and meets a GPU tensor at {line_of(case.meeting, statement)}."
            )
            fix = [Rewrite(statement, _registered)]
            yield Finding(statement, message, safe_if(case.certain), fix, case.meeting, assumes=case.assumes)


def _registered(node: cst.Assign) -> cst.Expr:
    target = cst.ensure_type(node.targets[0].target, cst.Attribute)
    name, flag = syntax.arguments(f'"{target.attr.value}", persistent=False')
    register = target.with_changes(attr=cst.Name("register_buffer"))
    return cst.Expr(cst.Call(register, [name, cst.Arg(syntax.bare(node.value)), flag]))


RULE = Rule("RLF502", "module-constant", find, errors=MIXED_ERRORS, oldest_torch=(1, 6))
