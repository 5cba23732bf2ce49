"""`.item()` or `float()` is called on a tensor with several elements.

Why it is wrong: only a tensor with one element converts to a Python number, so the call raises an error.

The fix: if the number is only printed or logged, rlfix takes the mean. That choice cannot affect what the program
learns.

When it will not edit: if the number is used for anything else, rlfix gives advice, with patches for the mean and the
sum. Integers and booleans are often counted rather than averaged, so they always get advice, with a patch for the sum.

Example:
      errors = (net(states).squeeze(1) - returns) ** 2
      errors.mean().backward()
      optimizer.step()
    - print(errors.item())
    + print(errors.mean().item())
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, Site, is_a, mentions, method_call
from rlfix.kit.facts import FLOATS, Facts, Node, is_only_reported, is_wide
from rlfix.kit.rule import Finding, Kind, Rewrite, Rule, advice, quoted, shape_text, syntax

from ._other_reductions import mean, total

_ERRORS = ("elements cannot be converted to Scalar", "only one element tensors can be converted to Python scalars")


def find(facts: Facts) -> Iterator[Finding]:
    # An unreduced loss comes first, since its repair may give this very tensor its mean.
    if any(is_wide(root.shape) for _, call in facts.losses() if not call.gradients for root in call.roots):
        return
    failed = facts.raised(*_ERRORS)
    for call in (facts.source if failed is None else facts).calls("float", "item"):
        operand = _made_a_number(call)
        if operand is None or facts.has_succeeded(call):
            continue
        tensors = facts.tensors(operand) or (_assigned(facts, operand) if facts.is_exact else [])
        if tensors and all(is_wide(tensor.shape) for tensor in tensors):
            yield _finding(facts, call, operand, tensors[-1])


def _assigned(facts: Facts, operand: AnySite) -> list[Node]:
    """What a local variable is given. Logging often comes after more steps than a run takes."""
    name = operand.node.id if isinstance(operand.node, ast.Name) else None
    stores = [store.parent for stored, store in mentions(operand.scope, ast.Store) if stored == name]
    given = [facts.tensors(x.at(x.node.value)) if is_a(x, ast.Assign) else [] for x in stores]
    return [tensor for tensors in given for tensor in tensors] if all(given) else []


def _made_a_number(call: Site[ast.Call]) -> AnySite | None:
    if isinstance(call.node.func, ast.Name) and call.node.func.id == "float" and call.node.args:
        return call.at(call.node.args[0])
    return method_call(call, "item")


def _finding(facts: Facts, call: AnySite, operand: AnySite, tensor: Node) -> Finding:
    message = f"{quoted(operand)} has shape {shape_text(tensor.shape)}, so it cannot be converted to one number."
    if (tensor.dtype in FLOATS or tensor.graph) and is_only_reported(facts, call):
        fix = Rewrite(operand, syntax.calling("mean"))
        return Finding(call, f"{message} It is only logged, so its mean is taken.", Kind.SAFE, [fix])
    readings = [mean(operand), total(operand)] if tensor.dtype in FLOATS or tensor.graph else [total(operand)]
    return advice(call, message, *readings, "Pick one element, or use .tolist() for them all.")


RULE = Rule("RLF205", "number-of-many", find, errors=_ERRORS)
