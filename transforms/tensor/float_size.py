"""A size of a layer or of a view is computed with `/`, which gives a float.

Why it is wrong: sizes are integers. In Python 2, `/` of two integers gave one, so old code has this fault.

The fix: `/` becomes `//`.

When it will not edit: a size that is also multiplied by a fraction is left alone. If the division stands in an
assignment, the source alone must show that both sides are integers, or a run or a traceback must show the error.

Example:
    - inputs = states.view(12 / 2, 4)
    + inputs = states.view(12 // 2, 4)
      net(inputs).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, Site, definition, is_a, last_name, method_call
from rlfix.kit.facts import Facts, integer
from rlfix.kit.rule import Finding, Kind, Rewrite, Rule, cst, quoted, syntax

from ._lineage import uses_of

_ERRORS = (
    "must be tuple of ints,but got float",
    "must be tuple of ints, not float",
    "must be tuple of ints, but found element of type float",
    "view() received an invalid combination of arguments",
    "empty() received an invalid combination of arguments",
)
# How many of the first arguments are sizes.
_SIZED = dict.fromkeys(("Linear", "Conv1d", "Conv2d", "ConvTranspose2d", "Embedding", "LSTM", "GRU"), 2)
_SIZED |= dict.fromkeys(("BatchNorm1d", "BatchNorm2d"), 1)
_SIZED |= dict.fromkeys(("view", "reshape", "zeros", "ones", "rand", "randn", "empty"), 8)


def find(facts: Facts) -> Iterator[Finding]:
    for call in facts.calls(*_SIZED):
        name = last_name(call.node.func)
        if not facts.may_raise(call, *_ERRORS):
            continue
        is_raised = facts.raised_at(call, *_ERRORS)
        for argument in map(call.at, call.node.args[: _SIZED[name]]):
            for division in _divisions(argument):
                if _is_torchs(facts, call) and (is_raised or _is_of_integers(facts, division)):
                    message = f"{quoted(division)} is a float, and {quoted(call.at(call.node.func))} takes sizes."
                    yield Finding(division, message, Kind.SAFE, [Rewrite(division, _floored)], call)


def _is_torchs(facts: Facts, call: AnySite) -> bool:
    receiver = method_call(call, "view", "reshape")
    return facts.callee(call).startswith("torch.") or bool(receiver and facts.tensors(receiver))


def _divisions(site: AnySite) -> Iterator[Site[ast.BinOp]]:
    """Those that make the size a float. One whose variable has other uses may be meant to give a fraction."""
    made = definition(site)
    if not is_a(made, ast.BinOp) or any(isinstance(getattr(x.node, "value", 0), float) for x in made.walk()):
        return
    if made is not site and not all(use.statement is site.statement for use in uses_of(made)):
        return
    if isinstance(made.node.op, ast.Div):
        yield made
    if isinstance(made.node.op, ast.Div | ast.Mult | ast.Add | ast.Sub):
        yield from _divisions(made.at(made.node.left))
        yield from _divisions(made.at(made.node.right))


def _is_of_integers(facts: Facts, division: Site[ast.BinOp]) -> bool:
    sides = (division.at(division.node.left), division.at(division.node.right))
    return all(
        type(getattr(x.node, "value", None)) is int or ((seen := facts.source.values(x)) and all(map(integer, seen)))
        for x in sides
    )


def _floored(node: cst.BinaryOperation) -> cst.BaseExpression:
    spaces = {name: getattr(node.operator, name) for name in ("whitespace_before", "whitespace_after")}
    return node.with_changes(operator=syntax.cst.FloorDivide(**spaces))


RULE = Rule("RLF623", "float-size", find, errors=_ERRORS, is_immediate=True)
