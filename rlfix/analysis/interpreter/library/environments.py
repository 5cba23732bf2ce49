"""What a step of an environment usually gives. Only the second reading takes this."""

from __future__ import annotations

import ast

from rlfix.analysis.code.module import AnySite, is_a
from rlfix.analysis.code.tree import statements_in
from rlfix.analysis.interpreter.state.machine import Machine
from rlfix.analysis.model.calls import method_call
from rlfix.analysis.model.values import NUMBER, OBSERVATION, OTHER, Handle, Node, Value, is_tensor

TRANSITION = Handle("other", "transition")  # what a step of one of gym's environments gives
_ONE_REWARD = "an environment gives one reward a step"


def unpacked(machine: Machine, value: Value, count: int) -> list[Value] | None:
    """None unless the value comes from an environment."""
    if value == TRANSITION and count in (4, 5) and machine.supposes("shape", _ONE_REWARD):
        return [OBSERVATION, *[NUMBER] * (count - 2), OTHER]
    if value == OBSERVATION and count == 2:  # with the information that gymnasium's reset adds
        return [OBSERVATION, OTHER]
    if isinstance(value, Node) and machine.supposing and method_call(value.site, "step", "reset"):
        return [machine.opaque([value]) for _ in range(count)]  # each may be one sample, or a batch
    return None


def of_a_single_one(machine: Machine, target: AnySite, items: list[Value]) -> list[Value]:
    """Whoever asks `if done` has one environment, so that what is not known of its reward and flags is a number."""
    if len(items) in (4, 5) and _is_tested(target) and machine.supposes("shape", _ONE_REWARD):
        return [items[0], *(NUMBER if is_tensor(x) is None or x == OTHER else x for x in items[1:-1]), items[-1]]
    return items


def _is_tested(target: AnySite) -> bool:
    step = target.parent
    if not is_a(step, ast.Assign) or not is_a(target, ast.Tuple) or not method_call(step.at(step.node.value), "step"):
        return False
    flags = {flag.id for flag in target.node.elts[2:-1] if isinstance(flag, ast.Name)}
    branches = statements_in(getattr(step.scope.node, "body", []))
    return any(_is_a_flag(x.test, flags) for x in branches if isinstance(x, ast.If | ast.While))


def _is_a_flag(test: ast.expr, flags: set[str]) -> bool:
    if isinstance(test, ast.BoolOp):
        return any(_is_a_flag(part, flags) for part in test.values)
    if isinstance(test, ast.UnaryOp):
        return _is_a_flag(test.operand, flags)
    return isinstance(test, ast.Name) and test.id in flags
