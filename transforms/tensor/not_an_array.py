"""`torch.from_numpy` is given a tensor, a list or a number.

Why it is wrong: it takes only NumPy arrays. A state is often converted twice, once by the caller and once by the agent.

The fix: `from_numpy` becomes `as_tensor`, which does the same for an array and also takes these. If it got the pair
that Gym's `reset()` now gives, that call gets `[0]`.

When it will not edit: any other tuple gets advice. So does a program that still takes four values from `step()`, since
it is written for an older Gym throughout.

Example:
    - inputs = torch.from_numpy(states)
    + inputs = torch.as_tensor(states)
      net(inputs).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import (
    AnySite,
    definition,
    function_name,
    is_a,
    last_name,
    method_call,
    parameters_of,
    receiver_name,
)
from rlfix.kit.facts import Applied, Facts, Seq, is_proven
from rlfix.kit.rule import Finding, Kind, Rewrite, Rule, advice, quoted, syntax

from ._lineage import given, uses_of

_ERRORS = ("expected np.ndarray (got", "from_numpy expects an np.ndarray")
_CONVERTIBLE = ("got Tensor", "got list", "got float", "got int", "got numpy.", "got torch.")


def find(facts: Facts) -> Iterator[Finding]:
    for call in facts.calls("from_numpy"):
        data = given(call, 0, "")
        if data is None or facts.callee(call) != "torch.from_numpy" or not facts.may_raise(call, *_ERRORS):
            continue
        values, is_raised = facts.values(data), facts.raised_at(call, *_ERRORS)
        are_lists = bool(values) and all(isinstance(x, Seq) and x.kind == "list" for x in values)
        is_shown = bool(facts.tensors(data) or are_lists) and is_proven(facts, Applied("", (), (call,)))
        message = f"{quoted(data)} is not a NumPy array."
        if (is_shown or (is_raised and facts.raised(*_CONVERTIBLE))) and isinstance(call.node.func, ast.Attribute):
            yield Finding(call, message, Kind.SAFE, [Rewrite(call, lambda node: syntax.renamed(node, "as_tensor"))])
        elif is_raised and facts.raised("got tuple") and (reset := _reset_behind(facts, data)):
            message = f"{quoted(reset)} gives the state and a dict, and only the state is an array."
            yield Finding(reset, message, Kind.SAFE, [Rewrite(reset, syntax.indexing("0"))], call)
        elif is_raised:
            choices = "If it comes from Gym's reset(), take the first of its pair.", "Otherwise use torch.as_tensor."
            yield advice(call, message, *choices)


def _reset_behind(facts: Facts, data: AnySite) -> AnySite | None:
    """Through the arguments of the calls that led to the error."""
    made = definition(data)
    for step in reversed(facts.failure.path[:-1] if facts.failure else ()):
        calls = (x for x in step.walk() if is_a(x, ast.Call) and last_name(x.node.func) == function_name(made))
        call = next(calls, step)  # a pasted traceback names only the statement
        names = parameters_of(made.scope)[bool(receiver_name(made)) :]
        passed = given(call, names.index(made.text), made.text) if made.text in names else None
        made = definition(passed) if passed else made
    if not method_call(made, "reset") or any(isinstance(x.parent.node, ast.Subscript) for x in uses_of(made)):
        return None
    steps = (x.parent.node for x in made.module.every(ast.Call) if method_call(x, "step"))
    is_old = any(isinstance(x, ast.Assign) and len(getattr(x.targets[0], "elts", ())) == 4 for x in steps)
    return None if is_old else made


RULE = Rule("RLF618", "not-an-array", find, errors=_ERRORS, is_immediate=True)
