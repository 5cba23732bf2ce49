"""A loss compares a tensor with itself.

Why it is wrong: `target = prediction` copies nothing, and neither does `.detach()`. A write to `target` changes the
prediction too, so the loss is always 0 and nothing is learned.

The fix: the target becomes `prediction.detach().clone()`. rlfix does this if the new name is written to between that
assignment and the loss, which shows that it was meant to be a copy.

When it will not edit: if the writes go through both names, or the two meet in another function, rlfix gives advice.

Example:
      values = net(states)
    - targets = values
    + targets = values.detach().clone()
      targets[:, 0] = returns
      F.mse_loss(values, targets).backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, is_a, mentions, method_call, variable
from rlfix.kit.facts import REGRESSION_LOSSES, Facts, Node, upstream
from rlfix.kit.rule import Finding, Kind, Rewrite, Rule, advice, quoted, syntax

_SHARING = ("setitem_", "detach", "data")


def find(facts: Facts) -> Iterator[Finding]:
    for training, backward in facts.losses():
        for loss in training.graph(backward).inner:
            if loss.op in REGRESSION_LOSSES and is_a(loss.site, ast.Call) and _has_one_side(loss):
                yield _finding(loss.site, [loss.site.at(x) for x in loss.site.node.args])


def _has_one_side(loss: Node) -> bool:
    """The source lets one value stand for all the items of a list, so only a write proves that there is just one."""
    sides = [list(upstream([x], lambda node: node.inputs[:1] if node.op in _SHARING else ())) for x in loss.inputs]
    is_written = any(node.op == "setitem_" for side in sides for node in side)
    return len(sides) == 2 and sides[0][-1] is sides[1][-1] and is_written and sides[0][-1].graph is True


def _finding(loss: AnySite, sides: list[AnySite]) -> Finding:
    message = f"Both sides of {quoted(loss)} are one tensor, so this loss is always 0."
    alias = next(filter(None, (_written_alias(loss, side) for side in sides)), None)
    if alias is None:
        return advice(loss, message, "Make the target a copy, with .detach().clone(), before it is written to.")
    if _without_detach(alias) is alias:
        fix = Rewrite(alias, lambda node: syntax.method(syntax.method(node, "detach"), "clone"))
    else:
        fix = Rewrite(alias, syntax.calling("clone"))
    return Finding(alias, message, Kind.SAFE, [fix], loss, may_change=["loss values", "cuts", "feeds"])


def _written_alias(loss: AnySite, side: AnySite) -> AnySite | None:
    """The `prediction` of `target = prediction`, where all the writes go through `target`."""
    name = variable(side.node)
    stores = [site.parent for stored, site in mentions(loss.scope, ast.Store) if stored == name]
    if len(stores) != 1 or not is_a(assignment := stores[0], ast.Assign):
        return None
    value = assignment.at(assignment.node.value)
    if not (source := variable(_without_detach(value).node)):
        return None
    written = [
        (variable(x.node.value), x.line)
        for x in loss.scope.walk()
        if is_a(x, ast.Subscript) and isinstance(x.node.ctx, ast.Store)
    ]
    is_written = any(target == name and assignment.line < line < loss.line for target, line in written)
    is_shared = any(target == source for target, _ in written)
    return value if is_written and not is_shared else None


def _without_detach(value: AnySite) -> AnySite:
    if is_a(value, ast.Attribute) and value.node.attr == "data":
        return value.at(value.node.value)
    return method_call(value, "detach") or value


RULE = Rule("RLF721", "loss-of-itself", find)
