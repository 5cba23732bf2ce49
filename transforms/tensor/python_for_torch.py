"""Python's `min` or `max` is given two tensors, or `torch.cat` is given its tensors one by one.

Why it is wrong: Python's functions need one answer to "which is less", and tensors give one for each element.
`torch.cat` and `torch.stack` take one list.

The fix: `min(a, b)` becomes `torch.min(a, b)`, which works element by element. The tensors of `cat` get brackets.

When it will not edit: `min` and `max` work on tensors of one element, so they are left alone unless the source, a run
or a traceback shows that there are more.

Example:
      values = net(states).squeeze(1)
    - min(values, returns).mean().backward()
    + torch.min(values, returns).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import takewhile

from rlfix.kit.code import Site, has_stars, last_name
from rlfix.kit.facts import Applied, Facts, is_proven, is_wide
from rlfix.kit.rule import Finding, Kind, Rewrite, Rule, cst, quoted, syntax

_AMBIGUOUS = ("Boolean value of Tensor with more than one", "bool value of Tensor with more than one")
_UNLISTED = ("must be tuple of Tensors, not Tensor", "cat() received an invalid combination of arguments")


def find(facts: Facts) -> Iterator[Finding]:
    for call in facts.calls("min", "max", "cat", "stack"):
        if len(call.node.args) < 2 or has_stars(call.node):
            continue
        name = last_name(call.node.func)
        if name in ("min", "max") and facts.callee(call) == name and facts.may_raise(call, *_AMBIGUOUS):
            yield from _elementwise(facts, call, name)
        elif name in ("cat", "stack") and facts.callee(call) == f"torch.{name}":
            yield from _listed(facts, call)


def _elementwise(facts: Facts, call: Site[ast.Call], name: str) -> Iterator[Finding]:
    operands = [facts.tensors(call.at(x)) for x in call.node.args]
    if len(operands) != 2 or call.node.keywords or not all(operands):
        return
    is_shown = any(is_wide(x.shape) for seen in operands for x in seen) and is_proven(facts, Applied("", (), (call,)))
    if is_shown or facts.raised_at(call, *_AMBIGUOUS):
        message = f"Python's `{name}` cannot compare tensors with several elements."
        yield Finding(call, message, Kind.SAFE, syntax.replaced(call.at(call.node.func), f"torch.{name}"))


def _listed(facts: Facts, call: Site[ast.Call]) -> Iterator[Finding]:
    count = len(list(takewhile(facts.tensors, map(call.at, call.node.args))))

    def transform(node: cst.Call) -> cst.BaseExpression:
        listed = cst.List([cst.Element(x.value) for x in node.args[:count]])
        return node.with_changes(args=[node.args[count - 1].with_changes(value=listed), *node.args[count:]])

    if count > 1:
        message = f"{quoted(call.at(call.node.func))} takes its tensors in one list."
        yield Finding(call, message, Kind.SAFE, [Rewrite(call, transform)])


RULE = Rule("RLF622", "python-for-torch", find, errors=(*_AMBIGUOUS, *_UNLISTED), is_immediate=True)
